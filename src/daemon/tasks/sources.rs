//! Runs one source for each config table, so that none can hold up the loop.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;

use tokio::runtime::{Builder, Runtime};
use tokio::sync::{Notify, broadcast, watch};
use tokio_util::task::AbortOnDropHandle;

use super::feedback;
use crate::config::BackendConfig;
use crate::engine::{Engine, Event, Snapshot};
use crate::model::{BackendName, Time};
use crate::source::{Feed, FileEvents, Incident, Mailbox, Placeholders, SourceConfig, Standings};

/// A source that falls further behind misses the oldest.
const UNREAD_INCIDENTS: usize = 256;

struct Running {
    config: Arc<BackendConfig>,
    backends: watch::Sender<BTreeSet<BackendName>>,
    standings: watch::Sender<Standings>,
    mailbox: Arc<Mailbox>,
    _task: AbortOnDropHandle<()>,
}

pub struct Sources {
    runtime: Option<Runtime>,
    running: Vec<Running>,
    /// Rings when any source has news.
    pub bell: Arc<Notify>,
    file_events: FileEvents,
    incidents: broadcast::Sender<Incident>,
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
            incidents: broadcast::Sender::new(UNREAD_INCIDENTS),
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
                let (backends, standings) = (watch::Sender::new(names.clone()), watch::Sender::default());
                let mailbox = Arc::new(Mailbox::ringing(self.bell.clone()));
                let feed = Feed {
                    config_dir: engine.config.dir.clone(),
                    backends: backends.subscribe(),
                    standings: standings.subscribe(),
                    incidents: self.incidents.clone(),
                    placeholders: Placeholders::of_table(&table.pattern.to_string()),
                    mailbox: mailbox.clone(),
                    file_events: self.file_events.clone(),
                };
                let task = AbortOnDropHandle::new(runtime.spawn(source.clone().run(feed)));
                Running { config: table.clone(), backends, standings, mailbox, _task: task }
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

    /// Tells the sources that act on it how the servers are doing on every replica. Returns whether a peer is awaited.
    pub fn tell_standings(&self, snapshot: &Snapshot, now: Time) -> bool {
        let mut awaited = false;
        let is_told = |running: &&Running| running.config.source.as_ref().is_some_and(SourceConfig::needs_standings);
        for running in self.running.iter().filter(is_told) {
            let mut standings = Standings::new();
            for name in running.backends.borrow().iter().filter(|_| snapshot.is_connected() && snapshot.fleet.asked) {
                let Some(view) = snapshot.backends.get(name) else { continue };
                let Some(report) = &view.report else { continue };
                let (standing, awaits_peer) = feedback::standing(view, report, &snapshot.fleet.on(name, now));
                awaited |= awaits_peer;
                standings.insert(name.clone(), standing);
            }
            running.standings.send_if_modified(|known| std::mem::replace(known, standings) != *known);
        }
        awaited
    }

    /// Passes an event on to its backend's source, if that listens.
    pub fn tell(&self, event: &Event) {
        let Event::Backend(backend, event) = event else { return };
        if self.incidents.receiver_count() > 0
            && let Some(incident) = feedback::incident(backend, event)
        {
            let _ = self.incidents.send(incident);
        }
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
