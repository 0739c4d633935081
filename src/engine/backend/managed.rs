//! One backend in the agent's care: what is known of it, and when it is next looked at.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Instant;

use super::notice::Notice;
use crate::config::{BackendConfig, Pattern};
use crate::engine::event::{BackendEvent, Events};
use crate::engine::saved::format::{Overall, SavedBackend, SourceAnswer};
use crate::engine::saved::store::Current;
use crate::engine::view::{BackendView, Fleet, SourceView};
use crate::haproxy::ServerPath;
use crate::model::{Address, Backend, BackendName, Label, Listing, Origin, Peers, Policy, Strategy, Time};
use crate::plan::{self, Arrival, EarlyDrains, Facts, Memory, Motion, Plan, Report, ServerReport, Wanted};
use crate::source::{Answer, News, SourceConfig, SourceError};

/// How much of `show stat` a look reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Depth {
    /// None: a source's change is waiting.
    Quick,
    Watched,
    All,
}

#[derive(Debug)]
pub struct ManagedBackend {
    pub name: BackendName,
    pub config: Arc<BackendConfig>,
    /// That of `config`, as the source's answer changes it.
    pub policy: Policy,
    bad_annotations: Vec<Label>,
    pub memory: Memory,
    pub answer: Option<SourceAnswer>,
    /// The source says that this backend is none of its business.
    pub foreign: bool,
    pub missing: bool,
    /// If it is missing, the backend that may have been meant.
    pub nearest: Option<BackendName>,
    pub(super) source_error: Option<SourceError>,
    answered_at: Option<Time>,
    /// When the source's latest change came, until HAProxy has been told.
    pub changed_at: Option<Instant>,
    pub probed: BTreeMap<Address, bool>,
    pub report: Option<Arc<Report>>,
    pub warnings: Vec<Notice>,
    /// Why its drains cannot end, when old workers have long been out of sight.
    pub old_workers_lost: Option<String>,
    pub removed: Arc<VecDeque<ServerReport>>,
    pub trackers: Arc<Vec<(ServerPath, ServerPath)>>,
    /// Another tool has written `disabled` on a server's line.
    overruled: bool,
    pub size: usize,
    /// If it suits early drains: its latest reading, if no step has followed that.
    pub settled_reading: Option<Arc<Backend>>,
    pub due_at: Time,
    pub depth: Depth,
    pub looked_at: Time,
    /// The newest ticket that asks for a look.
    pub asked_ticket: u64,
    /// The newest ticket that has had one.
    pub looked_ticket: u64,
    /// How many passes in a row have ended with steps still to take.
    pub restless: u32,
    pub filled: bool,
    /// The agent is new in its fleet, and has heard orders for this backend that it has yet to plan with.
    pub meets_orders: bool,
    pub motion: Motion,
    /// When its own row was last read. Absent when the next look has to.
    pub counted_at: Option<Time>,
}

impl ManagedBackend {
    pub fn new(name: BackendName, config: Arc<BackendConfig>, saved: SavedBackend) -> Self {
        let mut backend = Self {
            policy: config.policy.clone(),
            bad_annotations: Vec::new(),
            answer: saved.answer.filter(|(source, _)| *source == config.source_key && config.source.is_some()),
            memory: Memory::restore(saved.state, saved.records),
            name,
            config,
            foreign: false,
            missing: false,
            nearest: None,
            source_error: None,
            answered_at: None,
            changed_at: None,
            probed: BTreeMap::new(),
            report: None,
            warnings: Vec::new(),
            old_workers_lost: None,
            removed: Arc::default(),
            trackers: Arc::default(),
            overruled: false,
            size: 0,
            settled_reading: None,
            due_at: Time(0),
            depth: Depth::All,
            looked_at: Time(0),
            asked_ticket: 0,
            looked_ticket: 0,
            restless: 0,
            filled: false,
            meets_orders: false,
            motion: Motion::Rest,
            counted_at: None,
        };
        backend.review_policy();
        backend
    }

    pub fn reconfigure(&mut self, config: &Arc<BackendConfig>) {
        if config.source_key != self.config.source_key {
            self.answer = None;
            self.answered_at = None;
            self.foreign = false;
            self.source_error = None;
        }
        self.config = config.clone();
        self.review_policy();
    }

    fn review_policy(&mut self) {
        let hints = self.listing().map(|listing| listing.hints.clone()).unwrap_or_default();
        let (policy, bad_annotations) = self.config.annotated(&hints.annotations);
        let policy = if hints.has_ended { policy.at_the_end() } else { policy };
        if policy != self.policy {
            (self.settled_reading, self.depth) = (None, Depth::All);
        }
        (self.policy, self.bad_annotations) = (policy, bad_annotations);
    }

    /// All that is saved of it.
    pub fn current(&self) -> Current<'_> {
        Current { name: &self.name, memory: &self.memory, answer: self.answer.as_ref() }
    }

    pub fn is_active(&self) -> bool {
        !self.missing && !self.foreign
    }

    /// A glob matched it, and its source has not claimed it.
    pub fn is_hidden(&self) -> bool {
        self.foreign && matches!(self.config.pattern, Pattern::Glob(_))
    }

    pub fn hear(&mut self, news: News, events: &mut Events, now: Time) {
        if news.confirmed || news.answer.is_some() {
            self.answered_at = Some(now);
        }
        if news.error != self.source_error {
            let has_earlier_answer = self.answer.is_some();
            let failed = news
                .error
                .as_ref()
                .map(|error| BackendEvent::SourceFailed { error: error.to_string(), has_earlier_answer });
            events.push_for(&self.name, failed.unwrap_or(BackendEvent::SourceRecovered));
            self.source_error = news.error;
            if !self.filled {
                self.due_at = self.due_at.min(now);
            }
        }
        match news.answer {
            Some((Answer::Listed(listing), at)) if self.listing().is_none_or(|known| **known != listing) => {
                self.changed_at = self.changed_at.or(self.answer.is_some().then_some(at));
                self.answer = Some((self.config.source_key, Arc::new(listing)));
                self.foreign = false;
                self.due_at = now;
                if self.depth != Depth::All {
                    self.depth = Depth::Quick;
                }
                self.review_policy();
            }
            Some((Answer::Foreign, _)) => {
                self.answer = None;
                self.report = None;
                self.foreign = true;
            }
            _ => {}
        }
    }

    /// Its source, if it has one, has answered or failed since the agent started.
    pub fn has_heard(&self) -> bool {
        self.config.source.is_none() || self.answered_at.is_some() || self.source_error.is_some()
    }

    pub fn listing(&self) -> Option<&Arc<Listing>> {
        self.answer.as_ref().map(|(_, listing)| listing)
    }

    pub fn plan(&mut self, backend: &Backend, overall: &Overall, fleet: &Fleet, now: Time) -> Plan {
        let mut memory = std::mem::take(&mut self.memory);
        let plan = self.with_facts(backend, overall, fleet, memory.state.catches_up, now, |facts| {
            let plan = plan::plan(facts, &mut memory);
            memory.state.catches_up &= facts.arrival != Arrival::CatchesUp || !plan::has_caught_up(&plan.report);
            plan
        });
        self.memory = memory;
        self.meets_orders &= !plan.report.answered;
        self.probed.retain(|address, _| plan.report.probes.contains_key(address));
        self.size = backend.servers.len();
        self.overruled = self.config.source.as_ref().is_some_and(|source| source.implies_declared())
            && backend.servers.iter().any(|server| server.disabled_in_config && server.origin == Origin::Declared);
        plan
    }

    pub fn early_drains(&self, overall: &Overall, fleet: &Fleet, now: Time) -> Option<EarlyDrains> {
        let backend = self.settled_reading.as_ref()?;
        self.with_facts(backend, overall, fleet, false, now, |facts| plan::early_drains(facts, &self.memory))
    }

    fn with_facts<T>(
        &self,
        backend: &Backend,
        overall: &Overall,
        fleet: &Fleet,
        catches_up: bool,
        now: Time,
        decide: impl FnOnce(&Facts<'_>) -> T,
    ) -> T {
        let peers = fleet.on(&self.name, now);
        let peers = if fleet.asked { Peers::Known(&peers) } else { Peers::NotAskedYet };
        let (listing, has_source) = (self.listing().map(Arc::as_ref), self.config.source.is_some());
        let mirrored = if catches_up && has_source { plan::listing_of_peers(peers, listing) } else { None };
        let arrival = if overall.is_newcomer && !fleet.asked {
            Arrival::AwaitsOrders
        } else if catches_up && (mirrored.is_some() || !has_source) {
            Arrival::CatchesUp
        } else if self.meets_orders {
            Arrival::MeetsOrders
        } else {
            Arrival::Over
        };
        let wanted = match mirrored.as_ref().or(listing) {
            Some(listing) => Wanted::Listed(listing),
            None if has_source => Wanted::Unknown,
            None => Wanted::Declared,
        };
        let (generation, orders) = (overall.generation, overall.orders.for_servers_of(&self.name));
        let (policy, probed) = (&self.policy, &self.probed);
        decide(&Facts { now, generation, policy, backend, wanted, probed, peers, orders, arrival })
    }

    pub fn current_warnings(&self) -> Vec<Notice> {
        let listed = self
            .listing()
            .and_then(|listing| Some(Notice::Listed { text: listing.warning.clone()?, topic: listing.warning_topic }));
        let hazard = self.listing().filter(|_| self.policy.strategy == Strategy::Canary);
        let hazard = hazard.and_then(|listing| listing.rollback_hazard.clone());
        let found = [
            self.missing.then(|| Notice::Missing { nearest: self.nearest.clone() }),
            (self.foreign && !self.is_hidden()).then_some(Notice::Foreign),
            self.config
                .source
                .as_ref()
                .filter(|_| self.overruled)
                .and_then(SourceConfig::cure_for_disabled_server)
                .map(Notice::Overruled),
            listed,
            hazard.map(|text| Notice::Listed { text, topic: None }),
            (self.source_error.is_some() && self.answer.is_none() && self.is_active()).then_some(Notice::NoAnswer),
            self.old_workers_lost.clone().map(|why| Notice::OldWorkersLost { why }),
        ];
        let planned = self.report.iter().flat_map(|report| &report.warnings).cloned().map(Notice::Planned);
        let annotations = self.bad_annotations.iter().cloned().map(Notice::BadAnnotation);
        found.into_iter().flatten().chain(annotations).chain(planned).collect()
    }

    pub fn view(&self) -> BackendView {
        let source = self.config.source.as_ref().map(|source| SourceView {
            kind: source.kind(),
            error: self.source_error.as_ref().map(ToString::to_string),
            knows_no_service: self.source_error.as_ref().is_some_and(SourceError::is_absence),
            answered_at: self.answered_at,
        });
        BackendView {
            report: self.report.clone(),
            missing: self.missing || self.foreign,
            source,
            listing: self.listing().cloned(),
            warnings: self.warnings.iter().map(ToString::to_string).collect(),
            blocked: self.warnings.iter().any(Notice::blocks),
            removed: self.removed.clone(),
            trackers: self.trackers.clone(),
            looked_at: self.looked_at,
            ticket: self.looked_ticket,
        }
    }
}
