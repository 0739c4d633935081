//! Sums receipts over replicas. Each agent has its own, and those of one deploy overlap in time.

use super::receipt::{Outcome, Receipt};

/// Two replicas may hear of a short deploy this many seconds apart.
const LAG: f64 = 10.0;

/// Adds each of a replica's receipts to the one of ours that it overlaps most. All are of one backend.
pub fn add_replica(ours: &mut [Receipt], name: &str, theirs: Result<Vec<Receipt>, String>) {
    let theirs = match theirs {
        Ok(theirs) => theirs,
        Err(why) => return ours.iter_mut().for_each(|own| own.note_gap(&format!("{name} cannot be asked: {why}"))),
    };
    let nearest = |other: &Receipt| {
        let near = ours.iter().map(|own| overlap(own, other)).enumerate().filter(|(_, overlap)| *overlap > -LAG);
        near.max_by(|a, b| a.1.total_cmp(&b.1)).map(|(index, _)| index)
    };
    let places: Vec<Option<usize>> = theirs.iter().map(nearest).collect();
    for (index, own) in ours.iter_mut().enumerate() {
        let mut matches: Vec<&Receipt> =
            theirs.iter().zip(&places).filter(|(_, place)| **place == Some(index)).map(|(it, _)| it).collect();
        // One that is merely near is another deploy, if some overlap.
        let best = matches.iter().map(|other| overlap(own, other)).fold(f64::MIN, f64::max);
        matches.retain(|other| overlap(own, other) >= best.min(0.0));
        if matches.is_empty() {
            own.note_gap(&format!("{name} has seen no deploy at that time"));
        } else {
            own.replicas += 1;
        }
        matches.into_iter().for_each(|other| add(own, name, other));
    }
}

/// Both were given out just now, so their ages compare whatever their clocks say.
fn age(receipt: &Receipt) -> f64 {
    receipt.as_of.duration_since(receipt.started).as_secs_f64()
}

/// In seconds. It is negative for the gap between two that do not overlap.
fn overlap(own: &Receipt, other: &Receipt) -> f64 {
    let offset = age(own) - age(other);
    own.seconds.min(offset + other.seconds) - offset.max(0.0)
}

fn add(own: &mut Receipt, name: &str, other: &Receipt) {
    if other.outcome == Outcome::UnderWay && own.outcome == Outcome::Done {
        (own.outcome, own.ended) = (Outcome::UnderWay, None);
    }
    let errors_before = |it: &Receipt| it.error_rate_before.unwrap_or(0.0) * it.requests_before as f64;
    let errors = errors_before(own) + errors_before(other);
    own.requests_before = own.requests_before.saturating_add(other.requests_before);
    own.error_rate_before = (own.requests_before > 0).then(|| errors / own.requests_before as f64);
    own.add_to_totals(other.traffic());
    own.connections_cut = own.connections_cut.saturating_add(other.connections_cut);
    own.drains_cut_short = own.drains_cut_short.saturating_add(other.drains_cut_short);
    own.reloads = own.reloads.saturating_add(other.reloads);
    own.unverified |= other.unverified;
    other.incomplete_because.iter().for_each(|why| own.note_gap(&format!("on {name}, {why}")));

    let offset = age(own) - age(other);
    for stretch in &other.timeline {
        let place = own.timeline.partition_point(|it| it.until_seconds < stretch.until_seconds + offset);
        let last = own.timeline.len().saturating_sub(1);
        own.timeline.get_mut(place.min(last)).into_iter().for_each(|it| it.traffic += stretch.traffic);
    }
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;
    use crate::model::Counters;

    fn receipt(clock: i64, seconds_ago: i64, seconds: f64, requests: u64) -> Receipt {
        let at = |second| Timestamp::from_second(second).unwrap();
        let new = Receipt::new("web".parse().unwrap(), at(clock - seconds_ago), Counters::default());
        Receipt { outcome: Outcome::Done, seconds, requests, as_of: at(clock), ..new }
    }

    #[test]
    fn receipts_are_matched_by_their_ages_whatever_the_clocks_say() {
        let mut ours = [receipt(5000, 10, 4.0, 1), receipt(5000, 16, 4.0, 10), receipt(5000, 900, 4.0, 100)];
        let theirs = vec![
            receipt(9000, 9, 4.0, 2),
            receipt(9000, 16, 1.0, 20),
            receipt(9000, 14, 1.0, 40),
            receipt(9000, 22, 1.0, 7),
        ];

        add_replica(&mut ours, "peer b", Ok(theirs));

        assert_eq!(
            ours.map(|it| (it.requests, it.replicas, it.complete)),
            [(3, 2, true), (70, 2, true), (100, 1, false)]
        );
    }
}
