//! The HTTP, DNS, Consul and Nomad sources end to end: the real server, a real HAProxy and real traffic.

mod consul;
mod consul_access;
mod dns;
mod http;
mod nomad;
mod support;
