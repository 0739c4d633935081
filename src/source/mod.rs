//! Endpoint sources. Each hands the agent whole snapshots or errors, through a [`Feed`].

mod feed;
mod kinds;

pub use feed::{Answer, Feed, Mailbox, News, Proven, SourceError};
pub use kinds::SourceConfig;
