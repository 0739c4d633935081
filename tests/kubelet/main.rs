//! The manifests of docker/kubernetes on a real cluster of two nodes, judged by what clients see.
//!
//! All tests share one cluster. Those that disturb more than their own app have it to themselves for that time.

mod canary;
mod example;
mod lab;
mod outages;
mod rolls;
mod teams;
