//! What the planner carries from one pass to the next, and what the engine may tell it in between.

use super::state::BackendState;
use crate::model::{Action, Health, Label, Phase, Time};
use crate::plan::server::proof::Proof;
use crate::plan::server::record::{Entry, Record, RecordId};
use crate::plan::server::vitals::{Refusal, Vitals};

#[derive(Clone, Debug, Default)]
pub struct Memory {
    pub state: BackendState,
    /// Sorted by id.
    pub(super) entries: Vec<Entry>,
}

impl Memory {
    /// `records` are sorted by id.
    pub fn restore(state: BackendState, records: impl IntoIterator<Item = Record>) -> Self {
        Self { state, entries: records.into_iter().map(|record| Entry { record, vitals: Vitals::default() }).collect() }
    }

    /// With `state`, this is all that has to be saved. They are sorted by id.
    pub fn records(&self) -> impl ExactSizeIterator<Item = &Record> {
        self.entries.iter().map(|entry| &entry.record)
    }

    pub(in crate::plan) fn entry(&mut self, id: RecordId) -> Option<&mut Entry> {
        let index = self.entries.binary_search_by_key(&id, |entry| entry.record.id).ok()?;
        self.entries.get_mut(index)
    }

    /// `ids` are sorted.
    pub(in crate::plan) fn forget(&mut self, ids: &[RecordId]) {
        if !ids.is_empty() {
            self.entries.retain(|entry| ids.binary_search(&entry.record.id).is_err());
        }
    }

    /// HAProxy accepted every command of a step. Forced health is the one effect that a later read cannot show.
    pub fn note_done(&mut self, id: RecordId, action: &Action) {
        let Some(Entry { record, vitals }) = self.entry(id) else { return };
        vitals.refusal = None;
        vitals.cookie_computed |= matches!(action, Action::Change(change) if change.compute_cookie);
        match action {
            Action::Change(change) => match change.health {
                Some(Health::Down) => record.proof = Proof::Awaited,
                Some(Health::Stopping) => record.proof = Proof::Renewing,
                Some(Health::Up) => vitals.marked_up = true,
                None => {}
            },
            Action::CloseSessions { .. } => vitals.sessions_closed = true,
            _ => {}
        }
    }

    /// HAProxy refused a step. It is tried again at `retry_at`, and holds up nothing else. Returns whether it is news.
    pub fn note_refused(&mut self, id: RecordId, why: Label, retry_at: Time) -> bool {
        self.entry(id).is_some_and(|entry| entry.vitals.refusal.replace(Box::new(Refusal { why, retry_at })).is_none())
    }

    pub fn note_fixed_weights(&mut self) {
        self.state.fixed_weights = true;
    }

    /// HAProxy was gone for so long that what its checks showed before says nothing now.
    pub fn forget_proof(&mut self) {
        for entry in &mut self.entries {
            entry.record.proof = Proof::None;
        }
    }

    /// The backend has been made anew in a running HAProxy, and is filled as after a reload. A pause, a rollout and a
    /// person's drains still hold.
    pub fn meet_new_backend(&mut self) {
        self.state.generation = None;
        // HAProxy deletes only an empty backend, so deleting its servers was no decision about them.
        self.entries.retain(|entry| entry.record.phase() != Phase::Manual || entry.record.order.is_some());
        self.forget_proof();
    }
}
