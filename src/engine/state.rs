//! All that the engine holds, what it hears between passes, and what it shows after one.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use super::backend::managed::{Depth, ManagedBackend};
use super::backend::set::Backends;
use super::census::Census;
use super::contact::Contact;
use super::event::{BackendEvent, Event, Events, Fault};
use super::faults::Faults;
use super::io::Io;
use super::old_workers::{Answer, Inquiry, OldWorkers, Question};
use super::saved::format::{Loaded, Overall, SavedBackend};
use super::saved::reload_files::{Context, ReloadFiles};
use super::saved::store::Store;
use super::view::{BackendView, Fleet, Snapshot};
use crate::config::{Config, Pattern};
use crate::haproxy::{Catalog, Info, Loader, Routes, ServerPath};
use crate::model::{Address, Backend, BackendName, Declarations, Destination, Probe, Strategy, Time, Word};
use crate::source::News;

/// How often the files for a reload are compared with what they should hold.
const FILE_CHECK: Duration = Duration::from_secs(2);
/// Finding the name that may have been meant takes a walk over all of HAProxy's backends.
const MOST_SUGGESTIONS: usize = 20;

pub struct Engine {
    pub config: Arc<Config>,
    pub backends: Backends,
    pub store: Store,
    pub catalog: Catalog,
    pub(super) contact: Contact,
    pub(super) declarations: Arc<Declarations>,
    /// The generation in which edits of ports were last carried out.
    pub(super) ports_checked_in: u64,
    pub(super) files: ReloadFiles,
    /// The latest reading of each backend whose lines in `files` are yet to be brought up to date.
    pub(super) pending_reload_files: BTreeMap<BackendName, Arc<Backend>>,
    pub(super) files_checked_at: Time,
    /// `socket` is the master socket.
    pub(super) through_master: bool,
    pub(super) watches_haproxy_cfg: bool,
    pub(super) old_workers: Inquiry,
    /// The backends with a drain that lacks only their answer.
    pub(super) waiting_for_old_workers: BTreeSet<BackendName>,
    pub(super) census: Census,
    pub fleet: Arc<Fleet>,
    /// The number of this run, in the stamps of its orders.
    pub(super) instance: u64,
    pub(super) orders_reviewed_at: Time,
    pub(super) events: Events,
    faults: Faults,
    pub(super) started_at: Time,
    pub(super) ready: bool,
    /// Shared with the latest snapshot, and copied only if that is still in use when a view changes.
    pub(super) views: Arc<BTreeMap<BackendName, Arc<BackendView>>>,
    /// The backends whose view is out of date.
    pub(super) touched: BTreeSet<BackendName>,
    /// Changes whenever the set of backends or their tables do.
    pub(super) revision: u64,
    /// Whoever wants a fresh look draws a ticket, and waits for a view that carries it. This is the newest one.
    pub(super) ticket: u64,
    /// The newest ticket that has had its look.
    pub(super) looked_ticket: u64,
    /// The backends that have had a look for a ticket, while old workers or other backends have not.
    pub(super) ahead: BTreeSet<BackendName>,
    /// The highest ticket that a view could carry in the latest snapshot.
    pub(super) shown_ticket: u64,
    pub(super) unmanaged: Arc<Vec<(ServerPath, Destination)>>,
}

impl Engine {
    pub fn new(config: Arc<Config>, mut saved: Loaded, instance: u64, now: Time) -> Self {
        saved.overall.is_newcomer |= !config.peers.is_empty() && (saved.backends.is_empty() || saved.problem.is_some());
        let mut engine = Self {
            fleet: Arc::new(Fleet { asked: config.peers.is_empty(), peers: Vec::new() }),
            config,
            backends: Backends::default(),
            store: Store::new(saved),
            catalog: Catalog::default(),
            contact: Contact::default(),
            declarations: Arc::default(),
            ports_checked_in: 0,
            files: ReloadFiles::default(),
            pending_reload_files: BTreeMap::new(),
            files_checked_at: Time(0),
            through_master: false,
            watches_haproxy_cfg: false,
            old_workers: Inquiry::new(),
            waiting_for_old_workers: BTreeSet::new(),
            census: Census::default(),
            instance,
            orders_reviewed_at: Time(0),
            events: Events::default(),
            faults: Faults::default(),
            started_at: now,
            ready: false,
            views: Arc::default(),
            touched: BTreeSet::new(),
            revision: 0,
            ticket: 0,
            looked_ticket: 0,
            ahead: BTreeSet::new(),
            shown_ticket: 0,
            unmanaged: Arc::default(),
        };
        engine.ports_checked_in = engine.store.overall().generation;
        engine.sync_backends();
        engine
    }

    pub fn reconfigure(&mut self, config: Arc<Config>) {
        if config.peers != self.config.peers {
            self.fleet = Arc::new(Fleet { asked: config.peers.is_empty(), peers: Vec::new() });
        }
        self.config = config;
        self.contact.try_again();
        self.sync_backends();
    }

    /// Brings the set of managed backends in line with the config and with what HAProxy has.
    pub(super) fn sync_backends(&mut self) {
        let named = self.config.tables.iter().filter_map(|table| match &table.pattern {
            Pattern::Name(name) => Some(name),
            Pattern::Glob(_) => None,
        });
        let known = self.contact.has_catalog();
        let mut before = std::mem::take(&mut self.backends);
        let mut missing = 0;
        for name in named.chain(self.catalog.backends.keys()).collect::<BTreeSet<_>>() {
            let Some(table) = self.config.table_for(name) else { continue };
            let mut backend = before.remove(name).unwrap_or_else(|| {
                let mut fresh = SavedBackend::default();
                let Overall { paused, orders, .. } = self.store.overall();
                let by_fleet = orders.pause_of(Some(name)).map(|order| order.word == Word::Pause);
                fresh.state.paused = by_fleet.unwrap_or(*paused);
                fresh.state.catches_up = by_fleet == Some(true);
                let saved = self.store.claim(name).unwrap_or(fresh);
                let mut backend = ManagedBackend::new(name.clone(), table.clone(), saved);
                backend.asked_ticket = self.ticket;
                backend
            });
            backend.reconfigure(table);
            backend.missing = known && !self.catalog.backends.contains_key(name);
            if backend.missing {
                backend.report = None;
                missing += 1;
                let distance = |other: &&BackendName| strsim::damerau_levenshtein(name.as_str(), other.as_str());
                let nearest = || self.catalog.backends.keys().min_by_key(distance).cloned();
                backend.nearest = if missing <= MOST_SUGGESTIONS { nearest() } else { None };
            }
            backend.trackers = Arc::new(self.catalog.trackers_in(name));
            backend.due_at = Time(0);
            backend.depth = Depth::All;
            backend.settled_reading = None;
            self.backends.insert(backend);
        }
        for backend in before.values() {
            self.store.release(backend.current());
            self.events.push_for(&backend.name, BackendEvent::Dropped);
        }
        if known {
            self.store.forget_others();
        }
        self.files.keep_only(|name| self.backends.get(name).is_some_and(ManagedBackend::is_active));
        self.list_unmanaged_servers();
        self.views = Arc::default();
        self.touched = self.backends.values().map(|backend| backend.name.clone()).collect();
        self.revision += 1;
    }

    pub fn hear(&mut self, backend: &BackendName, news: News, now: Time) {
        if let Some(mut managed) = self.backends.get_mut(backend) {
            let known = managed.listing().cloned();
            managed.hear(news, &mut self.events, now);
            // The tool that writes haproxy.cfg has the same news, and its reload may add servers that are not ready.
            let follows_writer = managed.config.source.as_ref().is_some_and(|source| source.implies_declared());
            if follows_writer && known.is_some() && known.as_ref() != managed.listing() {
                self.contact.expect_reload(now);
            }
            self.touched.insert(backend.clone());
        }
    }

    pub fn hear_probe(&mut self, backend: &BackendName, address: Address, probe: &Probe, passed: bool, now: Time) {
        let Some(mut managed) = self.backends.get_mut(backend) else { return };
        let asked = managed.report.as_ref().is_some_and(|report| report.probes.get(&address) == Some(probe));
        if asked && managed.probed.insert(address, passed) != Some(passed) {
            managed.due_at = managed.due_at.min(now);
        }
    }

    pub fn hear_peers(&mut self, fleet: Arc<Fleet>, now: Time) {
        let first = fleet.asked && !self.fleet.asked;
        self.fleet = fleet;
        self.hear_orders(now);
        let is_starting = !self.ready;
        self.backends.change_all(|backend| {
            if first || (is_starting && !backend.filled) || backend.policy.strategy != Strategy::Rolling {
                backend.due_at = backend.due_at.min(now);
            }
        });
    }

    /// A reload has begun, or may have.
    pub fn expect_reload(&mut self, now: Time) {
        self.contact.expect_reload(now);
        if self.is_in_motion() {
            self.backends.change_all(|backend| {
                if backend.report.as_ref().is_some_and(|report| report.oldest_drain.is_some()) {
                    backend.due_at = backend.due_at.min(now);
                }
            });
        }
    }

    /// The question to put next, if there is one. Whoever takes it owes [`Self::hear_old_workers`] the answer.
    pub fn ask_about_old_workers(&mut self, now: Time) -> Option<Question> {
        let current = self.contact.process()?;
        let earlier = &self.store.overall().earlier_pids;
        let mut question = self.old_workers.take_question(current.pid, earlier, self.looked_ticket, now)?;
        question.closes_after_response = current.version.release >= (2, 4) && self.declarations.closes_idle_connections;
        Some(question)
    }

    pub fn hear_old_workers(&mut self, question: &Question, answer: Answer, now: Time) {
        let Some(workers) = self.old_workers.hear(question, answer, now) else { return };
        self.store.note_overall(|overall| match workers {
            OldWorkers::Gone => overall.earlier_pids.clear(),
            OldWorkers::Running(pids) => overall.earlier_pids.clone_from(pids),
            OldWorkers::Holding(_)
            | OldWorkers::Starting(_)
            | OldWorkers::Unseen { .. }
            | OldWorkers::Unreachable(_) => {}
        });
        for name in std::mem::take(&mut self.waiting_for_old_workers) {
            if let Some(mut backend) = self.backends.get_mut(&name) {
                backend.due_at = backend.due_at.min(now);
            }
        }
    }

    /// They are to be asked in another way, so earlier answers no longer count.
    pub fn doubt_old_workers(&mut self, now: Time) {
        self.old_workers.start_over(self.store.overall().generation, now);
    }

    pub(super) fn has_master(&self) -> bool {
        self.through_master || self.config.master_socket.is_some()
    }

    fn routes(&self) -> Routes {
        let socket = self.config.socket.clone();
        let master = self.config.master_socket.clone().or(self.through_master.then(|| socket.clone()));
        Routes { socket, master, relayed: self.process().map(|process| process.pid).filter(|_| self.through_master) }
    }

    /// Asks for a fresh look at some backends, or at all. Their views will carry `ticket` once it has been had.
    pub fn look(&mut self, names: Option<&[BackendName]>, all_counters: bool, ticket: u64) {
        self.ticket = self.ticket.max(ticket);
        let ask = |backend: &mut ManagedBackend| {
            backend.asked_ticket = backend.asked_ticket.max(ticket);
            backend.due_at = backend.due_at.min(backend.looked_at + backend.least_interval());
            if all_counters {
                backend.depth = Depth::All;
            }
        };
        let Some(names) = names else { return self.backends.change_all(ask) };
        for name in names {
            self.backends.get_mut(name).into_iter().for_each(|mut backend| ask(&mut backend));
        }
    }

    /// When the next pass is due, unless something is heard before.
    pub fn wake_at(&self) -> Time {
        let beside_backends = self.old_workers.wake_at().min(self.census.due_at(self.looked_ticket));
        self.contact.wake_at(self.backends.next_due_at().min(beside_backends), self.fears_unseen_reload())
    }

    /// A reload would come unannounced, and might leave something to be put right.
    pub(super) fn fears_unseen_reload(&self) -> bool {
        let sums = self.backends.sums();
        let slots_kept = sums.of_slots == 0 || self.config.server_state_file.is_some();
        let is_announced = self.has_master() || self.watches_haproxy_cfg;
        !is_announced && (sums.exposed > 0 || !slots_kept || self.files.fault.is_some())
    }

    /// Whether anything is under way that a peer's answer could move on.
    pub fn is_in_motion(&self) -> bool {
        self.backends.sums().in_motion > 0
    }

    pub fn probes(&self) -> impl Iterator<Item = (&BackendName, Address, &Probe)> {
        let reports = self.backends.probing().filter_map(|backend| Some((&backend.name, backend.report.as_ref()?)));
        reports.flat_map(|(name, report)| report.probes.iter().map(move |(address, probe)| (name, *address, probe)))
    }

    /// Reads the backends that are due, and takes steps until none is left to take.
    pub async fn pass(&mut self, io: &mut impl Io) {
        if self.contact.has_catalog() {
            self.old_workers.review(io.now());
        }
        let outcome = self.converge(io).await;
        io.hang_up();
        let now = io.now();
        if let Err(error) = outcome {
            self.events.push(Event::PassFailed);
            self.contact.lose(error, &self.config, now);
        }
        if now.since(self.files_checked_at) >= FILE_CHECK {
            self.files_checked_at = now;
            self.files.doubt();
        }
        self.write_files(io);
        self.review_orders(now);
        self.store.tidy(self.backends.values().map(ManagedBackend::current), io);
    }

    pub(super) fn write_files(&mut self, io: &mut impl Io) {
        for (name, backend) in std::mem::take(&mut self.pending_reload_files) {
            if let Some((managed, Some(report))) = self.backends.get(&name).map(|it| (it, &it.report))
                && let Some(process) = self.contact.process()
            {
                let context = Context {
                    id: self.catalog.backends.get(&name).map_or(0, |proxy| proxy.id),
                    declared: self.declarations.backends.get(&name),
                    loader: Loader { version: &process.version, warnings: self.declarations.warnings },
                };
                self.files.update(&self.config, managed, context, &backend, report);
            }
        }
        let read = self.backends.sums().unread == 0;
        self.files.write(&self.config, self.contact.has_catalog() && read, io);
    }

    /// What is known now. New warnings become events.
    pub fn snapshot(&mut self, now: Time) -> Snapshot {
        let ticket = self.old_workers.ticket().min(self.census.ticket);
        if std::mem::replace(&mut self.shown_ticket, ticket) != ticket {
            self.touched.append(&mut self.ahead);
        }
        for name in std::mem::take(&mut self.touched) {
            let Some(mut backend) = self.backends.get_mut(&name) else { continue };
            backend.review_warnings(&mut self.events);
            if backend.is_hidden() {
                Arc::make_mut(&mut self.views).remove(&name);
            } else {
                let mut view = backend.view();
                if view.ticket > self.old_workers.answered_ticket().min(self.census.ticket) {
                    self.ahead.insert(name.clone());
                }
                view.ticket = view.ticket.min(ticket);
                Arc::make_mut(&mut self.views).insert(name, Arc::new(view));
            }
        }
        let filled = self.contact.has_catalog() && self.backends.sums().unfilled == 0;
        let Overall { orders, is_newcomer, .. } = self.store.overall().clone();
        self.ready |= (filled && !is_newcomer) || self.is_past_startup(now);
        Snapshot {
            taken_at: now,
            process: self.contact.process().cloned(),
            socket_error: self.contact.error(&self.config),
            old_workers: self.old_workers.shown(),
            routes: self.routes(),
            backends: self.views.clone(),
            unmanaged: self.unmanaged.clone(),
            declarations: self.declarations.clone(),
            ready: self.ready,
            keeps_reload_files: self.files.are_kept(),
            files_error: self.files.fault.clone(),
            state_error: self.store.fault.clone(),
            fleet: self.fleet.clone(),
            orders,
            is_newcomer,
            config: self.config.clone(),
        }
    }

    pub(super) fn is_past_startup(&self, now: Time) -> bool {
        now.since(self.started_at) >= self.config.startup_timeout
    }

    /// What has happened since the last call, oldest first.
    pub fn take_events(&mut self) -> Vec<Event> {
        for (fault, present) in [
            (Fault::Socket, &self.contact.fault),
            (Fault::OldWorkers, &self.old_workers.fault),
            (Fault::State, &self.store.fault),
            (Fault::ReloadFiles, &self.files.fault),
        ] {
            self.faults.follow(fault, present.as_ref()).into_iter().for_each(|event| self.events.push(event));
        }
        self.events.take()
    }

    pub fn process(&self) -> Option<&Info> {
        self.contact.process()
    }

    pub fn revision(&self) -> u64 {
        self.revision
    }
}
