//! The source without a cluster. `recorded/` holds answers of Kubernetes 1.34.3.

mod endings;
mod faults;
mod listings;
mod partial;
mod pods;

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::config::KubernetesConfig;
use super::mirror::Update;
use super::slice::{EndpointSlice, Slice};
use super::tracker::{Report, Tracker};
use super::watch::read_event;
use crate::model::Listing;

/// A tracker in namespace `default`, with a clock that only the test moves.
struct Bench {
    tracker: Tracker<'static>,
    now: Instant,
}

impl Bench {
    fn new(table: &str, backends: &[&str]) -> Self {
        let config: &KubernetesConfig = Box::leak(Box::new(toml::from_str(table).unwrap()));
        let mut tracker =
            Tracker::new(config, Box::leak(Box::new("default".to_owned().try_into().unwrap())), Default::default());
        tracker.follow(&backends.iter().map(|name| name.parse().unwrap()).collect());
        Self { tracker, now: Instant::now() }
    }

    fn listed(&mut self, slices: &[Value]) -> Option<Report> {
        self.tracker.slices.apply(Update::Listed(slices.iter().map(parse).collect::<BTreeMap<_, _>>()));
        self.report()
    }

    fn put(&mut self, slice: &Value) -> Option<Report> {
        let (uid, slice) = parse(slice);
        self.tracker.slices.apply(Update::Put(uid, slice));
        self.report()
    }

    fn event(&mut self, line: &str) -> Option<Report> {
        let (update, _) = read_event::<EndpointSlice, _>(line.as_bytes(), &Slice::from).unwrap();
        self.tracker.slices.apply(update.unwrap());
        self.report()
    }

    fn after(&mut self, time: Duration) -> Option<Report> {
        self.now += time;
        self.report()
    }

    /// The report on the first backend that has one.
    fn report(&mut self) -> Option<Report> {
        self.tracker.reports(self.now, false).into_iter().next().map(|(_, report)| report)
    }
}

fn parse(slice: &Value) -> (Box<str>, Slice) {
    (slice["metadata"]["uid"].as_str().unwrap().into(), EndpointSlice::deserialize(slice).unwrap().into())
}

/// A slice of Service `web` on port `http`. A pod is a number, for its name, uid and address, and its state.
fn slice(uid: &str, pods: &[(u8, &str)]) -> Value {
    let endpoint = |&(n, state): &(u8, &str)| {
        json!({
            "addresses": [format!("10.0.0.{n}")],
            "conditions": {"serving": state != "unready", "terminating": state == "terminating"},
            "targetRef": {"kind": "Pod", "name": format!("web-{n}"), "uid": n.to_string()},
        })
    };
    json!({
        "metadata": {"uid": uid, "resourceVersion": "1", "labels": {"kubernetes.io/service-name": "web"}},
        "addressType": "IPv4",
        "ports": [{"name": "http", "port": 8080, "protocol": "TCP"}],
        "endpoints": pods.iter().map(endpoint).collect::<Vec<_>>(),
    })
}

fn listing(report: Option<Report>) -> Listing {
    report.expect("a report").listing.expect("a listing")
}

/// The last part of each address, and its state: `1 Ready, 2 Terminating`.
fn brief(report: Option<Report>) -> String {
    let listing = listing(report);
    let endpoints = listing.endpoints().iter().map(|endpoint| {
        format!("{} {:?}", endpoint.address.ip().to_string().rsplit(['.', ':']).next().unwrap(), endpoint.state)
    });
    endpoints.collect::<Vec<_>>().join(", ")
}

/// The error of a report that has no listing.
fn error(report: Option<Report>) -> String {
    let report = report.expect("a report");
    assert_eq!(report.listing, None);
    report.error.expect("an error").to_string()
}
