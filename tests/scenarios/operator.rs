//! The tools of the person on call: `drain`, `undrain`, `pause`, `resume` and `reload`.

use std::os::unix::fs::PermissionsExt;
use std::thread;

use drainward_rig::*;

use crate::lab::*;

each_haproxy!(deploy_scripts_that_run_at_once_take_turns, a_deploy_step_with_host_names_trackers_and_a_backup);
newest_haproxy!(
    a_drain_below_the_floor_is_refused_unless_forced,
    a_drain_outlives_restarts_and_the_word_of_the_source,
    a_drain_of_a_machine_is_for_all_its_backends_or_none,
    the_tools_answer_in_json_and_time_out,
    pause_stops_all_changes_until_resume,
    sighup_and_reload_take_a_good_config_and_keep_out_a_bad_one,
    only_its_owner_can_command_the_agent,
);

/// What a deploy script does with one server.
fn restart_safely(lab: &Lab, target: &str, app: &App, while_down: impl FnOnce()) {
    lab.agent.cli(&["drain", target, "--wait"]).succeeded();
    app.stop();
    while_down();
    let mut undrain = lab.agent.spawn_cli(&["undrain", target, "--wait"]);
    holds_for(A_WHILE / 2, "`undrain --wait` waits for the app", || undrain.is_running());
    app.listen();
    undrain.finish().succeeded();
}

fn deploy_scripts_that_run_at_once_take_turns(version: Version) {
    let apps = started::<4>("app");
    let lab = Plan::with_servers(version, &declared(&apps)).without_a_source(&apps);
    let load = Load::newcomers_like(&Client::new(lab.front()), "/slow/20", 100);
    let before = lab.settings();

    thread::scope(|scope| {
        let scripts =
            apps.each_ref().map(|app| scope.spawn(|| restart_safely(&lab, &format!("web/{}", app.name()), app, || ())));
        until("all four are done", || {
            assert!(lab.haproxy.servers("web").iter().filter(|row| row.takes_new_clients()).count() >= 2);
            scripts.iter().all(|script| script.is_finished())
        });
    });

    assert_eq!(lab.settings(), before);
    load.stop().assert_clean();
}

fn a_deploy_step_with_host_names_trackers_and_a_backup(version: Version) {
    let (named, plain, spare) = (App::start_at("named", free_address()), App::start("plain"), App::start("spare"));
    let servers = format!(
        "server named ipv4@localhost:{} {CHECK}\n{}server spare {} {CHECK} backup",
        named.address().port(),
        declared([&plain]),
        spare.address()
    );
    let trackers = [&named, &plain].map(|app| format!("server {0} {1} track web/{0}\n", app.name(), app.address()));
    let lab = Plan::with_servers(version, &servers)
        .haproxy(|setup| setup.backend("api", &trackers.concat()))
        .without_a_source([&named, &plain]);
    let before = lab.settings();
    let loads = ["web", "api"].map(|backend| Load::newcomers(lab.haproxy.front(backend)));

    restart_safely(&lab, "localhost", &named, || assert_eq!(loads[1].next(10).apps(), ["plain"]));
    restart_safely(&lab, "web/spare", &spare, || assert!(lab.row(&spare).in_maint()));

    assert_eq!(lab.settings(), before);
    for load in loads {
        assert_eq!(load.next(20).apps(), ["named", "plain"]);
        load.stop().assert_clean();
    }
}

fn a_drain_below_the_floor_is_refused_unless_forced(version: Version) {
    let apps = started::<2>("app");
    let lab = Plan::with_servers(version, &declared(&apps)).without_a_source(&apps);
    (0..2).for_each(|_| drop(lab.agent.cli(&["drain", "web/app1"]).succeeded()));

    lab.agent.cli(&["drain", "web/app2"]).exited(1).saying("--force");
    lab.agent.cli(&["drain", "web/app2", "--wait", "--timeout", "1s"]).exited(3);
    lab.agent.cli(&["undrain", "web/app1", "--wait"]).succeeded();
    lab.settle(&apps, "serving");

    lab.agent.cli(&["drain", "web/app1"]).succeeded();
    lab.agent.cli(&["drain", "web/app2", "--force", "--wait"]).succeeded();
    assert!(lab.row(&apps[1]).in_maint());
}

fn a_drain_outlives_restarts_and_the_word_of_the_source(version: Version) {
    let apps = started::<2>("app");
    let mut lab = Plan::slots(version).serving(&apps);
    lab.agent.cli(&["drain", "app1", "--wait"]).succeeded();

    lab.agent.kill();
    lab.haproxy.restart();
    lab.publish(apps.iter().rev().map(ready));
    lab.agent.start();

    until("the other is back", || lab.haproxy.server("web", &apps[1]).is_some_and(|row| row.takes_new_clients()));
    lab.settle(&apps[1..], "serving");
    lab.assert_newcomers_reach(&apps[1..]);
    lab.agent.cli(&["undrain", "app1", "--wait"]).succeeded();
    lab.assert_newcomers_reach(&apps);
}

fn a_drain_of_a_machine_is_for_all_its_backends_or_none(version: Version) {
    let [a, b, c] = ["a", "b", "c"].map(App::start);
    let setup = Haproxy::setup(version).backend("web", &declared([&a, &b, &c])).backend("api", &declared([&a, &b]));
    let haproxy = setup.backend("lone", &declared([&a])).start();
    let agent = Agent::setup(&haproxy).start("[backend.\"*\"]\nsession_idle = \"100ms\"");
    agent.until_status("all are proven", |status| {
        status.backend("web")["proven"] == 3 && status.backend("api")["proven"] == 2
    });
    let everywhere = |app| ["web", "api"].map(|backend| haproxy.server(backend, app).unwrap());

    agent.cli(&["drain", "a"]).exited(1).saying("lone");
    holds_for(A_WHILE, "a serves everywhere", || everywhere(&a).iter().all(Row::takes_new_clients));

    agent.cli(&["drain", "b", "--wait"]).succeeded();
    assert!(everywhere(&b).iter().all(Row::in_maint));
}

fn the_tools_answer_in_json_and_time_out(version: Version) {
    let apps = started::<2>("app");
    let mut lab = Plan::with_servers(version, &declared(&apps)).sticky().without_a_source(&apps);
    let changed = |command| lab.agent.cli(&[command, "web/app1", "--json"]).succeeded().json()["changed"].clone();

    assert_eq!(["drain", "drain", "undrain", "undrain"].map(changed), [true, false, true, false]);
    assert!(lab.agent.cli(&["drain", "web/app1", "--wait", "--timeout", "1s", "--json"]).exited(3).json().is_object());
    assert!(lab.agent.cli(&["drain", "web/app9", "--json"]).exited(1).saying("app9").json().is_object());

    lab.agent.kill();
    lab.agent.cli(&["undrain", "web/app1"]).exited(1).saying("control.sock");
}

fn pause_stops_all_changes_until_resume(version: Version) {
    let [old, new] = ["old", "new"].map(App::start);
    let mut lab = Plan::slots(version).serving([&old]);
    let before = lab.settings();
    lab.agent.cli(&["pause", "wbe"]).exited(1).saying("wbe");
    lab.agent.cli(&["pause"]).succeeded();

    lab.publish([terminating(&old), ready(&new)]);
    lab.nothing_changes_from(&before);
    lab.agent.kill();
    lab.agent.start();
    lab.agent.times_out_saying(&["wait", "--drained", "old", "--timeout", "1s"], "drainward resume");
    assert_eq!(lab.settings(), before);
    assert_eq!(lab.agent.status().backend("web")["paused"], true);

    lab.agent.cli(&["resume", "web"]).succeeded();
    lab.until([&old], "retired");
}

fn sighup_and_reload_take_a_good_config_and_keep_out_a_bad_one(version: Version) {
    let [old, new] = ["old", "new"].map(App::start);
    let lab = Plan::slots(version).sticky().haproxy(|setup| setup.backend("api", &slots(2))).serving([&old]);
    let load = lab.newcomers();

    lab.agent.write_config(&format!("{}drain_timout = \"1s\"", lab.table));
    lab.agent.signal(Signal::HUP);
    lab.agent.until_logged(&["drain_timout"]);
    lab.agent.cli(&["reload"]).exited(2).saying("drain_timout");
    lab.publish([terminating(&old), ready(&new)]);
    lab.settle([&old], "draining");

    lab.agent.write_config(&format!("{}drain_timeout = \"100ms\"", lab.table));
    lab.agent.signal(Signal::HUP);
    lab.until([&old], "retired");

    lab.agent.write_config(&format!("[backend.api]\n{}", lab.file.source()));
    lab.agent.cli(&["reload"]).succeeded();
    lab.agent.until_phase("api", [&new], "serving");
    assert!(lab.agent.status().backend("web").is_null());
    load.next(10);
    load.stop().assert_clean();
}

fn only_its_owner_can_command_the_agent(version: Version) {
    let app = App::start("app");
    let lab = Plan::slots(version).serving([&app]);

    let mode = lab.agent.state_dir().join("control.sock").metadata().unwrap().permissions().mode();

    assert_eq!(mode & 0o002, 0, "anyone may write to a socket of mode {mode:o}");
}
