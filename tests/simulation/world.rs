//! All that is outside the agents: apps, the source, clients, HAProxies and their disks, on one made-up clock.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use crate::agent::Agent;
use crate::configs::{BACKEND_FILE, Edits, SERVER_STATE_FILE, TEMPLATE};
use crate::haproxy::{Files, Worker};
use crate::oracle::{Breach, Given, Rule, Witness};
use crate::story::*;

/// The longest that the world runs without the agents. They are often woken late, as on a busy machine.
const TICK: u64 = 150;
const CHECK_INTERVAL: u64 = 300;
const CLICK_INTERVAL: u64 = 600;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
    pub state: EndpointState,
    pub version: Option<u8>,
    pub weight: Option<u16>,
}

pub type Answer = [Option<Entry>; APPS];

#[derive(Clone, Copy, Debug, Default)]
pub struct Process {
    pub listens: bool,
    pub healthy: bool,
    pub version: u8,
    pub listed: Option<EndpointState>,
    pub weight: Option<u16>,
    pub visited_until: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Source {
    #[default]
    Truthful,
    Down,
    Empty,
}

/// One machine, with an HAProxy and an agent.
#[derive(Default)]
pub struct Replica {
    pub worker: Option<Worker>,
    pub old_workers: Vec<Worker>,
    last_pid: u32,
    /// The process that has read its files, and has yet to take over.
    pub successor: Option<Worker>,
    /// How far the wall clock, and the agent's own, are ahead of the world's.
    pub wall_ahead_ms: i64,
    pub agent_ahead_ms: i64,
    pub agent: Option<Agent>,
    pub edits: Edits,
    pub source: Source,
    pub state: Option<Vec<u8>>,
    pub files: BTreeMap<PathBuf, Vec<u8>>,
    pub haproxy_back_at: u64,
    pub agent_back_at: u64,
    pub hangs_until: u64,
    pub full_until: u64,
    pub peers_delayed_until: u64,
    pub cut_off_until: u64,
    pub armed: Option<(usize, Fault)>,
    pub witness: Witness,
}

pub struct World {
    pub setup: Setup,
    /// Milliseconds since the story began.
    pub now: u64,
    pub apps: [Process; APPS],
    pub declared: [bool; APPS],
    pub replicas: Vec<Replica>,
    pub asking: bool,
    /// How many agents have been started.
    pub runs: u64,
    pub orders: Vec<Given>,
    pub breach: Option<Breach>,
    /// The rules that have had something to judge.
    pub armed: BTreeSet<Rule>,
    /// Kept only when a story is told again to be read.
    pub trace: Option<Vec<String>>,
}

impl World {
    pub fn new(setup: Setup, traced: bool) -> Self {
        let app = |app: App| {
            let runs = app < setup.running;
            Process { listens: runs, healthy: runs, version: 1, listed: runs.then_some(Ready), ..Process::default() }
        };
        let mut world = Self {
            setup,
            now: 0,
            apps: std::array::from_fn(app),
            declared: std::array::from_fn(|app| app < setup.declared),
            replicas: (0..setup.replicas).map(|_| Replica::default()).collect(),
            asking: false,
            runs: 0,
            orders: Vec::new(),
            breach: None,
            armed: BTreeSet::new(),
            trace: traced.then(Vec::new),
        };
        for lb in 0..setup.replicas {
            let template = setup.backend_section(&world.declared).into_bytes();
            world.replicas[lb].files.insert(TEMPLATE.into(), template);
            world.replicas[lb].wall_ahead_ms = if setup.skewed_clocks { [0, -5, 9][lb] * 3_600_000 } else { 0 };
            world.lose_sight_of_versions(lb);
            world.start_worker(lb);
        }
        world
    }

    pub fn note(&mut self, line: impl FnOnce() -> String) {
        if let Some(trace) = self.trace.as_mut().filter(|_| self.breach.is_none()) {
            trace.push(format!("{:>6} {}", self.now, line()));
        }
    }

    pub fn answer(&self) -> Answer {
        let version = |app: Process| self.setup.versions.then_some(app.version);
        self.apps.map(|app| Some(Entry { state: app.listed?, version: version(app), weight: app.weight }))
    }

    pub fn wait(&mut self, span: u64) {
        let end = self.now + span;
        while self.now < end && self.breach.is_none() {
            self.tick(TICK.min(end - self.now));
        }
    }

    pub fn tick(&mut self, span: u64) {
        self.now += span;
        for lb in 0..self.replicas.len() {
            self.run_haproxy(lb, span);
        }
        let round = self.now / CLICK_INTERVAL;
        for app in 0..APPS {
            if self.now < self.apps[app].visited_until && round != (self.now - span) / CLICK_INTERVAL {
                self.happen(Event::Click(round as Lb % self.replicas.len(), app));
            }
        }
        let asking = std::mem::take(&mut self.asking) || self.setup.impatient;
        let answers: Vec<_> = (0..self.replicas.len()).map(|lb| self.run_agent(lb, asking)).collect();
        for app in (0..APPS).filter(|app| answers.iter().all(|yes| yes[*app])) {
            self.promise(app);
        }
    }

    fn run_haproxy(&mut self, lb: Lb, span: u64) {
        if self.replicas[lb].worker.is_none() && self.now >= self.replicas[lb].haproxy_back_at {
            return self.start_worker(lb);
        }
        self.follow_dns(lb);
        let Replica { worker: Some(worker), old_workers, witness, .. } = &mut self.replicas[lb] else { return };
        old_workers.retain(|old| old.idle_clients > 0 || old.servers.iter().any(|server| server.connections() > 0));
        worker.uptime_ms += span;
        worker.apply_addresses();
        worker.servers.iter_mut().for_each(|server| server.let_time_pass(span));
        let crossed = |interval: u64, shift: u64| (self.now + shift) / interval != (self.now + shift - span) / interval;
        for index in 0..worker.servers.len() {
            let server = &worker.servers[index];
            let interval = if server.is_changing() || !server.up { 100 } else { CHECK_INTERVAL };
            if server.is_being_checked() && crossed(interval, u64::from(server.id) * 70) {
                let app = app_at(server.address);
                let passes = app.is_none_or(|app| self.apps[app].healthy);
                worker.change(index, |server| server.run_check(passes));
                app.into_iter().for_each(|app| witness.checked(app, passes));
            }
        }
        self.after_time(lb);
    }

    fn follow_dns(&mut self, lb: Lb) {
        let answer = self.dns_answer();
        let Some(worker) = self.replicas[lb].worker.as_mut().filter(|_| self.setup.way == Way::DnsTemplate) else {
            return;
        };
        let before = worker.clone();
        worker.resolve(&answer);
        self.after_dns(lb, &before);
    }

    fn dns_answer(&self) -> Vec<SocketAddr> {
        (0..APPS).filter(|app| self.declared[*app]).map(address).collect()
    }

    pub fn load_worker(&mut self, lb: Lb) -> Worker {
        let (section, mut answer) = (self.setup.backend_section(&self.declared), self.dns_answer());
        let replica = &mut self.replicas[lb];
        let file = |path: &str| replica.files.get(Path::new(path)).map(|bytes| str::from_utf8(bytes).unwrap());
        let files = Files {
            backend: file(BACKEND_FILE).unwrap_or(&section),
            trackers: &self.setup.tracker_section(),
            server_state: file(SERVER_STATE_FILE).unwrap_or_default(),
        };
        replica.last_pid += 1;
        let mut worker = Worker::start(self.setup.release, replica.last_pid, files);
        if replica.last_pid.is_multiple_of(2) {
            answer.reverse();
        }
        worker.resolve(&answer);
        worker
    }

    /// Starts HAProxy, or reloads it.
    pub fn start_worker(&mut self, lb: Lb) {
        let slow = self.replicas[lb].successor.take();
        let was_slow = slow.is_some();
        let worker = slow.unwrap_or_else(|| self.load_worker(lb));
        let replica = &mut self.replicas[lb];
        let old = replica.worker.replace(worker);
        replica.old_workers.extend(old.clone().map(|old| Worker { stopping: true, ..old }));
        if let Some(agent) = replica.agent.as_mut().filter(|_| self.setup.master_socket) {
            agent.reloading = true;
        }
        self.after_start(lb, old.as_ref(), was_slow);
    }
}
