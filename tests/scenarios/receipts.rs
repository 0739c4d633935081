//! A receipt's counts, against what the clients saw.

use drainward_rig::*;
use serde_json::{Value, json};

use crate::deadlines::reloadable;
use crate::lab::*;
use crate::rollouts::of_version;
use crate::verdicts::{serving_v1, v1_leaves_for_v2};

each_haproxy!(it_counts_what_the_clients_saw, a_reload_is_owned_up_to, cut_connections_and_drains_are_counted);
newest_haproxy!(
    it_outlasts_restarts_of_the_agent,
    a_deploy_whose_start_went_unseen_is_incomplete,
    replacing_servers_one_by_one_is_one_deploy,
    a_tcp_backend_counts_its_connections,
);

#[track_caller]
pub fn final_receipt(lab: &Lab) -> Value {
    lab.agent.cli(&["wait", "--deployed", "web", "--json"]).succeeded().json()["receipt"].take()
}

#[track_caller]
fn assert_has(receipt: &Value, fields: &Value) {
    for (name, value) in fields.as_object().unwrap() {
        assert_eq!(&receipt[name], value, "{name} in {receipt}");
    }
}

fn phases(receipt: &Value, app: &App) -> Vec<String> {
    let lane = receipt["servers"].as_array().unwrap().iter().find(|lane| lane["endpoint"] == app.name()).unwrap();
    lane["phases"].as_array().unwrap().iter().map(|spell| spell["phase"].as_str().unwrap().into()).collect()
}

/// A deploy that is under way until the connection is dropped.
fn held_open(lab: &Lab, old: &[App], new: &[App]) -> Conversation {
    let socket = Client::new(lab.front()).websocket();
    lab.publish(v1_leaves_for_v2(old, new));
    lab.until(old, "draining");
    socket
}

fn it_counts_what_the_clients_saw(version: Version) {
    let (old, new) = (started::<1>("old"), started::<1>("new"));
    let lab = serving_v1(Plan::slots(version), &old);
    old[0].set_error_percent(4);
    (0..99).for_each(|_| drop(Client::new(lab.front()).get()));
    old[0].set_error_percent(0);
    let socket = held_open(&lab, &old, &new);

    new[0].set_error_percent(10);
    let newcomers = || Load::newcomers_like(&Client::new(lab.front()), "/", 200);
    let load = newcomers();
    load.next(100);
    // The agent would put the old server back, so it is held while there is none.
    lab.agent.cli(&["pause"]).succeeded();
    let set_state = |state| drop(lab.haproxy.ask(&format!("set server {} state {state}", lab.server_name(&new[0]))));
    set_state("maint");
    assert!(load.next(20).failed.keys().all(|cause| cause.starts_with("503")));
    set_state("ready");
    new[0].set_error_percent(0);
    // HAProxy may count a request twice if its server is killed before the response begins.
    let earlier = load.stop();
    let download = Client::new(lab.front()).download();
    new[0].stop();
    assert!(matches!(download.outcome(), Outcome::Cut(_)));
    let load = newcomers();
    load.next(5);
    new[0].listen();
    lab.agent.cli(&["resume"]).succeeded();
    until("requests are answered again", || load.next(10).failures() == 0);
    let seen = load.stop();
    assert_eq!(lab.agent.cli(&["report", "web", "--json"]).succeeded().json()["outcome"], "under_way");
    drop(socket);

    let receipt = final_receipt(&lab);
    let (requests, errors) = (earlier.total() + 1 + seen.total(), earlier.failures() + 1 + seen.failures());
    assert_has(&receipt, &json!({ "requests": requests, "errors": errors, "complete": true, "requests_before": 100 }));
    assert!((0.03..=0.04).contains(&receipt["error_rate_before"].as_f64().unwrap()));
    let drawn = receipt["timeline"].as_array().unwrap().iter().map(|it| it["errors"].as_u64().unwrap()).sum::<u64>();
    assert_eq!(receipt["errors"], drawn);
    let way = phases(&receipt, &old[0]);
    assert!(way[0] == "serving" && way.ends_with(&["draining".into(), "retired".into()]), "{way:?}");
    assert_eq!(phases(&receipt, &new[0])[..2], ["joining", "serving"]);

    (0..5).for_each(|_| drop(Client::new(lab.front()).get()));
    assert_eq!(final_receipt(&lab)["requests"], requests, "it has gone on counting");
}

fn a_reload_is_owned_up_to(version: Version) {
    let (old, new) = (started::<1>("old"), started::<1>("new"));
    let mut lab = serving_v1(reloadable(version).key("session_idle", "200ms"), &old);
    let socket = held_open(&lab, &old, &new);
    new[0].set_error_percent(10);
    let load = lab.newcomers();
    let counted = |lab: &Lab| lab.agent.get("/v1/report?backend=web").json()["requests"].as_u64().unwrap() as usize;
    until("the agent has counted some", || counted(&lab) >= 100);

    lab.haproxy.reload();
    let after_reload = load.next(100).total();
    let seen = load.stop();
    drop(socket);

    let receipt = final_receipt(&lab);
    assert_has(&receipt, &json!({ "reloads": 1, "complete": false }));
    assert!(receipt["incomplete_because"][0].as_str().unwrap().contains("reloaded"));
    assert!((100 + after_reload..=seen.total()).contains(&counted(&lab)), "{seen:?} {receipt}");
    println!("counted {} and {} of {} and {}", receipt["requests"], receipt["errors"], seen.total(), seen.failures());
    lab.agent.cli(&["wait", "--deployed", "web", "--max-errors", "50%"]).succeeded().saying("errors may be missing");
}

fn cut_connections_and_drains_are_counted(version: Version) {
    let apps @ [first, second, _] = &started::<3>("app");
    let mut lab = reloadable(version).sticky().toml_key("min_capacity", "1").serving(apps);
    for (app, window) in [(first, "0s"), (second, "1s")] {
        let mut client = lab.regular_of(app);
        let mut sockets: Vec<_> = (0..3).map(|_| client.websocket()).collect();
        lab.haproxy.reload();
        sockets.extend((0..4).map(|_| client.websocket()));
        until("the agent has settled", || {
            lab.agent.cli(&["drain", app.name(), "--now", "--close-over", window]).code == Some(0)
        });

        sockets.iter_mut().for_each(Conversation::until_closed);
        let receipt = final_receipt(&lab);
        assert_has(&receipt, &json!({ "connections_cut": 7, "drains_cut_short": 1 }));
        println!("{window}: {} errors", receipt["errors"]);
        assert!(receipt["errors"].as_u64() <= Some(4), "{receipt}");
    }
}

fn it_outlasts_restarts_of_the_agent(version: Version) {
    let (old, new) = (started::<1>("old"), started::<1>("new"));
    let mut lab = serving_v1(Plan::slots(version), &old);
    let socket = held_open(&lab, &old, &new);
    new[0].set_error_percent(10);
    let load = lab.newcomers();
    let saved = lab.agent.state_dir().join("deploys.jsonl");
    until("the deploy is saved", || std::fs::read_to_string(&saved).is_ok_and(|text| text.contains("draining")));

    lab.agent.kill();
    load.next(30);
    lab.agent.start();
    load.next(30);
    lab.agent.terminate();
    let seen = load.stop();
    drop(socket);
    lab.agent.start();

    let receipt = final_receipt(&lab);
    assert_has(
        &receipt,
        &json!({ "requests": seen.total(), "errors": seen.failures(), "complete": true, "old_version": "v1" }),
    );
    assert_eq!(phases(&receipt, &old[0]), ["serving", "held", "draining", "retired"]);
    lab.agent.terminate();
    lab.agent.start();
    assert_has(
        &final_receipt(&lab),
        &json!({ "started": receipt["started"], "ended": receipt["ended"], "servers": receipt["servers"] }),
    );
}

fn a_deploy_whose_start_went_unseen_is_incomplete(version: Version) {
    let (old, new) = (started::<1>("old"), started::<1>("new"));
    let mut lab = serving_v1(Plan::slots(version), &old);
    let socket = held_open(&lab, &old, &new);

    lab.agent.terminate();
    std::fs::write(lab.agent.state_dir().join("deploys.jsonl"), "{\"format\":1}\n{\"receipt\":{\"back").unwrap();
    lab.agent.start();
    lab.until(&old, "draining");
    drop(socket);

    assert_has(
        &final_receipt(&lab),
        &json!({ "incomplete_because": ["it was under way when the agent began to count"] }),
    );
}

fn replacing_servers_one_by_one_is_one_deploy(version: Version) {
    let (old, new) = (started::<2>("old"), started::<2>("new"));
    let lab = serving_v1(Plan::slots(version), &old);
    for (gone, come) in [(0, 1), (1, 1), (1, 2), (2, 2)] {
        lab.publish([of_version(&old[gone..], "v1", ready), of_version(&new[..come], "v2", ready)].concat());
        lab.until(&new[..come], "serving");
        lab.until(&old[..gone], "removed");
        lab.agent.cli(&["wait", "--deployed", "web"]).succeeded();
        (0..10).for_each(|_| drop(Client::new(lab.front()).get()));
    }

    let receipts = lab.agent.cli(&["report", "web", "--last", "9", "--json"]).succeeded().json();
    assert_has(&receipts[0], &json!({ "old_version": "v1", "new_version": "v2", "requests": 30, "outcome": "done" }));
    assert_has(&receipts[1], &json!({ "old_version": null, "new_version": "v1" }));
    assert_eq!(receipts.as_array().unwrap().len(), 2);
}

fn a_tcp_backend_counts_its_connections(version: Version) {
    let apps = started::<1>("app");
    let lines = format!("mode tcp\n{}", declared(&apps));
    let front = free_address();
    let haproxy = Haproxy::setup(version).sections(&format!("listen web\nbind {front}\n{lines}")).start();
    let agent = Agent::setup(&haproxy).start("[backend.web]\nsession_idle = '0s'");
    agent.until_phase("web", &apps, "serving");
    let mut held = Client::raw_tcp(front).open_tcp().unwrap();
    held.ping().unwrap();

    agent.cli(&["drain", "app1", "--force"]).succeeded();
    assert!((0..5).all(|_| !matches!(Client::raw_tcp(front).get(), Outcome::Answered(_))));
    drop(held);

    let answer = agent.cli(&["wait", "--deployed", "web", "--json"]).succeeded().json();
    assert_has(&answer["receipt"], &json!({ "requests": 5, "errors": 5, "complete": true }));
}
