//! What the engine shows of itself, and how a person's words find servers in that.

mod snapshot;
mod target;

pub use snapshot::{BackendView, Fleet, PeerView, Snapshot, SourceView};
pub use target::{Machine, Rejection, Selection, Target};
