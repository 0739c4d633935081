//! The HTTP, DNS, Consul and Nomad sources end to end: the real server, a real HAProxy and real traffic.

mod consul;
mod consul_access;
mod dns;
mod dns_templates;
mod hangs;
mod http;
mod limits;
mod nomad;
mod samples;
mod support;
mod system_files;
