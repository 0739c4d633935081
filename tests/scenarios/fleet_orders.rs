//! An order on one replica holds for all.

use std::net::SocketAddr;
use std::thread;

use drainward_rig::*;

use crate::fleets::{publish, replica, replicas, serve, until_all};
use crate::lab::*;
use crate::rollouts::of_version;

each_haproxy!(a_drain_and_a_pause_outlive_every_replica);
newest_haproxy!(
    ten_scripts_at_once_take_turns,
    of_two_drains_that_cannot_both_fit_the_later_waits,
    a_replica_that_was_cut_off_catches_up,
    a_replica_that_was_away_revives_no_order,
    a_script_may_still_give_each_order_on_every_replica,
    a_new_replica_is_not_ready_before_it_has_the_orders,
    a_new_replica_keeps_the_sessions_of_a_drain,
    a_deadline_means_the_same_by_every_clock,
    a_pause_is_for_one_replica_unless_it_says_otherwise,
    a_late_undrain_leaves_a_persons_maint_alone,
);

/// Three replicas, and the lines between the last one and the others.
fn with_lines(plan: impl Fn() -> Plan) -> ([Lab; 3], [Relay; 3]) {
    let addresses = [(); 3].map(|()| free_address());
    let lines = addresses.map(|address| Relay::to(&address.to_string()));
    let lab = |own: usize, peers: [SocketAddr; 2]| {
        replica(plan(), addresses[own], &format!("peers = {:?}", peers.map(|peer| peer.to_string())))
    };
    let labs = [
        lab(0, [addresses[1], lines[2].address]),
        lab(1, [addresses[0], lines[2].address]),
        lab(2, [lines[0].address, lines[1].address]),
    ];
    (labs, lines)
}

fn cut(labs: &[Lab], lines: &[Relay]) {
    lines.iter().for_each(Relay::hang);
    for lab in labs {
        lab.agent.until_status("a peer is silent", |status| status.0["peers"].to_string().contains("does not answer"));
    }
}

pub fn until_all_are_heard(labs: &[Lab]) {
    for lab in labs {
        lab.agent.until_status("every peer answers", |status| {
            let peers = status.0["peers"].as_array().unwrap();
            peers.len() == labs.len() - 1 && peers.iter().all(|peer| peer["ok"] == true)
        });
    }
}

/// Runs `work`, and returns the fewest servers that any HAProxy had in service meanwhile.
pub fn fewest_in_service(labs: &[Lab], work: impl FnOnce() + Send) -> usize {
    let sockets: Vec<_> = labs.iter().map(|lab| lab.haproxy.socket()).collect();
    let in_service = |socket| {
        let state = ask(socket, "show servers state web").unwrap();
        let rows = state.lines().map(|row| row.split(' ').collect::<Vec<_>>());
        let is_out = |admin_state: &str| admin_state.parse::<u32>().unwrap() & 0b1001 != 0;
        rows.filter(|row| row.len() > 8 && row[5] == "2" && !is_out(row[6]) && row[7] != "0").count()
    };
    thread::scope(|scope| {
        let working = scope.spawn(work);
        let mut fewest = usize::MAX;
        until_within(4 * PATIENCE, "the work is done", || {
            fewest = sockets.iter().map(|socket| in_service(socket.as_path())).fold(fewest, usize::min);
            working.is_finished().then_some(())
        });
        working.join().unwrap();
        fewest
    })
}

fn ten_scripts_at_once_take_turns(version: Version) {
    let apps = started::<10>("app");
    let mut labs = replicas::<3>(|| Plan::with_servers(version.clone(), &slots(10)).toml_key("min_capacity", "8"), "");
    serve(&mut labs, &apps);
    until_all_are_heard(&labs);
    let loads = labs.each_ref().map(Lab::newcomers);
    let configs = labs.each_ref().map(|lab| lab.agent.config_path());
    let order = |command: &str, app: &App| {
        let mut program = drainward();
        program.args([command, app.name(), "--wait", "--timeout", "100s", "--config"]);
        Process::spawn(command, program.arg(&configs[fastrand::usize(..3)])).finish_whenever().succeeded();
    };
    let restart = |app: &App| {
        order("drain", app);
        app.stop();
        app.listen();
        order("undrain", app);
    };

    let fewest = fewest_in_service(&labs, || {
        thread::scope(|scope| apps.iter().for_each(|app| drop(scope.spawn(|| restart(app)))));
    });

    assert_eq!(fewest, 8);
    until_all(&labs, &apps, "serving");
    assert_clean(loads);
    until("no order is left over", || {
        labs.iter().all(|lab| lab.agent.get("/v1/peer").json()["orders"]["book"]["orders"] == serde_json::json!([]))
    });
}

fn of_two_drains_that_cannot_both_fit_the_later_waits(version: Version) {
    let apps = started::<3>("app");
    let (mut labs, lines) = with_lines(|| Plan::slots(version.clone()));
    serve(&mut labs, &apps);
    let loads = labs.each_ref().map(Lab::newcomers);
    cut(&labs, &lines);
    labs[2].agent.cli(&["drain", "app3"]).succeeded();
    labs[0].agent.cli(&["drain", "app1"]).succeeded();
    until_all(&labs[..2], &apps[..1], "draining");

    let first = labs[1].agent.config_path();
    let fewest = fewest_in_service(&labs, || {
        lines.iter().for_each(Relay::mend);
        Process::spawn("wait", drainward().args(["wait", "--drained", "app3", "--config"]).arg(first))
            .finish()
            .succeeded();
    });

    assert_eq!(fewest, 2);
    labs.iter().for_each(|lab| lab.assert_newcomers_reach(&apps[..2]));
    labs[0].agent.cli(&["drain", "app1"]).succeeded();
    labs[1].agent.cli(&["undrain", "app3", "--wait"]).succeeded();
    labs[2].agent.cli(&["wait", "--drained", "app1"]).succeeded();
    assert_clean(loads);
}

fn a_drain_and_a_pause_outlive_every_replica(version: Version) {
    let (apps, next) = (started::<3>("app"), started::<2>("next"));
    let plan = || Plan::slots(version.clone()).lines(STICKY);
    let mut labs = replicas::<3>(plan, "");
    let keys = format!("peers = {:?}", labs.each_ref().map(|lab| lab.agent.address().to_string()));
    serve(&mut labs, &apps);
    let mut regular = labs[0].regular_of(&apps[0]);
    labs[0].agent.cli(&["drain", "app1", "--wait", "--reason", "new disk"]).succeeded();
    labs[1].agent.cli(&["pause", "--fleet", "--reason", "incident"]).succeeded();
    let deploy = replacing(&apps[1..], &next).into_iter().chain([ready(&apps[0])]).collect::<Vec<_>>();
    publish(&labs, &deploy);
    let before = apps[0].requests();

    for index in 0..3 {
        let load = labs[(index + 1) % 3].newcomers();
        labs[index].agent.kill();
        labs[index] = replica(plan(), labs[index].agent.address(), &keys);
        let lab = &mut labs[index];
        lab.publish(deploy.clone());
        lab.agent.start();
        until("it is ready", || lab.agent.get("/readyz").status == 200);

        lab.assert_newcomers_reach(&apps[1..]);
        assert_ne!(regular.via(lab.front()).get().served_by(), "app1");
        let status =
            lab.agent.until_status("it has caught up", |status| status.backend("web")["warnings"][0].is_string());
        assert_eq!(status.backend("web")["paused"], true);
        assert_eq!(status.backend("web")["last_order"]["reason"], "incident");
        assert_eq!(status.server("web", &apps[0])["order"]["reason"], "new disk");
        load.stop().assert_clean();
    }

    let loads = labs.each_ref().map(Lab::newcomers);
    labs[2].agent.cli(&["resume", "--fleet"]).succeeded();
    until_all(&labs, &apps, "retired");
    labs.iter().for_each(|lab| lab.assert_newcomers_reach(&next));
    assert_eq!(apps[0].requests(), before);
    labs[0].agent.cli(&["undrain", "app1", "--wait"]).succeeded();
    assert_clean(loads);
}

fn a_replica_that_was_cut_off_catches_up(version: Version) {
    let apps = started::<4>("app");
    let (mut labs, lines) = with_lines(|| Plan::slots(version.clone()));
    serve(&mut labs, &apps);
    let loads = labs.each_ref().map(Lab::newcomers);
    labs[2].agent.cli(&["drain", "app2", "--wait"]).succeeded();
    cut(&labs, &lines);

    labs[0].agent.cli(&["drain", "app1"]).succeeded().saying("gets this order when it is back");
    labs[1].agent.cli(&["undrain", "app2"]).succeeded();
    until_all(&labs[..2], &apps[..1], "draining");
    labs[1].agent.times_out_saying(&["wait", "--drained", "app1", "--timeout", "1s"], "cannot be asked");
    labs[2].agent.cli(&["wait", "--drained", "app2", "--timeout", "1s"]).exited(3);
    labs[2].assert_newcomers_reach([&apps[0], &apps[2], &apps[3]]);

    lines.iter().for_each(Relay::mend);
    labs[2].agent.cli(&["wait", "--drained", "app1"]).succeeded();
    apps[0].stop();
    until_all(&labs, &apps[1..], "serving");
    labs.iter().for_each(|lab| lab.assert_newcomers_reach(&apps[1..]));
    assert_clean(loads);
    labs[2].agent.cli(&["history", "web"]).succeeded().saying("as ordered on a peer");
}

fn a_replica_that_was_away_revives_no_order(version: Version) {
    let apps = started::<3>("app");
    let mut labs = replicas::<2>(|| Plan::slots(version.clone()), "peer_timeout = \"200ms\"");
    serve(&mut labs, &apps);
    labs[1].agent.cli(&["drain", "app1", "--wait"]).succeeded();
    labs[1].agent.cli(&["pause", "--fleet"]).succeeded();
    labs[1].agent.kill();
    labs[0].agent.cli(&["resume", "--fleet"]).succeeded();
    labs[0].agent.cli(&["undrain", "app1", "--wait"]).succeeded();
    until("the orders have left no entry", || {
        labs[0].agent.get("/v1/peer").json()["orders"]["book"]["orders"] == serde_json::json!([])
    });

    labs[1].agent.start();

    labs[1].until(&apps, "serving");
    labs[0].settle(&apps, "serving");
    assert!(labs.iter().all(|lab| lab.agent.status().backend("web")["paused"] == false));
}

fn a_script_may_still_give_each_order_on_every_replica(version: Version) {
    let apps = started::<2>("app");
    let mut labs = replicas::<3>(|| Plan::slots(version.clone()), "");
    serve(&mut labs, &apps);
    let loads = labs.each_ref().map(Lab::newcomers);
    let everywhere = |command: &str, app: &App| {
        labs.each_ref().map(|lab| lab.agent.cli(&[command, app.name(), "--json"]).succeeded().json()["changed"] == true)
    };
    for app in &apps {
        assert_eq!(everywhere("drain", app), [true, false, false]);
        labs[0].agent.cli(&["wait", "--drained", app.name()]).succeeded();
        app.stop();
        app.listen();
        assert_eq!(everywhere("undrain", app), [true, false, false]);
        labs[0].agent.cli(&["wait", "--up", app.name()]).succeeded();
    }
    assert_clean(loads);
}

fn a_new_replica_is_not_ready_before_it_has_the_orders(version: Version) {
    let apps = started::<3>("app");
    let (mut labs, lines) = with_lines(|| Plan::with_servers(version.clone(), &declared(&apps)));
    serve(&mut labs[..2], &apps);
    labs[0].agent.cli(&["drain", "app1"]).succeeded();
    lines.iter().for_each(Relay::hang);

    labs[2].publish(of_version(&apps, "v1", ready));
    labs[2].agent.start();
    labs[2].agent.until_status("it has tried its peers", |status| status.backend("web")["proven"] == 3);
    holds_for(A_WHILE, "it is not ready", || labs[2].agent.get("/readyz").status == 503);

    lines.iter().for_each(Relay::mend);
    until("it is ready", || labs[2].agent.get("/readyz").status == 200);
    assert_eq!(labs[2].row(&apps[0]).weight(), 0);
}

fn a_new_replica_keeps_the_sessions_of_a_drain(version: Version) {
    let apps = started::<2>("app");
    let mut labs = replicas::<2>(|| Plan::slots(version.clone()).sticky(), "");
    serve(&mut labs[..1], &apps);
    let mut regular = labs[0].regular_of(&apps[0]);
    labs[0].agent.cli(&["drain", "app1"]).succeeded();

    labs[1].publish(of_version(&apps, "v1", ready));
    labs[1].agent.start();
    until("it is ready", || labs[1].agent.get("/readyz").status == 200);

    assert_eq!(regular.via(labs[1].front()).get().served_by(), "app1");
    labs[1].assert_newcomers_reach(&apps[1..]);
}

fn a_deadline_means_the_same_by_every_clock(version: Version) {
    let Some(library) = crate::clocks::faketime_library() else { return };
    let apps = started::<2>("app");
    let mut labs = replicas::<2>(|| Plan::slots(version.clone()).sticky(), "");
    let keys = format!("peers = {:?}", labs.each_ref().map(|lab| lab.agent.address().to_string()));
    let setup = Agent::setup(&labs[1].haproxy).listen_on(labs[1].agent.address()).agent_key(&keys);
    let ahead = setup.env("LD_PRELOAD", library).env("FAKETIME", "+9h").env("DONT_FAKE_MONOTONIC", "1");
    labs[1].agent = ahead.stopped(&labs[1].table);
    serve(&mut labs, &apps);
    let clock = |lab: &Lab| lab.agent.get("/v1/peer").json()["orders"]["now"].as_u64().unwrap();
    assert!(clock(&labs[1]) > clock(&labs[0]) + 8 * 3_600_000);

    labs[1].agent.cli(&["drain", "app1"]).succeeded();
    labs[0].agent.cli(&["undrain", "app1", "--wait"]).succeeded();
    labs[0].agent.cli(&["drain", "app1", "--deadline", "1h"]).succeeded();
    labs[1].settle(&apps[..1], "draining");
    labs[1].agent.cli(&["drain", "app1", "--deadline", "1s", "--wait"]).succeeded();
}

fn a_pause_is_for_one_replica_unless_it_says_otherwise(version: Version) {
    let apps = started::<1>("app");
    let mut labs = replicas::<2>(|| Plan::slots(version.clone()), "");
    serve(&mut labs, &apps);
    let after = |index: usize, order: &[&str]| {
        labs[index].agent.cli(order).succeeded();
        labs.each_ref().map(|lab| lab.agent.status().backend("web")["paused"] == true)
    };
    assert_eq!(after(0, &["pause"]), [true, false]);
    assert_eq!(after(1, &["resume", "--fleet"]), [false, false]);
    assert_eq!(after(1, &["pause", "web", "--fleet"]), [true, true]);
    assert_eq!(after(0, &["resume"]), [false, true]);
    assert_eq!(after(1, &["pause", "--fleet"]), [true, true]);
    assert_eq!(after(0, &["resume", "web", "--fleet"]), [false, false]);
}

fn a_late_undrain_leaves_a_persons_maint_alone(version: Version) {
    let apps = started::<3>("app");
    let (mut labs, lines) = with_lines(|| Plan::slots(version.clone()).toml_key("min_capacity", "1"));
    serve(&mut labs, &apps);
    let by_hand = |app: &App| {
        labs[2].haproxy.ask(&format!("set server {} state maint", labs[2].server_name(app)));
        labs[2].until([app], "manual");
    };
    by_hand(&apps[0]);
    cut(&labs, &lines);
    apps[..2].iter().for_each(|app| drop(labs[0].agent.cli(&["undrain", app.name()]).succeeded()));
    by_hand(&apps[1]);

    lines.iter().for_each(Relay::mend);

    labs[2].until(&apps[..1], "serving");
    labs[2].settle(&apps[1..2], "manual");
}
