//! The decisions by themselves. `tests/docker` has whole deploys.

use serde_json::{Value, json};

use super::decide::{Aim, Sides, present_size};
use super::service::Service;
use crate::api::status::Status;
use crate::source::docker::Container;

/// Each word is a version and a health, as in `v1:healthy`, oldest first. They are named by their place.
fn containers(words: &str) -> Vec<Container> {
    let container = |(place, word): (usize, &str)| {
        let (version, health) = word.split_once(':').unwrap_or((word, "healthy"));
        let at = format!("2026-01-01T00:00:{place:02}Z");
        json!({
            "Id": "", "Name": format!("/{place}"), "Created": at, "Image": version, "Config": {}, "NetworkSettings": {},
            "State": { "Status": "running", "StartedAt": at, "Health": { "Status": health } },
        })
    };
    serde_json::from_value(words.split(' ').enumerate().map(container).collect()).unwrap()
}

fn service(definition: &Value) -> Result<Service, String> {
    Service::read(json!({ "name": "shop", "services": { "web": definition } }).to_string().as_bytes(), "web")
}

#[test]
fn a_service_keeps_its_size_at_every_point_of_a_deploy() {
    for words in ["v1 v1 v1", "v1 v1 v1 v2", "v1 v1 v1 v2 v2 v2", "v1 v2 v2 v2"] {
        assert_eq!(present_size(&containers(words)), 3, "{words}");
    }
    assert_eq!(present_size(&[]), 1);
}

#[test]
fn the_oldest_of_too_many_go_with_the_old_version() {
    let sides = Sides::of(containers("v2 v1 v2 v2"), &Aim { version: "v2".into(), replicas: 2 });
    assert_eq!(sides.old.iter().map(Container::name).collect::<Vec<_>>(), ["1", "0"]);
}

#[test]
fn a_deploy_is_taken_back_only_to_old_containers_that_can_carry_the_service() {
    let status =
        json!({ "haproxy": { "connected": true }, "ready": true, "warnings": [], "peers": [], "backends": [] });
    let status: Status = serde_json::from_value(status).unwrap();
    let aim = Aim { version: "v2".into(), replicas: 3 };
    for (words, expected) in [
        ("v1 v1 v1 v2 v2 v2:unhealthy", true),
        ("v1 v2 v2 v2:unhealthy", false),
        ("v1:unhealthy v2:unhealthy", false),
        ("v2 v2 v2:unhealthy", false),
    ] {
        assert_eq!(Sides::of(containers(words), &aim).is_worth_undoing(&aim, &status), expected, "{words}");
    }
}

#[test]
fn only_what_two_containers_cannot_share_is_refused() {
    for (definition, cause) in [
        (json!({ "ports": [{ "published": 80 }] }), "port 80"),
        (json!({ "network_mode": "service:vpn" }), "network_mode"),
        (json!({ "networks": { "a": null, "b": { "ipv4_address": "10.0.0.5" } } }), "10.0.0.5"),
        (json!({ "scale": 0 }), "0 replicas"),
    ] {
        assert!(service(&definition).unwrap_err().contains(cause), "{definition}");
    }
    let ports = json!([{ "target": 80 }, { "published": "0" }, { "published": "8000-8009" }]);
    assert_eq!(service(&json!({ "ports": ports, "deploy": { "replicas": 4 } })).unwrap().replicas, Some(4));
}
