//! `wait --deployed`: the verdict that a pipeline gets.

use drainward_rig::*;

use crate::fleets::{replicas, serve};
use crate::lab::*;
use crate::rollouts::{both_versions, of_version, rolling_out, with_strategy};

each_haproxy!(a_good_deploy_ends_with_the_last_drain_under_each_strategy);
newest_haproxy!(
    a_rollback_is_a_failure_and_the_next_version_gets_its_own_receipt,
    a_version_that_the_source_takes_back_or_replaces_is_a_failure,
    too_many_errors_are_a_failure,
    not_knowing_is_no_yes,
    it_waits_for_every_replica_and_sums_their_receipts,
    a_peer_of_the_first_release_is_waited_for,
    bad_questions_get_clear_answers,
);

const QUICK: &str = "steps = [50], step_time = \"500ms\", verify_for = \"500ms\"";

pub fn serving_v1(plan: Plan, old: &[App]) -> Lab {
    let mut lab = plan.before_the_agent();
    serve(std::slice::from_mut(&mut lab), old);
    lab.agent.cli(&["wait", "--deployed", "web@v1"]).succeeded();
    lab
}

pub fn v1_leaves_for_v2(old: &[App], new: &[App]) -> Vec<Endpoint> {
    [of_version(old, "v1", terminating), of_version(new, "v2", ready)].concat()
}

#[track_caller]
fn waiting_for(lab: &Lab, arguments: &[&str], reason: &str) -> Process {
    let wait = lab.agent.spawn_cli(&[&["wait", "--deployed"], arguments].concat());
    until_said(&wait, reason);
    wait
}

#[track_caller]
fn until_said(wait: &Process, reason: &str) {
    until(&format!("it waits because {reason:?}"), || wait.stderr().contains(reason));
    assert!(wait.is_running());
}

fn a_good_deploy_ends_with_the_last_drain_under_each_strategy(version: Version) {
    for strategy in ["rolling", "cutover", "canary"] {
        let (old, new) = (started::<2>("old"), started::<2>("new"));
        let lab = serving_v1(with_strategy(Plan::slots(version.clone()), strategy, QUICK), &old);
        let (load, mut socket) = (lab.newcomers(), Client::new(lab.front()).websocket());
        let mut wait = waiting_for(&lab, &["web@v2", "--json"], "does not list v2 as ready; it has v1");

        let answered_before = load.tally().total();
        lab.publish(v1_leaves_for_v2(&old, &new));
        until_said(&wait, "waiting for 1 connection to end");
        let answered_within = load.next(20).total();
        holds_for(A_WHILE, "it waits", || wait.is_running());
        socket.ping().unwrap();
        drop(socket);

        let answer = wait.finish().succeeded().json();
        assert!(old.iter().all(|app| lab.row(app).in_maint() && lab.row(app).number("scur") == 0));
        old.iter().for_each(App::stop);
        load.next(10);
        let at_most = load.stop().assert_clean().total() - answered_before;
        let receipt = &answer["receipt"];
        let found = ["outcome", "old_version", "new_version", "errors", "complete"].map(|it| receipt[it].to_string());
        assert_eq!(found, ["\"done\"", "\"v1\"", "\"v2\"", "0", "true"], "{strategy}: {receipt}");
        assert!((answered_within..at_most).contains(&(receipt["requests"].as_u64().unwrap() as usize)), "{receipt}");
        let shown = lab.agent.cli(&["wait", "--deployed", "web"]).succeeded();
        shown.saying("the deploy from v1 to v2 is done").saying("retired v1").saying("web is deployed");
    }
}

fn a_rollback_is_a_failure_and_the_next_version_gets_its_own_receipt(version: Version) {
    let (old, new, fixed) = (started::<2>("old"), started::<1>("new"), started::<1>("fixed"));
    new[0].set_error_percent(100);
    let rollout =
        "steps = [50, \"pause\"], step_time = \"0s\", verify_for = \"0s\", min_requests = 20, keep_sessions = true";
    let lab = rolling_out(Plan::slots(version).sticky().key("session_idle", "3s"), "canary", rollout, &old, &new);
    let load = lab.newcomers();

    let failed =
        lab.agent.cli(&["wait", "--deployed", "web@v2", "--json"]).exited(1).saying("v2 was rolled back: v2 failed");
    assert_eq!(failed.json()["receipt"]["outcome"], "rolled_back");
    lab.agent.cli(&["wait", "--deployed", "web"]).exited(1).saying("the deploy from v1 to v2 is rolled back");
    assert_eq!(lab.agent.get("/v1/wait?deployed=web@v2").status, 424);
    let failures = load.stop().failures();

    lab.publish([both_versions(&old, &new), of_version(&fixed, "v3", ready)].concat());
    lab.until(&fixed, "serving");
    lab.agent.cli(&["promote", "web"]).succeeded();
    lab.agent.cli(&["wait", "--deployed", "web@v3", "--max-errors", "0"]).succeeded().saying("unverified");
    lab.agent.cli(&["wait", "--deployed", "web@v1"]).exited(1).saying("v1 was superseded by v3");
    let receipts = lab.agent.cli(&["report", "web", "--last", "2", "--json"]).succeeded().json();
    let row = |index: usize| ["outcome", "new_version", "errors"].map(|it| receipts[index][it].to_string()).join(" ");
    assert_eq!([row(0), row(1)], ["\"done\" \"v3\" 0".into(), format!("\"rolled_back\" \"v2\" {failures}")]);
}

fn a_version_that_the_source_takes_back_or_replaces_is_a_failure(version: Version) {
    let (old, new, later) = (started::<1>("old"), started::<1>("new"), started::<1>("later"));
    let lab = serving_v1(Plan::slots(version), &old);
    lab.publish(both_versions(&old, &new));
    let mut wait = waiting_for(&lab, &["web@v2"], "serves v1");
    lab.until(&new, "serving");

    lab.publish(of_version(&old, "v1", ready));
    wait.finish().exited(1).saying("v2 was rolled back: the source no longer lists v2");

    // A second attempt is not judged by the first.
    let mut wait = waiting_for(&lab, &["web@v2"], "does not list v2");
    lab.publish(both_versions(&old, &new));
    lab.until(&new, "serving");
    lab.publish(of_version(&later, "v3", ready));
    wait.finish().exited(1).saying("v2 was superseded by v3");
}

fn too_many_errors_are_a_failure(version: Version) {
    let (old, new) = (started::<1>("old"), started::<1>("new"));
    let lab = serving_v1(Plan::slots(version), &old);
    let socket = Client::new(lab.front()).websocket();
    new[0].set_error_percent(10);
    lab.publish(v1_leaves_for_v2(&old, &new));
    lab.until(&old, "draining");
    assert_eq!((0..100).filter(|_| matches!(Client::new(lab.front()).get(), Outcome::Failed(_))).count(), 10);
    drop(socket);

    for (limit, code) in [("10", 0), ("9", 1), ("10%", 0), ("9.9%", 1)] {
        let ended = lab.agent.cli(&["wait", "--deployed", "web@v2", "--max-errors", limit]).exited(code);
        assert_eq!(ended.stderr.contains("10 errors in 100 requests, over the limit"), code == 1);
        let query = format!("/v1/wait?deployed=web&max_errors={}", limit.replace('%', "%25"));
        assert_eq!(lab.agent.get(&query).status, [200, 424][code as usize]);
    }
}

fn not_knowing_is_no_yes(version: Version) {
    let (apps, [late]) = (started::<2>("app"), not_yet_listening::<1>("late"));
    let mut lab = Plan::slots(version).serving(&apps);
    let no_yes = |lab: &Lab, why| {
        until(why, || {
            let ended = lab.agent.cli(&["wait", "--deployed", "web", "--timeout", "200ms"]);
            ended.code == Some(3) && ended.stderr.contains(why)
        })
    };
    let with = |endpoint| apps.iter().map(ready).chain([endpoint]);

    lab.publish(with(unready(&late)));
    no_yes(&lab, "is listed, but not as ready");
    lab.publish(with(ready(&late)));
    no_yes(&lab, "waiting for its check to pass");
    late.listen();
    lab.agent.cli(&["wait", "--deployed", "web"]).succeeded();
    late.stop();
    no_yes(&lab, "DOWN in HAProxy");
    lab.agent.cli(&["pause"]).succeeded();
    lab.publish([ready(&apps[0]), terminating(&apps[1])]);
    no_yes(&lab, "`drainward resume`");
    lab.agent.cli(&["resume"]).succeeded();
    lab.agent.cli(&["wait", "--deployed", "web"]).succeeded();
    replace_file(&lab.file.path(), "[{");
    no_yes(&lab, "has no fresh answer");
    lab.haproxy.stop();
    no_yes(&lab, "HAProxy");
}

fn it_waits_for_every_replica_and_sums_their_receipts(version: Version) {
    let (old, new) = (started::<1>("old"), started::<1>("new"));
    let mut labs = replicas::<2>(|| Plan::slots(version.clone()), "");
    serve(&mut labs, &old);
    labs[0].agent.cli(&["wait", "--deployed", "web@v1"]).succeeded();
    let sockets = labs.each_ref().map(|lab| Client::new(lab.front()).websocket());
    new[0].set_error_percent(10);
    for lab in &labs {
        lab.publish(v1_leaves_for_v2(&old, &new));
        lab.until(&old, "draining");
    }
    let loads = labs.each_ref().map(Lab::newcomers);
    loads.iter().for_each(|load| drop(load.next(50)));
    let tallies = loads.map(Load::stop);

    let [first, second] = sockets;
    drop(first);
    let mut wait = waiting_for(&labs[0], &["web@v2", "--json"], "on peer");
    drop(second);

    let both =
        ["wait", "--deployed", "web", "--json", "--agent", &labs[0].agent.url(), "--agent", &labs[1].agent.url()];
    for answer in [wait.finish(), labs[1].agent.cli(&both)] {
        let receipt = &answer.succeeded().json()["receipt"];
        assert_eq!(receipt["requests"], tallies.iter().map(Tally::total).sum::<usize>(), "{receipt}");
        assert_eq!(receipt["errors"], tallies.iter().map(Tally::failures).sum::<usize>());
        assert!(receipt["replicas"] == 2 && receipt["complete"] == true, "{receipt}");
    }

    // The peer's source lags behind, so it is at rest without the new server.
    let more = started::<1>("more");
    labs[0].publish(new.iter().chain(&more).map(ready));
    labs[0].until(&more, "serving");
    drop(waiting_for(&labs[0], &["web"], "does not have"));
    labs[1].agent.kill();
    drop(waiting_for(&labs[0], &["web"], "cannot be asked"));
    labs[0].agent.cli(&["report", "web"]).succeeded().saying("INCOMPLETE").saying("cannot be asked");
}

fn a_peer_of_the_first_release_is_waited_for(version: Version) {
    let Some(released) = require_tool("drainward-released", "run scripts/lab/install-released") else { return };
    let (old, new) = (started::<1>("old"), started::<1>("new"));
    let mut labs = replicas::<2>(|| Plan::slots(version.clone()), "");
    labs[1].agent.use_program(Some(&released));
    serve(&mut labs, &old);
    let more = started::<1>("more");
    labs[0].publish([of_version(&old, "v1", ready), of_version(&more, "v1", ready)].concat());
    labs[0].until(&more, "serving");
    drop(waiting_for(&labs[0], &["web"], "does not have"));

    labs.iter().for_each(|lab| lab.publish(v1_leaves_for_v2(&old, &new)));
    labs[0].agent.cli(&["wait", "--deployed", "web@v2"]).succeeded().saying("its release has no `report`");
    assert!(labs[1].haproxy.server("web", &old[0]).is_none_or(|row| row.in_maint()));

    // It must not take a step for a whole promotion.
    labs[1].agent.use_program(None);
    labs[1].agent.cli(&["promote", "web", "--step"]).exited(1).saying("upgrade and restart it");
    labs[1].agent.cli(&["history"]).exited(1).saying("upgrade and restart it");
}

fn bad_questions_get_clear_answers(version: Version) {
    let apps = started::<1>("app");
    let lab = Plan::with_servers(version, &declared(&apps)).without_a_source(&apps);
    for (arguments, code, answer) in [
        ("wait --deployed wbe", 1, "it manages: web"),
        ("wait --deployed web@", 2, "the version after @ is empty"),
        ("wait --deployed web/app1", 2, "not a name that HAProxy allows"),
        ("wait --deployed web --max-errors 101%", 2, "is not a valid limit"),
        ("wait --drained app1 --max-errors 1", 2, "cannot be used with"),
        ("wait --deployed web@v2 --timeout 0s", 3, "it has no version"),
        ("wait --deployed web --max-errors 0", 0, "there is no receipt"),
        ("report web", 1, "has no receipt yet"),
        ("report wbe", 1, "it manages: web"),
        ("report web --last 0", 2, "1..=50"),
        ("history wbe", 0, "it manages: web"),
        ("history --since yesterday", 2, "is not a time"),
    ] {
        lab.agent.cli(&arguments.split(' ').collect::<Vec<_>>()).exited(code).saying(answer);
    }
    for path in ["wait?deployed=web&up=app1", "wait?up=app1&max_errors=1", "report?last=9999", "history?since=-1"] {
        assert_eq!(lab.agent.get(&format!("/v1/{path}")).status, 400, "{path}");
    }
}
