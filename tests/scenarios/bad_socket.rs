//! The stats socket misbehaves in the middle of a deploy.

use drainward_rig::*;

use crate::lab::*;

newest_haproxy!(
    the_socket_hangs,
    the_socket_closes_in_mid_reply,
    the_socket_talks_nonsense,
    the_socket_refuses_every_change,
    the_socket_is_out_of_connections,
);
each_way!(replies_to_changes_get_lost);

/// While the fault lasts, the agent reports it, does no harm and gives no yes. Afterwards the deploy completes.
fn a_deploy_survives<T>(plan: Plan, begin_fault: impl FnOnce(&Lab) -> T, end_fault: impl FnOnce(&Lab, T)) {
    let (old, new) = (started::<3>("old"), started::<3>("new"));
    let lab = plan.serving(&old);
    let load = lab.newcomers();

    let fault = begin_fault(&lab);
    lab.publish(replacing(&old, &new));
    until("the agent complains", || ["WARN", "ERROR"].iter().any(|level| lab.agent.log().contains(level)));
    lab.agent.cli(&["wait", "--drained", &old[2].address().to_string(), "--timeout", "1s"]).exited(3);
    assert_eq!(lab.agent.get("/healthz").status, 200);
    assert_eq!(load.next(20).apps(), names(&old));
    end_fault(&lab, fault);

    lab.until(&old, "retired");
    lab.assert_newcomers_reach(&new);
    assert_eq!(lab.settings().len(), 6);
    assert!(!lab.agent.log().contains('\x1b'));
    load.stop().assert_clean();
}

fn a_deploy_survives_the_tap(version: Version, fault: Fault) {
    a_deploy_survives(
        Plan::slots(version).tapped(),
        |lab| lab.tap.set(fault),
        |lab, ()| {
            assert!((1..2000).contains(&lab.tap.strikes()), "the agent sent {} commands", lab.tap.strikes());
            lab.tap.set(Fault::None);
        },
    );
}

fn the_socket_hangs(version: Version) {
    a_deploy_survives_the_tap(version, Fault::Hang);
}

fn the_socket_closes_in_mid_reply(version: Version) {
    a_deploy_survives_the_tap(version, Fault::CutListings);
}

fn the_socket_talks_nonsense(version: Version) {
    a_deploy_survives_the_tap(version, Fault::Nonsense);
}

fn the_socket_refuses_every_change(version: Version) {
    a_deploy_survives_the_tap(version, Fault::RefuseChanges);
}

fn the_socket_is_out_of_connections(version: Version) {
    a_deploy_survives(
        Plan::slots(version).haproxy(|setup| setup.global("stats maxconn 3\nstats timeout 1h")),
        |lab| [(); 3].map(|()| Session::open(&lab.haproxy.socket()).unwrap()),
        |_, sessions| drop(sessions),
    );
}

fn replies_to_changes_get_lost(plan: Plan) {
    let (old, new) = (App::start("old"), App::stopped("new"));
    let lab = plan.tapped().serving([&old]);
    let load = lab.newcomers();
    let lose_one_reply = || {
        until("a reply is lost", || lab.tap.strikes() > 0);
        lab.tap.set(Fault::None);
    };

    lab.tap.set(Fault::LoseReplies);
    lab.publish([terminating(&old), ready(&new)]);
    lose_one_reply();
    lab.settle([&new], "joining");

    lab.tap.set(Fault::LoseReplies);
    new.listen();
    lose_one_reply();

    lab.until([&old], "retired");
    lab.assert_newcomers_reach([&new]);
    assert_eq!(lab.settings().len(), 2);
    load.stop().assert_clean();
}
