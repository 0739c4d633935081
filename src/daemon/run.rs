//! `drainward run`: starts every part, and wakes the engine when there is a reason to.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{Mutex, Notify, mpsc, watch};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::disk::state_dir::StateDir;
use super::log;
use super::system_io::SystemIo;
use super::systemd::Systemd;
use super::tasks::closer::Closer;
use super::tasks::master::MasterWatch;
use super::tasks::peers::PeerWatch;
use super::tasks::probes::{self, Probes};
use super::tasks::sources::Sources;
use crate::api::{self, Handle, Metrics, Request, Reread};
use crate::clock::{self, now};
use crate::config::Config;
use crate::engine::{Engine, Event, Outcome, Snapshot};
use crate::journal::Journal;

/// How long a pass may go on after SIGTERM. Cutting one short is as safe as a crash, but finishing it is tidier.
const LAST_PASS: Duration = Duration::from_secs(1);

/// Returns an error only if the agent cannot start.
pub async fn run(config: Config, reread: Reread) -> Result<(), String> {
    let failed = |error: io::Error| format!("cannot start: {error}");
    let mut terminate = signal(SignalKind::terminate()).map_err(failed)?;
    let mut interrupt = signal(SignalKind::interrupt()).map_err(failed)?;
    let mut hangup = signal(SignalKind::hangup()).map_err(failed)?;
    // With a handler, a log that reaches `ulimit -f` is a failed write and not the end of the process.
    let _too_large = signal(SignalKind::from_raw(rustix::process::Signal::XFSZ.as_raw())).map_err(failed)?;

    let config = Arc::new(config);
    let (state_dir, mut saved) = StateDir::open(&config.state_dir)?;
    clock::start_at(saved.resume_clock(&clock::read_system()));
    let listeners = api::Listeners::bind(&config)?;
    tracing::info!(version = env!("CARGO_PKG_VERSION"), state_dir = %config.state_dir.display(), "started");
    let metrics: Arc<Metrics> = Arc::default();
    let journal = Journal::start(config.state_dir.clone()).map_err(failed)?;
    let instance = fastrand::u64(..);
    let mut engine = Engine::new(config.clone(), saved, instance, now());
    let snapshots = watch::Sender::new(Arc::new(engine.snapshot(now())));
    let (requests, inbox) = mpsc::channel(4096);
    let handle = Handle {
        snapshots: snapshots.subscribe(),
        requests,
        tickets: Arc::default(),
        reread: Arc::new(Mutex::new(reread)),
        metrics: metrics.clone(),
        journal: journal.clone(),
        peers: Arc::default(),
        instance,
    };
    let _serving = listeners.serve(&handle).map_err(failed)?;
    let (probes, outcomes) = Probes::new();
    let reloading: Arc<Notify> = Arc::default();
    let mut agent = Agent {
        peers: PeerWatch::start(&config, instance, handle.peers.clone()),
        closer: Closer::new(handle.clone()),
        master: MasterWatch::new(reloading.clone()),
        io: SystemIo::running(config, state_dir, reloading),
        sources: Sources::new().map_err(failed)?,
        systemd: Systemd::new(),
        engine,
        metrics,
        journal,
        probes,
        outcomes,
        inbox,
        snapshots,
    };

    let stop = CancellationToken::new();
    let signals = async {
        loop {
            tokio::select! {
                _ = terminate.recv() => break,
                _ = interrupt.recv() => break,
                _ = hangup.recv() => drop(tokio::spawn({
                    let handle = handle.clone();
                    async move { handle.reload(None).await }
                })),
            }
        }
        stop.cancel();
        sleep(LAST_PASS).await;
    };
    tokio::select! {
        () = signals => {}
        () = agent.run(&stop) => {}
    }
    agent.tell_events();
    agent.systemd.stopping();
    agent.journal.close().await;
    tracing::info!("stopped, and HAProxy is left as it is");
    Ok(())
}

struct Agent {
    engine: Engine,
    metrics: Arc<Metrics>,
    journal: Journal,
    io: SystemIo,
    sources: Sources,
    probes: Probes,
    outcomes: mpsc::Receiver<probes::ProbeResult>,
    peers: PeerWatch,
    master: MasterWatch,
    closer: Closer,
    inbox: mpsc::Receiver<Request>,
    snapshots: watch::Sender<Arc<Snapshot>>,
    systemd: Systemd,
}

impl Agent {
    async fn run(&mut self, stop: &CancellationToken) {
        while !stop.is_cancelled() {
            self.sources.follow(&self.engine);
            self.sources.deliver(&mut self.engine, now());
            if self.engine.wake_at() <= now() {
                self.engine.pass(&mut self.io).await;
                self.sources.follow(&self.engine);
                self.probes.follow(&self.engine);
            }
            self.publish();
            self.wait(stop).await;
        }
    }

    fn tell_events(&mut self) {
        let events = self.engine.take_events();
        for event in &events {
            log::write(event);
            self.metrics.count(event);
            self.sources.tell(event);
        }
        let has_connected = events.iter().any(|event| matches!(event, Event::Connected { .. }));
        self.journal.tell(events);
        if has_connected {
            self.journal.keep_only(self.engine.backends.values().map(|backend| backend.name.clone()).collect());
        }
    }

    fn publish(&mut self) {
        let snapshot = Arc::new(self.engine.snapshot(now()));
        self.tell_events();
        self.snapshots.send_replace(snapshot.clone());
        self.closer.follow(&snapshot);
        let gates_wait = self.sources.tell_standings(&snapshot, now());
        self.peers
            .hurry
            .send_if_modified(|hurry| std::mem::replace(hurry, gates_wait || self.engine.is_in_motion()) != *hurry);
        self.systemd.tell(&snapshot);
    }

    /// Returns when there is something to do or to publish.
    async fn wait(&mut self, stop: &CancellationToken) {
        // The probes share this thread.
        tokio::task::yield_now().await;
        loop {
            self.master.follow(self.io.master_socket(), &mut self.engine);
            let due_in = self.engine.wake_at().since(now());
            tokio::select! {
                biased;
                () = stop.cancelled() => return,
                report = self.master.next() => return report.tell(&mut self.engine),
                Some(request) = self.inbox.recv() => self.answer(request).await,
                Some((backend, address, probe, passed)) = self.outcomes.recv() => {
                    self.engine.hear_probe(&backend, address, &probe, passed, now());
                }
                Ok(()) = self.peers.fleet.changed() => {
                    return self.engine.hear_peers(self.peers.fleet.borrow_and_update().clone(), now());
                }
                () = self.sources.bell.notified() => return,
                () = async { if !due_in.is_zero() { sleep(due_in).await } } => return,
            }
        }
    }

    async fn answer(&mut self, request: Request) {
        match request {
            Request::Look { backends, all_counters, ticket } => {
                self.engine.look(backends.as_deref(), all_counters, ticket)
            }
            // Whoever has given up waiting must not find later that it was done after all.
            Request::Order(.., reply) if reply.is_closed() => {}
            Request::Order(order, given, reach, reply) => {
                self.sources.deliver(&mut self.engine, now());
                let outcome = self.engine.take_order(&order, given, &reach, &mut self.io).await;
                self.probes.follow(&self.engine);
                self.publish();
                let _ = reply.send(outcome);
            }
            Request::Promise(all, reply) => {
                self.engine.promise(&all, &mut self.io).await;
                self.probes.follow(&self.engine);
                self.publish();
                let _ = reply.send(());
            }
            Request::Reload(config, reply) => {
                let outcome = self.reload(*config);
                self.sources.follow(&self.engine);
                self.engine.pass(&mut self.io).await;
                self.publish();
                let _ = reply.send(outcome);
            }
        }
    }

    fn reload(&mut self, mut config: Config) -> Outcome {
        let running = &self.io.config;
        let mut warnings: Vec<String> = Vec::new();
        if (&config.state_dir, config.listen) != (&running.state_dir, running.listen) {
            (config.state_dir, config.listen) = (running.state_dir.clone(), running.listen);
            warnings.push("a new `state_dir` or `listen` takes effect only when the agent is restarted".into());
        }
        self.peers.reconfigure(&config);
        self.io.config = Arc::new(config);
        self.engine.reconfigure(self.io.config.clone());
        warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        tracing::info!("the config is reloaded");
        Outcome { changed: true, message: "the config is reloaded".into(), warnings, by: None }
    }
}
