//! Every wait ends, or is loud.

use drainward_rig::*;

use crate::fleets::{publish, replicas, serve};
use crate::lab::*;
use crate::metrics::{until_metric, until_web_has};
use crate::rollouts::rolling_out;

newest_haproxy!(
    a_backend_whose_servers_have_all_died,
    a_last_server_that_cannot_leave,
    a_next_version_that_never_comes_up,
    a_pause_and_a_persons_setting,
    a_silent_peer,
    a_retired_server_with_a_connection_is_still_a_drain,
    a_drain_of_a_server_that_is_gone_is_forgotten_in_time,
);

/// The warning says `cure`, and it goes once `command` has been run.
#[track_caller]
fn assert_blocked_until(lab: &Lab, command: &[&str]) {
    lab.until_warned(&format!("drainward {}", command[0]));
    until_web_has(lab, &[("blocked", 1)]);
    lab.agent.cli(command).succeeded();
    until_web_has(lab, &[("blocked", 0)]);
}

fn a_backend_whose_servers_have_all_died(version: Version) {
    let app = App::start("app");
    let mut lab = Plan::slots(version).toml_key("allow_empty", "true").key("shrink_delay", "0s").serving([&app]);
    until_web_has(&lab, &[("empty", 0)]);

    app.stop();
    lab.publish([]);
    lab.until([&app], "removed");
    lab.agent.kill();
    lab.agent.start();

    until_web_has(&lab, &[("empty", 1), ("demand", 0)]);
    app.listen();
    lab.publish([ready(&app)]);
    lab.until_no_warning();
}

fn a_last_server_that_cannot_leave(version: Version) {
    let app = App::start("app");
    let lab = Plan::slots(version).key("shrink_delay", "0s").key("join_timeout", "200ms").serving([&app]);
    lab.publish([terminating(&app)]);
    assert_blocked_until(&lab, &["drain", "--force", &app.address().to_string()]);
}

fn a_next_version_that_never_comes_up(version: Version) {
    let (old, new) = (started::<1>("old"), not_yet_listening::<1>("new"));
    let lab = rolling_out(Plan::slots(version).key("join_timeout", "200ms"), "canary", "", &old, &new);
    assert_blocked_until(&lab, &["rollback", "web"]);
}

fn a_pause_and_a_persons_setting(version: Version) {
    let apps = started::<3>("app");
    let lab = Plan::slots(version).serving(&apps);
    lab.agent.cli(&["pause"]).succeeded();
    lab.publish(replacing(&apps[..1], &apps[1..]));
    assert_blocked_until(&lab, &["resume"]);

    lab.haproxy.ask(&format!("set server {} state drain", lab.server_name(&apps[1])));
    lab.until(&apps[1..2], "manual");
    lab.publish(replacing(&apps[..2], &apps[2..]));
    assert_blocked_until(&lab, &["drain", "app2"]);
}

fn a_silent_peer(version: Version) {
    let apps = started::<2>("app");
    let mut labs = replicas::<2>(|| Plan::slots(version.clone()), "");
    serve(&mut labs, &apps);
    labs[1].agent.kill();

    publish(&labs, &replacing(&apps[..1], &apps[1..]));

    labs[0].until_warned("peer_timeout");
    until_web_has(&labs[0], &[("blocked", 1)]);
    labs[1].agent.start();
    labs[0].until_no_warning();
}

fn a_retired_server_with_a_connection_is_still_a_drain(version: Version) {
    let [old, new] = ["old", "new"].map(App::start);
    let lab = Plan::slots(version).key("drain_timeout", "300ms").key("join_timeout", "1s").serving([&old]);
    let socket = Client::new(lab.front()).websocket();

    lab.publish([terminating(&old), ready(&new)]);

    lab.until([&old], "retired");
    until_metric(&lab, "oldest_drain_seconds{backend=\"web\"}", |seconds| seconds > 1.0);
    lab.until_warned("still has connections after the end of its drain");
    drop(socket);
    until_web_has(&lab, &[("oldest_drain_seconds", 0), ("blocked", 0)]);
}

fn a_drain_of_a_server_that_is_gone_is_forgotten_in_time(version: Version) {
    let [gone, staying] = ["gone", "staying"].map(App::start);
    let lab = Plan::slots(version).key("drain_timeout", "2s").serving([&gone, &staying]);
    lab.agent.cli(&["drain", "gone", "--wait"]).succeeded();

    lab.publish([ready(&staying)]);

    lab.until([&gone], "removed");
    lab.publish([ready(&gone), ready(&staying)]);
    lab.until([&gone], "serving");
}
