//! The backends in the agent's care.

mod changes;
pub mod managed;
pub mod notice;
pub mod schedule;
pub mod set;
