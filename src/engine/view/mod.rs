//! What the engine shows of itself, and how a person's words find servers in that.

mod fleet;
mod snapshot;
mod target;

pub use fleet::{Fleet, PeerOrders, PeerView, ToldOrders};
pub use snapshot::{BackendView, Snapshot, SourceView};
pub use target::{Machine, Rejection, Selection, Target};
