//! A draining server is listed as ready again. Its app may have been restarted where it stands.

use drainward_rig::*;

use crate::lab::*;

each_haproxy!(it_is_proven_again_and_keeps_its_clients);
newest_haproxy!(so_it_is_where_the_agent_checks_a_draining_server, one_with_no_check_has_to_listen_again);

/// So slow to fail that the check says nothing against the server within the test.
const SLOW_TO_FAIL: &str = "fall 1000";

/// `unfit` makes the first app as it is early in a restart, and `fit` ends that.
fn restart_in_place(plan: Plan, unfit: fn(&App), fit: fn(&App)) {
    let apps = started::<2>("app");
    let lab = plan.sticky().serving(&apps);
    // A server that has only just come up is DOWN after one failed check.
    lab.settle(&apps, "serving");
    let mut regular = lab.regular_of(&apps[0]);
    let load = lab.newcomers();
    lab.publish([ready(&apps[1])]);
    lab.until(&apps[..1], "draining");
    assert_eq!(load.next(5).apps(), ["app2"]);

    unfit(&apps[0]);
    lab.publish(apps.iter().map(ready));

    lab.agent.until_status("it awaits its proof", |status| status.reason("web", &apps[0]).contains("ready"));
    assert_eq!(load.next(30).apps(), ["app2"]);
    if apps[0].is_listening() {
        assert_eq!(regular.get().served_by(), "app1");
    }
    fit(&apps[0]);
    lab.until(&apps, "serving");
    assert_eq!(regular.get().served_by(), "app1");
    lab.assert_newcomers_reach(&apps);
    load.stop().assert_clean();
}

fn it_is_proven_again_and_keeps_its_clients(version: Version) {
    let plan = || Plan::slots(version.clone()).server_options(SLOW_TO_FAIL);
    restart_in_place(plan(), App::stop, App::listen);
    restart_in_place(plan(), |app| app.set_healthy(false), |app| app.set_healthy(true));
}

fn so_it_is_where_the_agent_checks_a_draining_server(version: Version) {
    let plan = Plan::slots(version).server_options(SLOW_TO_FAIL).key("drain_checks", "connect");
    restart_in_place(plan, |app| app.set_healthy(false), |app| app.set_healthy(true));
}

fn one_with_no_check_has_to_listen_again(version: Version) {
    restart_in_place(Plan::with_servers(version, &slots(4).replace(CHECK, "")), App::stop, App::listen);
}
