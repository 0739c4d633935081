//! What the agent tells the cluster.

use drainward_rig::*;
use serde_json::json;

use crate::lab::{Namespace, Pod, Role, haproxy};

#[test]
fn two_replicas_write_each_drain_and_hold_once() {
    let Some(shop) = Namespace::shared() else { return };
    [Role::Slices, Role::Events].into_iter().for_each(|role| shop.grant(role));
    shop.service("web", "web");
    let pods = ["web-1", "web-2"].map(|name| shop.ready_pod(name, "web"));
    let haproxies = [haproxy(&["web"]), haproxy(&["web"])];
    let table = "[backend.web]\nsource.kubernetes = { port = 'http', events = true }";
    let agents = haproxies.each_ref().map(|haproxy| shop.agent(haproxy).start(table));
    agents.iter().for_each(|agent| agent.until_phase("web", &pods, "serving"));

    pods[0].delete();
    agents.iter().for_each(|agent| agent.until_phase("web", [&pods[0]], "draining"));
    pods[1].delete();
    until("the replica that came second has been refused", || {
        shop.audit().iter().filter(|call| call["responseStatus"]["code"] == 409).count() >= 4
    });

    for (reason, pod) in [("Draining", "web-1"), ("Held", "web-2")] {
        let about_pod =
            || Vec::from_iter(shop.events(reason).into_iter().filter(|it| it.contains(&format!(", {pod} "))));
        let events = until_some("both objects are told", || Some(about_pod()).filter(|events| events.len() >= 2));
        let objects: Vec<_> = events.iter().map(|event| event.split_once(':').unwrap().0).collect();
        assert_eq!(objects, [&format!("Pod/{pod}"), "Service/web"], "{events:?}");
    }
    shop.kubectl(&["describe", "pod", "web-2"]).saying("web-2 has to go on taking clients: terminating, but");
    shop.kubectl(&["describe", "service", "web"]).saying("web-1 takes no new clients");
    shop.assert_nothing_was_forbidden();
}

#[test]
fn a_takeover_is_told_and_a_missing_permission_is_named() {
    let Some(shop) = Namespace::shared() else { return };
    [Role::Slices, Role::Pods].into_iter().for_each(|role| shop.grant(role));
    shop.service("web", "web");
    let of_version = |version: &str| {
        let mut template = Pod::template("web", &[]);
        template["metadata"]["labels"]["version"] = json!(version);
        let pod = shop.starting_pod(&format!("web-{version}"), template);
        pod.start();
        pod
    };
    let haproxy = haproxy(&["web"]);
    let source = "source.kubernetes = { port = 'http', version_label = 'version', events = true }";
    let agent = shop.agent(&haproxy).start(&format!("[backend.web]\n{source}\nstrategy = 'cutover'"));
    let blue = of_version("blue");
    agent.until_phase("web", [&blue], "serving");
    let green = of_version("green");
    agent.until_phase("web", [&green], "standby");
    agent.cli(&["check"]).saying("grant `create` on `events`");
    shop.grant(Role::Events);

    blue.app.stop();
    until("it is told", || shop.events("Takeover").len() == 2);
    shop.kubectl(&["describe", "pod", "web-green"]).saying("green has taken over, since no server of blue works");
    assert_eq!(Client::new(haproxy.front("web")).get().served_by(), "web-green");
}
