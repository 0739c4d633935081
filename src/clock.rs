//! The agent's clock.

use std::sync::LazyLock;
use std::time::{Duration, Instant, SystemTime};

use crate::model::Time;

/// The wall clock at the start plus the time since, so that setting the clock ends no drain.
pub fn now() -> Time {
    static START: LazyLock<(Duration, Instant)> =
        LazyLock::new(|| (SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(), Instant::now()));
    Time(0) + (START.0 + START.1.elapsed())
}
