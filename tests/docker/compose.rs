//! `drainward compose up`, judged by traffic and by the containers that are left.

use std::time::{Duration, Instant};

use drainward_rig::*;

use crate::lab::{HEALTH_CHECK, Project, finish, run};
use crate::site::{Site, addresses, enter, until_said, visitors};

const CANARY: &str =
    "strategy = 'canary'\nrollout = { steps = [50], step_time = '2s', verify_for = '1s', min_requests = 10 }";

#[test]
fn three_slow_containers_are_replaced_with_no_loss_which_plain_compose_cannot_do() {
    let Some(lab) = enter() else { return };
    let project = Project::new(lab, "slow");
    let define = |project: &Project, version| {
        project.define(&format!("VERSION: {version}, START_MS: 1500"), &["scale: 3", HEALTH_CHECK]);
    };
    define(&project, "v1");
    let (site, old) = Site::serving(project, "");
    let load = visitors(site.front());
    let mut sockets: Vec<_> = old.iter().map(|it| Client::stuck_to(site.front(), &it.app).websocket()).collect();

    define(&site.project, "v2");
    let up = site.spawn_up();
    until_said(&up, "draining slow-web");
    site.agent.until_phase("web", addresses(&old), "draining");
    holds_for(Duration::from_secs(5), "the WebSockets outlast the sessions", || {
        sockets.iter_mut().zip(&old).all(|(socket, replica)| socket.ping().is_ok_and(|app| app == replica.app))
    });
    drop(sockets);
    finish(up).succeeded().saying("is done").saying("0 failed").saying("web is deployed");
    load.next(20);
    load.stop().assert_clean();
    let new = site.assert_only(3, "v2");

    assert_eq!(site.up(&["--json"]).succeeded().json()["changed"], false);
    assert_eq!(site.project.replicas(), new);

    let load = visitors(site.front());
    let mut socket = Client::new(site.front()).websocket();
    define(&site.project, "v3");
    site.project.compose(&["up", "--detach"]);
    until("a session is lost or a request fails", || load.tally().failures() + load.tally().lost_sessions > 0);
    assert!(socket.ping().is_err());
}

#[test]
fn a_version_that_does_not_come_up_is_removed_and_the_old_one_serves_on() {
    let Some(lab) = enter() else { return };
    let project = Project::new(lab, "sick");
    project.define("VERSION: v1", &["scale: 2"]);
    let (site, old) = Site::serving(project, "");
    let load = visitors(site.front());
    let mut socket = Client::new(site.front()).websocket();

    let impatient = HEALTH_CHECK.replace("retries: 500", "retries: 2");
    for (key, flags, cause) in [
        (impatient.as_str(), &[][..], "is unhealthy"),
        // Only HAProxy's check can tell.
        ("", &["--start-timeout", "2s"], "after the --start-timeout of 2s"),
        ("entrypoint: [sh, -c, 'echo no database; exit 1']", &[], "| no database"),
        ("entrypoint: [/missing]", &[], "`docker compose up` has failed"),
    ] {
        site.project.define("VERSION: v2, FAULT: unhealthy", &["scale: 2", key]);
        site.up(flags).exited(1).saying(cause).saying("The old containers serve");
        assert_eq!(site.project.replicas(), old);
    }
    assert!(socket.ping().is_ok());
    assert!(load.stop().assert_clean().apps().iter().all(|app| app.starts_with("v1")));
    site.assert_only(2, "v1");
}

#[test]
fn a_canary_that_answers_500_is_removed_and_the_old_version_serves_on() {
    let Some(lab) = enter() else { return };
    let project = Project::new(lab, "errors");
    project.define("VERSION: v1", &["scale: 2"]);
    // It stays at its step until it has failed, however slow the machine is.
    let (site, old) = Site::serving(project, &CANARY.replace("'2s'", "'10m'"));
    let newcomers = Load::newcomers(site.front());
    let regulars = old.iter().map(|it| Client::stuck_to(site.front(), &it.app));
    let regulars = Load::regulars(regulars, Duration::from_millis(100));
    let mut socket = Client::new(site.front()).websocket();

    site.project.define("VERSION: v2, FAULT: errors", &["scale: 2"]);
    site.up(&[]).exited(1).saying("was rolled back").saying("connections cut");
    assert_eq!(site.project.replicas(), old);
    assert!(newcomers.tally().failed.keys().all(|cause| cause.starts_with("500 from v2")));

    let since = Instant::now();
    let again = site.up(&[]).exited(1).saying("change the service");
    assert!(!again.stderr.contains("starting"), "{again}");
    newcomers.since(since).assert_clean();
    regulars.stop().assert_clean();
    assert!(socket.ping().is_ok());
    assert_eq!(site.assert_only(2, "v1"), old);
}

#[test]
fn a_good_canary_goes_live_and_so_does_the_version_before_it() {
    let Some(lab) = enter() else { return };
    let project = Project::new(lab, "canary");
    project.define("VERSION: v1", &[]);
    let (site, _) = Site::serving(project, CANARY);
    let load = visitors(site.front());
    for version in ["v2", "v1"] {
        site.project.define(&format!("VERSION: {version}"), &[]);
        site.up(&[]).succeeded().saying("is done");
        site.assert_only(1, version);
    }
    load.stop().assert_clean();
}

#[test]
fn a_tag_that_has_a_new_image_is_cut_over_to() {
    let Some(lab) = enter() else { return };
    let project = Project::new(lab, "cutover");
    lab.docker(&["tag", "app", "moving"]);
    std::fs::write(project.dir().join(".env"), "IMAGE=moving\n").unwrap();
    std::fs::write(project.dir().join("app.env"), "START_MS=100\n").unwrap();
    project.define("VERSION: v1", &["scale: 2", "env_file: app.env"]);
    let (site, old) = Site::serving(project, "strategy = 'cutover'\nrollout.verify_for = '1s'");
    let load = visitors(site.front());

    lab.docker(&["commit", &lab.docker(&["create", "app"]), "moving"]);
    // With no number in the file, the service keeps its size.
    site.project.define("VERSION: v1", &["env_file: app.env"]);
    site.up(&[]).succeeded();
    let new = site.assert_only(2, "v1");
    assert!(new.iter().all(|replica| old.iter().all(|it| it.id != replica.id)));

    site.project.define("VERSION: v1", &["scale: 1", "env_file: app.env"]);
    site.up(&[]).succeeded();
    assert!(new.contains(&site.assert_only(1, "v1")[0]));
    load.stop().assert_clean();
}

#[test]
fn what_cannot_be_deployed_safely_is_refused_before_anything_changes() {
    let Some(lab) = enter() else { return };
    let project = Project::new(lab, "refused");
    project.define("VERSION: v1", &[]);
    let (site, old) = Site::serving(project, "");
    for (key, cause) in [
        ("container_name: shop", "it has a `container_name`"),
        ("ports: ['8001:8000']", "it takes port 8001 of the host"),
        ("network_mode: host", "`network_mode: host`"),
    ] {
        site.project.define("VERSION: v2", &[key]);
        site.up(&[]).exited(1).saying(cause).saying("Nothing was changed");
    }
    site.project.define("VERSION: v2", &[]);
    run(site.agent.command(&["compose", "up", "wbe"]).current_dir(site.project.dir())).exited(2).saying("wbe");

    let other_network = site.project.dir().join("compose.override.yaml");
    std::fs::write(&other_network, "networks: { default: { labels: { changed: 'yes' } } }").unwrap();
    site.up(&[]).exited(1).saying("Container refused-web-1 Stopping");
    std::fs::remove_file(other_network).unwrap();

    // This agent would say yes to any address.
    let stranger = Site::before(Project::new(lab, "stranger"), &site.project.source(", label = 'other'"));
    site.up(&["--agent", &stranger.agent.url()]).exited(1).saying("no backend lists refused-web-1");
    assert_eq!(site.project.replicas(), old);
}
