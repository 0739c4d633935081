//! A canary inside one Deployment.

use std::time::Duration;

use drainward_rig::*;
use serde_json::json;

use crate::lab::{GATE, Namespace, PORT, Pod, Role, haproxy};

const TABLE: &str = "[backend.web]
    strategy = 'canary'
    rollout = { steps = [50, 'pause'], step_time = '500ms', verify_for = '2s', min_requests = 20 }
    [backend.web.source.kubernetes]
    port = 'http'
    readiness_gate = 'drainward/up'
    version_label = 'pod-template-hash'
    events = true";

/// The first version is Ready.
fn start<'a>(shop: &'a Namespace, ready_when: &str) -> (Pod<'a>, Haproxy, Agent) {
    [Role::Slices, Role::Pods, Role::Events].into_iter().for_each(|role| shop.grant(role));
    shop.service("web", "web");
    let mut template = Pod::template("web", &[GATE]);
    template["metadata"]["annotations"] = json!({"drainward/ready-when": ready_when, "v": "1"});
    shop.deployment(template);
    let haproxy = haproxy(&["web"]);
    let agent = shop.agent(&haproxy).start(TABLE);
    let first = shop.next_pod("web", PORT);
    first.start();
    until("the first pod is Ready", || first.probe(true));
    (first, haproxy, agent)
}

fn deploy<'a>(shop: &'a Namespace, version: &str) -> Pod<'a> {
    let template = json!({"metadata": {"annotations": {"v": version}}});
    shop.call("PATCH", "deployments/web", json!({"spec": {"template": template}}));
    shop.next_pod("web", PORT)
}

#[test]
fn a_bad_version_never_turns_ready_and_the_old_pod_stays() {
    let Some(shop) = Namespace::shared() else { return };
    let (old, haproxy, agent) = start(&shop, "live");
    let load = Load::newcomers(haproxy.front("web"));

    let bad = deploy(&shop, "2");
    bad.app.set_error_percent(100);
    bad.start();
    until("the rollback is told", || shop.events("RolledBack").len() == 2);

    holds_for(Duration::from_secs(1), "the Deployment waits", || !bad.probe(true) && !old.is_terminating());
    assert_eq!(load.next(20).assert_clean().apps(), [old.name()]);
    shop.kubectl(&["describe", "pod", bad.name()]).saying("is rolled back").saying("failed");
    assert!(!agent.log().contains("deletes its old pods"));
}

#[test]
fn a_good_version_turns_ready_after_its_trial_and_can_be_undone() {
    let Some(shop) = Namespace::shared() else { return };
    let (first, haproxy, agent) = start(&shop, "live");
    let load = Load::newcomers(haproxy.front("web"));
    let replace = |old: &Pod<'_>, new: &Pod<'_>| {
        new.start();
        agent.until_status("it pauses", |it| it.backend("web")["rollout"].to_string().contains("promote --step"));
        assert_eq!(load.next(40).apps().len(), 2);
        assert!(!new.probe(true));
        agent.cli(&["promote", "web", "--step"]).succeeded();
        until("it is Ready", || new.probe(true));
        assert_eq!(agent.status().backend("web")["rollout"]["stage"], "steady");
        until("the Deployment goes on", || old.is_terminating());
        assert_eq!(load.next(20).apps(), [new.name()]);
    };

    let second = deploy(&shop, "2");
    replace(&first, &second);
    // The first pod is still draining, so its version counts as superseded.
    let again = deploy(&shop, "1");
    replace(&second, &again);
    assert_eq!(agent.status().phase("web", &first), "draining");
    load.stop().assert_clean();
}

#[test]
fn a_deployment_that_would_defeat_a_rollback_is_warned_of() {
    let Some(shop) = Namespace::shared() else { return };
    let (_pod, _haproxy, agent) = start(&shop, "");
    agent.cli(&["check"]).saying("web deletes its old pods").saying("`drainward/ready-when: live`");

    agent.write_config(&TABLE.replace("'canary'", "'rolling'"));
    assert!(!agent.cli(&["check"]).stdout.contains("deletes its old pods"));
}
