//! The files that the agent reads and writes.

pub mod cfg_reader;
mod cfg_watch;
pub mod reserve;
pub mod state_dir;
