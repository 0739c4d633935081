//! A control plane, a namespace in it for each test, and a stand-in for the kubelet.

mod api;
mod namespace;
mod plane;
mod pod;

use std::process::Command;

use drainward_rig::{Haproxy, Process, STICKY, Version, find_tool, slots};

pub use namespace::{Namespace, Role};
pub use plane::ControlPlane;
pub use pod::{PORT, Pod};

pub const GATE: &str = "drainward/up";

/// An HAProxy with these sticky backends.
pub fn haproxy(backends: &[&str]) -> Haproxy {
    let setup = Haproxy::setup(Version::newest().unwrap());
    backends.iter().fold(setup, |setup, name| setup.backend(name, &format!("{STICKY}{}", slots(8)))).start()
}

#[track_caller]
pub fn ip(arguments: &str) {
    Process::spawn("ip", Command::new(find_tool("ip").unwrap()).args(arguments.split(' '))).finish().succeeded();
}
