//! What a person's commands change in the memory. The next plan does the rest.

use super::memory::Memory;
use super::rollout;
use crate::model::{Admin, Cause, Label, Phase, Time};
use crate::plan::server::life::Event;
use crate::plan::server::record::{Entry, Record, RecordId};

const NO_ROLLOUT: &str = "it has no rollout; that needs `strategy = \"cutover\"` or `\"canary\"`, and listed endpoints";

impl Memory {
    /// All that a person's command can change, to be compared before and after one.
    pub fn orders(&self) -> impl PartialEq + use<> {
        let verdict = self.state.rollout.as_ref().map(|rollout| rollout.verdict.clone());
        let of_servers = self.records().map(|record| (record.order, record.phase() == Phase::Manual));
        (self.state.paused, verdict, of_servers.collect::<Vec<_>>())
    }

    pub fn drain(&mut self, id: RecordId, force: bool, now: Time) {
        if let Some(Entry { record, .. }) = self.entry(id) {
            take_over(record, now);
            record.order = record.order.max(Some(if force { Cause::Forced } else { Cause::Drained }));
        }
    }

    pub fn undrain(&mut self, id: RecordId, now: Time) {
        if let Some(Entry { record, .. }) = self.entry(id) {
            take_over(record, now);
            record.order = None;
        }
    }

    /// Returns what will happen, or why nothing can.
    pub fn promote(&mut self, now: Time) -> Result<String, String> {
        let is_listed = |version: &Label| {
            self.entries.iter().any(|Entry { record, .. }| record.is_of(version) && record.listed.is_ready())
        };
        rollout::promote(self.state.rollout.as_mut().ok_or(NO_ROLLOUT)?, is_listed, now)
    }

    /// Returns what will happen, or why nothing can.
    pub fn roll_back(&mut self, now: Time) -> Result<String, String> {
        let is_present = |version: &Label| {
            let is_usable = |record: &Record| record.listed.is_ready() || record.phase() != Phase::Retired;
            self.entries.iter().any(|Entry { record, .. }| record.is_of(version) && is_usable(record))
        };
        rollout::roll_back(self.state.rollout.as_mut().ok_or(NO_ROLLOUT)?, is_present, now)
    }
}

/// A person has named the server, so it is the agent's to move again.
fn take_over(record: &mut Record, now: Time) {
    record.is_under_command = true;
    if record.phase() != Phase::Manual {
        return;
    }
    let event = if record.place.is_absent() || record.setting.admin == Admin::Maint {
        Event::FoundInMaint
    } else if record.setting.in_service() {
        Event::FoundInService
    } else {
        Event::FoundDrained
    };
    record.undergo(event, now);
}
