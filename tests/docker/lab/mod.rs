//! A real Docker engine, and Compose projects on it. The benchmarks use this too.

pub mod app;
mod engine;
mod project;

pub use engine::{Engine, Lab, finish, run};
pub use project::{HEALTH_CHECK, Project, Replica};
