//! A canary on a quiet service, pauses, and what becomes of a bad version's users.

use std::time::Duration;

use drainward_rig::*;

use crate::fleets::{publish, replicas, serve};
use crate::lab::*;
use crate::receipts::final_receipt;
use crate::rollouts::{both_versions, rolling_out, until_rollout, with_strategy};

each_haproxy!(a_quiet_service_rolls_a_bad_version_back_and_its_users_follow, a_slow_version_is_rolled_back);
newest_haproxy!(
    sessions_stay_after_a_persons_rollback_or_with_keep_sessions,
    a_pause_holds_through_a_restart,
    a_step_is_taken_once_on_every_replica,
    a_version_with_too_few_requests_is_unverified,
    require_requests_waits_for_them,
);

fn rollout(lab: &Lab) -> serde_json::Value {
    lab.agent.status().backend("web")["rollout"].clone()
}

#[track_caller]
fn until_waiting_for(lab: &Lab, text: &str) {
    until(&format!("the rollout waits for {text}"), || rollout(lab)["waiting_for"].to_string().contains(text));
}

fn a_quiet_service_rolls_a_bad_version_back_and_its_users_follow(version: Version) {
    let (old, new) = (started::<2>("old"), started::<1>("new"));
    let lab = rolling_out(Plan::slots(version).sticky(), "canary", "steps = [25, 50], step_time = \"15s\"", &old, &new);
    until_rollout(&lab, "step", 1);
    let mut regular = lab.regular_of(&new[0]);
    new[0].set_error_percent(100);
    let _load = Load::newcomers_like(&Client::new(lab.front()), "/", 3);

    let verdict = until_rollout(&lab, "rolled_back", "v2");

    assert!(verdict["new"]["requests"].as_u64() < Some(30), "{verdict}");
    assert!(!lab.agent.log().contains("takes 50%"), "it has reached its second step");
    lab.until(&new, "retired");
    assert!(regular.get().served_by().starts_with("old"));
    assert_eq!(lab.agent.cli(&["report", "web", "--json"]).succeeded().json()["drains_cut_short"], 1);
}

fn sessions_stay_after_a_persons_rollback_or_with_keep_sessions(version: Version) {
    for keep_sessions in [false, true] {
        let (old, new) = (started::<1>("old"), started::<1>("new"));
        let rollout = format!("steps = [50], step_time = \"1h\", min_requests = 20, keep_sessions = {keep_sessions}");
        let mut labs = replicas::<2>(|| with_strategy(Plan::slots(version.clone()).sticky(), "canary", &rollout), "");
        serve(&mut labs, &old);
        publish(&labs, &both_versions(&old, &new));
        labs.iter().for_each(|lab| lab.until(&new, "serving"));
        let mut regulars = labs.each_ref().map(|lab| lab.regular_of(&new[0]));

        if keep_sessions {
            new[0].set_error_percent(100);
            let load = labs[0].newcomers();
            until_rollout(&labs[0], "rolled_back", "v2");
            load.stop();
            new[0].set_error_percent(0);
        } else {
            labs[0].agent.cli(&["rollback", "web"]).succeeded();
        }
        labs.iter().for_each(|lab| lab.settle(&new, "draining"));
        assert!(regulars.iter_mut().all(|regular| regular.get().served_by() == "new1"));

        labs[0].agent.cli(&["rollback", "web", "--now"]).succeeded().saying("move back now");
        labs.iter().for_each(|lab| lab.until(&new, "retired"));
        assert!(regulars.iter_mut().all(|regular| regular.get().served_by() == "old1"));
    }
}

fn a_pause_holds_through_a_restart(version: Version) {
    let (old, new) = (started::<1>("old"), started::<1>("new"));
    let steps = "steps = [\"pause\", 50, \"pause\"], step_time = \"100ms\", verify_for = \"0s\"";
    let mut lab = rolling_out(Plan::slots(version).no_gap(), "canary", steps, &old, &new);
    let load = lab.newcomers();
    assert_eq!(until_rollout(&lab, "paused", true)["share"], 0);
    lab.settle(&new, "standby");
    assert_eq!(new[0].requests(), 0);

    lab.agent.cli(&["promote", "web", "--step"]).succeeded().saying("v2 goes on from step 1");
    until_rollout(&lab, "step", 3);
    lab.agent.kill();
    lab.agent.start();
    lab.haproxy.reload();
    until_waiting_for(&lab, "promote --step");
    holds_for(A_WHILE * 2, "it is paused", || rollout(&lab)["step"] == 3 && rollout(&lab)["share"] == 50);
    lab.assert_newcomers_reach(old.iter().chain(&new));

    lab.agent.cli(&["promote", "web", "--step"]).succeeded();
    lab.agent.cli(&["wait", "--deployed", "web@v2"]).succeeded();
    lab.assert_newcomers_reach(&new);
    lab.agent.cli(&["promote", "web", "--step"]).exited(1).saying("no version is on trial");
    load.stop().assert_clean();
}

fn a_step_is_taken_once_on_every_replica(version: Version) {
    let (old, new) = (started::<1>("old"), started::<1>("new"));
    let steps = "steps = [10, 20, 30, 40], step_time = \"1h\"";
    let mut labs = replicas::<2>(|| with_strategy(Plan::slots(version.clone()), "canary", steps), "");
    serve(&mut labs, &old);
    publish(&labs, &both_versions(&old, &new));
    let until_all_at = |step: u8| labs.iter().for_each(|lab| drop(until_rollout(lab, "step", step)));
    until_all_at(1);

    labs[0].agent.cli(&["promote", "web", "--step"]).succeeded();
    until_all_at(2);
    labs[1].agent.cli(&["promote", "web", "--step"]).succeeded().saying("by an order on a peer");
    holds_for(A_WHILE, "both are at step 2", || labs.iter().all(|lab| rollout(lab)["step"] == 2));

    labs[1].agent.cli(&["promote", "web", "--step"]).succeeded();
    until_all_at(3);
}

fn a_version_with_too_few_requests_is_unverified(version: Version) {
    for (min_requests, is_unverified) in [(1_000_000, true), (1, false)] {
        let (old, new) = (started::<1>("old"), started::<1>("new"));
        let steps =
            format!("steps = [50, \"pause\"], step_time = \"0s\", verify_for = \"0s\", min_requests = {min_requests}");
        let lab = rolling_out(Plan::slots(version.clone()), "canary", &steps, &old, &new);
        until_rollout(&lab, "paused", true);
        lab.assert_newcomers_reach(old.iter().chain(&new));

        lab.agent.cli(&["promote", "web", "--step"]).succeeded();

        assert_eq!(final_receipt(&lab)["unverified"], is_unverified);
        assert_eq!(rollout(&lab)["unverified"], is_unverified);
        assert_eq!(lab.agent.cli(&["status"]).succeeded().stdout.contains("unverified"), is_unverified);
    }
}

fn require_requests_waits_for_them(version: Version) {
    for (strategy, stage) in [("canary", "canary"), ("cutover", "verifying")] {
        let (old, new) = (started::<1>("old"), started::<1>("new"));
        let keys = "steps = [50], step_time = \"0s\", verify_for = \"0s\", min_requests = 30, require_requests = true";
        let lab = rolling_out(Plan::slots(version.clone()), strategy, keys, &old, &new);
        if strategy == "cutover" {
            lab.until(&new, "standby");
            lab.agent.cli(&["promote", "web"]).succeeded();
        }
        until_waiting_for(&lab, "v2 to have had 30 requests");
        holds_for(A_WHILE, "it waits", || rollout(&lab)["stage"] == stage && !lab.row(&old[0]).in_maint());

        let load = lab.newcomers();

        assert_eq!(final_receipt(&lab)["unverified"], false);
        assert!(load.stop().assert_clean().by("new1") >= 30);
    }
}

fn a_slow_version_is_rolled_back(version: Version) {
    let (old, slow, good) = (started::<1>("old"), started::<1>("slow"), started::<1>("good"));
    slow[0].set_delay(Duration::from_millis(400));
    old.iter().chain(&good).for_each(|app| app.set_delay(Duration::from_millis(30)));
    let keys = "steps = [50], step_time = \"1h\", min_requests = 40, max_latency_ratio = 3";
    // The good version gets the slot of the slow one, in which HAProxy keeps the mean response time.
    let lab = rolling_out(Plan::with_servers(version, &slots(2)), "canary", keys, &old, &slow);
    let load = Load::newcomers_like(&Client::new(lab.front()), "/", 800);

    let verdict = until_rollout(&lab, "rolled_back", "v2");
    assert!(verdict["rollback_reason"].as_str().unwrap().contains("ms to answer"), "{verdict}");

    lab.publish([ready(&old[0]).with("version", "v1"), ready(&good[0]).with("version", "v3")]);
    lab.until(&good, "serving");
    until("v3 has been judged", || good[0].requests() > 100 && rollout(&lab)["new"]["requests"].as_u64() > Some(100));
    assert_eq!(rollout(&lab)["stage"], "canary");
    load.stop().assert_clean();
}
