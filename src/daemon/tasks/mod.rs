//! Work that runs beside the loop, so that the loop never waits for it.

pub mod closer;
mod feedback;
pub mod master;
pub mod old_workers;
pub mod peers;
pub mod probes;
mod processes;
pub mod sources;
