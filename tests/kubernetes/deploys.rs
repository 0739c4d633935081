//! Deploys under load, each beside the same deploy without the guarantee that saves it.

use std::time::Duration;

use drainward_rig::*;
use serde_json::json;

use crate::lab::{GATE, Namespace, Pod, Role, haproxy};

const NO_FLOOR: &str = "min_capacity = 0\nallow_empty = true";
const NO_DRAIN: &str = "drain_timeout = '0s'";

fn following_web(shop: &Namespace, settings: &str) -> (Haproxy, Agent) {
    shop.grant(Role::Slices);
    let haproxy = haproxy(&["web"]);
    let agent = shop.agent(&haproxy).start(&format!("[backend.web]\nsource.kubernetes.port = 'http'\n{settings}"));
    (haproxy, agent)
}

fn regulars_of(haproxy: &Haproxy, pods: &[Pod]) -> Load {
    Load::regulars(pods.iter().map(|pod| Client::stuck_to(haproxy.front("web"), pod.name())), Duration::from_millis(40))
}

/// Blue vanishes without ever being terminating. Returns what new clients saw, and what blue's regulars saw.
fn switch_selector_to_slow_green(shop: &Namespace, settings: &str) -> (Tally, Tally) {
    shop.service("web", "blue");
    let blue = ["blue-1", "blue-2"].map(|name| shop.ready_pod(name, "blue"));
    let green = shop.starting_pod("green", Pod::template("green", &[]));
    green.probe(true);
    let (haproxy, agent) = following_web(shop, settings);
    agent.until_phase("web", &blue, "serving");
    let (regulars, newcomers) = (regulars_of(&haproxy, &blue), Load::newcomers(haproxy.front("web")));

    shop.call("PATCH", "services/web", json!({"spec": {"selector": {"app": "green"}}}));
    agent.until_phase("web", [&green], "joining");
    newcomers.next(50);
    green.app.listen();
    agent.until_phase("web", [&green], "serving");
    agent.until_phase("web", &blue, "draining");

    assert_eq!(newcomers.next(30).apps(), ["green"]);
    regulars.next(10);
    (newcomers.stop(), regulars.stop())
}

#[test]
fn a_selector_switch_to_a_slow_pod_fails_no_request() {
    let Some(shop) = Namespace::shared() else { return };
    let (newcomers, regulars) = switch_selector_to_slow_green(&shop, "");
    newcomers.assert_clean();
    assert_eq!(regulars.assert_clean().apps(), ["blue-1", "blue-2"]);
}

#[test]
fn without_the_floor_that_switch_fails_requests() {
    let Some(shop) = Namespace::shared() else { return };
    let (newcomers, _) = switch_selector_to_slow_green(&shop, NO_FLOOR);
    assert!(newcomers.failures() >= 25, "{newcomers:?}");
}

/// As at the end of a Flagger promotion. Returns the fewest pods that shared the new clients at any stage.
fn terminate_three_before_three_are_ready(shop: &Namespace, settings: &str) -> usize {
    shop.service("web", "web");
    let old = ["old-1", "old-2", "old-3"].map(|name| shop.ready_pod(name, "web"));
    let (haproxy, agent) = following_web(shop, &format!("session_idle = '2s'\n{settings}"));
    agent.until_phase("web", &old, "serving");
    let (regulars, newcomers) = (regulars_of(&haproxy, &old), Load::newcomers(haproxy.front("web")));
    let mut sharing = Vec::new();

    let new = ["new-1", "new-2", "new-3"].map(|name| shop.starting_pod(name, Pod::template("web", &[])));
    for pod in &old {
        pod.delete();
        agent.until_status("the pod is leaving", |status| status.phase("web", pod) != "serving");
        sharing.push(newcomers.next(30).apps().len());
    }
    for pod in &new {
        pod.start();
        agent.until_phase("web", [pod], "serving");
        sharing.push(newcomers.next(30).apps().len());
    }

    assert_eq!(regulars.stop().assert_clean().apps(), ["old-1", "old-2", "old-3"]);
    for pod in &old {
        agent.cli(&["wait", "--drained", pod.name()]).succeeded();
        pod.finish();
    }
    assert_eq!(newcomers.next(30).apps(), ["new-1", "new-2", "new-3"]);
    newcomers.stop().assert_clean();
    sharing.into_iter().min().unwrap()
}

#[test]
fn no_pod_is_left_alone_when_all_old_ones_terminate_first() {
    let Some(shop) = Namespace::shared() else { return };
    assert!(terminate_three_before_three_are_ready(&shop, "") >= 2);
}

#[test]
fn with_a_floor_of_one_a_pod_is_left_alone() {
    let Some(shop) = Namespace::shared() else { return };
    assert_eq!(terminate_three_before_three_are_ready(&shop, "min_capacity = 1"), 1);
}

/// Returns what the regulars of the deleted and the wavering pod saw. Those two reach `phase`.
fn delete_one_pod_while_another_wavers(shop: &Namespace, settings: &str, phase: &str) -> Tally {
    // This makes `ready` true for both of them.
    shop.service_with("web", json!({"selector": {"app": "web"}, "publishNotReadyAddresses": true}));
    let pods = ["deleted", "wavering", "steady"].map(|name| shop.ready_pod(name, "web"));
    let [deleted, wavering, _] = &pods;
    let (haproxy, agent) = following_web(shop, settings);
    agent.until_phase("web", &pods, "serving");
    let (regulars, newcomers) = (regulars_of(&haproxy, &pods[..2]), Load::newcomers(haproxy.front("web")));
    regulars.next(4);

    deleted.delete();
    agent.until_phase("web", [deleted], phase);
    wavering.probe(false);
    agent.until_phase("web", [wavering], phase);
    assert_eq!(newcomers.next(30).apps(), ["steady"]);
    regulars.next(20);

    wavering.probe(true);
    agent.until_phase("web", [wavering], "serving");
    assert_eq!(newcomers.next(30).apps(), ["steady", "wavering"]);
    regulars.next(20);
    newcomers.stop().assert_clean();
    regulars.stop()
}

#[test]
fn deleted_and_unready_pods_keep_their_sessions() {
    let Some(shop) = Namespace::shared() else { return };
    let regulars = delete_one_pod_while_another_wavers(&shop, "", "draining");
    assert_eq!(regulars.assert_clean().apps(), ["deleted", "wavering"]);
}

#[test]
fn without_draining_those_sessions_are_lost() {
    let Some(shop) = Namespace::shared() else { return };
    assert!(delete_one_pod_while_another_wavers(&shop, NO_DRAIN, "retired").lost_sessions >= 2);
}

#[test]
fn a_cutover_takes_its_versions_from_a_pod_label() {
    let Some(shop) = Namespace::shared() else { return };
    let pod_of = |version: &str| {
        let mut template = Pod::template("web", &[GATE]);
        template["metadata"]["labels"]["release"] = json!(version);
        let pod = shop.starting_pod(version, template);
        pod.start();
        pod
    };
    shop.service("web", "web");
    shop.grant(Role::Pods);
    let old = pod_of("v1");
    let settings = "source.kubernetes.version_label = 'release'\nsource.kubernetes.readiness_gate = 'drainward/up'\n\
                    strategy = 'cutover'";
    let (haproxy, agent) = following_web(&shop, settings);
    agent.until_phase("web", [&old], "serving");
    let load = Load::newcomers(haproxy.front("web"));

    let new = pod_of("v2");
    agent.until_phase("web", [&new], "standby");
    assert_eq!(agent.status().server("web", &new)["version"], "v2");
    until("a pod on standby turns Ready, so that its Deployment goes on", || new.probe(true));
    assert_eq!(load.next(20).apps(), ["v1"]);

    old.delete();
    agent.until_phase("web", [&new], "serving");
    assert_eq!(load.next(20).apps(), ["v2"]);
    load.stop().assert_clean();
}
