//! Across a backend's servers: the floor, who is kept serving, slots, rollouts.

pub mod capacity;
pub mod choose;
pub mod dns_slots;
mod endpoints;
pub mod fleet_orders;
mod keep;
pub mod memory;
pub mod orders;
mod pairing;
pub mod placement;
mod renaming;
pub mod rollout;
pub mod roster;
pub mod state;
