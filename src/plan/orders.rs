//! What a person's commands change in the memory. The next plan does the rest.

use super::memory::{Presence, Record};
use super::{Memory, RecordId, Report, ServerReport, rollout};
use crate::model::{Admin, Cause, Phase, Time};

impl Report {
    /// Whether the floor is met without `servers`; if not, how many proven ones would be left.
    pub fn can_spare(&self, servers: &[&ServerReport]) -> Result<(), usize> {
        let lost = servers.iter().filter(|server| server.counted).count();
        let left = self.capacity.proven.saturating_sub(lost);
        if lost == 0 || left >= self.capacity.floor { Ok(()) } else { Err(left) }
    }
}

impl Memory {
    /// All that a person's command can change, to be compared before and after one.
    pub fn orders(&self) -> impl PartialEq + use<> {
        let of_servers = self.records.iter().map(|record| (record.notes.order, record.phase == Phase::Manual));
        (
            self.head.paused,
            self.head.rollout.as_ref().map(|standing| standing.verdict.clone()),
            of_servers.collect::<Vec<_>>(),
        )
    }

    pub fn drain(&mut self, id: RecordId, force: bool, now: Time) {
        if let Some(record) = self.record(id) {
            take_over(record, now);
            record.notes.order = record.notes.order.max(Some(if force { Cause::Forced } else { Cause::Drained }));
        }
    }

    pub fn undrain(&mut self, id: RecordId, now: Time) {
        if let Some(record) = self.record(id) {
            take_over(record, now);
            record.notes.order = None;
        }
    }

    /// Returns what will happen, or why nothing can.
    pub fn promote(&mut self, now: Time) -> Result<String, String> {
        let listed = |version: &_| {
            self.records.iter().any(|r| r.notes.cause.is_none() && r.notes.version.as_ref() == Some(version))
        };
        let standing = self.head.rollout.as_mut().ok_or(NO_ROLLOUT)?;
        rollout::promote(standing, listed, now)
    }

    /// Returns what will happen, or why nothing can.
    pub fn roll_back(&mut self, now: Time) -> Result<String, String> {
        let present = |version: &_| {
            let usable = |record: &Record| record.notes.cause.is_none() || record.phase != Phase::Retired;
            self.records.iter().any(|record| usable(record) && record.notes.version.as_ref() == Some(version))
        };
        let standing = self.head.rollout.as_mut().ok_or(NO_ROLLOUT)?;
        rollout::roll_back(standing, present, now)
    }
}

const NO_ROLLOUT: &str = "it has no rollout; that needs `strategy = \"cutover\"` or `\"canary\"`, and listed endpoints";

/// A person has named the server, so it is the agent's to move again.
fn take_over(record: &mut Record, now: Time) {
    record.notes.named = true;
    if record.phase == Phase::Manual {
        let phase = match record.setting {
            _ if record.presence == Presence::Absent => Phase::Retired,
            setting if setting.in_service() => Phase::Serving,
            setting if setting.admin == Admin::Maint => Phase::Retired,
            _ => Phase::Draining,
        };
        record.enter(phase, now);
    }
}
