//! `drainward compose up` is killed, and run again.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::time::Duration;

use drainward_rig::*;

use crate::lab::{HEALTH_CHECK, Lab, Project, finish, run};
use crate::site::{Site, enter, until_said, visitors};

/// Every run begins with the same steps, so a step is known by its words without the containers' ids.
const KILL_AFTER_EACH_NEW_STEP: &str = r#"
"$REAL_DOCKER" "$@" || exit
case "$*" in *--dry-run*) exit 0 ;; "compose up"* | rename* | stop* | rm*) ;; *) exit 0 ;; esac
step=$(echo "$*" | sed -E 's/[0-9a-f]{64}/ID/g')
grep -qsxF -- "$step" steps || { echo "$step" >>steps; kill -9 $PPID; }
"#;

const OUTLIVE_THE_COMMAND_WHILE_STARTING: &str = r#"
case "$*" in *--detach*)
  kill -9 $PPID
  until [ -e go-on ]; do sleep 0.05; done
esac
exec "$REAL_DOCKER" "$@"
"#;

/// `compose up`, with this script in front of the real `docker`.
fn up_through(site: &Site, script: &str) -> Command {
    let dir = site.project.dir();
    fs::write(dir.join("docker"), format!("#!/bin/sh{script}")).unwrap();
    fs::set_permissions(dir.join("docker"), fs::Permissions::from_mode(0o755)).unwrap();
    let mut command = site.up_command(&[]);
    command.env("PATH", format!("{}:{}", dir.display(), std::env::var("PATH").unwrap()));
    command.env("REAL_DOCKER", Lab::program("docker"));
    command
}

/// Returns how the last run ended, and the steps after which the others were killed.
fn up_killed_at_each_step(site: &Site) -> (Finished, String) {
    let command = up_through(site, KILL_AFTER_EACH_NEW_STEP);
    let last = std::iter::repeat_with(|| run(&command)).take(30).find(|run| run.code.is_some());
    (last.expect("a run ends by itself"), fs::read_to_string(site.project.dir().join("steps")).unwrap())
}

#[test]
fn killed_after_each_step_it_ends_with_exactly_the_new_containers() {
    let Some(lab) = enter() else { return };
    let project = Project::new(lab, "killed");
    project.define("VERSION: v1", &["scale: 3"]);
    let (site, old) = Site::serving(project, "");
    let load = visitors(site.front());
    let mut socket = Client::stuck_to(site.front(), &old[0].app).websocket();

    site.project.define("VERSION: v2, START_MS: 500", &["scale: 3"]);
    let (last, steps) = std::thread::scope(|scope| {
        scope.spawn(|| {
            let is_leaving = || {
                (site.agent.status().count("web", "serving") == 3
                    && site.agent.status().phase("web", old[0].address.unwrap()) == "draining")
                    .then_some(())
            };
            until_within(Duration::from_secs(240), "all the old containers have left service", is_leaving);
            holds_for(Duration::from_secs(4), "the WebSocket is open", || socket.ping().is_ok());
            drop(socket);
        });
        up_killed_at_each_step(&site)
    });
    last.succeeded();
    for step in ["--no-start", "rm -- ID\n", "--detach", "web-1-drainward", "web-3-drainward", "stop", "rm -- ID ID ID"]
    {
        assert!(steps.contains(step), "it was not killed after {step}: {steps}");
    }
    load.next(20);
    load.stop().assert_clean();
    site.assert_only(3, "v2");
}

#[test]
fn killed_after_each_step_of_a_failing_deploy_it_ends_with_the_old_container() {
    let Some(lab) = enter() else { return };
    let project = Project::new(lab, "undone");
    project.define("VERSION: v1", &[]);
    let (site, old) = Site::serving(project, "");
    let load = visitors(site.front());

    site.project.define("VERSION: v2, FAULT: unhealthy", &[&HEALTH_CHECK.replace("retries: 500", "retries: 1")]);
    let (last, steps) = up_killed_at_each_step(&site);
    last.exited(1).saying("is unhealthy");
    assert!(steps.contains("stop"), "{steps}");
    load.stop().assert_clean();
    assert_eq!(site.assert_only(1, "v1"), old);
}

#[test]
fn a_run_waits_for_what_the_last_has_left_running_and_can_go_back_from_a_drain() {
    let Some(lab) = enter() else { return };
    let project = Project::new(lab, "orphan");
    project.define("VERSION: v1", &[]);
    let (site, old) = Site::serving(project, "");
    let load = visitors(site.front());
    let mut socket = Client::new(site.front()).websocket();

    site.project.define("VERSION: v2", &[]);
    let first = Process::spawn("the first run", &up_through(&site, OUTLIVE_THE_COMMAND_WHILE_STARTING));
    until_said(&first, "starting 1 container");
    let mut second = site.spawn_up();
    until_said(&second, "another deploy of web is under way");
    fs::write(site.project.dir().join("go-on"), "").unwrap();
    until_said(&second, "is draining");
    second.kill();

    site.up(&["--timeout", "1s"]).exited(3);
    site.project.define("VERSION: v1", &[]);
    finish(site.spawn_up()).succeeded().saying("bringing back orphan-web-1");
    assert!(socket.ping().is_ok());
    load.stop().assert_clean();
    assert_eq!(site.assert_only(1, "v1"), old);
}
