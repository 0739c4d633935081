//! Drives the real engine as `drainward run` does, and stands in for its sources, probes, peers and API.

use std::sync::Arc;
use std::time::{Duration, Instant};

use drainward::internals::api::{self, Goal, Question};
use drainward::internals::config::Reach;
use drainward::internals::engine::{
    Engine, Fleet, Loaded, OldWorkers, Order, PeerOrders, PeerView, Snapshot, load_state,
};
use drainward::internals::haproxy::{OldLoad, OldWorker, ServerPath};
use drainward::internals::model::{Attribution, BackendName, Endpoint, Listing, SystemClock, Time, Weight};
use drainward::internals::source::{self, News, SourceError};
use futures_util::FutureExt;

use crate::haproxy::{Server, State, Worker};
use crate::story::*;
use crate::wire::Wire;
use crate::world::{Answer, Replica, Source, World};

pub struct Agent {
    engine: Engine,
    pub snapshot: Snapshot,
    /// What the source last said in this run: an answer, or that it is down.
    heard: Option<Option<Answer>>,
    ticket: u64,
    /// The master socket has just closed.
    pub reloading: bool,
}

pub fn web() -> BackendName {
    "web".parse().unwrap()
}

pub fn listing(answer: &Answer, setup: &Setup) -> Listing {
    Listing::new(answer.iter().enumerate().filter_map(|(app, entry)| {
        let entry = entry.as_ref()?;
        Some(Endpoint {
            version: entry.version.map(|version| setup.version_name(version).into()),
            weight: entry.weight.and_then(|weight| Weight::new(weight.into())),
            ..Endpoint::new(address(app).to_string().parse().unwrap(), entry.state)
        })
    }))
}

impl World {
    /// By the clock of this replica's agent.
    pub fn time(&self, lb: Lb) -> Time {
        self.time_ahead_by(self.replicas[lb].agent_ahead_ms)
    }

    fn time_ahead_by(&self, ms: i64) -> Time {
        Time((1_800_000_000_000 + self.now).strict_add_signed(ms))
    }

    /// Returns for each app whether this agent has just said that it is drained.
    pub fn run_agent(&mut self, lb: Lb, asking: bool) -> [bool; APPS] {
        let Some(mut agent) = self.replicas[lb].agent.take().or_else(|| self.start_agent(lb)) else {
            return [false; APPS];
        };
        let now = self.time(lb);
        if std::mem::take(&mut agent.reloading) {
            agent.engine.expect_reload(now);
        }
        self.tell_source(lb, &mut agent);
        self.tell_probes(lb, &mut agent);
        if self.replicas.len() > 1 && self.now >= self.replicas[lb].peers_delayed_until {
            let fleet = Arc::new(self.fleet(lb));
            agent.engine.hear_peers(fleet.clone(), now);
            self.replicas[lb].witness.fleet = Some(fleet);
            let heard: Vec<Lb> = self.peers_of(lb).filter(|peer| self.agent_in_reach(lb, *peer).is_some()).collect();
            self.after_hearing(lb, &heard);
        }
        if asking {
            agent.ticket += 1;
            agent.engine.look(None, false, agent.ticket);
        }
        if agent.engine.wake_at() <= now {
            if agent.engine.pass(&mut Wire::new(self, lb)).now_or_never().is_none() {
                return [false; APPS];
            }
            self.after_saving(lb);
        }
        self.publish(lb, agent);
        std::array::from_fn(|app| asking && self.ask_drained(lb, app))
    }

    fn start_agent(&mut self, lb: Lb) -> Option<Agent> {
        if self.now < self.replicas[lb].agent_back_at {
            return None;
        }
        let mut saved = self.replicas[lb].state.as_deref().map_or_else(Loaded::default, load_state);
        let wall = self.time_ahead_by(self.replicas[lb].wall_ahead_ms);
        let start =
            saved.resume_clock(&SystemClock { wall, boot: Some(("boot".into(), Duration::from_millis(self.now))) });
        self.replicas[lb].agent_ahead_ms = start.0.cast_signed() - self.time_ahead_by(0).0.cast_signed();
        self.note(|| format!("lb{lb} agent starts"));
        let config = Arc::new(self.setup.agent_config(self.replicas[lb].edits));
        let answer = saved.backends.get("web").and_then(|web| web.answer.as_ref());
        let answer = answer.filter(|(source, _)| *source == config.tables[0].source_key);
        self.after_agent_start(lb, answer.map(|(_, listing)| &**listing));
        // Its first pass does not wait for the peers.
        let replica = &mut self.replicas[lb];
        replica.peers_delayed_until = replica.peers_delayed_until.max(self.now + 1);
        let has_no_book = saved.backends.is_empty() || saved.problem.is_some() || saved.overall.is_newcomer;
        replica.witness.is_newcomer = has_no_book && self.setup.replicas > 1;
        self.runs += 1;
        let mut engine = Engine::new(config, saved, self.runs, self.time(lb));
        Some(Agent { snapshot: engine.snapshot(self.time(lb)), engine, heard: None, ticket: 0, reloading: false })
    }

    pub fn reconfigure(&mut self, lb: Lb, edit: Edit) {
        let has_new_source = edit == Edit::Source && self.setup.has_source();
        let replica = &mut self.replicas[lb];
        if has_new_source {
            replica.edits.source += 1;
            replica.witness.source_replaced();
        }
        if edit == Edit::Peers {
            replica.edits.peers += 1;
            replica.witness.fleet = None;
        }
        let Some(mut agent) = replica.agent.take() else { return };
        if has_new_source {
            agent.heard = None;
        }
        agent.engine.reconfigure(Arc::new(self.setup.agent_config(replica.edits)));
        if agent.engine.pass(&mut Wire::new(self, lb)).now_or_never().is_some() {
            self.publish(lb, agent);
        }
    }

    fn tell_source(&mut self, lb: Lb, agent: &mut Agent) {
        let answer = match self.replicas[lb].source {
            _ if !self.setup.has_source() => return,
            Source::Truthful => Some(self.answer()),
            Source::Empty => Some([None; APPS]),
            Source::Down => None,
        };
        if agent.heard.replace(answer) == Some(answer) {
            return;
        }
        let news = News {
            answer: answer.map(|answer| (source::Answer::Listed(listing(&answer, &self.setup)), Instant::now())),
            error: answer.is_none().then(|| SourceError::new("down")),
            confirmed: answer.is_some(),
        };
        agent.engine.hear(&web(), news, self.time(lb));
        answer.into_iter().for_each(|answer| self.replicas[lb].witness.told(answer));
    }

    fn tell_probes(&mut self, lb: Lb, agent: &mut Agent) {
        let asked: Vec<_> = agent.engine.probes().map(|(_, address, probe)| (address, probe.clone())).collect();
        for (address, probe) in asked {
            let app = app_at(address.socket());
            let connects = app.is_none_or(|app| self.apps[app].listens);
            app.into_iter().for_each(|app| self.replicas[lb].witness.probed(app, connects, self.now));
            agent.engine.hear_probe(&web(), address, &probe, connects, self.time(lb));
        }
    }

    fn tell_old_workers(&mut self, lb: Lb, agent: &mut Agent) {
        if let Some(question) = agent.engine.ask_about_old_workers(self.time(lb)) {
            let is_current = self.replicas[lb].worker.as_ref().is_some_and(|worker| worker.pid == question.current);
            let workers = if is_current { self.old_workers(lb) } else { OldWorkers::Unreachable("reloading".into()) };
            let is_answered = !matches!(workers, OldWorkers::Unreachable(_));
            agent.engine.hear_old_workers(&question, workers.into(), self.time(lb));
            if is_answered {
                self.after_old_workers(lb);
            }
        }
    }

    fn old_workers(&self, lb: Lb) -> OldWorkers {
        let Replica { old_workers, successor, .. } = &self.replicas[lb];
        match (self.setup.master_socket, successor) {
            (true, Some(_)) => OldWorkers::Unreachable("reloading".into()),
            (false, Some(successor)) => OldWorkers::Starting(successor.pid),
            _ if old_workers.is_empty() => OldWorkers::Gone,
            (true, None) => OldWorkers::Holding(old_workers.iter().map(as_the_master_shows).collect()),
            (false, None) => OldWorkers::Running(old_workers.iter().map(|worker| worker.pid).collect()),
        }
    }

    fn peers_of(&self, lb: Lb) -> impl Iterator<Item = Lb> {
        (0..self.replicas.len()).filter(move |other| *other != lb)
    }

    fn agent_in_reach(&self, lb: Lb, peer: Lb) -> Option<&Agent> {
        let is_linked = [lb, peer].iter().all(|end| self.now >= self.replicas[*end].cut_off_until);
        self.replicas[peer].agent.as_ref().filter(|_| is_linked)
    }

    fn fleet(&self, lb: Lb) -> Fleet {
        let peers = self.peers_of(lb).map(|other| {
            let snapshot = self.agent_in_reach(lb, other).map(|agent| &agent.snapshot);
            let backends = snapshot.and_then(|snapshot| api::peer_backends(snapshot, self.time(other)));
            let orders = snapshot.map_or(PeerOrders::Unknown, |it| PeerOrders::Told(it.told_orders(self.time(other))));
            let answer = backends.map(Arc::new).ok_or_else(|| "silent".into());
            let (name, is_ready) = (format!("lb{other}").into(), snapshot.is_some_and(|it| it.ready));
            PeerView { name, answer, orders, is_ready, asked_at: self.time(lb), given_up: false }
        });
        Fleet { asked: true, peers: peers.collect() }
    }

    fn publish(&mut self, lb: Lb, mut agent: Agent) {
        self.tell_old_workers(lb, &mut agent);
        let snapshot = agent.engine.snapshot(self.time(lb));
        agent.engine.take_events();
        if self.trace.is_some() && describe(&snapshot) != describe(&agent.snapshot) {
            self.note(|| format!("lb{lb} thinks: {}", describe(&snapshot)));
        }
        let witness = &mut self.replicas[lb].witness;
        witness.is_newcomer &= witness.fleet.is_none() || snapshot.is_newcomer;
        agent.snapshot = snapshot;
        self.replicas[lb].agent = Some(agent);
        self.after_pass(lb);
    }

    fn ask_drained(&mut self, lb: Lb, app: App) -> bool {
        let Some(Agent { snapshot, ticket, .. }) = &self.replicas[lb].agent else { return false };
        // `wait` answers for the peers too, so it gives no answer before it knows them.
        if !snapshot.fleet.asked || snapshot.backends.get("web").is_none_or(|view| view.ticket < *ticket) {
            return false;
        }
        let targets = vec![address(app).to_string().parse().unwrap()];
        let question = Question { goal: Goal::Drained, targets, must_exist: false };
        let mut answer = api::judge(snapshot, &question).unwrap();
        if !answer.unpromised.is_empty() {
            let mut agent = self.replicas[lb].agent.take().unwrap();
            self.replicas.iter_mut().for_each(|replica| replica.witness.apps[app].may_be_stopping = true);
            let seen = &mut self.replicas[lb].witness.apps[app];
            // A yes for a server that is not listed as ready ends by itself when it is.
            (seen.was_asked_for, seen.may_hold_yes) = (true, seen.ready_since.is_some());
            if agent.engine.promise(&answer.unpromised, &mut Wire::new(self, lb)).now_or_never().is_none() {
                return false;
            }
            self.publish(lb, agent);
            answer = api::judge(&self.replicas[lb].agent.as_ref().unwrap().snapshot, &question).unwrap();
        }
        let yes = answer.done && answer.unpromised.is_empty();
        if yes {
            self.after_yes(lb, app);
        }
        yes
    }

    pub fn order(&mut self, lb: Lb, order: Order, event: Event) {
        let Some(mut agent) = self.replicas[lb].agent.take() else { return };
        let before = self.replicas[lb].witness.before_order(event);
        self.before_steering(event);
        let given = Attribution::new("root".into(), None);
        let taking =
            agent.engine.take_order(&order, given, &Reach::Everywhere, &mut Wire::new(self, lb)).now_or_never();
        let Some(outcome) = taking else { return self.note_order(lb, event, None) };
        self.replicas[lb].witness.after_order(event, outcome.is_ok(), before, self.now);
        self.note_order(lb, event, Some(outcome.is_ok()));
        if outcome.is_ok() {
            self.after_saving(lb);
        }
        self.note(|| format!("lb{lb} answers: {:?}", outcome.map(|outcome| outcome.message)));
        self.publish(lb, agent);
    }
}

fn as_the_master_shows(worker: &Worker) -> OldWorker {
    let path =
        |backend: &str, it: &Server| ServerPath { backend: backend.parse().unwrap(), server: it.name.parse().unwrap() };
    let address = |server: &Server| server.address.to_string().parse().ok();
    let loads = worker.servers.iter().flat_map(|server| {
        let rows = [("web", server.traffic), ("api", server.tracker.unwrap_or_default())];
        rows.into_iter().filter(|(_, traffic)| traffic.open > 0).map(move |(backend, traffic)| OldLoad {
            target: path(backend, server),
            address: address(server),
            connections: traffic.open + traffic.queued,
        })
    });
    let in_reach = worker.servers.iter().filter(|it| it.state != State::Maint).map(|it| (path("web", it), address(it)));
    let in_reach = (worker.release > (2, 2)).then(|| in_reach.collect());
    OldWorker { pid: worker.pid, loads: loads.collect(), in_reach, open_clients: worker.idle_clients }
}

/// For the trace alone. No guarantee is judged by what an agent believes.
fn describe(snapshot: &Snapshot) -> String {
    let Some(report) = snapshot.backends.get("web").and_then(|view| view.report.as_ref()) else { return String::new() };
    let servers = report.servers.iter().filter_map(|server| {
        let app = app_at(server.address?.socket())?;
        let proven = if server.proven { " proven" } else { "" };
        Some(format!("{app} {}{proven}{}", server.phase, if server.promise.binds() { " promised" } else { "" }))
    });
    let rollout = report.rollout.as_ref().map(|rollout| {
        let state = &rollout.state;
        let trial = state.trial.as_ref().map(|trial| format!(", {} {:?}", trial.new, trial.stage));
        let rolled_back = state.rolled_back.as_ref().map(|version| format!(", {version} rolled back"));
        format!("; {} live{}{}", state.live, trial.unwrap_or_default(), rolled_back.unwrap_or_default())
    });
    format!(
        "{}; floor {}{}",
        servers.collect::<Vec<_>>().join(", "),
        report.capacity.floor,
        rollout.unwrap_or_default()
    )
}
