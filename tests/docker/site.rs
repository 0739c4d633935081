//! The way into the lab, and the usual starting point there.

use std::net::SocketAddr;
use std::process::Command;
use std::sync::LazyLock;
use std::thread;
use std::time::Duration;

use drainward_rig::*;

use crate::lab::{Engine, Lab, Project, Replica, run};

fn start_engine() -> Engine {
    Engine::start(&["--exact", "app", "--ignored", "--nocapture"])
}

/// Start a test with `let Some(lab) = enter() else { return }`. It runs the test again in the network of the engine that
/// the tests share, and passes or fails with that run.
pub fn enter() -> Option<Lab> {
    static SHARED: LazyLock<Engine> = LazyLock::new(start_engine);
    enter_by(|| rerun_in(&SHARED))
}

/// For a test that stops the engine.
pub fn enter_alone() -> Option<Lab> {
    enter_by(|| rerun_in(&start_engine()))
}

fn enter_by(rerun: impl FnOnce()) -> Option<Lab> {
    let lab = Lab::around();
    match Engine::obstacle() {
        Some((why, cure)) => skip(why, cure),
        None if lab.is_none() && Version::newest().is_some() => rerun(),
        None => {}
    }
    lab
}

fn rerun_in(engine: &Engine) {
    let command = engine.rerun(&["--exact", thread::current().name().unwrap(), "--nocapture"]);
    let run = Process::spawn("the test in the lab", &command).finish_whenever();
    assert!(run.code == Some(0) && run.stdout.contains(" 1 passed"), "the test failed in the lab: {run}");
    print!("{run}");
}

/// Users with short sessions, so that some are always in the middle of one.
pub fn visitors(front: SocketAddr) -> Load {
    Load::visitors(front, 8, Duration::from_millis(100), 4..=10)
}

pub fn addresses(replicas: &[Replica]) -> Vec<SocketAddr> {
    replicas.iter().map(|replica| replica.address.expect("it runs")).collect()
}

/// HAProxy and the agent, in front of a project. Its backend is `web`.
pub struct Site {
    pub agent: Agent,
    pub haproxy: Haproxy,
    pub project: Project,
}

impl Site {
    /// `keys` are those of the backend, its source among them.
    pub fn before(project: Project, keys: &str) -> Self {
        // A check that times out on a busy machine must not look like a dead app.
        let lines = format!("{STICKY}timeout tunnel 1h\n{}", slots(8).replace("fall 6", "fall 100"));
        let haproxy = Haproxy::setup(Version::newest().unwrap()).backend("web", &lines).start();
        let agent = Agent::setup(&haproxy).start(&format!("[backend.web]\nsession_idle = '3s'\n{keys}"));
        Self { agent, haproxy, project }
    }

    /// Starts the project with plain Compose, and returns once its containers serve.
    pub fn serving(project: Project, keys: &str) -> (Self, Vec<Replica>) {
        project.compose(&["up", "--detach"]);
        let keys = format!("{}{keys}", project.source(""));
        let site = Self::before(project, &keys);
        let replicas = site.project.replicas();
        site.agent.until_phase("web", addresses(&replicas), "serving");
        (site, replicas)
    }

    pub fn front(&self) -> SocketAddr {
        self.haproxy.front("web")
    }

    pub fn up_command(&self, flags: &[&str]) -> Command {
        let mut command = self.agent.command(&[&["compose", "up", "web"], flags].concat());
        command.current_dir(self.project.dir());
        command
    }

    pub fn spawn_up(&self) -> Process {
        Process::spawn("`drainward compose up`", &self.up_command(&[]))
    }

    #[track_caller]
    pub fn up(&self, flags: &[&str]) -> Finished {
        run(&self.up_command(flags))
    }

    /// The service has exactly `count` containers, of this version and with their plain names, and all get clients.
    #[track_caller]
    pub fn assert_only(&self, count: usize, version: &str) -> Vec<Replica> {
        let replicas = self.project.replicas();
        let is_right = |it: &Replica| it.app.starts_with(version) && !it.name.contains("leaving");
        assert!(replicas.len() == count && replicas.iter().all(is_right), "{replicas:?}");
        for replica in &replicas {
            Client::stuck_to(self.front(), &replica.app);
        }
        replicas
    }
}

/// Waits for a line of a command's progress.
#[track_caller]
pub fn until_said(command: &Process, words: &str) {
    until_within(Duration::from_secs(180), &format!("it says {words:?}"), || {
        let (is_running, has_said) = (command.is_running(), command.stderr().contains(words));
        assert!(is_running || has_said, "it has ended without saying {words:?}");
        has_said.then_some(())
    });
}
