//! Agents ask each other for their own state, and for the orders that they know of. Nobody leads.

pub mod answer;
pub mod link;
pub mod poller;
mod proof;
pub mod questions;
pub mod route;
