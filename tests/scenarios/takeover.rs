//! The live version has no server that works, and another one has.

use drainward_rig::*;

use crate::lab::*;
use crate::metrics::until_web_has;
use crate::rollouts::{both_versions, of_version, rolling_out, until_rollout, with_strategy};

each_way!(standby_takes_over_until_the_live_version_is_back);
newest_haproxy!(
    standby_takes_over_from_a_version_that_never_comes_up,
    a_rolled_back_version_is_proven_again_and_takes_over,
    a_superseded_version_goes_before_a_rolled_back_one,
    the_version_that_was_listed_last_is_tried,
    the_old_version_keeps_its_slots_while_the_new_one_is_verified,
);

fn standby_takes_over_until_the_live_version_is_back(plan: Plan) {
    let (old, new) = (started::<2>("old"), started::<2>("new"));
    let lab = rolling_out(plan, "cutover", "", &old, &new);
    lab.until(&new, "standby");

    old.iter().for_each(App::stop);

    lab.until(&new, "held");
    lab.until_warned("v2 has taken over");
    lab.assert_newcomers_reach(&new);
    until_web_has(&lab, &[("takeover", 1), ("empty", 0)]);

    let load = lab.newcomers();
    old.iter().for_each(App::listen);
    lab.until(&new, "standby");
    lab.until_no_warning();
    lab.assert_newcomers_reach(&old);
    load.stop().assert_clean();
}

fn standby_takes_over_from_a_version_that_never_comes_up(version: Version) {
    let (old, new) = (not_yet_listening::<2>("old"), started::<1>("new"));
    let mut lab = with_strategy(Plan::slots(version), "canary", "").before_the_agent();
    lab.publish(both_versions(&old, &new));

    lab.agent.start();

    lab.until(&new, "held");
    lab.assert_newcomers_reach(&new);
    assert_eq!(until_rollout(&lab, "stage", "waiting")["live"], "v1");
}

fn a_rolled_back_version_is_proven_again_and_takes_over(version: Version) {
    let (old, new) = (started::<2>("old"), started::<2>("new"));
    let plan = Plan::slots(version).key("shrink_delay", "0s");
    let lab = rolling_out(plan, "canary", "steps = [50], step_time = \"1h\"", &old, &new);
    lab.until(&new, "serving");
    lab.agent.cli(&["rollback", "web"]).succeeded();
    lab.until(&new, "retired");
    new.iter().for_each(|app| app.set_healthy(false));

    lab.publish(of_version(&new, "v2", ready));
    old.iter().for_each(App::stop);

    lab.settle(&new, "joining");
    until_web_has(&lab, &[("empty", 1), ("demand", 0)]);
    lab.until_warned("no server takes new clients");
    assert!(matches!(Client::new(lab.front()).get(), Outcome::Failed(_)));
    for app in &new {
        app.set_healthy(true);
        lab.until([app], "held");
    }
    lab.assert_newcomers_reach(&new);
    until_web_has(&lab, &[("takeover", 1), ("empty", 0)]);
}

fn a_superseded_version_goes_before_a_rolled_back_one(version: Version) {
    let [first, live, bad] = ["first", "live", "bad"].map(|name| [App::start(name)]);
    let lab = rolling_out(Plan::slots(version), "cutover", "verify_for = \"0s\"", &first, &live);
    lab.until(&live, "standby");
    lab.agent.cli(&["promote", "web"]).succeeded();
    lab.until(&first, "retired");
    lab.publish([both_versions(&first, &live), of_version(&bad, "v3", ready)].concat());
    lab.until(&bad, "standby");
    lab.agent.cli(&["rollback", "web"]).succeeded();
    lab.until(&bad, "retired");
    first[0].set_healthy(false);

    live[0].stop();

    lab.until(&bad, "held");
    first[0].set_healthy(true);
    lab.until(&bad, "draining");
    lab.assert_newcomers_reach(&first);
}

fn the_version_that_was_listed_last_is_tried(version: Version) {
    let [live, earlier, later] = ["live", "earlier", "later"].map(|name| [App::start(name)]);
    for (first, second) in [("v9", "v10"), ("f3a9", "07c1")] {
        let lab = rolling_out(Plan::slots(version.clone()), "cutover", "verify_for = \"0s\"", &live, &[]);
        lab.agent.cli(&["pause"]).succeeded();
        let mut list = of_version(&live, "v1", ready);
        for (apps, name) in [(&earlier, first), (&later, second)] {
            list.extend(of_version(apps, name, ready));
            lab.publish(list.clone());
            lab.until(apps, "joining");
        }

        lab.agent.cli(&["resume"]).succeeded();
        lab.agent.cli(&["promote", "web"]).succeeded();

        until_rollout(&lab, "live", second);
        lab.until(&live, "retired");
        lab.assert_newcomers_reach(&later);
    }
}

fn the_old_version_keeps_its_slots_while_the_new_one_is_verified(version: Version) {
    let (old, new) = (started::<1>("old"), started::<2>("new"));
    let lab = rolling_out(Plan::with_servers(version, &slots(2)), "cutover", "verify_for = \"1h\"", &old, &new[..1]);
    let load = lab.newcomers();
    lab.until(&new[..1], "standby");
    lab.agent.cli(&["promote", "web"]).succeeded();
    lab.until(&old, "draining");

    lab.publish(both_versions(&old, &new));

    lab.until_warned("out of slots");
    lab.settle(&old, "draining");
    lab.agent.cli(&["rollback", "web"]).succeeded();
    lab.assert_newcomers_reach(&old);
    load.stop().assert_clean();
}
