//! Cutover, canary and rollback on one HAProxy.

use std::time::Instant;

use drainward_rig::*;
use serde_json::Value;

use crate::lab::*;

each_way!(a_cutover_from_two_servers_to_one);
each_haproxy!(
    a_canary_gets_its_share_whatever_the_number_of_servers,
    a_version_that_answers_500_is_rolled_back_and_stays_out
);
newest_haproxy!(
    promote_and_rollback_switch_at_once,
    a_cutover_needs_no_version_labels,
    a_cutover_waits_until_the_next_version_meets_the_floor,
    a_healthy_canary_goes_through_its_steps_and_is_verified,
    a_shared_outage_rolls_nothing_back,
    a_version_that_fails_after_the_switch_is_rolled_back,
    a_rollout_keeps_its_place_through_a_restart_and_a_reload,
);

pub fn of_version(apps: &[App], version: &str, state: fn(&App) -> Endpoint) -> Vec<Endpoint> {
    apps.iter().map(|app| state(app).with("version", version)).collect()
}

pub fn both_versions(old: &[App], new: &[App]) -> Vec<Endpoint> {
    [of_version(old, "v1", ready), of_version(new, "v2", ready)].concat()
}

pub fn with_strategy(plan: Plan, strategy: &str, rollout: &str) -> Plan {
    plan.key("strategy", strategy).toml_key("rollout", &format!("{{ {rollout} }}"))
}

/// `old` is live as v1, and `new` has just been listed beside it as v2.
pub fn rolling_out(plan: Plan, strategy: &str, rollout: &str, old: &[App], new: &[App]) -> Lab {
    let mut lab = with_strategy(plan, strategy, rollout).before_the_agent();
    lab.publish(of_version(old, "v1", ready));
    lab.agent.start();
    lab.until(old, "serving");
    lab.publish(both_versions(old, new));
    lab
}

#[track_caller]
pub fn until_rollout(lab: &Lab, field: &str, value: impl Into<Value>) -> Value {
    let value = value.into();
    let wanted = |status: &Status| status.backend("web")["rollout"][field] == value;
    lab.agent.until_status(&format!("the rollout's {field} is {value}"), wanted).backend("web")["rollout"].clone()
}

/// Waits until HAProxy's weights give v2 this share, and has 500 new clients confirm it.
#[track_caller]
fn assert_share(lab: &Lab, percent: u8) {
    let near = |share: f64| (share - f64::from(percent)).abs() <= 2.0;
    lab.agent.until_status(&format!("the share is {percent}%"), |status| {
        let rollout = &status.backend("web")["rollout"];
        rollout["share"] == percent
            && rollout["actual_share"].as_f64().is_some_and(near)
            && status.count("web", "joining") == 0
    });
    let to_new = (0..500).filter(|_| Client::new(lab.front()).get().served_by().starts_with("new")).count();
    assert!(near(to_new as f64 / 5.0), "{to_new} of 500 clients went to the new version, at a step of {percent}%");
}

fn a_cutover_from_two_servers_to_one(plan: Plan) {
    let (old, new) = (started::<2>("old"), started::<1>("new"));
    let lab = rolling_out(plan.sticky().key("session_idle", "2s"), "cutover", "verify_for = \"1s\"", &old, &new);
    let (regulars, newcomers) = (lab.regulars_of(&old), lab.newcomers());
    lab.settle(&new, "standby");
    assert_eq!(new[0].requests(), 0);

    lab.publish([of_version(&old, "v1", terminating), of_version(&new, "v2", ready)].concat());
    lab.until(&old, "draining");
    let switched = Instant::now();

    regulars.next(6);
    assert_eq!(regulars.stop().assert_clean().apps(), names(&old));
    lab.until(&old, "retired");
    assert_eq!(newcomers.since(switched).apps(), names(&new));
    newcomers.stop().assert_clean();
    lab.assert_never_reloaded();
}

fn promote_and_rollback_switch_at_once(version: Version) {
    let (old, new) = (started::<2>("old"), started::<2>("new"));
    let lab = rolling_out(Plan::slots(version), "cutover", "verify_for = \"1h\"", &old, &new);
    let load = lab.newcomers();
    lab.until(&new, "standby");
    assert!(until_rollout(&lab, "stage", "waiting")["waiting_for"].as_str().unwrap().contains("promote"));

    (0..2).for_each(|_| drop(lab.agent.cli(&["promote", "web"]).succeeded()));
    lab.settle(&old, "draining");
    lab.assert_newcomers_reach(&new);

    (0..2).for_each(|_| drop(lab.agent.cli(&["rollback", "web"]).succeeded()));
    lab.until(&old, "serving");
    lab.until(&new, "retired");
    lab.assert_newcomers_reach(&old);
    load.stop().assert_clean();
}

fn a_cutover_needs_no_version_labels(version: Version) {
    let (old, new) = (started::<2>("old"), not_yet_listening::<2>("new"));
    let lab =
        with_strategy(Plan::slots(version), "cutover", "verify_for = \"0s\"").key("min_capacity", "100%").serving(&old);
    let load = lab.newcomers();

    lab.publish(new.iter().map(ready));
    new[0].listen();
    lab.settle(&new[..1], "standby");
    assert_eq!(load.tally().apps(), names(&old));

    new[1].listen();
    lab.until(&old, "removed");
    lab.assert_newcomers_reach(&new);
    load.stop().assert_clean();
}

fn a_cutover_waits_until_the_next_version_meets_the_floor(version: Version) {
    let (old, new) = (started::<3>("old"), not_yet_listening::<3>("new"));
    let lab = rolling_out(Plan::slots(version), "cutover", "verify_for = \"0s\"", &old, &new);
    let load = lab.newcomers();
    new[0].listen();
    lab.until(&new[..1], "standby");

    lab.agent.cli(&["promote", "web"]).succeeded();
    lab.settle(&new[..1], "standby");
    assert_eq!(load.tally().apps(), names(&old));

    new[1].listen();
    lab.until(&old, "draining");
    lab.assert_newcomers_reach(&new[..2]);
    load.stop().assert_clean();
}

fn a_canary_gets_its_share_whatever_the_number_of_servers(version: Version) {
    let (old, new) = (started::<9>("old"), started::<9>("new"));
    for (old, new) in [(&old[..], &new[..1]), (&old[..1], &new[..])] {
        let plan = Plan::with_servers(version.clone(), &slots(10));
        let lab = rolling_out(plan, "canary", "steps = [5], step_time = \"1h\"", old, new);
        // The test sets each step itself, so that none can end while it is being measured.
        for percent in [5, 25, 50] {
            lab.agent.write_config(&lab.table.replace("[5]", &format!("[{percent}]")));
            lab.agent.cli(&["reload"]).succeeded();
            assert_share(&lab, percent);
        }
    }
}

fn a_healthy_canary_goes_through_its_steps_and_is_verified(version: Version) {
    let (old, new) = (started::<2>("old"), started::<2>("new"));
    let began = Instant::now();
    let rollout = "steps = [10, 50], step_time = \"2s\", verify_for = \"2s\", min_requests = 20";
    let lab = rolling_out(Plan::slots(version), "canary", rollout, &old, &new);
    let load = lab.newcomers();

    assert_eq!(until_rollout(&lab, "step", 1)["share"], 10);
    assert_eq!(until_rollout(&lab, "step", 2)["share"], 50);
    assert_eq!(until_rollout(&lab, "stage", "verifying")["live"], "v2");
    lab.until(&old, "retired");

    assert!(began.elapsed().as_secs() >= 6, "the old version went before the new one was verified");
    assert_eq!(until_rollout(&lab, "stage", "steady")["live"], "v2");
    assert!(new.iter().all(|app| lab.row(app).weight() == 1), "a canary's weight was left behind");
    lab.assert_newcomers_reach(&new);
    load.stop().assert_clean();
}

fn a_version_that_answers_500_is_rolled_back_and_stays_out(version: Version) {
    let (old, new, fixed) = (started::<2>("old"), started::<1>("new"), started::<1>("fixed"));
    new[0].set_error_percent(20);
    let mut lab = rolling_out(Plan::slots(version), "canary", "steps = [50], step_time = \"1h\"", &old, &new);
    let load = Load::newcomers_like(&Client::new(lab.front()), "/", 300);

    let rollout = until_rollout(&lab, "rolled_back", "v2");
    drop(load);
    assert!((0.15..0.25).contains(&rollout["new"]["error_rate"].as_f64().unwrap()), "{rollout}");
    assert_eq!(rollout["old"]["errors"], 0);
    lab.agent.until_logged(&["web", "v2", "failed"]);
    lab.until(&new, "retired");

    lab.agent.kill();
    lab.agent.start();
    lab.settle(&new, "retired");
    lab.assert_newcomers_reach(&old);

    lab.publish([both_versions(&old, &new), of_version(&fixed, "v3", ready)].concat());
    lab.until(&fixed, "serving");
    lab.assert_newcomers_reach(old.iter().chain(&fixed));
}

fn a_shared_outage_rolls_nothing_back(version: Version) {
    let (old, new) = (started::<2>("old"), started::<1>("new"));
    let lab = rolling_out(Plan::slots(version), "canary", "steps = [50], step_time = \"1h\"", &old, &new);
    until_rollout(&lab, "stage", "canary");
    let load = Load::newcomers_like(&Client::new(lab.front()), "/", 300);
    load.next(100);

    old.iter().chain(&new).for_each(|app| app.set_error_percent(30));

    lab.agent.until_status("both have failed often", |status| {
        let rollout = &status.backend("web")["rollout"];
        assert_eq!(rollout["stage"], "canary");
        ["old", "new"].iter().all(|side| rollout[side]["errors"].as_u64() > Some(50))
    });
}

fn a_version_that_fails_after_the_switch_is_rolled_back(version: Version) {
    let (old, new) = (started::<2>("old"), started::<2>("new"));
    new.iter().for_each(|app| app.set_error_percent(20));
    let lab = rolling_out(Plan::slots(version), "cutover", "verify_for = \"1h\"", &old, &new);
    let load = Load::newcomers_like(&Client::new(lab.front()), "/", 300);
    lab.until(&new, "standby");
    load.next(150);

    lab.agent.cli(&["promote", "web"]).succeeded();

    until_rollout(&lab, "rolled_back", "v2");
    lab.until(&new, "retired");
    lab.assert_newcomers_reach(&old);
    assert!(load.stop().failed.keys().all(|cause| cause.starts_with("500 from new")));

    // A person can overrule the verdict, and is not overruled in turn.
    lab.agent.cli(&["promote", "web"]).succeeded();
    lab.until(&old, "draining");
    lab.newcomers().next(200);
    lab.settle(&new, "serving");
}

fn a_rollout_keeps_its_place_through_a_restart_and_a_reload(version: Version) {
    let (old, new) = (started::<2>("old"), started::<1>("new"));
    let mut lab =
        rolling_out(Plan::slots(version).no_gap(), "canary", "steps = [10, 30, 60], step_time = \"3s\"", &old, &new);
    until_rollout(&lab, "step", 2);
    lab.agent.kill();

    lab.agent.write_config(&lab.table.replace("\"3s\"", "\"1h\""));
    lab.agent.start();
    assert_share(&lab, 30);
    lab.haproxy.reload();
    assert_share(&lab, 30);

    // The reload has reset HAProxy's counters, and the verdict still comes.
    new[0].set_error_percent(100);
    let _load = Load::newcomers_like(&Client::new(lab.front()), "/", 400);
    until_rollout(&lab, "rolled_back", "v2");
}
