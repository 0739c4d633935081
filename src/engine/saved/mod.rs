//! What the agent keeps on disk: its own state, and the files from which a reloaded HAProxy starts.

pub mod format;
pub mod reload_files;
pub mod store;
