mod snapshot;
mod target;

pub use snapshot::{BackendView, Fleet, PeerView, Snapshot, SourceView};
pub use target::{Machine, Selection, Target};
