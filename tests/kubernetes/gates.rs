//! The pod readiness gate.

use std::time::Duration;

use drainward_rig::*;
use serde_json::json;

use crate::lab::{GATE, Namespace, PORT, Pod, Role, haproxy};

const A_WHILE: Duration = Duration::from_millis(700);

fn gated(backend: &str, service: &str, port: &str) -> String {
    let keys = format!("service = '{service}', port = '{port}', readiness_gate = '{GATE}'");
    format!("[backend.{backend}]\nsource.kubernetes = {{ {keys} }}\n")
}

fn prepare(shop: &Namespace) {
    shop.grant(Role::Slices);
    shop.grant(Role::Pods);
    shop.service("web", "web");
}

/// A Deployment whose new pod passes its own probe long before HAProxy's check. The kubelet stops the old pod as soon
/// as it is terminating and no longer takes clients, or else at the end of its grace period.
fn roll_a_deployment(shop: &Namespace, gates: &[&str]) -> Tally {
    prepare(shop);
    shop.deployment(Pod::template("web", gates));
    let haproxy = haproxy(&["web"]);
    let agent = shop.agent(&haproxy).start(&format!("{}session_idle = '100ms'", gated("web", "web", "http")));
    let old = shop.next_pod("web", PORT);
    old.start();
    agent.until_phase("web", [&old], "serving");
    until("the first pod is Ready", || old.probe(true));
    let load = Load::newcomers(haproxy.front("web"));

    shop.call("PATCH", "deployments/web", json!({"spec": {"template": {"metadata": {"annotations": {"v": "2"}}}}}));
    let new = shop.next_pod("web", PORT);
    new.app.set_healthy(false);
    new.start();
    agent.until_phase("web", [&new], "joining");
    if gates.is_empty() {
        until("the Deployment runs ahead", || old.is_terminating());
        old.finish();
        load.next(30);
        return load.stop();
    }
    holds_for(A_WHILE, "the Deployment waits for HAProxy", || !new.probe(true) && !old.is_terminating());

    new.app.set_healthy(true);
    until("the gate opens", || new.has(GATE));
    assert!(haproxy.server("web", &new).unwrap().takes_new_clients());
    assert!(new.has("ContainersReady"), "the pod's other conditions are kept");
    holds_for(A_WHILE, "it serves while the kubelet is slow", || agent.status().phase("web", &new) == "serving");
    assert!(new.probe(true));
    until("the Deployment goes on", || old.is_terminating());
    agent.cli(&["wait", "--drained", old.name()]).succeeded();
    old.finish();
    assert_eq!(load.next(20).apps(), [new.name()]);
    let tally = load.stop();

    new.app.set_healthy(false);
    agent.until_status("the pod is DOWN", |status| status.server("web", &new)["up"] == false);
    holds_for(A_WHILE, "an open gate never closes", || new.has(GATE));
    shop.assert_nothing_was_forbidden();
    tally
}

#[test]
fn a_deployment_cannot_run_ahead_of_haproxy() {
    let Some(shop) = Namespace::shared() else { return };
    roll_a_deployment(&shop, &[GATE]).assert_clean();
}

#[test]
fn without_the_gate_it_does_and_requests_fail() {
    let Some(shop) = Namespace::shared() else { return };
    assert!(roll_a_deployment(&shop, &[]).failures() >= 30);
}

#[test]
fn a_gate_waits_for_every_backend_of_its_pod() {
    let Some(shop) = Namespace::shared() else { return };
    prepare(&shop);
    let pod = shop.starting_pod("web-1", Pod::template("web", &[GATE]));
    let admin = pod.admin();
    let haproxy = haproxy(&["web", "admin"]);
    let agent = shop.agent(&haproxy).start(&(gated("web", "web", "http") + &gated("admin", "web", "admin")));

    pod.start();
    agent.until_phase("web", [&pod], "serving");
    agent.until_phase("admin", [&admin], "joining");
    holds_for(A_WHILE, "the gate is shut", || !pod.has(GATE));
    admin.listen();
    until("the gate opens", || pod.has(GATE));
    assert_eq!(Client::new(haproxy.front("admin")).get().served_by(), "web-1");
}

#[test]
fn a_gate_waits_for_every_haproxy() {
    let Some(shop) = Namespace::shared() else { return };
    prepare(&shop);
    let pod = shop.starting_pod("web-1", Pod::template("web", &[GATE]));
    // The second HAProxy checks another port, so the test decides when it has the pod UP.
    let (second_check, first_haproxy) = (pod.admin(), haproxy(&["web"]));
    let checked_elsewhere = slots(4).replace('\n', &format!(" port {}\n", second_check.address().port()));
    let second_haproxy = Haproxy::setup(Version::newest().unwrap()).backend("web", &checked_elsewhere).start();
    let (first, second) = (shop.agent(&first_haproxy), shop.agent(&second_haproxy));
    let peers = format!("peers = ['{}', '{}']", first.address(), second.address());
    let first = first.agent_key(&peers).start(&gated("web", "web", "http"));

    pod.start();
    first.until_phase("web", [&pod], "serving");
    holds_for(A_WHILE, "the gate is shut while a peer cannot be asked", || !pod.has(GATE));
    let second = second.agent_key(&peers).start(&gated("web", "web", "http"));
    second.until_phase("web", [&pod], "joining");
    holds_for(A_WHILE, "the gate is shut while a peer has the pod DOWN", || !pod.has(GATE));

    second_check.listen();
    until("the gate opens", || pod.has(GATE));
    for haproxy in [&first_haproxy, &second_haproxy] {
        assert_eq!(Client::new(haproxy.front("web")).get().served_by(), "web-1");
    }
}
