//! What has happened, kept for people and pipelines: the history of events, and a receipt for each deploy.
//!
//! It is made from the engine's events, on a thread of its own, so that no fault of its files can hold up a deploy.

mod books;
mod deploy;
mod entry;
mod keeper;
mod limit;
mod log_file;
mod receipt;
mod replicas;

pub use books::{Books, History};
pub use entry::{Entry, Kind};
pub use keeper::Journal;
pub use limit::ErrorLimit;
pub use receipt::{Lane, Outcome, Receipt};
pub use replicas::add_replica;
