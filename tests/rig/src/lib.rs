//! Real HAProxy, app servers and clients for drainward's tests, demo and benchmarks.
//!
//! The rig knows the agent only as a program, and shares no code with it. Everything blocks, runs on plain threads,
//! and stops when it is dropped. `docs/testing.md` is the guide.

mod agent;
mod app;
mod browser;
mod client;
mod endpoints;
mod haproxy;
mod http;
mod load;
mod net;
mod pki;
mod process;
mod relay;
mod socket;
mod tap;
mod tools;
mod version;
mod wait;

pub use agent::{Agent, AgentSetup, Status, drainward};
pub use app::App;
pub use browser::Browser;
pub use client::{Client, Conversation, Download, KeepAlive, Outcome};
pub use endpoints::{Endpoint, EndpointsFile, ready, replace_file, terminating, unready};
pub use haproxy::{CHECK, Haproxy, HaproxySetup, STICKY, declared, slots};
pub use http::{Response, http_get, http_request};
pub use load::{Load, Sample, Tally};
pub use net::{add_address, free_address, free_address_on, in_own_network};
pub use pki::Pki;
pub use process::{Finished, Process, Signal};
pub use relay::Relay;
pub use socket::{Row, Session, ask};
pub use tap::{Fault, Tap};
pub use tools::{find_tool, require_tool, skip, tools_dir};
pub use version::Version;
pub use wait::{PATIENCE, holds_for, until, until_some, until_within};
