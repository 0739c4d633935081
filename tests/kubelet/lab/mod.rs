//! The cluster, the shipped manifests on it, and clients.

mod cluster;
mod manifests;
mod namespace;
mod platform;
mod traffic;

use std::time::Duration;

pub use cluster::{Cluster, checkout};
pub use manifests::Manifests;
pub use namespace::{Namespace, Pod};
pub use platform::{Platform, Service};
pub use traffic::{Traffic, User};

/// In place of the manifests' 15 minutes. It is far longer than a user's pause, even on a slow machine.
pub const SESSION_IDLE: Duration = Duration::from_secs(4);

/// For pods to start or stop, many at once on a busy machine. Only a failing test waits it out.
const POD_PATIENCE: Duration = Duration::from_secs(120);

#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    drainward_rig::until_within(POD_PATIENCE, what, || {
        // Each look costs the API server time that the pods need.
        std::thread::sleep(Duration::from_millis(150));
        condition().then_some(())
    });
}
