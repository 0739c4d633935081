//! Waiting for conditions. A timeout panics, and each process of the rig prints what it knows as it is dropped.

use std::thread::sleep;
use std::time::{Duration, Instant};

/// Long enough for a busy machine; only a failing test waits it out.
pub const PATIENCE: Duration = Duration::from_secs(30);

const LONGEST_PAUSE: Duration = Duration::from_millis(40);

#[track_caller]
pub fn until(what: &str, mut condition: impl FnMut() -> bool) {
    until_some(what, || condition().then_some(()));
}

#[track_caller]
pub fn until_some<T>(what: &str, probe: impl FnMut() -> Option<T>) -> T {
    until_within(PATIENCE, what, probe)
}

#[track_caller]
pub fn until_within<T>(limit: Duration, what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    let mut pause = Duration::from_millis(1);
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(start.elapsed() < limit, "waited {limit:?} in vain until {what}");
        sleep(pause);
        pause = (pause * 2).min(LONGEST_PAUSE);
    }
}

/// Shows that something does not happen. A slow machine makes this weaker, never flaky.
#[track_caller]
pub fn holds_for(span: Duration, what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    loop {
        assert!(condition(), "after {:?} it was no longer true that {what}", start.elapsed());
        if start.elapsed() >= span {
            return;
        }
        sleep(LONGEST_PAUSE);
    }
}
