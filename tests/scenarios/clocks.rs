//! Time that the agent did not see counts against a drain's end, and a drain ends all the same.

use std::fs;
use std::process::Command;
use std::time::{Duration, Instant};

use drainward_rig::*;

use crate::lab::*;

each_haproxy!(a_click_just_before_a_reload_keeps_its_session);
newest_haproxy!(
    frequent_reloads_lose_no_session_and_let_the_drain_end,
    a_drain_ends_though_the_agent_keeps_restarting,
    a_request_while_the_agent_is_away_counts,
    setting_the_wall_clock_changes_no_drain,
);

/// `old` is draining, and the client has a session on it.
fn draining(plan: Plan, session_idle: &str, old: &App, new: &App) -> (Lab, Client) {
    let lab = plan.sticky().key("session_idle", session_idle).serving([old]);
    let regular = lab.regular_of(old);
    lab.publish([terminating(old), ready(new)]);
    lab.until([old], "draining");
    (lab, regular)
}

#[track_caller]
fn until_idle_for(lab: &Lab, app: &App, seconds: &str) {
    lab.agent.until_status("it has been idle for a while", |it| {
        it.reason("web", app).contains(&format!("idle for {seconds}"))
    });
}

/// Its session began again at `click`.
#[track_caller]
fn assert_kept_for(lab: &Lab, app: &App, click: Instant, session_idle: Duration) {
    lab.until([app], "retired");
    assert!(click.elapsed() >= session_idle, "it was retired {:?} after a request", click.elapsed());
}

fn a_click_just_before_a_reload_keeps_its_session(version: Version) {
    let [old, new] = ["old", "new"].map(App::start);
    let (mut lab, mut regular) = draining(Plan::slots(version).no_gap(), "4s", &old, &new);
    until_idle_for(&lab, &old, "2s");

    lab.agent.process().freeze();
    let click = Instant::now();
    assert_eq!(regular.get().served_by(), "old");
    lab.haproxy.reload();
    lab.agent.signal(Signal::CONT);

    assert_kept_for(&lab, &old, click, Duration::from_secs(3));
}

fn frequent_reloads_lose_no_session_and_let_the_drain_end(version: Version) {
    let [old, new] = ["old", "new"].map(App::start);
    let (mut lab, mut regular) = draining(Plan::slots(version).no_gap(), "2s", &old, &new);
    let reload_and_stay = |lab: &mut Lab, span: u64| {
        lab.haproxy.reload();
        holds_for(Duration::from_millis(span), "it drains", || !lab.row(&old).in_maint());
    };

    for _ in 0..6 {
        assert_eq!(regular.get().served_by(), "old");
        reload_and_stay(&mut lab, 600);
        reload_and_stay(&mut lab, 600);
    }

    until("it is retired", || {
        lab.haproxy.reload();
        std::thread::sleep(Duration::from_millis(500));
        lab.row(&old).in_maint()
    });
}

fn a_drain_ends_though_the_agent_keeps_restarting(version: Version) {
    let [old, new] = ["old", "new"].map(App::start);
    let (mut lab, _) = draining(Plan::slots(version).haproxy(HaproxySetup::master_worker), "3s", &old, &new);

    until("it is retired", || {
        lab.agent.kill();
        lab.agent.start();
        std::thread::sleep(Duration::from_millis(700));
        lab.row(&old).in_maint()
    });
}

fn a_request_while_the_agent_is_away_counts(version: Version) {
    let [old, new] = ["old", "new"].map(App::start);
    let (mut lab, mut regular) = draining(Plan::slots(version), "4s", &old, &new);
    until_idle_for(&lab, &old, "2s");

    lab.agent.kill();
    let click = Instant::now();
    assert_eq!(regular.get().served_by(), "old");
    lab.agent.start();

    assert_kept_for(&lab, &old, click, Duration::from_secs(4));
}

/// For `LD_PRELOAD`.
pub fn faketime_library() -> Option<String> {
    let mut faketime = Command::new(require_tool("faketime", "install faketime")?);
    let asked = Process::spawn("faketime", faketime.args(["-m", "-f", "+0", "printenv", "LD_PRELOAD"])).finish();
    Some(asked.stdout.trim().into())
}

fn setting_the_wall_clock_changes_no_drain(version: Version) {
    let Some(library) = faketime_library() else { return };
    for jump in ["+9h", "-1h"] {
        let [old, new] = ["old", "new"].map(App::start);
        let mut lab = Plan::slots(version.clone()).sticky().key("session_idle", "2s").before_the_agent();
        let offset = lab.haproxy.dir().join("offset");
        fs::write(&offset, "+0").unwrap();
        let setup = Agent::setup(&lab.haproxy).env("LD_PRELOAD", &library).env("DONT_FAKE_MONOTONIC", "1");
        lab.agent = setup.env("FAKETIME_TIMESTAMP_FILE", &offset).start(&lab.table);
        lab.publish([ready(&old)]);
        lab.until([&old], "serving");
        let regular = lab.regulars_of([&old]);
        lab.publish([terminating(&old), ready(&new)]);
        lab.until([&old], "draining");

        lab.agent.kill();
        fs::write(&offset, jump).unwrap();
        lab.agent.start();

        lab.settle([&old], "draining");
        regular.stop().assert_clean();
        lab.until([&old], "retired");
    }
}
