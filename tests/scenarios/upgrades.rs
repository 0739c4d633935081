//! A fleet is upgraded one replica at a time, so the first release and today's agent meet as peers.

use drainward_rig::*;

use crate::fleet_orders::until_all_are_heard;
use crate::fleets::{publish, replicas, serve, until_all};
use crate::lab::*;
use crate::rollouts::{both_versions, until_rollout, with_strategy};

newest_haproxy!(
    each_release_waits_for_the_other_in_a_drain,
    a_script_for_every_replica_works_in_a_mixed_fleet,
    each_release_follows_the_others_rollback,
    an_upgrade_keeps_drains_orders_and_the_rollout,
);

const OLD: usize = 0;
const NEW: usize = 1;

fn mixed_fleet(plan: impl Fn() -> Plan) -> Option<[Lab; 2]> {
    let released = require_tool("drainward-released", "run scripts/lab/install-released")?;
    let mut labs = replicas::<2>(plan, "");
    labs[OLD].agent.use_program(Some(&released));
    Some(labs)
}

fn each_release_waits_for_the_other_in_a_drain(version: Version) {
    for (asked, busy) in [(OLD, NEW), (NEW, OLD)] {
        let (old, new) = (started::<1>("old"), started::<1>("new"));
        let Some(mut labs) = mixed_fleet(|| Plan::slots(version.clone())) else { return };
        serve(&mut labs, &old);
        let mut socket = Client::new(labs[busy].front()).websocket();
        let loads = labs.each_ref().map(Lab::newcomers);

        publish(&labs, &replacing(&old, &new));
        until_all(&labs, &old, "draining");
        let peer = labs[busy].agent.address().to_string();
        let waits_for_peer = |status: &Status| status.reason("web", &old[0]).contains(&format!("idle on peer {peer}"));
        labs[asked].agent.until_status("only the peer holds the server", waits_for_peer);
        labs[asked].agent.times_out_saying(&["wait", "--drained", "old1", "--timeout", "1s"], &peer);
        assert_eq!(socket.ping().unwrap(), "old1");

        drop(socket);
        labs[asked].agent.cli(&["wait", "--drained", "old1"]).succeeded();
        old[0].stop();
        assert!(labs.iter().all(|lab| lab.row(&old[0]).in_maint()));
        for load in loads {
            load.next(4);
            load.stop().assert_clean();
        }
    }
}

fn a_script_for_every_replica_works_in_a_mixed_fleet(version: Version) {
    let apps = started::<2>("app");
    let Some(mut labs) = mixed_fleet(|| Plan::slots(version.clone()).key("join_timeout", "1s")) else { return };
    serve(&mut labs, &apps);
    let loads = labs.each_ref().map(Lab::newcomers);
    until_all_are_heard(&labs);
    assert_eq!(labs[NEW].agent.status().0["peers"][0]["first_release"], true);
    labs[NEW].agent.cli(&["status"]).succeeded().saying("of the first release");

    labs[NEW].agent.cli(&["drain", "app1"]).succeeded().saying("give it this order too");
    labs[NEW].until_warned("has not taken the server out");
    labs[OLD].agent.cli(&["drain", "app1"]).succeeded();
    labs.iter().for_each(|lab| drop(lab.agent.cli(&["wait", "--drained", "app1"]).succeeded()));
    apps[0].stop();
    apps[0].listen();
    labs.iter().for_each(|lab| drop(lab.agent.cli(&["undrain", "app1"]).succeeded()));
    labs[NEW].agent.cli(&["wait", "--up", "app1"]).succeeded();
    assert_clean(loads);
}

fn canary(version: &Version) -> Plan {
    with_strategy(Plan::slots(version.clone()), "canary", "steps = [50], step_time = \"1h\"")
}

fn each_release_follows_the_others_rollback(version: Version) {
    for told in [OLD, NEW] {
        let (old, new) = (started::<2>("old"), started::<1>("new"));
        let Some(mut labs) = mixed_fleet(|| canary(&version)) else { return };
        serve(&mut labs, &old);
        let loads = labs.each_ref().map(Lab::newcomers);
        publish(&labs, &both_versions(&old, &new));
        until_all(&labs, &new, "serving");

        labs[told].agent.cli(&["rollback", "web"]).succeeded();

        labs.iter().for_each(|lab| drop(until_rollout(lab, "rolled_back", "v2")));
        until_all(&labs, &new, "retired");
        labs.iter().for_each(|lab| lab.assert_newcomers_reach(&old));
        for load in loads {
            load.stop().assert_clean();
        }
    }
}

fn an_upgrade_keeps_drains_orders_and_the_rollout(version: Version) {
    let (old, new) = (started::<3>("old"), started::<1>("new"));
    let plan = || canary(&version).sticky().key("session_idle", "1h").toml_key("min_capacity", "1");
    let Some([mut lab, _]) = mixed_fleet(plan) else { return };
    serve(std::slice::from_mut(&mut lab), &old);
    let regulars = Load::regulars([lab.regular_of(&old[0])], PAUSE);
    lab.agent.cli(&["drain", "old1"]).succeeded();
    lab.publish(both_versions(&old, &new));
    lab.until(&new, "serving");
    lab.agent.cli(&["rollback", "web"]).succeeded();
    lab.until(&new, "draining");

    lab.agent.kill();
    lab.agent.use_program(None);
    lab.agent.start();

    until_rollout(&lab, "rolled_back", "v2");
    lab.settle(&old[..1], "draining");
    lab.until(&new, "draining");
    lab.assert_newcomers_reach(&old[1..]);
    regulars.next(4);
    regulars.stop().assert_clean();
    lab.agent.cli(&["undrain", "old1"]).succeeded();
    lab.assert_newcomers_reach(&old);
}
