//! What a person's commands change in the memory. The next plan does the rest.

use super::fleet_orders::keys_of;
use super::memory::Memory;
use super::rollout;
use super::roster::order_outlasts_server_by;
use crate::model::{Address, Cause, DrainTerms, FleetDrain, Label, Phase, Policy, RolloutPolicy, ServerKey, Time};
use crate::plan::server::life::Event;
use crate::plan::server::listed::Listed;
use crate::plan::server::promise::Promise;
use crate::plan::server::record::{Entry, Record, RecordId};

const NO_ROLLOUT: &str = "it has no rollout; that needs `strategy = \"cutover\"` or `\"canary\"`, and listed endpoints";

/// What `promote` or `rollback` will bring about.
#[derive(Debug)]
pub struct Steering {
    pub message: String,
    /// The servers that come back though they have had a yes.
    pub released: Vec<RecordId>,
}

impl Memory {
    /// All that a person's command can change, to be compared before and after one.
    pub fn orders(&self) -> impl PartialEq + use<> {
        let verdict = self
            .state
            .rollout
            .as_ref()
            .map(|rollout| (rollout.verdict.clone(), rollout.trial.as_ref().map(|trial| trial.passed)));
        let of_server = |record: &Record| {
            (record.order, record.terms.clone(), record.phase() == Phase::Manual, record.promise.binds())
        };
        (self.state.paused, verdict, self.records().map(of_server).collect::<Vec<_>>())
    }

    pub fn drain(&mut self, id: RecordId, force: bool, terms: DrainTerms, now: Time) {
        if let Some(record) = self.named_by_person(id, now) {
            record.order = record.order.max(Some(if force { Cause::Forced } else { Cause::Drained }));
            record.terms = Some(Box::new(match record.terms.take() {
                Some(earlier) => earlier.amended_by(terms),
                None => terms,
            }));
        }
    }

    pub fn undrain(&mut self, id: RecordId, now: Time) {
        if let Some(record) = self.named_by_person(id, now) {
            record.undrain();
        }
    }

    /// The drain of this server, as the fleet is to have it.
    pub fn drain_for_fleet(&self, id: RecordId, policy: &Policy) -> Option<(ServerKey, FleetDrain)> {
        let record = self.records().find(|record| record.id == id)?;
        let drain = FleetDrain {
            terms: record.terms.as_deref()?.clone(),
            is_forced: record.order == Some(Cause::Forced),
            workload: record.endpoint.clone(),
            lasts: order_outlasts_server_by(record, policy),
            absent_since: None,
        };
        Some((record.turn()?.server.clone(), drain))
    }

    /// A peer has been told to `undrain`. Returns whether that changes anything here.
    pub fn hear_undrain(&mut self, server: &ServerKey, ordered_at: Time, now: Time) -> bool {
        let is_meant = |record: &&Record| {
            let is_kept_out = record.order.is_some() || record.phase() == Phase::Manual || record.promise.binds();
            is_kept_out && record.is_as_it_was_at(ordered_at) && keys_of(record).any(|key| key == *server)
        };
        let meant: Vec<RecordId> = self.records().filter(is_meant).map(|record| record.id).collect();
        for id in &meant {
            if let Some(Entry { record, vitals }) = self.entry(*id) {
                vitals.is_taken_over_unread |= record.phase() == Phase::Manual;
            }
            self.undrain(*id, now);
        }
        !meant.is_empty()
    }

    /// The fleet's drain of this server has one here, in HAProxy or in the source's list.
    pub fn has_drained(&self, server: &ServerKey) -> bool {
        let is_there = |record: &Record| record.place.is_in_haproxy() || record.listed.unlisted_since().is_none();
        self.records().any(|record| record.turn().is_some_and(|turn| turn.server == *server) && is_there(record))
    }

    fn named_by_person(&mut self, id: RecordId, now: Time) -> Option<&mut Record> {
        let record = &mut self.entry(id)?.record;
        record.is_under_command = true;
        record.take_over(now);
        Some(record)
    }

    /// Fails with the reason why nothing can be done.
    pub fn promote(&mut self, now: Time) -> Result<Steering, String> {
        let is_listed = |version: &Label| {
            self.entries.iter().any(|Entry { record, .. }| record.is_of(version) && record.listed.is_ready())
        };
        let message = rollout::promote(self.state.rollout.as_mut().ok_or(NO_ROLLOUT)?, is_listed, now)?;
        Ok(self.steered(message))
    }

    /// Fails with the reason why nothing can be done.
    pub fn end_step(&mut self, policy: &RolloutPolicy, now: Time) -> Result<Steering, String> {
        let message = rollout::end_step(self.state.rollout.as_mut().ok_or(NO_ROLLOUT)?, policy, now)?;
        Ok(Steering { message, released: Vec::new() })
    }

    /// Fails with the reason why nothing can be done.
    pub fn roll_back(&mut self, moves_sessions: bool, now: Time) -> Result<Steering, String> {
        let is_present = |version: &Label| {
            let is_usable = |record: &Record| record.listed.is_ready() || record.phase() != Phase::Retired;
            self.entries.iter().any(|Entry { record, .. }| record.is_of(version) && is_usable(record))
        };
        let message =
            rollout::roll_back(self.state.rollout.as_mut().ok_or(NO_ROLLOUT)?, is_present, moves_sessions, now)?;
        Ok(self.steered(message))
    }

    fn steered(&mut self, message: String) -> Steering {
        let Some(rollout) = &self.state.rollout else { return Steering { message, released: Vec::new() } };
        let records = self.entries.iter_mut().map(|entry| &mut entry.record);
        let released = records.filter_map(|record| rollout::release(rollout, record).then_some(record.id)).collect();
        Steering { message, released }
    }

    /// `wait --drained` is about to say yes for this retired server.
    pub fn promise(&mut self, id: RecordId) {
        if let Some(Entry { record, .. }) = self.entry(id) {
            record.promise = Promise::Given;
        }
    }

    /// The same for a leaving endpoint that HAProxy does not have, and that a first fill might take in.
    pub fn promise_endpoint(&mut self, address: Address, now: Time) {
        if self.records().all(|record| record.address != Some(address)) {
            let mut entry = self.state.new_entry(Some(address), now);
            entry.record.undergo(Event::FoundInMaint, now);
            entry.record.listed = Listed::Unready;
            self.entries.push(entry);
        }
        let is_meant = |record: &&mut Record| record.address == Some(address) && !record.listed.is_ready();
        for record in self.entries.iter_mut().map(|entry| &mut entry.record).filter(is_meant) {
            record.promise = Promise::Given;
        }
    }
}
