//! What the agent reads: HAProxy's replies, documents, its config, and the state that earlier releases saved.

mod any_bytes;
mod mutations;
mod replies;
mod state;
