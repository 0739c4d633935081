//! The source by itself, with plain `docker` commands.

use std::fs;
use std::net::SocketAddr;
use std::time::Duration;

use drainward_rig::*;

use crate::lab::{Lab, Project, finish};
use crate::site::{Site, addresses, enter, enter_alone};

/// Only an event can bring news within a test's patience.
const NO_POLL: &str = ", interval = '1m'";

fn until_source_says(site: &Site, words: &str) {
    site.agent.until_status(&format!("the status says {words:?}"), |status| {
        status.backend("web").to_string().contains(words)
    });
}

#[test]
fn a_container_drains_from_the_moment_its_stop_begins_and_returns_after_a_restart() {
    let Some(lab) = enter() else { return };
    let project = Project::new(lab, "stop");
    // The first process of a container ignores these signals, so the app serves on.
    project.define("VERSION: v1", &["scale: 3", "stop_signal: SIGWINCH", "stop_grace_period: 10m"]);
    project.compose(&["up", "--detach"]);
    let (replicas, source) = (project.replicas(), project.source(NO_POLL));
    let ([stopped, hung_up, _], at) = (<&[_; 3]>::try_from(&replicas[..]).unwrap(), addresses(&replicas));
    let site = Site::before(project, &source);
    site.agent.until_phase("web", at.clone(), "serving");
    let mut regular = Client::stuck_to(site.front(), &stopped.app);
    let mut socket = regular.websocket();
    let load = Load::newcomers(site.front());

    lab.docker(&["kill", "--signal", "HUP", &hung_up.id]);
    let restart = Process::spawn("docker restart", lab.command(Lab::program("docker")).args(["restart", &stopped.id]));
    site.agent.until_phase("web", [at[0]], "draining");
    let tally = load.next(30);
    assert!(tally.by(&stopped.app) == 0 && tally.by(&hung_up.app) > 0, "{tally:?}");
    assert_eq!(regular.get().served_by(), stopped.app);
    assert!(socket.ping().is_ok());

    drop(socket);
    lab.docker(&["kill", "--signal", "TERM", &stopped.id]);
    finish(restart).succeeded();
    assert_eq!(site.project.replicas()[0].address, Some(at[0]));
    until("it takes clients again", || load.next(10).by(&stopped.app) > 0);
    load.stop().assert_clean();
}

#[test]
fn containers_are_reached_on_a_chosen_network_or_at_their_published_ports() {
    let Some(lab) = enter() else { return };
    let project = Project::new(lab, "routes");
    project.define("VERSION: v1", &["networks: [default, back]", "ports: ['127.0.0.1:20000-20009:8000']"]);
    project.compose(&["up", "--detach"]);
    project.compose(&["run", "--detach", "--name", "routes-chore", "web"]);
    let replica = project.replicas().remove(1);
    let source = project.source("");
    let site = Site::before(project, &source);
    until_source_says(&site, "routes-web-1 is on several networks: routes_back, routes_default; set `network`");

    let follow = |more: &str| {
        site.agent.write_config(&format!("[backend.web]\n{}", site.project.source(more)));
        site.agent.cli(&["reload"]).succeeded();
    };
    follow(", network = 'front'");
    until_source_says(&site, "it has no address on the network `front`");

    let published: SocketAddr = lab.docker(&["port", &replica.id, "8000"]).parse().unwrap();
    for (keys, address) in
        [(", network = 'back'", replica.address.unwrap()), (", published_on = '127.0.0.1'", published)]
    {
        follow(keys);
        site.agent.until_status("only it serves", |it| {
            it.phase("web", address) == "serving" && it.count("web", "serving") == 1
        });
        assert_eq!(Load::newcomers(site.front()).next(10).assert_clean().apps(), [&replica.app]);
    }
    lab.docker(&["rm", "--force", "routes-chore"]);
}

#[test]
fn nothing_changes_while_the_engine_is_away_and_its_events_are_followed_again_after_that() {
    let Some(lab) = enter_alone() else { return };
    let start = |name: &str, labels: &[&str]| {
        let flags = ["run", "--detach", "--name", name, "--env=LINGER_MS=600000", "--label=role=web"];
        lab.docker(&[&flags, labels, &["app"]].concat());
        let ip = lab.docker(&["inspect", "--format={{range .NetworkSettings.Networks}}{{.IPAddress}}{{end}}", name]);
        SocketAddr::new(ip.parse().unwrap(), 8000)
    };
    let service = "--label=com.docker.compose.service=web";
    let first = start("first", &[service, "--label=com.docker.compose.project=a"]);
    let second = start("second", &[service, "--label=com.docker.compose.project=b"]);
    let source = format!("source.docker = {{ label = 'role=web', port = 8000, url = '{}' }}", lab.url());
    let mut site = Site::before(Project::new(lab, "away"), &source);
    site.agent.until_phase("web", [first, second], "serving");
    let load = Load::newcomers(site.front());

    let mut by_flag = lab.command(drainward().get_program().into());
    by_flag.args(["plan", "--backend", "web", "--source", "docker:web:8000", "--socket"]).arg(site.haproxy.socket());
    crate::lab::run(by_flag.arg("--state-dir").arg(site.project.dir()))
        .saying("several Compose projects have this service: a, b");

    fs::write(lab.file("away"), "").unwrap();
    until_source_says(&site, "cannot reach unix://");
    assert_eq!(load.next(50).apps().len(), 2);

    fs::remove_file(lab.file("away")).unwrap();
    site.agent.until_status("the source works again", |status| status.backend("web")["source"]["ok"] == true);
    lab.docker(&["kill", "--signal", "TERM", "first"]);
    site.agent.until_phase("web", [first], "retired");

    // Docker still calls it running. In the shared engine, other tests would crowd out the event that says otherwise.
    site.agent.kill();
    site.agent.start();
    site.agent.until_status("the source has answered", |it| it.backend("web")["source"]["age_seconds"].is_number());
    holds_for(Duration::from_secs(1), "it stays out", || site.agent.status().phase("web", first) == "retired");
    assert_eq!(load.next(20).apps().len(), 1);
    load.stop().assert_clean();
}
