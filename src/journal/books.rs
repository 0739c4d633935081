//! The history, the receipts and the deploys under way, with their files.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use memchr::memmem;
use serde::{Deserialize, Serialize};

use super::deploy::{Deploy, Moment, Tracker};
use super::entry::Entry;
use super::log_file::{self, LogFile};
use super::receipt::Receipt;
use crate::engine::{BackendEvent, Event};
use crate::model::{BackendName, Label};

const HISTORY_FILE: u64 = 2 << 20;
const RECEIPTS_FILE: u64 = 1 << 20;

/// The document of `/v1/history`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct History {
    /// Oldest first.
    pub events: Vec<Entry>,
    pub warnings: Vec<Label>,
}

/// How soon the deploys under way have to be saved.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Unsaved {
    Nothing,
    /// HAProxy has them too, unless it is reloaded while the agent is away.
    Counts,
    Events,
}

pub struct Books {
    history: LogFile,
    receipts: LogFile,
    deploys_path: PathBuf,
    trackers: BTreeMap<BackendName, Tracker>,
    pub(super) unsaved: Unsaved,
    /// Rises with every event of the history.
    pub revision: u64,
}

impl Books {
    pub(super) fn open(dir: &Path) -> Self {
        let deploys_path = dir.join("deploys.jsonl");
        let resume = |deploy: Deploy| (deploy.receipt.backend.clone(), Tracker::resuming(deploy));
        Self {
            history: LogFile::new(dir, "history", HISTORY_FILE),
            receipts: LogFile::new(dir, "receipts", RECEIPTS_FILE),
            trackers: log_file::read_whole(&deploys_path).map(resume).collect(),
            deploys_path,
            unsaved: Unsaved::Nothing,
            revision: 0,
        }
    }

    pub fn note(&mut self, entry: &Entry) {
        self.revision += 1;
        self.history.push(entry);
    }

    pub(super) fn follow(&mut self, event: &Event, now: Moment) {
        Entry::of_event(event, now.wall).iter().for_each(|entry| self.note(entry));
        let Event::Backend(backend, event) = event else { return };
        let tracker = self.trackers.entry(backend.clone()).or_default();
        let was_under_way = tracker.under_way(now).is_some();
        let ended = tracker.follow(backend, event, now);
        self.unsaved = self.unsaved.max(match (was_under_way, tracker.under_way(now).is_some(), event) {
            (false, false, _) => Unsaved::Nothing,
            (true, true, BackendEvent::Sighted(_)) => Unsaved::Counts,
            _ => Unsaved::Events,
        });
        if matches!(event, BackendEvent::Dropped) {
            self.trackers.remove(backend);
        }
        ended.iter().for_each(|receipt| self.file(receipt, now));
    }

    fn file(&mut self, receipt: &Receipt, now: Moment) {
        self.note(&Entry::of_receipt(receipt, now.wall));
        self.receipts.push(receipt);
    }

    /// Ends the deploys that an earlier run has left in backends that this one does not manage.
    pub(super) fn keep_only(&mut self, managed: &BTreeSet<BackendName>, now: Moment) {
        let others = self.trackers.extract_if(.., |backend, _| !managed.contains(backend));
        let ended: Vec<Receipt> = others.filter_map(|(_, mut tracker)| tracker.abandon(now)).collect();
        for receipt in ended {
            self.file(&receipt, now);
            self.unsaved = Unsaved::Events;
        }
    }

    pub(super) fn count_cut(&mut self, backend: &BackendName, now: Moment) {
        if let Some(receipt) = self.trackers.get_mut(backend).and_then(|tracker| tracker.under_way(now)) {
            receipt.connections_cut += 1;
            self.unsaved = Unsaved::Events;
        }
    }

    pub(super) fn note_lost_events(&mut self, now: Moment) {
        for receipt in self.trackers.values_mut().filter_map(|tracker| tracker.under_way(now)) {
            receipt.note_gap("the disk of state_dir was so slow that events were lost");
        }
    }

    pub(super) fn flush(&mut self) {
        let before = self.fault();
        self.history.flush();
        self.receipts.flush();
        match self.fault() {
            Some(fault) if before.is_none() => tracing::warn!("{fault}"),
            None if before.is_some() => tracing::info!("the history is being saved again"),
            _ => {}
        }
    }

    /// A deploy that cannot be saved gets a receipt all the same, which after a restart says that it is incomplete.
    pub(super) fn save_deploys(&mut self) {
        self.unsaved = Unsaved::Nothing;
        let _ = log_file::replace(&self.deploys_path, self.trackers.values().filter_map(|it| it.deploy.as_ref()));
    }

    pub fn fault(&self) -> Option<String> {
        let fault = self.history.fault.as_ref().or(self.receipts.fault.as_ref())?;
        Some(format!("{fault}; until there is room, the latest history and receipts are kept in memory only"))
    }

    /// Of one backend, it includes what concerns them all.
    pub fn history(&self, backend: Option<&BackendName>, since: Option<Timestamp>, last: usize) -> History {
        let mark = backend.map(mark_of);
        let is_of_backend = |line: &[u8]| has(line, mark.as_deref()) || has(line, Some("\"backend\":null"));
        let recent = self.history.read(is_of_backend).filter(|entry: &Entry| Some(entry.at) >= since);
        let mut events: Vec<Entry> = recent.take(last).collect();
        events.reverse();
        History { events, warnings: self.fault().map(Label::from).into_iter().collect() }
    }

    /// Newest first, after those that are under way.
    pub fn receipts(&mut self, backend: Option<&BackendName>, last: usize) -> Vec<Receipt> {
        let now = Moment::now();
        let trackers = self.trackers.iter_mut().filter(|(name, _)| backend.is_none_or(|backend| backend == *name));
        let mut under_way: Vec<&Receipt> =
            trackers.filter_map(|(_, tracker)| Some(&*tracker.under_way(now)?)).collect();
        under_way.sort_by_key(|receipt| Reverse(receipt.started));
        let mark = backend.map(mark_of);
        let filed = self.receipts.read(|line| has(line, mark.as_deref()));
        // A deploy that has rested halfway is filed more than once.
        let mut seen: BTreeSet<(BackendName, Timestamp)> = BTreeSet::new();
        let all =
            under_way.into_iter().cloned().chain(filed).filter(|it| seen.insert((it.backend.clone(), it.started)));
        all.take(last).map(|receipt| Receipt { as_of: now.wall, ..receipt }).collect()
    }
}

/// Inside a string the quotes would be escaped, so no text from outside can pass for this.
fn mark_of(backend: &BackendName) -> String {
    format!("\"backend\":\"{backend}\"")
}

fn has(line: &[u8], mark: Option<&str>) -> bool {
    mark.is_none_or(|mark| memmem::find(line, mark.as_bytes()).is_some())
}
