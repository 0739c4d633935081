//! Endpoint sources. Each hands the agent whole snapshots or errors, through a [`Feed`].

mod consul;
mod dns;
mod file;
mod http;
mod kinds;
mod kubernetes;
mod marathon;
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
