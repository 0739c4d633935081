//! What the lab's engine cannot be made to show. `tests/docker` has the rest.

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::config::{Route, Selection, url_of_docker_host};
use super::container::Container;
use super::listing::listing;
use super::stops::Stops;
use crate::model::{EndpointState, Listing};
use crate::source::SourceConfig;

const STARTED: Timestamp = Timestamp::constant(1_700_000_000, 0);

fn container(changes: &[(&str, Value)]) -> Container {
    let mut json = json!({
        "Id": "c1", "Name": "/shop-web-1", "Created": STARTED, "Image": "sha256:0123456789abcdef",
        "State": { "Status": "running", "StartedAt": STARTED, "Health": null },
        "Config": { "Labels": null, "StopSignal": null }, "HostConfig": { "NetworkMode": "default" },
        "NetworkSettings": { "Networks": { "bridge": { "IPAddress": "172.17.0.2" } }, "Ports": null },
    });
    for (pointer, value) in changes {
        *json.pointer_mut(pointer).unwrap() = value.clone();
    }
    serde_json::from_value(json).unwrap()
}

/// Each of `signals` is sent this many seconds after the start, and the list is made ten minutes after it.
fn listed(route: Route, container: Container, signals: &[(u8, i64)]) -> Listing {
    let mut stops = Stops::default();
    for (signal, seconds) in signals {
        let at = (STARTED.as_second() + seconds) * 1_000_000_000;
        let actor = json!({ "ID": "c1", "Attributes": { "signal": signal.to_string() } });
        stops.note(serde_json::from_value(json!({ "Action": "kill", "Actor": actor, "timeNano": at })).unwrap());
    }
    let selection = Selection { labels: vec!["app".into()], is_one_service: false, port: 80, route };
    listing(&selection, &[container], &stops, STARTED + SignedDuration::from_mins(10)).unwrap()
}

#[test]
fn only_a_signal_that_stops_this_run_makes_it_terminating() {
    use EndpointState::{Ready, Terminating};
    for (stop_signal, signal, seconds, state) in [
        (None, 15, 1, Terminating),
        (None, 9, 1, Terminating),
        (None, 15, -1, Ready),
        (None, 3, 1, Ready),
        (Some("SIGQUIT"), 3, 1, Terminating),
        (Some("winch"), 28, 1, Terminating),
        (Some("10"), 10, 1, Terminating),
        (Some("SIGRTMIN+3"), 37, 1, Terminating),
        (Some("SIGRTMIN+255"), 1, 1, Ready),
    ] {
        let container = container(&[("/Config/StopSignal", json!(stop_signal))]);
        let listing = listed(Route::OnlyNetwork, container, &[(signal, seconds)]);
        assert_eq!(listing.endpoints()[0].state, state, "{stop_signal:?} {signal} {seconds}");
    }
}

#[test]
fn a_container_that_outlives_its_stop_is_reported() {
    let warning = |seconds| listed(Route::OnlyNetwork, container(&[]), &[(15, seconds)]).warning;
    assert_eq!(warning(590), None);
    assert!(warning(1).unwrap().as_str().contains("shop-web-1 was sent a signal to stop and still runs"));
}

#[test]
fn each_state_of_docker_and_podman_has_its_meaning() {
    use EndpointState::{Ready, Terminating, Unready};
    for (status, health, state) in [
        ("running", "", Some(Ready)),
        ("running", "starting", Some(Unready)),
        ("running", "a word of the future", Some(Unready)),
        ("paused", "healthy", Some(Unready)),
        ("stopping", "healthy", Some(Terminating)),
        ("restarting", "healthy", None),
        ("removing", "healthy", None),
    ] {
        let container = container(&[("/State/Status", json!(status)), ("/State/Health", json!({ "Status": health }))]);
        let listing = listed(Route::OnlyNetwork, container, &[]);
        assert_eq!(listing.endpoints().first().map(|it| it.state), state, "{status} {health}");
    }
}

#[test]
fn an_address_is_one_that_leads_to_the_container() {
    let address = |route, change: (&str, Value)| {
        listed(route, container(&[change]), &[]).endpoints().first().map(|it| it.address.to_string())
    };
    let on = |host: &str| Route::PublishedOn(host.parse().unwrap());
    let ports = |bindings: Value| ("/NetworkSettings/Ports", json!({ "80/tcp": bindings }));
    let both = json!([{ "HostIp": "0.0.0.0", "HostPort": "1" }, { "HostIp": "::", "HostPort": "2" }]);
    assert_eq!(address(on("10.0.0.1"), ports(both.clone())).unwrap(), "10.0.0.1:1");
    assert_eq!(address(on("fd00::1"), ports(both)).unwrap(), "[fd00::1]:2");
    assert_eq!(address(on("10.0.0.1"), ports(json!([{ "HostIp": "127.0.0.1", "HostPort": "1" }]))), None);
    assert_eq!(address(on("10.0.0.1"), ports(Value::Null)), None);

    assert_eq!(address(Route::OnlyNetwork, ("/HostConfig/NetworkMode", json!("host"))).unwrap(), "127.0.0.1:80");
    assert_eq!(address(on("10.0.0.1"), ("/HostConfig/NetworkMode", json!("host"))).unwrap(), "10.0.0.1:80");
    let only_ipv6 = json!({ "six": { "IPAddress": "", "GlobalIPv6Address": "fd00::2" } });
    assert_eq!(address(Route::OnlyNetwork, ("/NetworkSettings/Networks", only_ipv6)).unwrap(), "[fd00::2]:80");
}

#[test]
fn a_label_stays_text() {
    let labels = json!({ "com.docker.compose.config-hash": "é\u{1b}[2J\néééé" });
    let listing = listed(Route::OnlyNetwork, container(&[("/Config/Labels", labels)]), &[]);
    assert_eq!(listing.endpoints()[0].version.as_ref().unwrap().as_str(), "é\\u{1b}[2J\\néé-01234567");
}

#[test]
fn the_flag_the_table_and_docker_host_are_read() {
    let table = toml::from_str("docker = { project = 'shop', service = 'web', port = 80 }").unwrap();
    assert_eq!(SourceConfig::from_flag("docker:shop/web:80"), Ok(table));
    for flag in ["docker:web", "docker:web:0", "docker::80", "docker:/web:80"] {
        assert!(SourceConfig::from_flag(flag).is_err(), "{flag}");
    }
    for (keys, cause) in [
        ("port = 80", "give `service` or `label`"),
        ("service = 'web'", "missing field `port`"),
        ("label = 'a', port = 80, network = 'n', published_on = '::1'", "not both"),
        ("label = 'a', port = 80, published_on = '0.0.0.0'", "such as 127.0.0.1"),
    ] {
        let error = toml::from_str::<SourceConfig>(&format!("docker = {{ {keys} }}")).expect_err(keys);
        assert!(error.message().contains(cause), "{keys}: {error}");
    }
    assert_eq!(url_of_docker_host("tcp://engine:2376", true).unwrap().to_string(), "https://engine:2376");
    assert!(url_of_docker_host("ssh://me@engine", false).is_err());
}
