mod changes;
mod managed;
mod notice;
mod set;

pub use managed::{Depth, ManagedBackend, times};
pub use notice::Notice;
pub use set::{Backends, Sums};
