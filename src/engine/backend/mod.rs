//! The backends in the agent's care.

mod changes;
pub mod managed;
mod meter;
pub mod notice;
mod readiness;
pub mod schedule;
pub mod set;
