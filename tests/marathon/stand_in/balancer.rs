//! A model of marathon-lb 1.14.1: it writes a backend for each app, saves HAProxy's server states, and reloads.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use drainward_rig::{App, Haproxy, Row, Version, replace_file, until};
use serde_json::Value;

use super::cluster::Cluster;

/// marathon-lb's server line without `{otherOptions}`.
pub const SERVER_LINE: &str =
    "  server {serverName} {host_ipv4}:{port} id {serverId}{cookieOptions}{healthCheckOptions}\n";

const LOOK_EVERY: Duration = Duration::from_millis(30);
/// Other apps come and go too, and each of them costs a reload.
const RELOAD_EVERY: Duration = Duration::from_millis(700);

pub struct Balancer {
    pub socket: PathBuf,
    haproxy: Arc<Mutex<Haproxy>>,
    writer: Option<(Sender<()>, JoinHandle<()>)>,
}

impl Balancer {
    pub fn start(version: &Version, cluster: &Cluster) -> Self {
        // A reload is followed by first checks sooner than marathon-lb's 15 s, which only makes the tests shorter.
        let setup = Haproxy::setup(version.clone()).master_worker().state_file().global("max-spread-checks 200");
        let mut written = backends(cluster);
        let haproxy = written.iter().fold(setup, |setup, (name, lines)| setup.backend(name, lines));
        let haproxy = haproxy.backend("by-hand", "server other 127.0.0.1:1").start();
        let (socket, haproxy) = (haproxy.socket(), Arc::new(Mutex::new(haproxy)));

        let (stop, stopped) = channel();
        let (cluster, shared) = (cluster.clone(), haproxy.clone());
        let writer = thread::spawn(move || {
            let mut reloaded = Instant::now();
            while stopped.recv_timeout(LOOK_EVERY) == Err(RecvTimeoutError::Timeout) {
                let wanted = backends(&cluster);
                if wanted != written || reloaded.elapsed() > RELOAD_EVERY {
                    let mut haproxy = shared.lock().unwrap();
                    written
                        .keys()
                        .filter(|name| !wanted.contains_key(*name))
                        .for_each(|name| haproxy.remove_backend(name));
                    wanted.iter().for_each(|(name, lines)| haproxy.set_backend(name, lines));
                    replace_file(&haproxy.state_file().unwrap(), haproxy.ask("show servers state"));
                    haproxy.reload();
                    (written, reloaded) = (wanted, Instant::now());
                }
            }
        });
        Self { socket, haproxy, writer: Some((stop, writer)) }
    }

    pub fn front(&self, backend: &str) -> SocketAddr {
        until("marathon-lb has written the backend", || !self.servers(backend).is_empty());
        self.haproxy.lock().unwrap().front(backend)
    }

    pub fn servers(&self, backend: &str) -> Vec<Row> {
        self.haproxy.lock().unwrap().servers(backend)
    }

    /// The task's status as `show stat` words it; empty if HAProxy does not have it.
    pub fn status(&self, backend: &str, task: &App) -> String {
        let row = self.servers(backend).into_iter().find(|row| row.address() == Some(task.address()));
        row.map(|row| row.status().to_owned()).unwrap_or_default()
    }

    #[track_caller]
    pub fn until_status(&self, backend: &str, tasks: &[Arc<App>], status: &str) {
        for task in tasks {
            until(&format!("{} reads `{status}`", task.name()), || self.status(backend, task) == status);
        }
    }
}

impl Drop for Balancer {
    fn drop(&mut self) {
        if let Some((stop, writer)) = self.writer.take() {
            drop(stop);
            assert!(writer.join().is_ok() || thread::panicking(), "a reload failed");
        }
    }
}

fn backends(cluster: &Cluster) -> BTreeMap<String, String> {
    let mut groups: BTreeMap<String, Vec<Value>> = BTreeMap::new();
    for app in cluster.list() {
        let name = label(&app, "DEPLOYMENT_GROUP").unwrap_or(&app["id"].as_str().unwrap()[1..]).replace('/', "_");
        groups.entry(format!("{name}_{}", app["portDefinitions"][0]["port"])).or_default().push(app);
    }
    groups.into_iter().filter_map(|(name, apps)| Some((name, backend(apps)?))).collect()
}

fn backend(mut apps: Vec<Value>) -> Option<String> {
    apps.sort_by_key(|app| label(app, "DEPLOYMENT_STARTED_AT").map(str::to_owned));
    let old = &apps[0];
    // marathon-lb's mistake: a task counts as healthy until a result says otherwise, so before its first check too.
    let healthy = |app: &Value| -> Vec<Value> {
        let tasks = app["tasks"].as_array().unwrap().iter();
        tasks.filter(|task| task["healthCheckResults"][0]["alive"] != false).cloned().collect()
    };
    let disabled = match apps.get(1) {
        Some(new) if label(old, "0_BACKEND_SERVER_OPTIONS").is_none() => {
            let target: usize = label(new, "DEPLOYMENT_TARGET_INSTANCES").unwrap().parse().unwrap();
            (healthy(new).len() + old["instances"].as_u64().unwrap() as usize).saturating_sub(target)
        }
        _ => 0,
    };

    let sticky = label(old, "0_STICKY").is_some();
    let check = old["healthChecks"].get(0).map(|check| format!("check inter {}s fall 4", check["intervalSeconds"]));
    let mut servers = String::new();
    for (place, task) in apps.iter().flat_map(healthy).enumerate() {
        let (host, port) = (task["host"].as_str().unwrap(), &task["ports"][0]);
        let name = format!("{}_{port}", host.replace('.', "_"));
        let cookie = if sticky { format!("check cookie {name}") } else { String::new() };
        let (check, disabled) = (check.as_deref().unwrap_or(""), if place < disabled { "disabled" } else { "" });
        servers += &format!("server {name} {host}:{port} id {} {cookie} {check} {disabled}\n", stable_id(host));
    }
    let cookie = if sticky { "cookie mesosphere_server_id insert indirect nocache\n" } else { "" };
    (!servers.is_empty()).then(|| format!("retries 3\noption redispatch\noption http-server-close\n{cookie}{servers}"))
}

/// Each task of the rig has a loopback address of its own.
fn stable_id(host: &str) -> u32 {
    host.parse::<std::net::Ipv4Addr>().unwrap().to_bits() & 0xffff
}

fn label<'a>(app: &'a Value, name: &str) -> Option<&'a str> {
    app["labels"][format!("HAPROXY_{name}")].as_str()
}
