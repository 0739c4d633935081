//! The agent's clock. It runs steadily, so that setting the wall clock neither ends a drain nor holds one up.

use std::fs;
use std::sync::OnceLock;
use std::time::{Duration, Instant, SystemTime};

use crate::model::{SystemClock, Time};

static START: OnceLock<(Time, Instant)> = OnceLock::new();

pub fn now() -> Time {
    let (time, instant) = START.get_or_init(|| (wall(), Instant::now()));
    *time + instant.elapsed()
}

/// It has to come before the first call of [`now`], which otherwise starts from the wall clock.
pub fn start_at(time: Time) {
    let _ = START.set((time, Instant::now()));
}

/// A moment that the wall clock has stamped, such as that of a file's last change.
pub fn of(stamp: SystemTime) -> Time {
    match stamp.elapsed() {
        Ok(ago) => now().before(ago),
        Err(ahead) => now() + ahead.duration(),
    }
}

pub fn read_system() -> SystemClock {
    let id = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok().map(|id| id.trim().into());
    SystemClock { wall: wall(), boot: id.zip(uptime()) }
}

fn wall() -> Time {
    Time(0) + SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

fn uptime() -> Option<Duration> {
    let text = fs::read_to_string("/proc/uptime").ok()?;
    Duration::try_from_secs_f64(text.split(' ').next()?.parse().ok()?).ok()
}
