//! The agent is killed, and its state is lost, damaged or cannot be written.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use drainward_rig::*;

use crate::lab::*;

each_way!(killed_after_every_single_command_of_a_deploy, a_drain_goes_on_with_no_state);
newest_haproxy!(
    a_drain_goes_on_with_state_that_is_cut_short,
    a_drain_goes_on_with_state_from_a_newer_release,
    a_deploy_goes_on_with_a_full_disk,
    a_restart_remembers_how_many_servers_there_were,
    a_second_agent_on_the_same_state_dir_is_refused,
);

/// Each life of the agent gets exactly one command further than the last.
fn killed_after_every_single_command_of_a_deploy(plan: Plan) {
    let [old, new] = ["old", "new"].map(App::start);
    let mut lab = plan.sticky().no_gap().key("session_idle", "2s").tapped().serving([&old]);
    let weight = lab.row(&old).weight();
    let (regulars, newcomers) = (lab.regulars_of([&old]), lab.newcomers());
    let mut kills = 0;
    let mut crawl_until = |lab: &mut Lab, what: &str, done: &dyn Fn(&Lab) -> bool| loop {
        until(what, || lab.tap.fault() == Fault::Hang || done(lab));
        if lab.tap.fault() != Fault::Hang {
            break;
        }
        lab.agent.kill();
        kills += 1;
        assert!(kills < 60, "the agent goes round in circles: {:#?}", lab.tap.changes());
        lab.tap.set(Fault::HangAfterNewChange);
        lab.agent.start();
    };
    let in_phase = |lab: &Lab, app: &App, phase| lab.agent.status().phase("web", app) == phase;

    lab.tap.set(Fault::HangAfterNewChange);
    new.set_healthy(false);
    lab.publish([ready(&new)]);
    crawl_until(&mut lab, "the new server is being checked", &|lab| new.checks() > 5 && in_phase(lab, &new, "joining"));
    assert_eq!(new.requests(), 0);
    new.set_healthy(true);
    crawl_until(&mut lab, "the old server drains", &|lab| {
        in_phase(lab, &old, "draining") && lab.row(&old).status() == "DRAIN"
    });
    regulars.next(3);
    regulars.stop().assert_clean();
    crawl_until(&mut lab, "the old server is gone", &|lab| lab.haproxy.server("web", &old).is_none());

    assert!(kills >= 8, "only {kills} kills: {:#?}", lab.tap.changes());
    assert_eq!((lab.settings().len(), lab.row(&new).weight()), (1, weight));
    assert!(!Client::stuck_to(lab.front(), "new").cookies().is_empty());
    newcomers.stop().assert_clean();
}

/// Kills the agent with one server in each phase, lets `damage` at its state, and sees the deploy through.
fn a_drain_goes_on_after(plan: Plan, damage: impl Fn(&Path)) -> String {
    let [retired, draining, serving] = ["retired", "draining", "serving"].map(App::start);
    let joining = App::stopped("joining");
    let mut lab = plan.sticky().key("session_idle", "1500ms").serving([&retired, &draining]);
    let (regulars, newcomers) = (lab.regulars_of([&draining]), lab.newcomers());
    lab.publish([terminating(&retired), terminating(&draining), ready(&serving)]);
    lab.until([&retired], "retired");
    lab.publish([terminating(&retired), terminating(&draining), ready(&serving), ready(&joining)]);
    until("it is being checked", || {
        lab.haproxy.server("web", &joining).is_some_and(|row| row.get("check_status").contains("L4CON"))
    });

    lab.agent.kill();
    damage(&lab.agent.state_dir());
    lab.agent.start();

    for app in [&retired, &draining, &serving, &joining] {
        lab.until([app], app.name());
    }
    joining.listen();
    lab.until([&joining], "serving");
    regulars.stop().assert_clean();
    lab.publish([&retired, &draining, &serving, &joining].map(ready));
    lab.until([&retired, &draining], "serving");
    lab.assert_newcomers_reach([&retired, &draining, &serving, &joining]);
    newcomers.stop().assert_clean();
    lab.agent.process().stderr()
}

fn saved_files(dir: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
    let found = entries.flat_map(|path| if path.is_dir() { saved_files(&path) } else { vec![path] });
    found.filter(|path| path.is_file() && path.extension().is_some_and(|extension| extension == "jsonl")).collect()
}

fn rewrite_saved_files(dir: &Path, rewrite: impl Fn(Vec<u8>) -> Vec<u8>) {
    let files = saved_files(dir);
    assert!(!files.is_empty(), "the agent saved nothing in {dir:?}");
    files.iter().for_each(|path| fs::write(path, rewrite(fs::read(path).unwrap())).unwrap());
}

fn a_drain_goes_on_with_no_state(plan: Plan) {
    a_drain_goes_on_after(plan, |dir| fs::remove_dir_all(dir).unwrap());
}

fn a_drain_goes_on_with_state_that_is_cut_short(version: Version) {
    let halve = |bytes: Vec<u8>| bytes[..bytes.len() / 2].to_vec();
    let log = a_drain_goes_on_after(Plan::slots(version), |dir| rewrite_saved_files(dir, halve));
    assert!(log.lines().any(|line| line.contains("WARN") && line.contains("state")), "{log}");
}

fn a_drain_goes_on_with_state_from_a_newer_release(version: Version) {
    let future = |_| br#"{"format": 999, "version": 999, "servers": "something else by then"}"#.to_vec();
    let log = a_drain_goes_on_after(Plan::slots(version), |dir| rewrite_saved_files(dir, future));
    assert!(log.lines().any(|line| line.contains("WARN") && line.contains("newer")), "{log}");
}

fn a_deploy_goes_on_with_a_full_disk(version: Version) {
    if !in_own_network() {
        return;
    }
    let [old, new] = ["old", "new"].map(App::start);
    let mut lab = Plan::slots(version).before_the_agent();
    let disk = lab.agent.state_dir();
    fs::create_dir(&disk).unwrap();
    Process::spawn("mount", Command::new("mount").args(["-t", "tmpfs", "-o", "size=256k", "small"]).arg(&disk))
        .finish()
        .succeeded();
    lab.publish([ready(&old)]);
    lab.agent.start();
    lab.settle([&old], "serving");
    let load = lab.newcomers();

    fs::write(disk.join("ballast"), vec![0; 1 << 20]).expect_err("the disk is too small for it");
    // A short list might still fit into the last page of a file.
    let padding = not_yet_listening::<200>("gone");
    lab.publish(padding.iter().map(terminating).chain([terminating(&old), ready(&new)]));
    lab.until([&old], "retired");
    lab.agent.until_logged(&["No space left"]);

    lab.agent.kill();
    lab.agent.start();
    lab.settle([&old], "retired");
    lab.assert_newcomers_reach([&new]);
    load.stop().assert_clean();
    lab.agent.kill();
    Process::spawn("umount", Command::new("umount").arg(&disk)).finish().succeeded();
}

fn a_restart_remembers_how_many_servers_there_were(version: Version) {
    let (old, new) = (started::<4>("old"), started::<1>("new"));
    let mut lab = Plan::slots(version).serving(&old);
    lab.publish(replacing(&old, &new));
    lab.agent.until_status("three are held", |status| status.count("web", "held") == 3);
    let before = lab.settings();

    lab.agent.kill();
    lab.agent.start();

    lab.agent.until_status("demand is as it was", |status| status.backend("web")["demand"] == 4);
    lab.nothing_changes_from(&before);
}

fn a_second_agent_on_the_same_state_dir_is_refused(version: Version) {
    let app = App::start("app");
    let lab = Plan::slots(version).serving([&app]);

    lab.agent.cli(&["run"]).exited(1).saying(&lab.agent.state_dir().display().to_string()).saying("another");

    lab.agent.cli(&["status"]).succeeded().saying("serving");
}
