//! The Kubernetes source, against a real API server and controllers, real HAProxy and real traffic.
//!
//! The tests play the kubelet. All but `outage` share one control plane, each in a namespace of its own.

mod access;
mod annotations;
mod canaries;
mod deploys;
mod endings;
mod events;
mod gates;
mod lab;
mod outage;
mod replicas;
mod services;
