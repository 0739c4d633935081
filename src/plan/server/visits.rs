//! The requests that a server has had while it drains.

use std::collections::VecDeque;
use std::time::Duration;

use crate::model::Time;

const REMEMBERED: usize = 8;
/// Requests that come closer together than this fall into the same or the next look, and show no rhythm.
const SHORTEST_RHYTHM: Duration = Duration::from_millis(400);

#[derive(Clone, Debug)]
pub struct Visits {
    pub counted_since: Time,
    pub count: u64,
    /// The latest looks that found a new request, the oldest first.
    recent: VecDeque<Time>,
}

impl Visits {
    pub fn since(now: Time) -> Self {
        Self { counted_since: now, count: 0, recent: VecDeque::new() }
    }

    pub fn add(&mut self, requests: u64, now: Time) {
        if requests == 0 {
            return;
        }
        self.count = self.count.saturating_add(requests);
        if self.recent.len() == REMEMBERED {
            self.recent.pop_front();
        }
        self.recent.push_back(now);
    }

    pub fn last(&self) -> Option<Time> {
        self.recent.back().copied()
    }

    /// The time between two requests, if they come as regularly as a monitor's and have not stopped.
    pub fn rhythm(&self, now: Time) -> Option<Duration> {
        let pairs = self.recent.iter().zip(self.recent.iter().skip(1));
        let mut gaps: Vec<Duration> = pairs.map(|(earlier, later)| later.since(*earlier)).collect();
        gaps.sort_unstable();
        let (all, usual) = (gaps.len(), *gaps.get(gaps.len() / 2)?);
        gaps.retain(|gap| gap.abs_diff(usual) <= usual / 4);
        let is_regular = gaps.len() >= 3 && gaps.len() + 2 >= all && usual >= SHORTEST_RHYTHM;
        let goes_on = now.since(self.last()?) <= 2 * usual;
        (is_regular && goes_on).then(|| gaps.iter().sum::<Duration>() / gaps.len() as u32)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rhythm(looks: &[u64], now: u64) -> Option<u128> {
        let mut visits = Visits::since(Time(0));
        looks.iter().for_each(|at| visits.add(1, Time(*at)));
        visits.rhythm(Time(now)).map(|gap| gap.as_millis())
    }

    #[test]
    fn only_regular_requests_that_go_on_have_a_rhythm() {
        assert_eq!(rhythm(&[0, 2000, 4100, 6000], 7000), Some(2000));
        assert_eq!(rhythm(&[0, 2000, 4000, 4700, 6000, 8000, 10_000], 10_000), Some(2000));
        assert_eq!(rhythm(&[0, 2000, 4100, 6000], 11_000), None);
        assert_eq!(rhythm(&[0, 2000, 4000], 4000), None);
        assert_eq!(rhythm(&[0, 500, 4000, 5000, 12_000], 12_000), None);
        assert_eq!(rhythm(&[0, 100, 200, 300, 400], 400), None);
    }
}
