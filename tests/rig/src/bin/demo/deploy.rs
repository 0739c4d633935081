//! The deploy. Both runs have the same HAProxy config, apps and users, and differ only in how servers are moved.

use std::collections::BTreeSet;
use std::thread::sleep;
use std::time::{Duration, Instant};

use drainward_rig::*;

use crate::screen::Screen;
use crate::timeline::{ABSENT, DOWN, Mark, RETIRED, SERVING, TICK, TICKS, Timeline};

pub const USERS: usize = 30;
const BETWEEN_DEPLOYS: Duration = Duration::from_secs(10);
const DEPLOY_TICK: u32 = 8;
/// When each new server begins to listen.
const LISTENING_TICKS: [u32; 3] = [13, 17, 21];

pub struct Cost {
    pub tally: Tally,
    reloads: usize,
}

impl Cost {
    /// Failed requests, lost sessions and reloads.
    pub fn harm(&self) -> [usize; 3] {
        [self.tally.failures(), self.tally.lost_sessions, self.reloads]
    }
}

struct Site {
    haproxy: Haproxy,
    old: [App; 3],
    new: [App; 3],
}

trait Method {
    fn deploy(&mut self, site: &Site);
    /// Whether this old server's process may be stopped now.
    fn may_stop(&mut self, old: usize) -> bool;
    fn marks(&self, site: &Site) -> Vec<Mark>;
    fn is_over(&self, site: &Site) -> bool {
        !site.old.iter().any(App::is_listening)
    }
}

impl Site {
    fn new(version: Version) -> Self {
        let haproxy = Haproxy::setup(version).backend("web", &format!("{STICKY}{}", slots(8))).start();
        Self { haproxy, old: ["v1-a", "v1-b", "v1-c"].map(App::start), new: ["v2-a", "v2-b", "v2-c"].map(App::stopped) }
    }

    fn apps(&self) -> impl Iterator<Item = &App> {
        self.old.iter().chain(&self.new)
    }

    fn run(&self, method: &mut impl Method, screen: &mut Screen) -> Cost {
        let users = users(&self.haproxy);
        let start = Instant::now();
        let mut timeline = Timeline::new(start, DEPLOY_TICK, self.apps().map(App::name));
        let mut workers = BTreeSet::new();
        for tick in (0..).take_while(|&tick| tick < TICKS * 4) {
            if tick >= TICKS && method.is_over(self) {
                break;
            }
            if tick == DEPLOY_TICK {
                method.deploy(self);
            }
            self.new.iter().zip(LISTENING_TICKS).filter(|&(_, at)| at == tick).for_each(|(app, _)| app.listen());
            self.old.iter().enumerate().filter(|&(old, _)| method.may_stop(old)).for_each(|(_, app)| app.stop());
            sleep((start + TICK * (tick + 1)).saturating_duration_since(Instant::now()));
            workers.insert(self.haproxy.pid());
            timeline.extend(method.marks(self));
            screen.draft(&timeline.lines(&users.samples(), screen));
        }
        let samples = users.samples();
        screen.draw(&timeline.lines(&samples, screen));
        assert!(method.is_over(self), "the deploy did not end");
        Cost { tally: Tally::of(&samples), reloads: workers.len() - 1 }
    }
}

pub fn naive(version: Version, screen: &mut Screen) -> Cost {
    let site = Site::new(version);
    for (slot, app) in (1..).zip(site.apps()) {
        site.haproxy.ask(&format!("set server web/s{slot} addr {} port {}", app.address().ip(), app.address().port()));
    }
    (1..=3).for_each(|slot| drop(site.haproxy.ask(&format!("set server web/s{slot} state ready"))));
    site.run(&mut Naive { deployed: false }, screen)
}

struct Naive {
    deployed: bool,
}

impl Method for Naive {
    fn deploy(&mut self, site: &Site) {
        for (slot, state) in (1..).zip(["maint", "maint", "maint", "ready", "ready", "ready"]) {
            site.haproxy.ask(&format!("set server web/s{slot} state {state}"));
        }
        self.deployed = true;
    }

    fn may_stop(&mut self, _: usize) -> bool {
        self.deployed
    }

    fn marks(&self, site: &Site) -> Vec<Mark> {
        let mark = |app: &App| match site.haproxy.server("web", app) {
            Some(row) if row.takes_new_clients() && app.is_listening() => SERVING,
            Some(row) if !row.in_maint() => DOWN,
            _ if self.deployed => RETIRED,
            _ => ABSENT,
        };
        site.apps().map(mark).collect()
    }
}

/// The second run, with its agent still running.
pub struct Aftermath {
    pub cost: Cost,
    careful: Careful,
    site: Site,
}

impl Aftermath {
    /// What a pipeline would get.
    pub fn verdict(&self) -> Finished {
        self.careful.agent.cli(&["wait", "--deployed", "web@v2", "--max-errors", "0"])
    }

    pub fn page(&self) -> String {
        self.careful.agent.url()
    }

    /// Replaces the servers again and again, under users, until the process is stopped.
    pub fn keep_deploying(self) -> ! {
        let Self { careful: Careful { file, agent, .. }, site: Site { haproxy, new: mut old, .. }, .. } = self;
        let mut number = 2;
        loop {
            let _users = users(&haproxy);
            sleep(BETWEEN_DEPLOYS);
            number += 1;
            let new = ["a", "b", "c"].map(|letter| App::stopped(&format!("v{number}-{letter}")));
            file.publish(listed(&old, terminating).chain(listed(&new, ready)));
            for app in &new {
                sleep(Duration::from_secs(2));
                app.listen();
            }
            agent.cli(&["wait", "--deployed", &format!("web@v{number}")]).succeeded();
            file.publish(listed(&new, ready));
            old = new;
        }
    }
}

/// An app's name begins with its version.
fn listed(apps: &[App], state: fn(&App) -> Endpoint) -> impl Iterator<Item = Endpoint> {
    apps.iter().map(move |app| state(app).with("version", app.name().split('-').next()))
}

fn users(haproxy: &Haproxy) -> Load {
    Load::visitors(haproxy.front("web"), USERS, Duration::from_millis(150), 12..=26)
}

pub fn with_drainward(version: Version, screen: &mut Screen) -> Aftermath {
    let site = Site::new(version);
    let file = EndpointsFile::listing(listed(&site.old, ready));
    let agent = Agent::setup(&site.haproxy).start(&format!("[backend.web]\n{}session_idle = \"2s\"", file.source()));
    agent.until_phase("web", &site.old, "serving");
    let mut careful = Careful { file, agent, waits: Vec::new() };
    Aftermath { cost: site.run(&mut careful, screen), careful, site }
}

struct Careful {
    file: EndpointsFile,
    agent: Agent,
    /// A `drainward wait --drained` for each old server, as its preStop hook would run.
    waits: Vec<Process>,
}

impl Method for Careful {
    fn deploy(&mut self, site: &Site) {
        self.file.publish(listed(&site.old, terminating).chain(listed(&site.new, ready)));
        self.waits = site.old.iter().map(|app| self.agent.spawn_cli(&["wait", "--drained", app.name()])).collect();
    }

    fn may_stop(&mut self, old: usize) -> bool {
        self.waits.get_mut(old).is_some_and(|wait| !wait.is_running() && wait.kill().code == Some(0))
    }

    fn marks(&self, site: &Site) -> Vec<Mark> {
        let status = self.agent.status();
        site.apps().map(|app| Mark::of_phase(status.phase("web", app))).collect()
    }
}
