//! `drain --deadline` ends a drain whatever its clients do, wherever they are connected.

use std::time::{Duration, Instant};

use drainward_rig::*;

use crate::lab::*;

each_haproxy!(
    it_ends_a_drain_with_a_reload_in_the_middle,
    kill_at_timeout_reaches_an_old_worker,
    a_master_that_may_not_close_is_named,
    it_closes_the_connections_of_a_tracker,
);
newest_haproxy!(
    it_outlives_the_agent,
    it_works_on_a_server_that_is_leaving_or_retired,
    it_can_be_longer_than_drain_timeout_and_ends_with_undrain,
    it_works_where_the_master_is_the_only_socket,
    without_a_master_an_old_worker_is_out_of_reach,
    the_floor_forbids_it_without_force,
    a_bad_one_changes_nothing,
);

/// Sticky, with the master socket and no gap at a reload.
pub fn reloadable(version: Version) -> Plan {
    Plan::slots(version).sticky().no_gap().haproxy(HaproxySetup::master_worker)
}

/// Returns how long `drain --deadline 5s --wait` took.
pub fn deadline_with_a_reload(version: Version) -> Duration {
    let apps @ [old, other] = &["old", "other"].map(App::start);
    let mut lab = reloadable(version).serving(apps);
    let (mut socket, download) = (lab.regular_of(old).websocket(), lab.regular_of(old).download());
    let (mut bystander, mut late) = (lab.regular_of(other).websocket(), lab.regular_of(old));
    let _unused = KeepAlive::connect(lab.front());
    let (monitor, load) = (lab.regulars_of([old]), lab.newcomers());

    let began = Instant::now();
    let mut drain = lab.agent.spawn_cli(&["drain", "old", "--deadline", "5s", "--wait"]);
    lab.until([old], "draining");
    lab.haproxy.reload();
    let mut in_new_worker = late.websocket();
    let drain = drain.finish().succeeded();
    let took = began.elapsed();

    assert!(took >= Duration::from_secs(5), "it was ended after {took:?}");
    drain.saying("can still send a request");
    assert!(socket.ping().is_err() && !matches!(download.outcome(), Outcome::Answered(_)));
    assert_ne!(in_new_worker.ping().ok().as_deref(), Some("old"));
    old.stop();
    assert_eq!(monitor.next(3).apps(), ["other"]);
    assert_eq!(bystander.ping().unwrap(), "other");
    assert_eq!(load.next(20).assert_clean().apps(), ["other"]);
    took
}

fn it_ends_a_drain_with_a_reload_in_the_middle(version: Version) {
    deadline_with_a_reload(version);
}

fn kill_at_timeout_reaches_an_old_worker(version: Version) {
    let [old, new] = ["old", "new"].map(App::start);
    let plan = reloadable(version).key("drain_timeout", "1s").toml_key("kill_at_timeout", "true");
    let mut lab = plan.key("close_over", "1s").serving([&old]);
    let mut sockets = [(); 5].map(|()| Client::new(lab.front()).websocket());
    lab.haproxy.reload();
    assert!(!lab.agent.cli(&["check"]).succeeded().stdout.contains("old-connections"));

    lab.publish([terminating(&old), ready(&new)]);

    lab.agent.cli(&["wait", "--drained", "old"]).succeeded();
    assert!(sockets.iter_mut().all(|socket| socket.ping().is_err()));
}

fn a_master_that_may_not_close_is_named(version: Version) {
    let apps @ [old, _] = &["old", "other"].map(App::start);
    let plan = reloadable(version).haproxy(|setup| setup.master_at_level("operator"));
    let mut lab = plan.key("close_over", "1s").key("join_timeout", "1s").serving(apps);
    let mut socket = lab.regular_of(old).websocket();
    lab.haproxy.reload();
    lab.agent.cli(&["check"]).succeeded().saying("[old-connections]").saying("`level,admin`");
    until("`why` says so", || lab.agent.cli(&["why", "old"]).stdout.contains("`level,admin`"));

    lab.agent.cli(&["drain", "old", "--now"]).succeeded().saying("`level,admin`");

    lab.agent.until_logged(&["cannot close every connection", "`level,admin`"]);
    lab.until_warned("`drainward why");
    lab.agent.times_out_saying(&["wait", "--drained", "old", "--timeout", "300ms"], "an old worker still has");
    assert_eq!(socket.ping().unwrap(), "old");
}

fn it_closes_the_connections_of_a_tracker(version: Version) {
    let apps @ [old, _] = &["old", "other"].map(App::start);
    let tracker = format!("server old {} track web/old", old.address());
    let plan = Plan::with_servers(version, &declared(apps)).haproxy(|setup| setup.backend("chat", &tracker));
    let lab = plan.without_a_source(apps);
    let mut socket = Client::new(lab.haproxy.front("chat")).websocket();

    lab.agent.cli(&["drain", "web/old", "--now", "--wait"]).succeeded();

    assert!(socket.ping().is_err());
}

fn it_outlives_the_agent(version: Version) {
    let apps @ [old, _] = &["old", "other"].map(App::start);
    let mut lab = Plan::slots(version).sticky().serving(apps);
    let mut socket = lab.regular_of(old).websocket();
    lab.agent.cli(&["drain", "old", "--deadline", "3s", "--reason", "new kernel"]).succeeded();
    assert_eq!(lab.agent.cli(&["drain", "old", "--json"]).json()["changed"], false);

    lab.agent.kill();
    lab.agent.start();

    socket.until_closed();
    assert_eq!(lab.agent.status().server("web", old)["order"]["reason"], "new kernel");
}

fn it_works_on_a_server_that_is_leaving_or_retired(version: Version) {
    for (drain_timeout, phase) in [("8h", "draining"), ("0s", "retired")] {
        let [old, new] = ["old", "new"].map(App::start);
        let lab = Plan::slots(version.clone()).key("drain_timeout", drain_timeout).serving([&old]);
        let mut socket = Client::new(lab.front()).websocket();
        lab.publish([terminating(&old), ready(&new)]);
        lab.settle([&old], phase);
        assert_eq!(socket.ping().unwrap(), "old");

        lab.agent.cli(&["drain", "old", "--now", "--wait"]).succeeded();

        assert!(socket.ping().is_err());
    }
}

fn it_can_be_longer_than_drain_timeout_and_ends_with_undrain(version: Version) {
    let apps @ [old, _] = &["old", "other"].map(App::start);
    let lab = Plan::slots(version).sticky().key("drain_timeout", "0s").serving(apps);
    let mut socket = lab.regular_of(old).websocket();
    lab.agent.cli(&["drain", "old", "--deadline", "1h"]).succeeded();
    lab.settle([old], "draining");

    lab.agent.cli(&["undrain", "old", "--wait"]).succeeded();
    lab.agent.cli(&["drain", "old"]).succeeded();

    lab.settle([old], "retired");
    assert_eq!(socket.ping().unwrap(), "old");
}

fn it_works_where_the_master_is_the_only_socket(version: Version) {
    let apps @ [old, _] = &["old", "other"].map(App::start);
    let mut lab = reloadable(version).serving(apps);
    lab.agent.terminate();
    lab.agent = AgentSetup::for_socket(lab.haproxy.master_socket().unwrap()).start(&lab.table);
    lab.until(apps, "serving");
    let mut sockets = [(); 2].map(|()| lab.regular_of(old).websocket());
    lab.agent.cli(&["why", "old"]).succeeded().saying(&sockets[0].address().to_string());

    lab.agent.cli(&["drain", "old", "--now", "--close-over", "1h", "--force"]).succeeded();

    until("one is closed", || sockets.iter_mut().map(Conversation::ping).filter(Result::is_err).count() == 1);
}

fn without_a_master_an_old_worker_is_out_of_reach(version: Version) {
    let apps @ [old, _] = &["old", "other"].map(App::start);
    let mut lab = Plan::slots(version).sticky().no_gap().serving(apps);
    let mut socket = lab.regular_of(old).websocket();
    lab.haproxy.reload();
    lab.agent.cli(&["check"]).succeeded().saying("no deadline can close");
    until("`why` says so", || lab.agent.cli(&["why", "old"]).stdout.contains("there is no master socket"));

    lab.agent.times_out_saying(&["drain", "old", "--now", "--wait", "--timeout", "1s"], "there is no master socket");

    assert_eq!(socket.ping().unwrap(), "old");
}

fn the_floor_forbids_it_without_force(version: Version) {
    let last = App::start("last");
    let lab = Plan::slots(version).serving([&last]);
    let mut socket = Client::new(lab.front()).websocket();
    lab.agent.cli(&["drain", "last", "--now"]).exited(1).saying("below the floor").saying("--force");
    lab.publish([terminating(&last)]);
    lab.until([&last], "held");
    lab.agent.cli(&["drain", "last", "--now"]).exited(1).saying("the floor forbids a deadline").saying("--force");
    lab.agent.cli(&["why", "last"]).succeeded().saying("--now --force");
    assert_eq!(socket.ping().unwrap(), "last");

    lab.agent.cli(&["drain", "last", "--now", "--force", "--wait"]).succeeded();

    assert!(socket.ping().is_err());
}

fn a_bad_one_changes_nothing(version: Version) {
    let apps = started::<2>("app");
    let lab = Plan::slots(version).serving(&apps);
    let before = lab.settings();
    for flag in ["--deadline=5", "--deadline=soon", "--deadline=-5s", "--deadline=99999h", "--close-over=10"] {
        lab.agent.cli(&["drain", "app1", flag]).exited(2).saying("write a number and a unit");
    }
    lab.agent.cli(&["drain", "app1", "--now", "--deadline", "5s"]).exited(2).saying("cannot be used with");
    lab.nothing_changes_from(&before);
}
