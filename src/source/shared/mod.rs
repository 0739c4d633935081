//! What the kinds of source have in common: the line to the agent, retries, clients, name lookups and limits.

pub mod body;
mod burst;
#[cfg(feature = "tls")]
pub mod client;
pub mod document;
pub mod error;
pub mod failover;
pub mod feed;
pub mod file_watch;
pub mod follow;
#[cfg(any(feature = "consul", feature = "nomad"))]
pub mod hashicorp;
pub mod hosts;
pub mod interval;
pub mod limits;
pub mod offload;
pub mod placeholders;
pub mod sightings;
pub mod standing;
pub mod text;
pub mod weights;
