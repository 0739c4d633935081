//! The last pod of an app goes when the app is over, and only then.

use std::time::Duration;

use drainward_rig::*;
use serde_json::{Value, json};

use crate::lab::{Namespace, PORT, Pod, Role, haproxy};

const TABLE: &str = "[backend.web]\nsource.kubernetes.port = 'http'\nsession_idle = '2s'";

/// A Deployment whose only pod serves.
fn app(shop: &Namespace) -> (Pod<'_>, Haproxy, Agent) {
    shop.grant(Role::Slices);
    shop.service("web", "web");
    shop.deployment(Pod::template("web", &[]));
    let pod = shop.next_pod("web", PORT);
    pod.start();
    let haproxy = haproxy(&["web"]);
    let agent = shop.agent(&haproxy).start(TABLE);
    agent.until_phase("web", [&pod], "serving");
    (pod, haproxy, agent)
}

fn scale(shop: &Namespace, replicas: u32) {
    shop.call("PATCH", "deployments/web", json!({"spec": {"replicas": replicas}}));
}

/// The lab runs no garbage collector.
fn delete_the_deployment(shop: &Namespace, pod: &Pod<'_>) {
    shop.call("DELETE", "deployments/web", Value::Null);
    shop.call("DELETE", "replicasets", Value::Null);
    pod.delete();
}

fn goes_once_idle(end: impl Fn(&Namespace, &Pod<'_>)) {
    let Some(shop) = Namespace::shared() else { return };
    shop.grant(Role::Endings);
    let (pod, haproxy, agent) = app(&shop);
    let regular = Load::regulars([Client::stuck_to(haproxy.front("web"), pod.name())], Duration::from_millis(20));

    end(&shop, &pod);
    agent.until_phase("web", [&pod], "draining");
    regular.next(20);
    assert_eq!(regular.stop().assert_clean().apps(), [pod.name()]);
    agent.cli(&["wait", "--drained", pod.name()]).succeeded();
    shop.assert_nothing_was_forbidden();
}

#[test]
fn an_app_that_is_scaled_to_zero_goes() {
    goes_once_idle(|shop, _| scale(shop, 0));
}

#[test]
fn an_app_whose_deployment_is_deleted_goes() {
    goes_once_idle(delete_the_deployment);
}

#[test]
fn an_app_that_is_deleted_with_its_service_goes() {
    goes_once_idle(|shop, pod| {
        shop.delete_service("web");
        delete_the_deployment(shop, pod);
    });
}

#[test]
fn an_app_whose_namespace_is_deleted_goes() {
    goes_once_idle(|shop, pod| {
        shop.delete();
        pod.delete();
    });
}

fn is_held(leave: impl Fn(&Namespace, &Pod<'_>)) {
    let Some(shop) = Namespace::shared() else { return };
    shop.grant(Role::Endings);
    let (pod, haproxy, agent) = app(&shop);
    let load = Load::newcomers(haproxy.front("web"));

    leave(&shop, &pod);
    let looks = || shop.audit().iter().filter(|call| call["objectRef"]["resource"] == "pods").count();
    until("the agent has asked, and has acted on the answer", || looks() >= 2);
    assert_eq!(agent.status().phase("web", &pod), "held");
    load.next(20);
    load.stop().assert_clean();
}

#[test]
fn a_pod_whose_replacement_is_pending_is_held() {
    is_held(|_, pod| pod.delete());
}

#[test]
fn a_pod_whose_deployment_recreates_it_is_held() {
    is_held(|shop, _| {
        let strategy = json!({"type": "Recreate", "rollingUpdate": null});
        let template = json!({"metadata": {"annotations": {"v": "2"}}});
        shop.call("PATCH", "deployments/web", json!({"spec": {"strategy": strategy, "template": template}}));
    });
}

#[test]
fn a_running_pod_of_a_deleted_service_is_held() {
    is_held(|shop, _| shop.delete_service("web"));
}

#[test]
fn without_permission_the_pod_is_held_and_the_cure_is_named() {
    let Some(shop) = Namespace::shared() else { return };
    let (pod, haproxy, agent) = app(&shop);

    scale(&shop, 0);
    agent.until_logged(&["its last pod is held", "grant `get` on `services`"]);
    assert_eq!(Client::new(haproxy.front("web")).get().served_by(), pod.name());
    shop.assert_nothing_was_forbidden();
}
