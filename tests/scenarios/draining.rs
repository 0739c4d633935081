//! What a leaving server still owes its clients, and when it may go.

use std::time::{Duration, Instant};

use drainward_rig::*;

use crate::lab::*;

each_way!(
    regulars_stay_until_their_sessions_end,
    a_download_and_a_websocket_end_by_themselves,
    a_busy_server_is_removed_only_when_it_is_empty,
    a_server_listed_as_ready_again_returns_with_its_weight,
);
each_haproxy!(
    kill_at_timeout_closes_what_is_left,
    connect_checks_keep_sessions_on_an_app_that_fails_its_health_url,
    one_machine_in_two_backends_retires_when_both_are_idle,
);
newest_haproxy!(
    the_hours_long_login,
    a_vanished_server_drains_and_is_then_removed,
    a_drain_timeout_of_zero_still_waits_for_the_new_server,
    a_dead_server_is_retired_whatever_the_floor,
    an_endpoint_that_never_joins_is_given_up_on,
);

/// Cuts every connection the moment a server goes to `maint`, so that an early `maint` cannot pass unseen.
const CUT_AT_MAINT: &str = "on-marked-down shutdown-sessions";

fn regulars_stay_until_their_sessions_end(plan: Plan) {
    let (old, new) = (started::<2>("old"), started::<2>("new"));
    let session_idle = Duration::from_secs(2);
    let lab = plan.sticky().key("session_idle", "2s").serving(&old);
    let (regulars, newcomers) = (lab.regulars_of(&old), lab.newcomers());

    lab.publish(replacing(&old, &new));
    lab.until(&new, "serving");
    lab.until(&old, "draining");
    let drain_began = Instant::now();
    assert!(old.iter().all(|app| lab.row(app).status() == "DRAIN" && lab.row(app).weight() == 0));
    holds_for(session_idle + A_WHILE, "both drain", || lab.agent.status().count("web", "draining") == 2);
    assert_eq!(newcomers.since(drain_began).apps(), names(&new));
    assert_eq!(regulars.stop().assert_clean().apps(), names(&old));

    lab.until(&old, "retired");
    newcomers.stop().assert_clean();
    lab.assert_never_reloaded();
}

fn a_download_and_a_websocket_end_by_themselves(plan: Plan) {
    let (old, new) = (App::start("old"), App::start("new"));
    let options = format!("{CHECK} {CUT_AT_MAINT}");
    let lab = plan.lines(&format!("default-server {CUT_AT_MAINT}")).key("server_options", &options).serving([&old]);
    let (download, mut websocket) = (Client::new(lab.front()).download(), Client::new(lab.front()).websocket());
    let load = lab.newcomers();

    lab.publish([terminating(&old), ready(&new)]);
    lab.settle([&old], "draining");
    assert_eq!(lab.agent.status().server("web", &old)["connections"], 2);

    old.end_downloads();
    assert_eq!(download.outcome().served_by(), "old");
    lab.settle([&old], "draining");
    assert_eq!(websocket.ping().unwrap(), "old");

    drop(websocket);
    lab.until([&old], "retired");
    load.stop().assert_clean();
    lab.assert_never_reloaded();
}

fn a_busy_server_is_removed_only_when_it_is_empty(plan: Plan) {
    let [old, new, later] = ["old", "new", "later"].map(App::start);
    let lab = plan.key("drain_timeout", "200ms").serving([&old]);
    let download = Client::new(lab.front()).download();

    lab.publish([ready(&new)]);
    lab.settle([&old], "retired");
    lab.publish([ready(&new), ready(&later)]);
    lab.until([&later], "serving");
    assert!(download.is_running());

    old.end_downloads();
    assert_eq!(download.outcome().served_by(), "old");
    lab.until([&old], "removed");
    assert!(lab.haproxy.server("web", &old).is_none());
}

fn a_server_listed_as_ready_again_returns_with_its_weight(plan: Plan) {
    let [a, b] = ["a", "b"].map(App::start);
    let lab = plan.serving([&a, &b]);
    let (load, weight) = (lab.newcomers(), lab.row(&a).weight());
    let websocket = std::iter::repeat_with(|| Client::new(lab.front()).websocket())
        .find_map(|mut socket| (socket.ping().unwrap() == "a").then_some(socket));

    lab.publish([unready(&a), ready(&b)]);
    lab.until([&a], "draining");
    lab.publish([ready(&a), ready(&b)]);
    lab.until([&a], "serving");
    assert_eq!(lab.row(&a).weight(), weight);

    drop(websocket);
    lab.publish([terminating(&a), ready(&b)]);
    lab.until([&a], "retired");
    a.stop();
    lab.publish([ready(&a), ready(&b)]);
    lab.settle([&a], "joining");
    a.listen();
    lab.until([&a], "serving");
    assert_eq!(lab.row(&a).weight(), weight);
    load.stop().assert_clean();
}

fn kill_at_timeout_closes_what_is_left(version: Version) {
    let [old, new] = ["old", "new"].map(App::start);
    let lab = Plan::slots(version).key("drain_timeout", "500ms").toml_key("kill_at_timeout", "true").serving([&old]);
    let download = Client::new(lab.front()).download();

    let published = Instant::now();
    lab.publish([terminating(&old), ready(&new)]);

    assert!(matches!(download.outcome(), Outcome::Cut(_)));
    assert!(published.elapsed() >= Duration::from_millis(500));
    lab.agent.cli(&["wait", "--drained", "old"]).succeeded();
}

fn connect_checks_keep_sessions_on_an_app_that_fails_its_health_url(version: Version) {
    let [old, new] = ["old", "new"].map(App::start);
    let lab = Plan::slots(version).sticky().key("drain_checks", "connect").serving([&old]);
    let regulars = lab.regulars_of([&old]);
    lab.publish([terminating(&old), ready(&new)]);
    lab.until([&old], "draining");

    old.set_healthy(false);
    lab.settle([&old], "draining");
    regulars.next(3);
    regulars.stop().assert_clean();

    old.set_healthy(true);
    lab.publish([ready(&old), ready(&new)]);
    lab.until([&old], "serving");
    let checks = old.checks();
    until("HAProxy checks it again", || old.checks() > checks);
}

fn one_machine_in_two_backends_retires_when_both_are_idle(version: Version) {
    let apps = ["a", "b"].map(App::start);
    let trackers = apps.each_ref().map(|app| format!("server {0} {1} track web/{0}\n", app.name(), app.address()));
    let lab = Plan::with_servers(version, &declared(&apps))
        .sticky()
        .key("session_idle", "1500ms")
        .haproxy(|setup| setup.backend("api", &format!("{STICKY}{}", trackers.concat())))
        .serving(&apps);
    let api_user = Load::regulars([Client::stuck_to(lab.haproxy.front("api"), "a")], PAUSE);

    lab.publish(replacing(&apps[..1], &apps[1..]));
    lab.until(&apps[..1], "draining");
    lab.agent.cli(&["wait", "--drained", "web/a", "--timeout", "2500ms"]).exited(3);

    assert_eq!(api_user.stop().assert_clean().apps(), ["a"]);
    lab.agent.cli(&["wait", "--drained", "web/a"]).succeeded();
}

/// No timing is configured: the defaults must not take a quiet user for none.
fn the_hours_long_login(version: Version) {
    let [old, new] = ["old", "new"].map(App::start);
    let haproxy = Haproxy::setup(version).backend("web", &format!("{STICKY}{}", slots(4))).start();
    let file = EndpointsFile::listing([ready(&old)]);
    let agent = Agent::setup(&haproxy).start(&format!("[backend.web]\n{}", file.source()));
    agent.until_phase("web", [&old], "serving");
    let mut regular = Client::stuck_to(haproxy.front("web"), "old");

    file.publish([terminating(&old), ready(&new)]);
    agent.until_phase("web", [&old], "draining");
    agent.cli(&["wait", "--drained", "old", "--timeout", "2500ms"]).exited(3);

    assert_eq!(regular.get().served_by(), "old");
    assert_eq!(regular.stranger().get().served_by(), "new");
}

fn a_vanished_server_drains_and_is_then_removed(version: Version) {
    let [old, new] = ["old", "new"].map(App::start);
    let lab = Plan::slots(version).sticky().key("session_idle", "1500ms").serving([&old]);
    let (regulars, newcomers) = (lab.regulars_of([&old]), lab.newcomers());

    lab.publish([ready(&new)]);
    lab.settle([&old], "draining");
    regulars.stop().assert_clean();

    lab.until([&old], "removed");
    assert_eq!(lab.settings().len(), 1);
    newcomers.stop().assert_clean();
}

fn a_drain_timeout_of_zero_still_waits_for_the_new_server(version: Version) {
    let (old, new) = (App::start("old"), App::stopped("new"));
    let lab = Plan::slots(version).sticky().key("drain_timeout", "0s").serving([&old]);
    let regulars = lab.regulars_of([&old]);

    lab.publish([terminating(&old), ready(&new)]);
    lab.settle([&old], "held");
    new.listen();

    lab.until([&old], "retired");
    assert_eq!(regulars.next(3).apps(), ["new"]);
    assert_eq!(regulars.stop().failures(), 0);
}

fn a_dead_server_is_retired_whatever_the_floor(version: Version) {
    let (old, new) = (started::<2>("old"), App::stopped("new"));
    let lab = Plan::slots(version).sticky().key("dead_after", "300ms").serving(&old);
    lab.publish([terminating(&old[0]), terminating(&old[1]), ready(&new)]);
    lab.until(&old, "held");

    old[0].stop();

    lab.until(&old[..1], "retired");
    lab.until(&old[1..], "held");
    lab.assert_newcomers_reach(&old[1..]);
}

fn an_endpoint_that_never_joins_is_given_up_on(version: Version) {
    let (old, new, stuck) = (App::start("old"), App::start("new"), App::stopped("stuck"));
    let lab = Plan::slots(version).key("join_timeout", "1500ms").serving([&old]);

    let published = Instant::now();
    lab.publish([terminating(&old), ready(&new), ready(&stuck)]);
    lab.until([&old], "retired");

    assert!(published.elapsed() >= Duration::from_millis(1500));
    assert!(lab.agent.status().reason("web", &stuck).contains("join_timeout"));
    lab.agent.until_logged(&["WARN", "join_timeout"]);
    lab.assert_newcomers_reach([&new]);
}
