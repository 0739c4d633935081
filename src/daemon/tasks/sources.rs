//! Runs one source for each config table, so that none can hold up the loop.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;

use tokio::runtime::{Builder, Runtime};
use tokio::sync::{Notify, watch};
use tokio_util::task::AbortOnDropHandle;

use crate::config::BackendConfig;
use crate::engine::{Engine, Snapshot};
use crate::model::{Address, BackendName, Time};
use crate::source::{Feed, FileEvents, Mailbox, Proven, SourceConfig};

struct Running {
    config: Arc<BackendConfig>,
    backends: watch::Sender<BTreeSet<BackendName>>,
    proven: watch::Sender<Proven>,
    mailbox: Arc<Mailbox>,
    _task: AbortOnDropHandle<()>,
}

pub struct Sources {
    runtime: Option<Runtime>,
    running: Vec<Running>,
    /// Rings when any source has news.
    pub bell: Arc<Notify>,
    file_events: FileEvents,
    revision: Option<u64>,
}

impl Sources {
    pub fn new() -> io::Result<Self> {
        let runtime = Builder::new_multi_thread().worker_threads(2).thread_name("source").enable_all().build()?;
        Ok(Self {
            runtime: Some(runtime),
            running: Vec::new(),
            bell: Arc::default(),
            file_events: FileEvents::default(),
            revision: None,
        })
    }

    /// Starts, stops and redirects sources as the engine's backends have changed.
    pub fn follow(&mut self, engine: &Engine) {
        if self.revision.replace(engine.revision()) == Some(engine.revision()) {
            return;
        }
        let identity = |table: &BackendConfig| (table.pattern.to_string(), table.source_key);
        let mut before: BTreeMap<_, Running> =
            self.running.drain(..).map(|running| (identity(&running.config), running)).collect();
        let mut covered: BTreeMap<_, BTreeSet<BackendName>> = BTreeMap::new();
        for backend in engine.backends.values() {
            covered.entry(identity(&backend.config)).or_default().insert(backend.name.clone());
        }
        for table in &engine.config.tables {
            let (Some(source), Some(runtime)) = (&table.source, &self.runtime) else { continue };
            let names = covered.remove(&identity(table)).unwrap_or_default();
            let running = before.remove(&identity(table)).unwrap_or_else(|| {
                let (backends, proven) = (watch::Sender::new(names.clone()), watch::Sender::default());
                let mailbox = Arc::new(Mailbox::ringing(self.bell.clone()));
                let feed = Feed {
                    config_dir: engine.config.dir.clone(),
                    backends: backends.subscribe(),
                    proven: proven.subscribe(),
                    mailbox: mailbox.clone(),
                    file_events: self.file_events.clone(),
                };
                let task = AbortOnDropHandle::new(runtime.spawn(source.clone().run(feed)));
                Running { config: table.clone(), backends, proven, mailbox, _task: task }
            });
            running.backends.send_if_modified(|known| std::mem::replace(known, names) != *known);
            self.running.push(running);
        }
    }

    pub fn deliver(&self, engine: &mut Engine, now: Time) {
        for running in &self.running {
            for (backend, news) in running.mailbox.take() {
                if running.backends.borrow().contains(&backend) {
                    engine.hear(&backend, news, now);
                }
            }
        }
    }

    /// Tells the sources with readiness gates what is proven on every replica. Returns whether a peer is awaited.
    pub fn tell_proven(&self, snapshot: &Snapshot, now: Time) -> bool {
        let mut awaited = false;
        let has_gate =
            |running: &&Running| running.config.source.as_ref().is_some_and(SourceConfig::has_readiness_gate);
        for running in self.running.iter().filter(has_gate) {
            let mut proven = Proven::new();
            for name in running.backends.borrow().iter().filter(|_| snapshot.is_connected() && snapshot.fleet.asked) {
                let Some(report) = snapshot.backends.get(name).and_then(|view| view.report.as_ref()) else { continue };
                let peers = snapshot.fleet.on(name, now);
                let everywhere = |address: &Address| {
                    let all = peers.iter().all(|peer| {
                        peer.backend.and_then(|backend| backend.get(*address)).is_some_and(|there| there.proven)
                    });
                    awaited |= !all;
                    all
                };
                let here = report.servers.iter().filter(|server| server.proven).filter_map(|server| server.address);
                proven.insert(name.clone(), here.filter(everywhere).collect());
            }
            running.proven.send_if_modified(|known| std::mem::replace(known, proven) != *known);
        }
        awaited
    }
}

impl Drop for Sources {
    /// A read or a name lookup that hangs must not keep the agent from stopping.
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}
