//! Could two versions that are equally good differ by this much?

use crate::model::Counters;

/// Larger counts are scaled down to this, which bounds the work and only makes the answer more cautious.
const MOST_REQUESTS: f64 = 1e6;
const NEGLIGIBLE: f64 = 1e-18;

/// The chance that `new` would get this many of all errors or more, were they dealt out at random. This is Fisher's
/// exact test, which holds for a handful of requests as it does for thousands.
pub fn of_excess(old: Counters, new: Counters) -> f64 {
    let ((old_requests, old_errors), (drawn, seen)) = (bounded(old), bounded(new));
    let (errors, good) = (old_errors + seen, old_requests - old_errors + drawn - seen);
    // The chance of `count + 1` errors in `new`, as a multiple of that of `count`.
    let rise = |count: f64| (errors - count) * (drawn - count) / ((count + 1.0) * (good - drawn + count + 1.0));
    let likeliest = ((drawn + 1.0) * (errors + 1.0) / (errors + good + 2.0)).floor();

    let upward = std::iter::successors(Some((likeliest, 1.0)), |&(count, weight): &(f64, f64)| {
        Some((count + 1.0, weight * rise(count)))
    });
    let downward = std::iter::successors(Some((likeliest, 1.0)), |&(count, weight): &(f64, f64)| {
        (count > (drawn - good).max(0.0)).then(|| (count - 1.0, weight / rise(count - 1.0)))
    });
    let matters = |(_, weight): &(f64, f64)| *weight > NEGLIGIBLE;
    let (mut all, mut as_bad) = (0.0, 0.0);
    for (count, weight) in upward.take_while(matters).chain(downward.skip(1).take_while(matters)) {
        all += weight;
        as_bad += if count >= seen { weight } else { 0.0 };
    }
    as_bad / all
}

/// Requests and errors. One request can count as several errors.
fn bounded(Counters { requests, errors }: Counters) -> (f64, f64) {
    let scale = (MOST_REQUESTS / requests.max(1) as f64).min(1.0);
    ((requests as f64 * scale).round(), (errors.min(requests) as f64 * scale).round())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chance(old: (u64, u64), new: (u64, u64)) -> f64 {
        let counters = |(errors, requests)| Counters { requests, errors };
        of_excess(counters(old), counters(new))
    }

    #[test]
    fn it_gives_the_exact_odds() {
        let cases = [
            ((0, 4), (4, 4), 1.0 / 70.0),
            ((1, 4), (3, 4), 17.0 / 70.0),
            ((0, 57), (3, 3), 1.0 / 34_220.0),
            ((0, 99), (1, 1), 0.01),
            ((4, 4), (0, 4), 1.0),
            ((4, 4), (4, 4), 1.0),
            ((0, 0), (9, 9), 1.0),
            ((0, 0), (0, 0), 1.0),
        ];
        for (old, new, odds) in cases {
            assert!((chance(old, new) / odds - 1.0).abs() < 1e-9, "{old:?} {new:?}: {}", chance(old, new));
        }
    }

    #[test]
    fn counts_of_any_size_get_an_answer() {
        assert!(chance((u64::MAX / 4, u64::MAX), (u64::MAX / 2, u64::MAX)) < 1e-12);
        assert!((chance((u64::MAX / 2, u64::MAX), (u64::MAX / 2, u64::MAX)) - 0.5).abs() < 0.01);
    }
}
