//! One backend in the agent's care: what is known of it, and when it is next looked at.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::config::{BackendConfig, Pattern};
use crate::engine::backend::{Notice, Sums};
use crate::engine::fault::LoggedFault;
use crate::engine::saved::store::SavedBackend;
use crate::engine::view::{BackendView, Fleet, SourceView};
use crate::haproxy::ServerPath;
use crate::model::{Address, Backend, BackendName, Listing, Origin, Peers, Strategy, Time};
use crate::plan::{self, EarlyDrains, Facts, Memory, Pace, Plan, Report, ServerReport, Wanted};
use crate::source::{Answer, News};

/// Backends at rest are read on this beat, so that they share passes however their changes have spread them out.
const REST_BEAT: Duration = Duration::from_secs(1);
/// And those in motion on this one, when they are many.
const WATCH_BEAT: Duration = Duration::from_millis(100);
const LONGEST_REST: Duration = Duration::from_secs(5);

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
    pub memory: Memory,
    /// The last good answer, with the digest of its source.
    pub answer: Option<(u64, Arc<Listing>)>,
    /// The source says that this backend is none of its business.
    pub foreign: bool,
    pub missing: bool,
    /// If it is missing, the backend that may have been meant.
    pub nearest: Option<BackendName>,
    source_error: LoggedFault,
    answered_at: Option<Time>,
    /// When the source's latest change came, until HAProxy has been told.
    pub changed_at: Option<Instant>,
    pub probed: BTreeMap<Address, bool>,
    /// The latest report, and the latest that has been published and logged.
    pub report: Option<Arc<Report>>,
    pub shown: Option<Arc<Report>>,
    pub warnings: Vec<Notice>,
    /// Why its drains cannot end, when old workers have long been out of sight.
    pub old_workers_lost: Option<String>,
    pub removed: Arc<VecDeque<ServerReport>>,
    pub trackers: Arc<Vec<(ServerPath, ServerPath)>>,
    /// Another tool has written `disabled` on a server's line.
    overruled: bool,
    pub size: usize,
    /// Of a large backend: its latest reading, if no step has followed that.
    pub settled_reading: Option<Arc<Backend>>,
    pub due_at: Time,
    pub depth: Depth,
    pub looked_at: Time,
    /// The newest ticket that asks for a look, and the newest that has had one.
    pub tickets: (u64, u64),
    /// How many passes in a row have ended with steps still to take.
    pub restless: u32,
    pub filled: bool,
}

impl ManagedBackend {
    pub fn new(name: BackendName, config: Arc<BackendConfig>, saved: &SavedBackend) -> Self {
        Self {
            answer: saved.answer.clone().filter(|(source, _)| *source == config.source_key && config.source.is_some()),
            memory: saved.memory(),
            name,
            config,
            foreign: false,
            missing: false,
            nearest: None,
            source_error: LoggedFault::default(),
            answered_at: None,
            changed_at: None,
            probed: BTreeMap::new(),
            report: None,
            shown: None,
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
            tickets: (0, 0),
            restless: 0,
            filled: false,
        }
    }

    pub fn reconfigure(&mut self, config: &Arc<BackendConfig>) {
        if config.source_key != self.config.source_key {
            (self.answer, self.answered_at, self.foreign) = (None, None, false);
            self.source_error.end();
        }
        self.config = config.clone();
    }

    pub fn is_active(&self) -> bool {
        !self.missing && !self.foreign
    }

    /// A glob matched it, and its source has not claimed it.
    pub fn is_hidden(&self) -> bool {
        self.foreign && matches!(self.config.pattern, Pattern::Glob(_))
    }

    pub fn hear(&mut self, news: News, now: Time) {
        let backend = &self.name;
        if news.confirmed || news.answer.is_some() {
            self.answered_at = Some(now);
        }
        match &news.error {
            Some(error) if self.source_error.begin(&error.to_string()) => {
                let meanwhile =
                    if self.answer.is_some() { "its last answer stays in force" } else { "nothing is changed" };
                tracing::error!(%backend, "the source fails, and {meanwhile}: {error}");
            }
            None if self.source_error.end() => tracing::info!(%backend, "the source answers again"),
            _ => {}
        }
        match news.answer {
            Some((Answer::Listed(listing), at)) if self.listing().is_none_or(|known| **known != listing) => {
                self.changed_at = self.changed_at.or(self.answer.is_some().then_some(at));
                (self.answer, self.foreign) = (Some((self.config.source_key, Arc::new(listing))), false);
                self.due_at = now;
                if self.depth != Depth::All {
                    self.depth = Depth::Quick;
                }
            }
            Some((Answer::Foreign, _)) => {
                (self.answer, self.report, self.shown, self.foreign) = (None, None, None, true)
            }
            _ => {}
        }
    }

    /// Its source, if it has one, has answered or failed since the agent started.
    pub fn has_heard(&self) -> bool {
        self.config.source.is_none() || self.answered_at.is_some() || self.source_error.get().is_some()
    }

    pub fn listing(&self) -> Option<&Arc<Listing>> {
        self.answer.as_ref().map(|(_, listing)| listing)
    }

    pub fn plan(&mut self, backend: &Backend, generation: u64, fleet: &Fleet, now: Time) -> Plan {
        let mut memory = std::mem::take(&mut self.memory);
        let plan = self.with_facts(backend, generation, fleet, now, |facts| plan::plan(facts, &mut memory));
        self.memory = memory;
        self.probed.retain(|address, _| plan.report.probes.contains_key(address));
        self.size = backend.servers.len();
        self.overruled = self.config.source.as_ref().is_some_and(|source| source.implies_declared())
            && backend.servers.iter().any(|server| server.disabled_in_config && server.origin == Origin::Declared);
        plan
    }

    /// Its source's change is waiting, and it has a reading that is no older than it would be at rest.
    pub fn may_drain_early(&self, now: Time) -> bool {
        let recent = self.settled_reading.is_some() && now.since(self.looked_at) <= LONGEST_REST + REST_BEAT;
        // In a rollout a drain also depends on counters, and on which version each usable server is of.
        recent && self.depth == Depth::Quick && self.config.policy.strategy == Strategy::Rolling
    }

    pub fn early_drains(&self, generation: u64, fleet: &Fleet, now: Time) -> Option<EarlyDrains> {
        let backend = self.settled_reading.as_ref()?;
        self.with_facts(backend, generation, fleet, now, |facts| plan::early_drains(facts, &self.memory))
    }

    fn with_facts<T>(
        &self,
        backend: &Backend,
        generation: u64,
        fleet: &Fleet,
        now: Time,
        decide: impl FnOnce(&Facts<'_>) -> T,
    ) -> T {
        let wanted = match &self.answer {
            Some((_, listing)) => Wanted::Listed(listing),
            None if self.config.source.is_some() => Wanted::Unknown,
            None => Wanted::Declared,
        };
        let peers = fleet.on(&self.name, now);
        let peers = if fleet.asked { Peers::Known(&peers) } else { Peers::NotAskedYet };
        decide(&Facts { now, generation, policy: &self.config.policy, backend, wanted, probed: &self.probed, peers })
    }

    /// A server may have entered service since its queue was last looked at, perhaps in an earlier run of the agent.
    pub fn may_have_stuck_queue(&self) -> bool {
        self.depth == Depth::All || self.report.as_ref().is_none_or(|report| report.pace != Pace::Rest)
    }

    /// The shortest time between two looks. It grows with the backend, which bounds their share of HAProxy's time.
    pub fn least_interval(&self) -> Duration {
        least_interval(self.size)
    }

    /// The pace also follows `all` backends, so that many small ones cost no more than a large one.
    pub fn schedule(&mut self, now: Time, all: Sums) {
        let least = self.least_interval();
        let (pace, wake_at) =
            self.report.as_ref().map_or((Pace::Rest, Time::NEVER), |report| (report.pace, report.wake_at));
        let next_look = match pace {
            _ if self.restless > 0 => now + (Duration::from_millis(2) * self.restless.min(500)).max(least / 10),
            Pace::Hurry(waited) => now + (waited / 20).min(Duration::from_millis(250)).max(least),
            Pace::Watch => match (5 * least_interval(all.servers_in_motion)).min(REST_BEAT) {
                shared if shared > 5 * least => (now + shared).rounded_down_to(WATCH_BEAT),
                _ => now + 5 * least,
            },
            Pace::Rest => {
                let rest = times(Duration::from_millis(4), all.servers).clamp(REST_BEAT, LONGEST_REST);
                (now + rest).rounded_down_to(REST_BEAT)
            }
        };
        (self.due_at, self.depth) = (wake_at.min(next_look), Depth::Watched);
    }

    pub fn current_warnings(&self) -> Vec<Notice> {
        let listed = self
            .listing()
            .and_then(|listing| Some(Notice::Listed { text: listing.warning.clone()?, topic: listing.warning_topic }));
        let found = [
            self.missing.then(|| Notice::Missing { nearest: self.nearest.clone() }),
            (self.foreign && !self.is_hidden()).then_some(Notice::Foreign),
            self.overruled.then_some(Notice::Overruled),
            listed,
            self.old_workers_lost.clone().map(|why| Notice::OldWorkersLost { why }),
        ];
        let planned = self.report.iter().flat_map(|report| &report.warnings).cloned().map(Notice::Planned);
        found.into_iter().flatten().chain(planned).collect()
    }

    pub fn view(&self) -> BackendView {
        let source = self.config.source.as_ref().map(|source| SourceView {
            kind: source.kind(),
            error: self.source_error.get().cloned(),
            answered_at: self.answered_at,
        });
        BackendView {
            report: self.shown.clone(),
            missing: self.missing || self.foreign,
            source,
            listing: self.listing().cloned(),
            warnings: self.warnings.iter().map(ToString::to_string).collect(),
            removed: self.removed.clone(),
            trackers: self.trackers.clone(),
            looked_at: self.looked_at,
            ticket: self.tickets.1,
        }
    }
}

fn least_interval(servers: usize) -> Duration {
    times(Duration::from_micros(40), servers).max(Duration::from_millis(20))
}

pub fn times(span: Duration, count: usize) -> Duration {
    span * u32::try_from(count).unwrap_or(u32::MAX)
}
