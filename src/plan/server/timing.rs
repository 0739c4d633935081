//! How long a server takes to answer. HAProxy gives only a running mean, which a slot keeps from one occupant to the
//! next, so the time of the latest requests is worked out from how that mean moves.

use serde::{Deserialize, Serialize};

/// The mean is a plain one up to this many requests. From then on each request takes this share of it.
const WINDOW: u64 = 512;

/// The time that some requests took. These fields are part of the stored format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Timing {
    requests: f64,
    millis: f64,
    /// By how much `millis` can be off, since the mean is in whole milliseconds.
    rounding: f64,
}

impl Timing {
    pub fn add(&mut self, more: Self) {
        self.requests += more.requests;
        self.millis += more.millis;
        self.rounding += more.rounding;
    }

    pub fn covers(self, requests: u64) -> bool {
        self.requests >= requests.min(WINDOW) as f64
    }

    pub fn mean_millis(self) -> Option<f64> {
        (self.requests >= 1.0).then(|| self.millis / self.requests)
    }

    pub fn least_millis(self) -> Option<f64> {
        Some(self.mean_millis()? - self.rounding / self.requests)
    }

    pub fn most_millis(self) -> Option<f64> {
        Some(self.mean_millis()? + self.rounding / self.requests)
    }
}

/// A server's latest reading.
#[derive(Clone, Copy, Debug, Default)]
pub struct Timer {
    latest: Option<Reading>,
    /// The rounding of the first reading, until a stretch has taken it. That of each later one cancels out in the next.
    rounding: f64,
}

#[derive(Clone, Copy, Debug, Default)]
struct Reading {
    answered: u64,
    mean_millis: u32,
}

impl Reading {
    fn weight(self) -> f64 {
        self.answered.min(WINDOW) as f64
    }
}

impl Timer {
    /// Returns the requests since the reading before.
    pub fn read(&mut self, answered: u64, mean_millis: u32) -> Timing {
        let reading = Reading { answered, mean_millis };
        let Some(before) = self.latest.replace(reading) else {
            self.rounding = reading.weight();
            return Timing::default();
        };
        let mut timing = between(before, reading);
        if timing.requests > 0.0 {
            timing.rounding += std::mem::take(&mut self.rounding);
        }
        timing
    }

    pub fn so_far(self) -> Timing {
        between(Reading::default(), self.latest.unwrap_or_default())
    }
}

fn between(before: Reading, after: Reading) -> Timing {
    let beyond_window = after.answered.saturating_sub(before.answered.max(WINDOW));
    let kept = before.weight() * (1.0 - 1.0 / WINDOW as f64).powf(beyond_window as f64);
    let requests = after.weight() - kept;
    let millis = after.weight() * f64::from(after.mean_millis) - kept * f64::from(before.mean_millis);
    if after.answered < before.answered { Timing::default() } else { Timing { requests, millis, rounding: requests } }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slots_last_occupant_does_not_count() {
        for earlier_requests in [0, 100, 5000] {
            let (mut answered, mut mean) = (earlier_requests, 900.0);
            let (mut timer, mut timing) = (Timer::default(), Timing::default());
            timer.read(answered, mean as u32);
            for _ in 0..200 {
                answered += 1;
                mean += (40.0 - mean) / answered.min(WINDOW) as f64;
                timing.add(timer.read(answered, mean as u32));
            }
            let (least, most) = (timing.least_millis().unwrap(), timing.most_millis().unwrap());
            assert!((32.0..=40.0).contains(&least) && (40.0..48.0).contains(&most), "{least} to {most}");
        }
    }
}
