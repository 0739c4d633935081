//! For how long a server has been seen without a request.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::model::Time;

/// A reload takes the old process's last counts with it, so it leaves a gap in which a request may have come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IdleSpell {
    pub unbroken_since: Time,
    /// What was seen of the spell before its last gap.
    earlier_ms: u64,
}

impl IdleSpell {
    pub fn since(start: Time) -> Self {
        Self { unbroken_since: start, earlier_ms: 0 }
    }

    pub fn with_gap(self, from: Time, until: Time) -> Self {
        Self { unbroken_since: until, earlier_ms: self.earlier_ms + from.0.saturating_sub(self.unbroken_since.0) }
    }

    /// A spell with gaps counts by half, so that a client has to come twice in a row unseen to be missed. Starting again
    /// at each gap would let frequent reloads keep a drain from ever ending.
    pub fn length(self, now: Time) -> Duration {
        let unbroken = now.since(self.unbroken_since);
        unbroken.max((unbroken + Duration::from_millis(self.earlier_ms)) / 2)
    }
}

/// An unbroken spell as it is saved. If the next agent finds the same count, nothing has come in between.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Quiet {
    pub since: Time,
    pub activity: u64,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spell_with_gaps_counts_by_half_or_from_its_last_gap() {
        let broken = IdleSpell::since(Time(0)).with_gap(Time(4_000), Time(5_000)).with_gap(Time(7_000), Time(8_000));
        let seconds = |now| broken.length(Time(now)).as_secs_f64();
        assert_eq!([seconds(8_000), seconds(10_000), seconds(14_000), seconds(20_000)], [3.0, 4.0, 6.0, 12.0]);
    }
}
