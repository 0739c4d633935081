//! The agent's loop, without its waiting: what it has heard, what is due, and one pass. All I/O goes through [`Io`].

mod backend;
mod contact;
mod fault;
mod io;
mod old_workers;
mod orders;
mod pass;
mod saved;
mod state;
mod view;

pub use fault::LoggedFault;
pub use io::{Io, OldWorkers};
pub use old_workers::{Answer, Question};
pub use orders::{Order, Outcome, Rejection};
#[cfg(feature = "internals")]
pub use saved::store::load_state;
pub use saved::store::{Loaded, read_state};
pub use state::Engine;
pub use view::{BackendView, Fleet, Machine, PeerView, Selection, Snapshot, Target};
