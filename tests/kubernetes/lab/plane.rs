use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU8, Ordering};
use std::time::Duration;
use std::{env, fs, thread};

use drainward_rig::{Process, Version, require_tool, skip, tools_dir, until_within};

/// Set for a test that runs inside the shared control plane's namespaces: its number.
const SEAT: &str = "DRAINWARD_KUBERNETES_SEAT";

pub fn checkout(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// Where the shared control plane has a file system in memory, which only its own tests see and nobody need clean up.
pub fn shared_dir() -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join("kubernetes")
}

/// etcd, the API server and the controllers. They end with `kill -9` when this is dropped, or the tests exit.
pub struct ControlPlane(Process);

impl ControlPlane {
    /// False after a skip.
    pub fn is_installed() -> bool {
        Version::newest().is_some()
            && require_tool("kube-apiserver", "run scripts/lab/install-sources .tools").is_some()
            && require_tool("openssl", "install openssl").is_some()
            && require_tool("ip", "install iproute2").is_some()
    }

    /// In the caller's network namespace.
    pub fn start(dir: &Path) -> Self {
        Self::launch(&[], dir, "true")
    }

    fn launch(namespaces: &[&str], dir: &Path, prepare: &str) -> Self {
        let mut command = Command::new("unshare");
        command.args(namespaces).args([
            "--pid",
            "--kill-child",
            "sh",
            "-c",
            &format!(r#"{prepare} && exec "$0" "$1""#),
        ]);
        command.arg(checkout("scripts/lab/run-kubernetes")).arg(dir);
        command.env("PATH", format!("{}:{}:/usr/sbin", tools_dir().join("bin").display(), env::var("PATH").unwrap()));
        let process = Process::spawn("the control plane", &command);
        until_within(Duration::from_secs(180), "the control plane is ready", || {
            assert!(process.is_running(), "the control plane has ended");
            process.stdout().contains("ready").then_some(())
        });
        Self(process)
    }

    /// Runs the calling test again beside the shared control plane, and passes or fails with that run.
    /// Only there does it return a number, which no other test has.
    pub fn join_shared() -> Option<u8> {
        static NEXT_SEAT: AtomicU8 = AtomicU8::new(1);
        static SHARED: LazyLock<ControlPlane> = LazyLock::new(|| {
            fs::create_dir_all(shared_dir()).unwrap();
            ControlPlane::launch(own_namespaces(), &shared_dir(), r#"mount -t tmpfs lab "$1""#)
        });

        if let Ok(seat) = env::var(SEAT) {
            return Some(seat.parse().unwrap());
        }
        if !Self::is_installed() {
            return None;
        }
        if !Command::new("unshare").args(own_namespaces()).arg("true").status().is_ok_and(|status| status.success()) {
            skip("this user cannot make namespaces", "run as root, or allow unprivileged user namespaces");
            return None;
        }
        let mut command = Command::new("nsenter");
        command.args(["--net", "--mount", "--target", &SHARED.0.pid().to_string()]);
        command.args(if is_root() { &[][..] } else { &["--user", "--preserve-credentials"] });
        command.arg(env::current_exe().unwrap()).args(["--exact", thread::current().name().unwrap(), "--nocapture"]);
        command.env(SEAT, NEXT_SEAT.fetch_add(1, Ordering::Relaxed).to_string());
        command.env("DRAINWARD_TOOLS", std::path::absolute(tools_dir()).unwrap());
        let run = Process::spawn("the test", &command).finish_whenever();
        assert!(run.code == Some(0) && run.stdout.contains(" 1 passed"), "it failed beside the control plane: {run}");
        print!("{run}");
        None
    }
}

fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

fn own_namespaces() -> &'static [&'static str] {
    if is_root() { &["--net", "--mount"] } else { &["--net", "--mount", "--map-root-user"] }
}
