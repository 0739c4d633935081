//! drainward moves servers in and out of HAProxy so that a deploy loses no request and no sticky session.
//!
//! The product is the `drainward` binary. The library has no API beyond what starts it.

pub mod config;
pub mod model;
pub mod source;
