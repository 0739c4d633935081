//! What a person does on HAProxy's own socket, or keeps from the agent, stays as they left it.

use drainward_rig::*;

use crate::lab::*;

each_way!(a_server_that_a_person_took_out_stays_out, a_persons_maint_outlasts_a_reload_and_a_restart_of_the_agent);
each_haproxy!(what_is_not_the_agents_is_left_alone, a_server_that_was_out_before_the_first_start_stays_out);
newest_haproxy!(a_persons_drain_is_not_held_for_the_floor, undrain_takes_a_server_back_from_manual);

fn a_server_that_a_person_took_out_stays_out(plan: Plan) {
    let apps = started::<5>("app");
    let lab = plan.key("min_capacity", "100%").serving(&apps);
    let (taken, weight) = (&apps[1..], lab.row(&apps[0]).weight());
    let ways_out: [&[&str]; 4] = [&["state maint"], &["state drain"], &["weight 0"], &["weight 0", "state drain"]];
    let set =
        |app: &App, setting: &str| drop(lab.haproxy.ask(&format!("set server {} {setting}", lab.server_name(app))));

    for (app, settings) in taken.iter().zip(ways_out) {
        settings.iter().for_each(|setting| set(app, setting));
    }
    let before = lab.settings();
    lab.until(taken, "manual");
    lab.publish(apps.iter().rev().map(|app| ready(app).with("version", "same")));
    lab.nothing_changes_from(&before);
    lab.assert_newcomers_reach(&apps[..1]);

    for app in taken {
        set(app, &format!("weight {weight}"));
        set(app, "state ready");
    }
    lab.until(&apps, "serving");
    lab.assert_newcomers_reach(&apps);
}

fn a_persons_maint_outlasts_a_reload_and_a_restart_of_the_agent(plan: Plan) {
    let [kept, taken] = ["kept", "taken"].map(App::start);
    let mut lab = plan.no_gap().serving([&kept, &taken]);
    lab.haproxy.ask(&format!("set server {} state maint", lab.server_name(&taken)));
    lab.until([&taken], "manual");
    let load = lab.newcomers();

    lab.haproxy.reload();
    lab.settle([&taken], "manual");
    lab.agent.kill();
    lab.agent.start();
    lab.settle([&taken], "manual");

    assert_eq!(load.stop().assert_clean().apps(), ["kept"]);
}

fn what_is_not_the_agents_is_left_alone(version: Version) {
    let [old, new, ignored, spare] = ["old", "new", "debug-1", "spare"].map(App::start);
    let lab = Plan::slots(version)
        .lines(&format!("{}server spare {} {CHECK} backup", declared([&ignored]), spare.address()))
        .toml_key("ignore", "[\"debug-*\"]")
        .haproxy(|setup| setup.backend("other", &(declared([&old]) + &slots(2))))
        .tapped()
        .serving([&old]);

    lab.publish([terminating(&old), ready(&new), terminating(&ignored), terminating(&spare)]);
    lab.settle([&old], "retired");

    let changes = lab.tap.changes().join("\n");
    assert!(["other", "debug-1", "spare"].iter().all(|name| !changes.contains(name)), "{changes}");
    lab.assert_newcomers_reach([&new, &ignored]);
    assert_eq!(Client::new(lab.haproxy.front("other")).get().served_by(), "old");
}

fn a_server_that_was_out_before_the_first_start_stays_out(version: Version) {
    let [kept, taken, disabled] = ["kept", "taken", "disabled"].map(App::start);
    let servers = format!("{}server disabled {} {CHECK} disabled", declared([&kept, &taken]), disabled.address());
    let mut lab = Plan::with_servers(version, &servers).key("servers", "declared").before_the_agent();
    lab.haproxy.ask("set server web/taken state drain");
    lab.publish([&kept, &taken, &disabled].map(ready));

    lab.agent.cli(&["plan"]).succeeded().saying("manual");
    lab.agent.start();

    lab.settle([&taken, &disabled], "manual");
    lab.assert_newcomers_reach([&kept]);
}

fn a_persons_drain_is_not_held_for_the_floor(version: Version) {
    let (old, new) = (started::<2>("old"), not_yet_listening::<2>("new"));
    let lab = Plan::slots(version).serving(&old);
    lab.haproxy.ask(&format!("set server {} state drain", lab.server_name(&old[0])));

    lab.publish(replacing(&old, &new));

    lab.settle(&old[1..], "held");
    lab.assert_newcomers_reach(&old[1..]);
}

fn undrain_takes_a_server_back_from_manual(version: Version) {
    let apps = started::<2>("app");
    let lab = Plan::with_servers(version, &declared(&apps)).without_a_source(&apps);
    lab.haproxy.ask("set server web/app1 state maint");
    lab.until(&apps[..1], "manual");
    apps[0].stop();
    let load = lab.newcomers();

    lab.agent.cli(&["undrain", "web/app1"]).succeeded();
    lab.settle(&apps[..1], "joining");
    apps[0].listen();

    lab.until(&apps, "serving");
    lab.assert_newcomers_reach(&apps);
    load.stop().assert_clean();
}
