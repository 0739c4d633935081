//! The one cluster of scripts/lab/run-cluster, and how a test gets into it.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::time::{Duration, Instant};
use std::{env, thread};

use drainward_rig::{Process, Version, drainward, require_tool, skip, tools_dir, until_within};
use serde_json::Value;

use super::namespace::kubectl;

/// Set for a test that runs inside the cluster's namespaces.
const INSIDE: &str = "DRAINWARD_IN_CLUSTER";

pub fn checkout(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// The cluster's files, which only the tests inside it see.
pub fn work_dir() -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join("kubelet")
}

/// A test's turn in the cluster. If the test is failing when this is dropped, it prints the cluster's state.
pub struct Cluster {
    _turn: File,
    began: Instant,
}

impl Cluster {
    /// Start a test with `let Some(cluster) = Cluster::shared() else { return };`.
    pub fn shared() -> Option<Self> {
        Self::enter(File::lock_shared)
    }

    /// For a test that touches the nodes, the network or every app.
    pub fn alone() -> Option<Self> {
        Self::enter(File::lock)
    }

    fn enter(lock: fn(&File) -> std::io::Result<()>) -> Option<Self> {
        if env::var_os(INSIDE).is_none() {
            if can_run() {
                run_this_test_inside();
            }
            return None;
        }
        let turn = File::create(work_dir().join("turn.lock")).unwrap();
        lock(&turn).unwrap();
        Some(Self { _turn: turn, began: Instant::now() })
    }

    /// Shows where the time goes, under `--nocapture`.
    pub fn note(&self, what: &str) {
        println!("[{:.1?}] {what}", self.began.elapsed());
    }

    /// Until the result is dropped, the API server refuses all pods and cuts their connections. The nodes still reach
    /// it, or no pod could start.
    pub fn cut_pods_off_from_the_api(&self) -> Outage {
        nft("add table ip outage");
        nft("add chain ip outage input { type filter hook input priority 0 ; }");
        nft("add rule ip outage input ip saddr 10.244.0.0/16 tcp dport 6443 reject with tcp reset");
        Outage
    }

    /// By the API server's record of the agents in this namespace.
    #[track_caller]
    pub fn assert_nothing_was_forbidden(&self, namespace: &str) {
        let log = fs::read_to_string(work_dir().join("audit.log")).unwrap();
        let account = format!("system:serviceaccount:{namespace}:drainward");
        let ours = log.lines().filter(|line| line.contains(&account));
        let calls: Vec<Value> = ours.filter_map(|line| serde_json::from_str(line).ok()).collect();
        let forbidden: Vec<_> = calls.iter().filter(|call| call["responseStatus"]["code"] == 403).collect();
        assert!(forbidden.is_empty() && !calls.is_empty(), "{forbidden:#?}");
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if thread::panicking() {
            let logs = |namespace| format!("logs -n {namespace} -l app=haproxy -c drainward --prefix --tail 40");
            let state = ["get pods -A --output wide", "get events -A --field-selector type=Warning"];
            for question in state.into_iter().chain([&*logs("edge"), &*logs("example")]) {
                eprintln!("──── kubectl {question} ────\n{}", kubectl(question).finish_whenever());
            }
        }
    }
}

pub struct Outage;

impl Drop for Outage {
    fn drop(&mut self) {
        nft("delete table ip outage");
    }
}

fn nft(command: &str) {
    Process::spawn("nft", Command::new(nft_program()).arg(command)).finish().succeeded();
}

fn nft_program() -> PathBuf {
    tools_dir().join("nodes/bin/nft")
}

/// False after a skip.
fn can_run() -> bool {
    if !rustix::process::geteuid().is_root() {
        skip("a kubelet needs root", "run this test as root");
        return false;
    }
    if !nft_program().exists() {
        skip("the nodes' programs are not installed", "run scripts/lab/install-sources and scripts/lab/install-nodes");
        return false;
    }
    Version::require(3, 2).is_some()
        && require_tool("openssl", "install openssl").is_some()
        && require_tool("ip", "install iproute2").is_some()
}

/// Runs the calling test again in the cluster's namespaces, and passes or fails with that run.
fn run_this_test_inside() {
    // The kernel ends it when the tests exit.
    static CLUSTER: LazyLock<Process> = LazyLock::new(start);

    let mut command = Command::new("nsenter");
    command.args(["--net", "--mount", "--target", &CLUSTER.pid().to_string()]);
    command.arg(env::current_exe().unwrap()).args(["--exact", thread::current().name().unwrap(), "--nocapture"]);
    command.env(INSIDE, "1").env("DRAINWARD_TOOLS", std::path::absolute(tools_dir()).unwrap());
    let run = Process::spawn("the test", &command).finish_whenever();
    assert!(
        run.code == Some(0) && run.stdout.contains(" 1 passed"),
        "it failed in the cluster: {run}{}",
        CLUSTER.stderr()
    );
    print!("{run}");
}

fn start() -> Process {
    let mut command = Command::new(checkout("scripts/lab/run-cluster"));
    command.arg(work_dir()).arg(drainward().get_program());
    let cluster = Process::spawn("the cluster", &command);
    until_within(Duration::from_secs(300), "the cluster is ready", || {
        assert!(cluster.is_running(), "the cluster has ended");
        cluster.stdout().contains("ready").then_some(())
    });
    cluster
}
