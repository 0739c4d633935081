//! Stand-ins. No Marathon server is packaged for this to install, so `cluster` and `server` follow Marathon's API
//! documentation. `balancer` and `zdd` are small models of what marathon-lb 1.14.1 and its `zdd.py` do.

pub mod balancer;
pub mod cluster;
pub mod server;
pub mod zdd;
