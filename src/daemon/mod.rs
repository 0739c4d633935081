//! The running agent: it connects the engine to the clock, the disk, the network and systemd.

mod disk;
mod inspect;
mod log;
mod run;
mod system_io;
mod systemd;
mod tasks;

pub use inspect::{Inspection, Preview, inspect};
pub use run::run;
pub use tasks::old_workers::describe as describe_master_fault;
