//! The places where a list is published: the orchestrator's side of each measure.

pub mod consul;
pub mod dns;
pub mod file;
pub mod kubernetes;

use std::env;
use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use drainward_rig::{Process, find_tool, tools_dir, until_within};
use tempfile::TempDir;
use tokio::runtime::{Builder, Runtime};

use crate::list::Entry;

pub trait Publisher {
    /// Prepares the change, and returns the moment at which it set about making it visible.
    fn publish(&mut self, list: &[Entry]) -> SystemTime;
}

pub fn block_on<T>(work: impl Future<Output = T>) -> T {
    static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Builder::new_current_thread().enable_all().build().unwrap());
    RUNTIME.block_on(work)
}

/// A server from `scripts/lab`, which stops when this is dropped.
pub struct Lab {
    _process: Process,
    dir: TempDir,
}

impl Lab {
    /// Says so, and gives nothing, if `program` is not installed.
    pub fn start(script: &str, program: &str) -> Option<Self> {
        if find_tool(program).is_none() {
            println!("SKIPPED: {program} is not installed; run scripts/lab/install-sources");
            return None;
        }
        let dir = TempDir::new().unwrap();
        let mut command = Command::new("unshare");
        command.args(["--pid", "--kill-child"]);
        command.arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("../../scripts/lab").join(script)).arg(dir.path());
        command.env("PATH", format!("{}:{}:/usr/sbin", tools_dir().join("bin").display(), env::var("PATH").unwrap()));
        let process = Process::spawn(script, &command);
        until_within(Duration::from_secs(180), &format!("{program} is ready"), || {
            assert!(process.is_running(), "{script} has ended");
            process.stdout().contains("ready").then_some(())
        });
        Some(Self { _process: process, dir })
    }

    pub fn dir(&self) -> &Path {
        self.dir.path()
    }
}
