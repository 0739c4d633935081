//! A control plane, a namespace in it for each test, and a stand-in for the kubelet.

mod api;
mod container;
mod namespace;
mod network;
mod plane;
mod pod;

use drainward_rig::{Haproxy, STICKY, Version, slots};

pub use container::Sandbox;
pub use namespace::{Namespace, Role};
pub use network::{PodNetwork, ip};
pub use plane::{ControlPlane, checkout};
pub use pod::{PORT, Pod};

pub const GATE: &str = "drainward/up";

/// An HAProxy with these sticky backends.
pub fn haproxy(backends: &[&str]) -> Haproxy {
    let setup = Haproxy::setup(Version::newest().unwrap());
    backends.iter().fold(setup, |setup, name| setup.backend(name, &format!("{STICKY}{}", slots(8)))).start()
}
