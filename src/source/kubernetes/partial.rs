//! Holds back a listing that may show only part of a change.
//!
//! A Service with many pods has several slices, which are written one after another. Halfway through a switch of its
//! selector they hold both sets of pods, or too few, and a pod that moves between slices is briefly in neither.

use std::time::Duration;

use tokio::time::Instant;

use crate::model::{EndpointState, Listing};

/// Five times the gap between two writes of a controller at its default rate limit.
pub const QUIET: Duration = Duration::from_millis(250);
pub const LONGEST: Duration = Duration::from_secs(2);

/// Whether `next` adds or drops a pod in one jump, as only a change of selector or labels does.
/// In its own life a pod enters unready and leaves terminating, and each such step is true whatever follows it.
pub fn may_be_partial(shown: &Listing, next: &Listing) -> bool {
    let jumps_in =
        next.endpoints().iter().any(|new| new.state == EndpointState::Ready && shown.get(new.address).is_none());
    let jumps_out =
        shown.endpoints().iter().any(|old| old.state != EndpointState::Terminating && next.get(old.address).is_none());
    jumps_in || jumps_out
}

#[derive(Debug)]
pub struct Burst {
    newest: Listing,
    began: Instant,
    changed: Instant,
}

impl Burst {
    pub fn new(listing: &Listing, now: Instant) -> Self {
        Self { newest: listing.clone(), began: now, changed: now }
    }

    pub fn note(&mut self, listing: &Listing, now: Instant) {
        if *listing != self.newest {
            (self.newest, self.changed) = (listing.clone(), now);
        }
    }

    pub fn ends(&self) -> Instant {
        (self.changed + QUIET).min(self.began + LONGEST)
    }
}
