//! Once `wait --drained` has said yes, the app may stop. These are the ways in which a request could still reach it.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;

use drainward_rig::*;
use rustix::fs::{CWD, FileType, Mode, OFlags, mknodat};

use crate::fleets::{publish, replicas, serve, until_all};
use crate::lab::*;
use crate::rollouts::{both_versions, of_version, rolling_out, with_strategy};

each_haproxy!(
    no_yes_while_a_successor_is_starting,
    no_yes_while_an_old_worker_has_an_unused_connection,
    no_yes_while_an_old_worker_keeps_an_idle_connection,
    a_tunnel_to_another_server_holds_up_no_yes,
);
newest_haproxy!(
    a_yes_warns_where_a_reload_cannot_be_seen,
    a_yes_for_an_endpoint_that_was_never_in_outlasts_a_restart,
    a_fresh_replica_learns_of_a_yes,
    a_takeover_leaves_out_a_server_that_has_had_a_yes,
    replicas_do_not_revive_a_yes_that_has_ended,
    a_yes_stands_when_the_source_goes_back_to_its_version,
    promote_and_rollback_name_the_servers_whose_yes_they_end,
    a_yes_for_one_backend_warns_of_the_others,
);

fn no_yes_while_a_successor_is_starting(version: Version) {
    for has_master in [false, true] {
        let [old, new] = ["old", "new"].map(App::start);
        // A new process loads this file just after the agent's, so a pipe in its place holds it up there.
        let folder = tempfile::tempdir().unwrap();
        let gate = folder.path().join("gate");
        fs::write(&gate, "1\n").unwrap();
        let last =
            format!("backend last\nload-server-state-from-file local\nserver-state-file-name {}", gate.display());
        let plan = Plan::slots(version.clone())
            .no_gap()
            .haproxy(|setup| setup.sections(&format!("{last}\nserver a {}", new.address())));
        let mut lab = plan.haproxy(|setup| if has_master { setup.master_worker() } else { setup }).before_the_agent();
        let state_file = format!("server_state_file = {:?}", lab.haproxy.state_file().unwrap());
        lab.agent = AgentSetup::for_socket(lab.haproxy.socket()).haproxy_key(&state_file).start(&lab.table);
        lab.publish([ready(&old)]);
        lab.until([&old], "serving");
        let load = lab.newcomers();

        fs::remove_file(&gate).unwrap();
        mknodat(CWD, &gate, FileType::Fifo, Mode::RWXU, 0).unwrap();
        lab.haproxy.begin_reload();
        let open = || File::options().write(true).custom_flags(OFlags::NONBLOCK.bits().cast_signed()).open(&gate).ok();
        let mut pipe = until_some("the new process has read the agent's file", open);
        lab.publish([terminating(&old), ready(&new)]);
        lab.until([&old], "retired");
        lab.agent.times_out_saying(&["wait", "--drained", "web/old", "--timeout", "1s"], "reloading");

        let pid = lab.haproxy.pid();
        fs::remove_file(&gate).unwrap();
        pipe.write_all(b"1\n").unwrap();
        drop(pipe);
        lab.agent.cli(&["wait", "--drained", "web/old"]).succeeded();
        old.stop();
        assert_ne!(lab.haproxy.pid(), pid);
        load.next(20);
        load.stop().assert_clean();
    }
}

fn a_yes_warns_where_a_reload_cannot_be_seen(version: Version) {
    let [old, new] = ["old", "new"].map(App::start);
    // The agent takes a process of another name for none of HAProxy's, as it would one in another container.
    let folder = tempfile::tempdir().unwrap();
    let lab = Plan::slots(version.renamed(&folder.path().join("unseen"))).no_gap().serving([&old]);

    lab.publish([terminating(&old), ready(&new)]);

    lab.agent.cli(&["wait", "--drained", "old"]).succeeded().saying("a reload that is under way cannot be seen");
}

/// `old` was the only server at the reload, and has been retired since.
fn replaced_after_a_reload(lab: &mut Lab, old: &App, new: &App) {
    lab.haproxy.reload();
    lab.publish([terminating(old), ready(new)]);
    lab.until([old], "retired");
}

fn with_master(version: Version) -> Plan {
    Plan::slots(version).no_gap().haproxy(HaproxySetup::master_worker)
}

fn no_yes_while_an_old_worker_has_an_unused_connection(version: Version) {
    let [old, new] = ["old", "new"].map(App::start);
    let mut lab = with_master(version).serving([&old]);
    let mut browser = KeepAlive::connect(lab.front());
    until("HAProxy has accepted it", || lab.haproxy.ask("show info").contains("CurrConns: 1"));
    replaced_after_a_reload(&mut lab, &old, &new);

    lab.agent.times_out_saying(&["wait", "--drained", "old", "--timeout", "1s"], "1 client that can still send");

    assert_eq!(browser.get().served_by(), "old");
    drop(browser);
    lab.agent.cli(&["wait", "--drained", "old"]).succeeded();
}

fn no_yes_while_an_old_worker_keeps_an_idle_connection(version: Version) {
    let [old, new] = ["old", "new"].map(App::start);
    let option = if version.at_least(2, 6) { "option idle-close-on-response" } else { "" };
    let front = free_address();
    let frontend = format!("frontend patient\nbind {front}\n{option}\ndefault_backend web");
    let mut lab = with_master(version).haproxy(|setup| setup.sections(&frontend)).serving([&old]);
    let mut browser = KeepAlive::connect(front);
    browser.get().served_by();
    replaced_after_a_reload(&mut lab, &old, &new);

    lab.agent.times_out_saying(&["wait", "--drained", "old", "--timeout", "1s"], "1 client that can still send");

    assert_eq!(browser.get().served_by(), "old");
    drop(browser);
    lab.agent.cli(&["wait", "--drained", "old"]).succeeded();
}

fn a_tunnel_to_another_server_holds_up_no_yes(version: Version) {
    let [old, staying] = ["old", "staying"].map(App::start);
    let tcp = format!("mode tcp\nserver staying {}", staying.address());
    let mut lab = with_master(version)
        .sticky()
        .key("session_idle", "200ms")
        .haproxy(|it| it.backend("tcp", &tcp))
        .serving([&old, &staying]);
    let mut tunnels = [lab.regular_of(&staying).websocket(), Client::new(lab.haproxy.front("tcp")).open_tcp().unwrap()];
    let mut assert_open = || tunnels.iter_mut().for_each(|tunnel| assert_eq!(tunnel.ping().unwrap(), "staying"));
    assert_open();
    replaced_after_a_reload(&mut lab, &old, &staying);

    lab.agent.cli(&["wait", "--drained", "old"]).succeeded();

    assert_open();
}

fn a_yes_for_an_endpoint_that_was_never_in_outlasts_a_restart(version: Version) {
    let [old, new] = ["old", "new"].map(App::start);
    let mut lab = Plan::slots(version).sticky().key("session_idle", "200ms").serving([&old]);
    let mut regular = lab.regular_of(&old);
    lab.publish([ready(&new)]);
    lab.until([&old], "removed");
    lab.publish([terminating(&old), ready(&new)]);
    until("the agent knows the name", || lab.agent.cli(&["wait", "--drained", "old", "--must-exist"]).code == Some(0));
    lab.agent.until_status("it is kept out", |status| {
        lab.agent.cli(&["wait", "--drained", "old"]).succeeded();
        status.phase("web", &old) == "retired"
    });

    lab.agent.kill();
    lab.haproxy.restart();
    lab.agent.start();

    lab.settle([&new], "serving");
    assert_eq!(regular.get().served_by(), "new");
}

fn a_fresh_replica_learns_of_a_yes(version: Version) {
    let apps = started::<3>("app");
    let mut labs = replicas::<2>(|| Plan::slots(version.clone()), "");
    serve(&mut labs, &apps);
    labs.iter().for_each(|lab| drop(lab.agent.cli(&["drain", "app1"]).succeeded()));
    labs[0].agent.cli(&["wait", "--drained", "app1"]).succeeded();

    // Each is replaced in turn, so the second has the yes from hearsay alone.
    for fresh in &mut labs {
        fresh.agent.kill();
        fs::remove_dir_all(fresh.agent.state_dir()).unwrap();
        fresh.haproxy.restart();
        fresh.agent.start();
        fresh.until(&apps[1..], "serving");
        fresh.settle(&apps[..1], "retired");
        fresh.assert_newcomers_reach(&apps[1..]);
        let told = fresh.agent.get("/v1/peer").json()["backends"]["web"]["servers"].clone();
        let own = told.as_array().unwrap().iter().find(|it| it["address"] == apps[0].address().to_string());
        assert_eq!(own.unwrap()["promised"], true);
    }

    labs[0].agent.cli(&["undrain", "app1"]).succeeded();
    until_all(&labs, &apps, "serving");
}

/// Like [`after_a_cutover`], on two replicas.
fn after_a_fleets_cutover(version: Version, old: &[App], new: &[App]) -> [Lab; 2] {
    let mut labs = replicas::<2>(|| with_strategy(Plan::slots(version.clone()), "cutover", "verify_for = \"0s\""), "");
    serve(&mut labs, old);
    publish(&labs, &both_versions(old, new));
    until_all(&labs, new, "standby");
    labs[0].agent.cli(&["promote", "web"]).succeeded();
    until_all(&labs, old, "retired");
    labs
}

fn a_takeover_leaves_out_a_server_that_has_had_a_yes(version: Version) {
    let (old, new) = (started::<2>("old"), started::<1>("new"));
    let mut labs = after_a_fleets_cutover(version, &old, &new);
    labs[0].agent.cli(&["wait", "--drained", "old1"]).succeeded();
    for lab in &mut labs {
        lab.agent.kill();
        lab.agent.start();
    }

    new[0].stop();

    until_all(&labs, &old[1..], "held");
    labs[1].settle(&old[..1], "retired");
    labs.iter().for_each(|lab| lab.assert_newcomers_reach(&old[1..]));
}

fn replicas_do_not_revive_a_yes_that_has_ended(version: Version) {
    let (old, new) = (started::<2>("old"), started::<1>("new"));
    let labs = after_a_fleets_cutover(version, &old, &new);
    labs[0].agent.cli(&["wait", "--drained", "old1"]).succeeded();
    labs[0].agent.cli(&["undrain", "old1"]).succeeded();

    new[0].stop();

    until_all(&labs, &old, "held");
    labs.iter().for_each(|lab| lab.assert_newcomers_reach(&old));
}

/// v2 has gone live, and v1 is retired and still listed.
fn after_a_cutover(version: Version, old: &[App], new: &[App]) -> Lab {
    let lab = rolling_out(Plan::slots(version), "cutover", "verify_for = \"0s\"", old, new);
    lab.until(new, "standby");
    lab.agent.cli(&["promote", "web"]).succeeded();
    lab.until(old, "retired");
    lab
}

fn a_yes_stands_when_the_source_goes_back_to_its_version(version: Version) {
    let (old, new) = (started::<2>("old"), started::<1>("new"));
    let lab = after_a_cutover(version, &old, &new);
    lab.agent.cli(&["wait", "--drained", "old1"]).succeeded();

    lab.publish([of_version(&old, "v1", ready), of_version(&new, "v2", terminating)].concat());

    lab.until(&new, "retired");
    lab.assert_newcomers_reach(&old[1..]);
    lab.until_warned(&format!("drainward undrain {}", old[0].address()));
    lab.agent.cli(&["undrain", "old1", "--wait"]).succeeded();
    lab.assert_newcomers_reach(&old);
}

fn promote_and_rollback_name_the_servers_whose_yes_they_end(version: Version) {
    let (old, new) = (started::<2>("old"), started::<2>("new"));
    let lab = after_a_cutover(version, &old, &new);
    let load = lab.newcomers();

    for (command, back, out) in [("rollback", &old, &new), ("promote", &new, &old)] {
        lab.agent.cli(&["wait", "--drained", back[0].name()]).succeeded();
        let answer = lab.agent.cli(&[command, "web"]).succeeded().saying("takes back the yes");
        let names = |app: &App| answer.stderr.contains(&app.address().to_string());
        assert_eq!(back.each_ref().map(names), [true, false], "{answer}");
        lab.until(back, "serving");
        lab.until(out, "retired");
    }
    load.stop().assert_clean();
}

fn a_yes_for_one_backend_warns_of_the_others(version: Version) {
    let apps = started::<2>("app");
    let admin = App::start_at("admin", free_address_on(apps[0].address().ip()));
    let haproxy =
        Haproxy::setup(version).backend("web", &declared(&apps)).backend("api", &declared([&admin, &apps[1]])).start();
    let agent = Agent::setup(&haproxy).start("[backend.'*']\nsession_idle = '100ms'");

    agent.cli(&["drain", "web/app1", "--wait"]).succeeded().saying("the same machine still serves as api/admin");

    let everywhere = agent.cli(&["drain", &admin.address().ip().to_string(), "--wait"]).succeeded();
    assert!(!everywhere.stderr.contains("warning"), "{everywhere}");
}
