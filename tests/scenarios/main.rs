//! The drainward binary beside real HAProxy, judged by what clients see.

mod bad_socket;
mod bad_sources;
mod by_hand;
mod commands;
mod crashes;
mod deploy;
mod draining;
mod examples;
mod fleets;
mod floor;
mod lab;
mod large;
mod measurements;
mod metrics;
mod mistakes;
mod operator;
mod reloads;
mod rig;
mod rollouts;
mod stickiness;
mod waiting;
mod ways_in;
