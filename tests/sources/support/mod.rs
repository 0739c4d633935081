pub mod consul;
pub mod inventory;
pub mod nameserver;

use std::env;
use std::path::Path;
use std::process::Command;

use drainward_rig::*;
use tempfile::TempDir;

pub const HOW_TO_INSTALL: &str = "run scripts/lab/install-sources";

/// Opts a backend out of the floor and the drain, to show what they save.
pub const NO_GUARANTEES: &str = "min_capacity = 0\nallow_empty = true\ndrain_timeout = '0s'\n";

/// Whether the test goes on in this process: `tools` are there, and the network is its own.
pub fn in_lab(tools: &[&str]) -> bool {
    tools.iter().all(|tool| require_tool(tool, HOW_TO_INSTALL).is_some()) && in_own_network()
}

/// A server that a script of `scripts/lab` runs. Its own pid namespace ends all that it started along with it.
pub struct LabServer {
    _process: Process,
    _dir: TempDir,
}

impl LabServer {
    pub fn start(script: &str, arguments: &[&str], environment: &[(&str, &str)]) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let path = env::var_os("PATH").unwrap_or_default();
        let path = [tools_dir().join("bin")].into_iter().chain(env::split_paths(&path));
        let mut command = Command::new("unshare");
        command.args(["--pid", "--kill-child", "--mount-proc"]);
        command.arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("scripts/lab").join(script));
        command.arg(dir.path()).args(arguments).envs(environment.iter().copied());
        let process = Process::spawn(script, command.env("PATH", env::join_paths(path).unwrap()));
        until_within(3 * PATIENCE, &format!("{script} is ready"), || {
            assert!(process.is_running(), "{script} has ended");
            process.stdout().contains("ready").then_some(())
        });
        Self { _process: process, _dir: dir }
    }
}

/// An HAProxy with these sticky backends, each of free slots.
pub fn balancer(version: Version, backends: &[&str]) -> Haproxy {
    let lines = format!("{STICKY}{}", slots(24));
    backends.iter().fold(Haproxy::setup(version), |setup, name| setup.backend(name, &lines)).start()
}

/// What the agent says of a backend's source.
pub trait SourceStatus {
    fn until_error(&self, backend: &str, part: &str);
    fn until_warning(&self, backend: &str, part: &str);
    fn until_answering(&self, backend: &str);
    fn until_count(&self, backend: &str, phase: &str, count: usize);
}

impl SourceStatus for Agent {
    #[track_caller]
    fn until_error(&self, backend: &str, part: &str) {
        self.until_status(&format!("the source of {backend} fails with {part:?}"), |status| {
            status.backend(backend)["source"]["error"].as_str().is_some_and(|error| error.contains(part))
        });
    }

    #[track_caller]
    fn until_warning(&self, backend: &str, part: &str) {
        self.until_status(&format!("{backend} warns of {part:?}"), |status| {
            status.backend(backend)["warnings"].to_string().contains(part)
        });
    }

    #[track_caller]
    fn until_answering(&self, backend: &str) {
        self.until_status("the source answers", |status| status.backend(backend)["source"]["ok"] == true);
    }

    #[track_caller]
    fn until_count(&self, backend: &str, phase: &str, count: usize) {
        self.until_status(&format!("{count} of {backend} are {phase}"), |status| status.count(backend, phase) == count);
    }
}
