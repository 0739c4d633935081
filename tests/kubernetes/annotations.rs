//! A Service's annotations set its backend's policy.

use std::time::Duration;

use drainward_rig::*;
use serde_json::json;

use crate::lab::{Namespace, Role, haproxy};

const TABLE: &str = "[backend.'*']
    source.kubernetes = { port = 'http', annotations = true, events = true }
    session_idle = '1h'
    annotation_limits.session_idle = { min = '100ms' }";

#[test]
fn each_service_has_its_own_policy_and_a_bad_one_is_an_event() {
    let Some(shop) = Namespace::shared() else { return };
    [Role::Slices, Role::Annotations, Role::Events].into_iter().for_each(|role| shop.grant(role));
    let names = ["quick", "plain", "wrong"];
    names.iter().for_each(|name| shop.service(name, name));
    shop.annotate("quick", json!({"drainward/session-idle": "200ms\n"}));
    shop.annotate("wrong", json!({"drainward/session-idle": "1ms"}));
    let pods = names.map(|name| ["old", "new"].map(|age| shop.ready_pod(&format!("{name}-{age}"), name)));
    let haproxy = haproxy(&names);
    let agent = shop.agent(&haproxy).start(TABLE);
    let mut regulars = [0, 1, 2].map(|n| {
        agent.until_phase(names[n], &pods[n], "serving");
        Client::stuck_to(haproxy.front(names[n]), pods[n][0].name())
    });

    pods.iter().rev().for_each(|[old, _]| old.delete());
    agent.cli(&["wait", "--drained", "quick-old"]).succeeded();
    assert_eq!(regulars.each_mut().map(|it| it.get().served_by().to_owned()), ["quick-new", "plain-old", "wrong-old"]);
    let event = until_some("the team is told", || shop.events("BadAnnotation").pop());
    assert!(event.starts_with("Service/wrong: ") && event.contains("allow at least 100ms"), "{event}");
    agent.cli(&["check"]).saying("the annotation `drainward/session-idle` is ignored");

    shop.annotate("wrong", json!({"drainward/session-idle": "100ms"}));
    agent.cli(&["wait", "--drained", "wrong-old"]).succeeded();
    assert_eq!(agent.status().backend("wrong")["warnings"], json!([]));
    assert_eq!(regulars[1].get().served_by(), "plain-old");
    shop.assert_nothing_was_forbidden();
}

#[test]
fn a_policy_outlasts_its_service_and_a_restart_that_cannot_read_it() {
    let Some(shop) = Namespace::shared() else { return };
    [Role::Slices, Role::Annotations].into_iter().for_each(|role| shop.grant(role));
    shop.service("web", "web");
    shop.annotate("web", json!({"drainward/session-idle": "1h"}));
    let [old, new] = ["old", "new"].map(|name| shop.ready_pod(name, "web"));
    let haproxy = haproxy(&["web"]);
    let table = "[backend.web]\nsource.kubernetes = { port = 'http', annotations = true }\nsession_idle = '100ms'";
    let mut agent = shop.agent(&haproxy).start(table);
    agent.until_phase("web", [&old, &new], "serving");
    let mut regular = Client::stuck_to(haproxy.front("web"), "old");
    old.delete();
    agent.until_phase("web", [&old], "draining");
    let mut assert_kept = |agent: &Agent| {
        holds_for(Duration::from_secs(1), "the session is kept", || agent.status().phase("web", &old) != "retired");
        assert_eq!(regular.get().served_by(), "old");
    };

    agent.kill();
    shop.call("DELETE", "rolebindings/drainward-annotations", json!(null));
    until("the permission is gone", || agent.cli(&["check"]).code == Some(1));
    agent.start();
    agent.until_logged(&["grant `list` and `watch` on `services`"]);
    assert_kept(&agent);

    shop.grant(Role::Annotations);
    agent.until_status("the source answers", |status| status.backend("web")["source"]["ok"] == true);
    shop.call("DELETE", "services/web", json!(null));
    assert_kept(&agent);
}
