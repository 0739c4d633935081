//! A backend so large that a drain does not wait for all of it to be read. The tap keeps the agent from reading it, so
//! whatever the agent does here, it does on a spot check.

use drainward_rig::*;

use crate::lab::*;

each_haproxy!(
    a_drain_needs_only_a_spot_check,
    a_spot_check_shows_that_the_others_have_died,
    a_spot_check_shows_what_a_person_has_done,
);

fn unreadable(version: Version, apps: &[App]) -> Lab {
    let lab = Plan::with_servers(version, &slots(200)).sticky().tapped().serving(apps);
    cut_after_a_look(&lab, apps);
    lab
}

fn cut_after_a_look(lab: &Lab, apps: &[App]) {
    lab.tap.set(Fault::None);
    // An answer of the status comes from a fresh look.
    lab.agent.until_status("all are proven", |status| {
        status.0["haproxy"]["connected"] == true && status.backend("web")["proven"] == apps.len()
    });
    lab.tap.set(Fault::CutStates);
}

fn a_drain_needs_only_a_spot_check(version: Version) {
    let apps = started::<4>("app");
    let lab = unreadable(version, &apps);
    let mut regular = lab.regular_of(&apps[0]);
    let is_draining = || lab.row(&apps[0]).status() == "DRAIN";

    // If a routine look fails before the change comes, the agent has no reading left to go by.
    until("it drains", || {
        lab.publish(apps.iter().map(ready));
        cut_after_a_look(&lab, &apps);
        lab.publish(replacing(&apps[..1], &apps[1..]));
        until("the agent has tried", || is_draining() || lab.agent.status().0["haproxy"]["connected"] == false);
        is_draining()
    });

    lab.assert_newcomers_reach(&apps[1..]);
    assert_eq!(regular.get().served_by(), apps[0].name());
    lab.tap.set(Fault::None);
    lab.settle(&apps[..1], "draining");
}

fn a_spot_check_shows_that_the_others_have_died(version: Version) {
    let apps = started::<4>("app");
    let lab = unreadable(version, &apps);
    apps[1..].iter().for_each(App::stop);
    until("they are DOWN", || apps[1..].iter().all(|app| lab.row(app).status() == "DOWN"));
    let before = lab.settings();

    lab.publish(replacing(&apps[..1], &apps[1..]));

    lab.nothing_changes_from(&before);
    lab.assert_newcomers_reach(&apps[..1]);
    lab.tap.set(Fault::None);
    lab.until(&apps[..1], "held");
}

fn a_spot_check_shows_what_a_person_has_done(version: Version) {
    let apps = started::<6>("app");
    let lab = unreadable(version, &apps);
    lab.haproxy.ask(&format!("set server {} state maint", lab.server_name(&apps[0])));
    let before = lab.settings();

    lab.publish(replacing(&apps[..1], &apps[1..]));

    lab.nothing_changes_from(&before);
    lab.tap.set(Fault::None);
    lab.until(&apps[..1], "manual");
}
