//! Endpoint sources. Each hands the agent whole snapshots or errors, through a [`Feed`].

// What only the other sources use stays in `shared`, and costs a smaller build no more than its type check.
#![cfg_attr(not(feature = "all-sources"), allow(dead_code, unused_imports))]

#[cfg(feature = "consul")]
mod consul;
#[cfg(feature = "dns")]
mod dns;
#[cfg(feature = "docker")]
pub mod docker;
mod file;
#[cfg(feature = "http")]
mod http;
mod kinds;
#[cfg(feature = "kubernetes")]
mod kubernetes;
#[cfg(not(feature = "all-sources"))]
mod left_out;
#[cfg(feature = "marathon")]
mod marathon;
#[cfg(feature = "nomad")]
mod nomad;
mod shared;
#[cfg(test)]
mod testing;
#[cfg(test)]
mod tests;

pub use kinds::SourceConfig;
pub use shared::document;
pub use shared::error::SourceError;
pub use shared::feed::{Answer, Feed, Mailbox, News};
pub use shared::file_watch::FileEvents;
pub use shared::follow::{Backoff, Follower, Outlet, each_backend};
pub use shared::hosts::{Entry, Hosts, Place};
pub use shared::interval::Interval;
pub use shared::offload::offload;
pub use shared::placeholders::Placeholders;
pub use shared::standing::{Incident, IncidentKind, Standing, Standings};
pub use shared::text::Text;
