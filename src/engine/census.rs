//! What the latest count of HAProxy's backends and servers has found, and when it was taken.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::haproxy::{Catalog, ServerPath, ServersDigest};
use crate::model::{BackendName, Time};

#[derive(Debug, Default)]
pub struct Census {
    pub backends: BTreeMap<BackendName, Identity>,
    /// The servers of each backend that no pass reads, as they were when the catalog last learnt them.
    pub digests: BTreeMap<BackendName, ServersDigest>,
    /// The catalog's trackers, as the managed backends last heard of them.
    pub trackers: BTreeMap<ServerPath, Vec<ServerPath>>,
    pub taken_at: Time,
    /// The shortest time until the next one.
    pub pause: Duration,
    /// The newest ticket that had been drawn when the latest one began.
    pub ticket: u64,
}

/// What tells a backend from a later one of the same name.
#[derive(Clone, Copy, Debug)]
pub struct Identity {
    pub id: u32,
    /// It has had a usable server. HAProxy gives the id of its newest backend to the next one, which has had none.
    pub once_up: bool,
}

impl Census {
    pub fn start_over(&mut self, catalog: &Catalog, now: Time) {
        let identities =
            catalog.backends.iter().map(|(name, it)| (name.clone(), Identity { id: it.id, once_up: false }));
        self.backends = identities.collect();
        self.digests.clear();
        self.trackers.clone_from(catalog.trackers());
        self.taken_at = now;
    }

    /// When a count is due for the sake of this ticket.
    pub fn due_at(&self, ticket: u64) -> Time {
        if ticket > self.ticket { self.taken_at + self.pause } else { Time::NEVER }
    }
}
