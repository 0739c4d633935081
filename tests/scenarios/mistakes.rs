//! A mistake in the set-up gets one line that names the cure, and changes nothing in HAProxy.

use std::fs;

use drainward_rig::*;

use crate::lab::*;

each_haproxy!(a_socket_without_level_admin, an_unknown_backend);
newest_haproxy!(a_missing_socket, a_broken_endpoints_file, a_misspelt_key);

/// `run` says it once and carries on; `plan` says it and fails.
#[track_caller]
fn assert_explained(lab: &mut Lab, words: &[&str]) {
    let before = lab.settings();
    let plan = lab.agent.cli(&["plan"]).exited(1);
    words.iter().for_each(|word| drop(plan.clone().saying(word)));

    lab.agent.start();
    lab.agent.until_logged(words);
    (0..3).for_each(|_| lab.nothing_changes_from(&before));

    let log = lab.agent.log();
    assert_eq!(log.lines().filter(|line| line.contains("WARN") || line.contains("ERROR")).count(), 1, "{log}");
    assert!(lab.agent.is_running());
}

/// Would have the agent drain a server and add another, were it not for the mistake.
fn about_to_deploy(plan: Plan, [old, new]: &[App; 2]) -> Lab {
    let lab = plan.lines(&declared([old])).before_the_agent();
    lab.publish([terminating(old), ready(new)]);
    lab
}

fn a_socket_without_level_admin(version: Version) {
    let apps = started("app");
    let mut lab = about_to_deploy(Plan::slots(version).haproxy(|setup| setup.level("operator")), &apps);
    assert_explained(&mut lab, &["admin.sock", "level admin"]);
}

fn an_unknown_backend(version: Version) {
    let apps = started("app");
    let mut lab = about_to_deploy(Plan::slots(version), &apps);
    lab.agent.write_config(&lab.table.replace("[backend.web]", "[backend.wbe]"));
    assert_explained(&mut lab, &["wbe", "web"]);
}

fn a_missing_socket(version: Version) {
    let apps = started("app");
    let mut lab = about_to_deploy(Plan::slots(version), &apps);
    lab.agent = AgentSetup::for_socket(lab.haproxy.dir().join("elsewhere.sock")).stopped(&lab.table);
    assert_explained(&mut lab, &["elsewhere.sock", "stats socket"]);
}

fn a_broken_endpoints_file(version: Version) {
    let apps = started("app");
    let mut lab = about_to_deploy(Plan::slots(version), &apps);
    fs::write(lab.file.path(), format!("endpoints:\n  - {}\n  - 127.0.0.1:99999\n", apps[1].address())).unwrap();
    assert_explained(&mut lab, &["endpoints.yaml", "line 3", "99999"]);
}

fn a_misspelt_key(version: Version) {
    let apps = started("app");
    let lab = about_to_deploy(Plan::slots(version).key("drain_timout", "1h").tapped(), &apps);
    let config = fs::read_to_string(lab.agent.config_path()).unwrap();
    let line = 1 + config.lines().position(|line| line.starts_with("drain_timout")).unwrap();

    let refusal = lab.agent.cli(&["run"]).exited(2).saying("drainward.toml").saying("drain_timeout");

    assert!(
        [format!("line {line}"), format!(":{line}")].iter().any(|place| refusal.stderr.contains(place)),
        "{refusal}"
    );
    assert_eq!(lab.tap.changes(), [""; 0]);
}
