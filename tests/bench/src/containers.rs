//! Proxies in front of a Compose service, each with the best deploy that its manual allows.

use std::fs;
use std::net::SocketAddr;
use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use drainward_rig::{Agent, Client, Haproxy, Outcome, Process, STICKY, free_address, until};

use crate::lab::{HEALTH_CHECK, Lab, Project, Replica, run};
use crate::site;

pub const REPLICAS: usize = 3;
/// How long a script waits where it cannot know that the sessions are over. It is longer than any of them.
pub const GRACE: Duration = Duration::from_secs(5);
/// Far more often than either manual suggests, since checks are how these proxies learn of a stop.
const PEERS_CHECK: &str = "100ms";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Drainward,
    Traefik,
    Caddy,
}

enum Proxy {
    Drainward { agent: Box<Agent>, _haproxy: Box<Haproxy> },
    Traefik { _process: Process },
    Caddy { _process: Process, admin: SocketAddr },
}

/// A proxy and its containers.
pub struct Stack {
    proxy: Proxy,
    pub project: Project,
    pub front: SocketAddr,
    /// The app's variables, other than its version.
    variables: String,
}

impl Stack {
    pub fn start(lab: Lab, kind: Kind, variables: &str) -> Self {
        let project = Project::new(lab, "bench");
        define(&project, "v1", variables);
        project.compose(&["up", "--wait"]);
        let (proxy, front) = match kind {
            Kind::Drainward => start_drainward(&project),
            Kind::Traefik => start_traefik(&project),
            Kind::Caddy => start_caddy(&project),
        };
        let stack = Self { proxy, project, front, variables: variables.into() };
        stack.until_served_by(&stack.project.replicas());
        stack
    }

    pub fn until_served_by(&self, replicas: &[Replica]) {
        for replica in replicas {
            let answer = Outcome::Answered(replica.app.clone());
            until("a new client reaches the container", || Client::new(self.front).get() == answer);
        }
    }

    pub fn deploy_by_plain_compose(&self) {
        define(&self.project, "v2", &self.variables);
        self.project.compose(&["up", "--wait"]);
    }

    pub fn deploy(&self) {
        define(&self.project, "v2", &self.variables);
        match &self.proxy {
            Proxy::Drainward { agent, .. } => {
                run(agent.command(&["compose", "up", "web"]).current_dir(self.project.dir())).succeeded();
            }
            // Its Docker provider has no way to drain a container.
            Proxy::Traefik { .. } => {
                let (old, new) = self.scale_up();
                self.until_served_by(&new);
                self.remove(&old);
            }
            Proxy::Caddy { admin, .. } => {
                let (old, new) = self.scale_up();
                let reload = |draining: &[Replica]| {
                    write_caddyfile(&self.project, self.front, *admin, &new, draining);
                    run(caddy(&self.project).arg("reload")).succeeded();
                };
                reload(&old);
                sleep(GRACE);
                reload(&[]);
                self.remove(&old);
            }
        }
    }

    /// The old containers, and the new ones once they are healthy.
    fn scale_up(&self) -> (Vec<Replica>, Vec<Replica>) {
        self.project.compose(&["up", "--wait", "--no-recreate", &format!("--scale=web={}", 2 * REPLICAS)]);
        self.project.replicas().into_iter().partition(|replica| replica.app.starts_with("v1"))
    }

    fn remove(&self, replicas: &[Replica]) {
        for verb in ["stop", "rm"] {
            let ids = replicas.iter().map(|replica| replica.id.as_str());
            self.project.lab.docker(&[verb].into_iter().chain(ids).collect::<Vec<_>>());
        }
    }
}

fn define(project: &Project, version: &str, variables: &str) {
    let balancer = "traefik.http.services.web.loadbalancer";
    let labels = [
        "traefik.http.routers.web.rule=PathPrefix(`/`)".to_owned(),
        "traefik.http.routers.web.middlewares=again".to_owned(),
        "traefik.http.middlewares.again.retry.attempts=5".to_owned(),
        "traefik.http.middlewares.again.retry.initialinterval=100ms".to_owned(),
        format!("{balancer}.server.port=8000"),
        format!("{balancer}.sticky.cookie=true"),
        format!("{balancer}.healthcheck.path=/health"),
        format!("{balancer}.healthcheck.interval={PEERS_CHECK}"),
    ];
    let keys = [&format!("scale: {REPLICAS}"), HEALTH_CHECK, &format!("labels: {labels:?}")];
    project.define(&format!("VERSION: {version}, {variables}"), &keys);
}

fn start_drainward(project: &Project) -> (Proxy, SocketAddr) {
    let slots = site::slots(4 * REPLICAS, "check inter 1s fastinter 100ms downinter 250ms");
    let lines = format!("{STICKY}retries 3\noption redispatch 1\n{slots}");
    let haproxy = Haproxy::setup(site::version()).backend("web", &lines).start();
    let keys = "session_idle = '1s'\ndrain_checks = 'connect'";
    let agent = Agent::setup(&haproxy).start(&format!("[backend.web]\n{}{keys}", project.source("")));
    let front = haproxy.front("web");
    (Proxy::Drainward { agent: Box::new(agent), _haproxy: Box::new(haproxy) }, front)
}

fn start_traefik(project: &Project) -> (Proxy, SocketAddr) {
    let front = free_address();
    let mut command = Command::new(Lab::program("traefik"));
    command.current_dir(project.dir()).args([
        &format!("--entrypoints.web.address={front}"),
        &format!("--providers.docker.endpoint={}", project.lab.url()),
        // By default it applies one change in two seconds.
        "--providers.providersThrottleDuration=1ms",
        // The address of a container that is gone does not answer at all, and the default is half a minute.
        "--serversTransport.forwardingTimeouts.dialTimeout=1s",
        "--global.checkNewVersion=false",
        "--global.sendAnonymousUsage=false",
    ]);
    (Proxy::Traefik { _process: Process::spawn("Traefik", &command) }, front)
}

fn start_caddy(project: &Project) -> (Proxy, SocketAddr) {
    let (front, admin) = (free_address(), free_address());
    write_caddyfile(project, front, admin, &project.replicas(), &[]);
    (Proxy::Caddy { _process: Process::spawn("Caddy", caddy(project).arg("run")), admin }, front)
}

fn caddy(project: &Project) -> Command {
    let mut command = Command::new(Lab::program("caddy"));
    command.current_dir(project.dir()).envs(["XDG_CONFIG_HOME", "XDG_DATA_HOME"].map(|name| (name, project.dir())));
    command
}

/// At weight 0 a container keeps the clients that have its cookie. `stream_close_delay` takes WebSockets over a reload.
fn write_caddyfile(project: &Project, front: SocketAddr, admin: SocketAddr, serving: &[Replica], draining: &[Replica]) {
    let upstreams: String = serving.iter().chain(draining).map(|it| format!(" {}", it.address.unwrap())).collect();
    let weights = " 1".repeat(serving.len()) + &" 0".repeat(draining.len());
    let port = front.port();
    let text = format!(
        "{{\nadmin {admin}\nauto_https off\n}}\n:{port} {{\nbind 127.0.0.1\nreverse_proxy{upstreams} {{\n\
         lb_policy cookie lb bench {{\nfallback weighted_round_robin{weights}\n}}\n\
         transport http {{\ndial_timeout 1s\n}}\n\
         lb_try_duration 5s\nhealth_uri /health\nhealth_interval {PEERS_CHECK}\nstream_close_delay 1h\n}}\n}}\n"
    );
    fs::write(project.dir().join("Caddyfile"), text).unwrap();
}
