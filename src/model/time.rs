use std::ops::Add;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Label;

/// A moment, in milliseconds since 1970, so that it means the same after a restart.
///
/// Each server has a dozen of these, most of them optional. Packed, an optional one takes 9 bytes and not 16.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[repr(Rust, packed)]
pub struct Time(pub u64);

impl Time {
    pub const NEVER: Self = Self(u64::MAX);

    /// Zero if `earlier` is not earlier.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0))
    }

    pub fn rounded_down_to(self, unit: Duration) -> Self {
        Self(self.0 - self.0 % millis(unit).max(1))
    }

    /// By another clock, which read `to` when this one read `from`.
    pub fn moved(self, from: Self, to: Self) -> Self {
        (to + self.since(from)).before(from.since(self))
    }

    pub fn before(self, span: Duration) -> Self {
        Self(self.0.saturating_sub(millis(span)))
    }
}

impl Add<Duration> for Time {
    type Output = Self;

    fn add(self, span: Duration) -> Self {
        Self(self.0.saturating_add(millis(span)))
    }
}

/// What the machine says of the time.
#[derive(Clone, Debug)]
pub struct SystemClock {
    pub wall: Time,
    /// The id of its present boot, and how long ago that was.
    pub boot: Option<(Label, Duration)>,
}

/// When the machine booted, by the agent's clock. It is saved, so that the next agent goes on with the same clock.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Boot {
    pub id: Label,
    pub at: Time,
}

impl SystemClock {
    /// The time at which an agent starts, whatever has been done to the wall clock since the last one ran.
    /// `latest` is the last moment that the saved state mentions.
    pub fn resume(&self, saved: Option<&Boot>, latest: Time) -> (Time, Option<Boot>) {
        let by_uptime = self.boot.as_ref().zip(saved).filter(|((id, _), saved)| *id == saved.id);
        let now = by_uptime.map_or(self.wall, |((_, uptime), saved)| saved.at + *uptime).max(latest);
        (now, self.boot.as_ref().map(|(id, uptime)| Boot { id: id.clone(), at: now.before(*uptime) }))
    }
}

fn millis(span: Duration) -> u64 {
    u64::try_from(span.as_millis()).unwrap_or(u64::MAX)
}

/// A length of time in its two largest units: `250ms`, `12s`, `3m20s`, `8h`.
pub fn format_duration(span: Duration) -> String {
    let seconds = span.as_secs();
    match (seconds / 3600, seconds / 60 % 60, seconds % 60) {
        (0, 0, 0) if !span.is_zero() => format!("{}ms", span.as_millis()),
        (0, 0, s) => format!("{s}s"),
        (0, m, 0) => format!("{m}m"),
        (0, m, s) => format!("{m}m{s}s"),
        (h, 0, _) => format!("{h}h"),
        (h, m, _) => format!("{h}h{m}m"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_wall_clock_counts_only_after_a_reboot_and_never_backward() {
        let saved = Boot { id: "first".into(), at: Time(100_000) };
        let resumed = |wall, id: &str| {
            let clock = SystemClock { wall: Time(wall), boot: Some((id.into(), Duration::from_secs(60))) };
            clock.resume(Some(&saved), Time(150_000))
        };
        assert_eq!(resumed(9_000_000, "first"), (Time(160_000), Some(saved.clone())));
        assert_eq!(resumed(5, "first").0, Time(160_000));
        assert_eq!(resumed(900_000, "second"), (Time(900_000), Some(Boot { id: "second".into(), at: Time(840_000) })));
        assert_eq!(resumed(5, "second").0, Time(150_000));
    }
}
