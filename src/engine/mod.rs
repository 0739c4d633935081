//! The agent's loop, without its waiting: what it has heard, what is due, and one pass.
//!
//! All I/O goes through [`Io`], and all that happens comes out as an [`Event`].

mod backend;
mod census;
pub mod closing;
mod contact;
mod event;
mod faults;
mod fleet_orders;
mod io;
mod old_workers;
mod orders;
mod pass;
mod promises;
mod saved;
mod state;
mod view;

pub use backend::notice::Notice;
pub use event::{BackendEvent, Event, Fault, RolloutEvent, Sighting, Subject};
pub use io::Io;
pub use old_workers::{Answer, OldWorkers, Question};
pub use orders::{Drain, Order, Outcome, Pause};
pub use promises::Yes;
#[cfg(feature = "internals")]
pub use saved::format::load_state;
pub use saved::format::{Loaded, read_state};
pub use state::Engine;
pub use view::{BackendView, Fleet, Machine, PeerOrders, PeerView, Rejection, Selection, Snapshot, Target, ToldOrders};
