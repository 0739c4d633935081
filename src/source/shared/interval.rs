use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::syntax::Span;

/// A time between two polls, or a timeout: from 10ms to 1m.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(try_from = "Span")]
pub struct Interval(Duration);

impl Interval {
    pub const fn seconds<const N: u64>() -> Self {
        Self(Duration::from_secs(N))
    }

    pub fn get(self) -> Duration {
        self.0
    }

    /// Up to a tenth less, at random, so that many pollers drift apart.
    pub fn jittered(self) -> Duration {
        self.0.mul_f64(1.0 - fastrand::f64() / 10.0)
    }
}

impl TryFrom<Span> for Interval {
    type Error = &'static str;

    fn try_from(Span(length): Span) -> Result<Self, Self::Error> {
        let allowed = Duration::from_millis(10)..=Duration::from_secs(60);
        if allowed.contains(&length) { Ok(Self(length)) } else { Err("this time is out of range; give 10ms to 1m") }
    }
}
