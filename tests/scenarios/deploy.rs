//! The main job: old servers out, new servers in, and nobody notices.

use drainward_rig::*;

use crate::lab::*;

each_way!(
    replacements_listed_together_before_they_listen,
    replacements_listed_one_by_one,
    a_server_that_never_comes_up_gets_no_request,
    old_servers_come_back_when_the_new_ones_die,
    churn_leaves_open_websockets_alone,
);
each_haproxy!(up_before_any_check, a_server_without_a_check_is_proven_by_a_connection);

#[track_caller]
fn assert_none_in_maint(lab: &Lab, old: &[App]) {
    holds_for(A_WHILE, "no old server is in maint", || old.iter().all(|app| !lab.row(app).in_maint()));
}

#[track_caller]
fn assert_not_alone(load: &Load, first: &App) {
    let tally = load.next(60);
    assert!((1..=tally.total() / 2).contains(&tally.by(first.name())), "{tally:?}");
}

fn replacements_listed_together_before_they_listen(plan: Plan) {
    let (old, new) = (started::<3>("old"), not_yet_listening::<3>("new"));
    let lab = plan.serving(&old);
    let load = lab.newcomers();

    lab.publish(replacing(&old, &new));
    lab.until(&new, "joining");
    lab.settle(&old, "held");

    new[0].listen();
    lab.until(&new[..1], "serving");
    assert_not_alone(&load, &new[0]);
    assert_none_in_maint(&lab, &old);

    new[1].listen();
    lab.until(&old, "draining");
    assert_none_in_maint(&lab, &old);
    assert_eq!(load.next(20).apps(), names(&new[..2]));

    new[2].listen();
    lab.until(&old, "retired");
    assert!(old.iter().all(|app| lab.row(app).in_maint() && lab.row(app).weight() == 0));
    old.iter().for_each(App::stop);
    lab.assert_newcomers_reach(&new);
    load.stop().assert_clean();
    lab.assert_never_reloaded();
}

fn replacements_listed_one_by_one(plan: Plan) {
    let (old, new) = (started::<3>("old"), not_yet_listening::<3>("new"));
    let lab = plan.serving(&old);
    let load = lab.newcomers();
    let bring = |count: usize| {
        lab.publish(replacing(&old, &new[..count]));
        lab.until([&new[count - 1]], "joining");
        new[count - 1].listen();
        lab.until(&new[..count], "serving");
    };

    lab.publish(replacing(&old, &[]));
    lab.settle(&old, "held");
    bring(1);
    assert_not_alone(&load, &new[0]);
    assert_none_in_maint(&lab, &old);
    bring(2);
    bring(3);

    lab.until(&old, "retired");
    old.iter().for_each(App::stop);
    lab.assert_newcomers_reach(&new);
    load.stop().assert_clean();
    lab.assert_never_reloaded();
}

fn a_server_that_never_comes_up_gets_no_request(plan: Plan) {
    let (old, new) = (started::<2>("old"), started::<2>("new"));
    new[0].set_healthy(false);
    new[1].stop();
    let lab = plan.serving(&old);
    let load = Load::newcomers_like(&Client::new(lab.front()), "/", 400);

    lab.publish(replacing(&old, &new));
    until("HAProxy has checked it often", || new[0].checks() > 5);
    lab.settle(&old, "held");

    lab.until(&new, "joining");
    assert_eq!(new[0].requests(), 0);
    assert_eq!(load.stop().assert_clean().apps(), names(&old));
    lab.assert_never_reloaded();
}

fn old_servers_come_back_when_the_new_ones_die(plan: Plan) {
    let (old, new) = (started::<2>("old"), started::<2>("new"));
    let lab = plan.sticky().serving(&old);
    let regulars = lab.regulars_of(&old);
    lab.publish(replacing(&old, &new));
    lab.until(&new, "serving");
    lab.until(&old, "draining");

    new.iter().for_each(App::stop);

    lab.until(&old, "held");
    lab.assert_newcomers_reach(&old);
    regulars.stop().assert_clean();

    new.iter().for_each(App::listen);
    lab.until(&old, "draining");
    lab.assert_newcomers_reach(&new);
    lab.assert_never_reloaded();
}

fn churn_leaves_open_websockets_alone(plan: Plan) {
    let (staying, passing, last) = (App::start("staying"), started::<3>("passing"), App::start("last"));
    let lab = plan.serving([&staying]);
    let mut sockets: Vec<_> = (0..3).map(|_| Client::new(lab.front()).websocket()).collect();
    let load = lab.newcomers();

    for app in &passing {
        lab.publish([ready(&staying), ready(app)]);
        lab.until([app], "serving");
    }
    // The burst passes while the agent cannot run, so that working through it would show.
    let stale = started::<20>("stale");
    lab.agent.process().freeze();
    stale.iter().for_each(|app| lab.publish([ready(&staying), ready(app)]));
    lab.publish([ready(&staying), ready(&last)]);
    lab.agent.signal(Signal::CONT);

    lab.until([&last], "serving");
    lab.until(&passing, "removed");
    assert_eq!(lab.settings().len(), 2);
    assert!(stale.iter().all(|app| app.checks() == 0));
    assert!(sockets.iter_mut().all(|socket| socket.ping().unwrap() == "staying"));
    load.stop().assert_clean();
    lab.assert_never_reloaded();
}

/// With checks this slow, HAProxy would call the newcomer UP for all of the test.
fn up_before_any_check(version: Version) {
    let (old, new) = (App::start("old"), App::stopped("new"));
    let slow_slots = slots(2).replace(CHECK, "check inter 1h");
    let lab = Plan::with_servers(version, &(declared([&old]) + &slow_slots)).serving([&old]);
    let load = lab.newcomers();

    lab.publish([terminating(&old), ready(&new)]);
    lab.until([&new], "joining");
    lab.settle([&old], "held");

    assert_eq!(load.stop().assert_clean().apps(), ["old"]);
}

fn a_server_without_a_check_is_proven_by_a_connection(version: Version) {
    let (old, new) = (App::start("old"), App::stopped("new"));
    let lab = Plan::with_servers(version, &slots(4).replace(CHECK, "")).serving([&old]);
    let load = lab.newcomers();

    lab.publish([terminating(&old), ready(&new)]);
    lab.settle([&new], "joining");
    new.listen();

    lab.until([&old], "retired");
    lab.assert_newcomers_reach([&new]);
    load.stop().assert_clean();
}
