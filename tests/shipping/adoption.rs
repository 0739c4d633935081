//! A user's own haproxy.cfg, taken through `init --patch` and `init` as docs/first-deploy.md does it.

use std::fs;
use std::path::Path;
use std::process::Command;

use drainward_rig::*;

use crate::support::*;

pub const DEFAULTS: &str =
    "defaults\n    mode http\n    timeout connect 10s\n    timeout client 1m\n    timeout server 1m\n";

pub struct Adoption {
    pub agent: Agent,
    pub haproxy: Haproxy,
}

impl Adoption {
    /// Nothing runs yet. In the text, `RUN` stands for HAProxy's folder.
    pub fn of(version: Version, text: &str) -> Self {
        let haproxy = Haproxy::setup(version).master_worker().stopped();
        fs::create_dir(haproxy.dir().join("bin")).unwrap();
        std::os::unix::fs::symlink(haproxy.version().program(), haproxy.dir().join("bin/haproxy")).unwrap();
        let mut adoption = Self { agent: Agent::setup(&haproxy).stopped(""), haproxy };
        adoption.write(&text.replace("RUN", adoption.haproxy.dir().to_str().unwrap()));
        adoption
    }

    /// HAProxy runs on the patched text, and the agent has the config that `init` printed.
    pub fn complete(version: Version, text: &str) -> Self {
        let mut adoption = Self::of(version, text);
        adoption.patch();
        adoption.haproxy.start();
        adoption.take_config();
        adoption
    }

    pub fn text(&self) -> String {
        fs::read_to_string(self.haproxy.config_path()).unwrap()
    }

    pub fn write(&mut self, text: &str) {
        fs::write(self.haproxy.config_path(), text).unwrap();
        self.haproxy.set_whole_config(text);
    }

    /// The HAProxy under test is the one on its `PATH`.
    pub fn init(&self, flags: &[&str]) -> Command {
        let mut command = drainward();
        command.arg("init").arg("--haproxy-config").arg(self.haproxy.config_path());
        command.arg("--state-dir").arg(self.agent.state_dir()).args(flags);
        let search = std::env::var("PATH").unwrap_or_default();
        command.env("PATH", format!("{}/bin:{search}", self.haproxy.dir().display()));
        command
    }

    pub fn propose_patch(&self) -> Finished {
        run(self.init(&["--patch", "--socket"]).arg(self.haproxy.socket()))
    }

    #[track_caller]
    pub fn patch(&mut self) -> Finished {
        let before = self.text();
        let finished = self.propose_patch().succeeded();
        assert_eq!(self.text(), before, "`init` writes no file");
        apply(finished.stdout.as_bytes(), self.haproxy.dir());
        self.write(&self.text());
        finished
    }

    #[track_caller]
    pub fn take_config(&self) -> String {
        let config = run(&mut self.init(&[])).succeeded().stdout;
        let listen = format!("[agent]\nlisten = '{}'\n", self.agent.address());
        fs::write(self.agent.config_path(), config.replacen("[agent]\n", &listen, 1)).unwrap();
        config
    }

    #[track_caller]
    pub fn edit_config(&self, old: &str, new: &str) {
        let config = fs::read_to_string(self.agent.config_path()).unwrap();
        assert!(config.contains(old), "{config}");
        fs::write(self.agent.config_path(), config.replacen(old, new, 1)).unwrap();
    }

    /// Edits haproxy.cfg and reloads HAProxy.
    #[track_caller]
    pub fn edit(&mut self, old: &str, new: &str) {
        assert!(self.text().contains(old), "{}", self.text());
        self.write(&self.text().replace(old, new));
        self.haproxy.reload();
    }

    pub fn findings(&self) -> Findings {
        Findings::of(&self.agent, &[])
    }
}

#[track_caller]
pub fn apply(diff: &[u8], scratch: &Path) {
    let file = scratch.join("proposed.diff");
    fs::write(&file, diff).unwrap();
    let applied =
        run(Command::new("patch").args(["-d", "/", "-p0", "--batch", "--fuzz=0", "-i"]).arg(file)).succeeded();
    assert!(!applied.stdout.contains("offset"), "{applied}");
}

/// The first line of slots that `init` offers.
#[track_caller]
pub fn offered_slots(config: &str) -> &str {
    config.lines().find_map(|line| line.strip_prefix("#     ").filter(|it| it.starts_with("server-template"))).unwrap()
}
