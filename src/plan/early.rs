//! Drains that need not wait for a large backend to be read in full.
//!
//! They are planned from the last reading, and taken only if a spot check shows that the floor is met whatever else has
//! changed. A full plan follows at once.

use super::backend::memory::Memory;
use super::backend::roster::Roster;
use super::decide;
use super::facts::Facts;
use super::report::Report;
use super::server::life::Aim;
use super::server::member::Member;
use super::server::record::{Record, RecordId};
use super::server::step::Step;
use crate::model::{Action, Admin, EndpointState, Listing, Server, ServerName, SpotCheck};

#[derive(Debug)]
pub struct EarlyDrains {
    drains: Vec<Drain>,
    /// With this many usable servers the floor is met, even if each of the others is one that was proven.
    usable_needed: usize,
}

#[derive(Debug)]
struct Drain {
    step: Step,
    server: Server,
    record: Record,
}

/// The servers of which [`early_drains`] will need a spot check, found without a plan.
pub fn newly_leaving<'a>(report: &'a Report, listing: &'a Listing) -> impl Iterator<Item = &'a ServerName> {
    let mut next = 0;
    let mut is_ready = move |address| {
        let index = listing.position_of(address, next).inspect(|index| next = index + 1);
        index.and_then(|index| listing.endpoints().get(index)).is_some_and(|it| it.state == EndpointState::Ready)
    };
    let in_service = report.servers.iter().filter(|server| server.managed && server.phase.takes_new_clients());
    in_service.filter(move |server| !server.address.is_some_and(&mut is_ready)).filter_map(|it| it.name.as_ref())
}

/// For a backend under `rolling`. `facts.backend` is the reading that `memory` was last planned from, with no step since.
pub fn early_drains(facts: &Facts<'_>, memory: &Memory) -> Option<EarlyDrains> {
    let mut copy = memory.clone();
    let mut roster = Roster::observe(facts, &mut copy);
    // Only the drains are saved, so a crash would lose the news that a server is back, which they may rest on.
    let is_relisted = |(was, is): (&Record, &Member<'_>)| !was.listed.is_ready() && is.record.listed.is_ready();
    if memory.records().zip(&roster.members).any(is_relisted) {
        return None;
    }
    let (capacity, steps) = decide(facts, &mut roster);
    let servers = || facts.backend.servers.iter();
    let occupied = servers().filter(|server| !server.is_empty_slot()).count();
    let usable_needed = (capacity.floor + occupied).saturating_sub(capacity.proven);
    if servers().filter(|server| server.is_usable()).count() < usable_needed {
        return None;
    }

    let mut drains: Vec<Drain> = Vec::new();
    for step in steps.into_iter().filter(|step| step.record != RecordId::NONE) {
        let index = roster.members.binary_search_by_key(&step.record, |member| member.record.id).ok()?;
        let member = roster.members.get(index)?;
        if member.in_service() && !member.target.in_service() {
            let server = member.server.filter(|server| server.is_usable() && is_plain_drain(member, &step))?;
            drains.push(Drain { step, server: server.clone(), record: member.record.clone() });
        }
    }
    (!drains.is_empty()).then_some(EarlyDrains { drains, usable_needed })
}

fn is_plain_drain(member: &Member<'_>, step: &Step) -> bool {
    let Action::Change(change) = step.action else { return false };
    member.aim == Some(Aim::Draining) && change.admin == Some(Admin::Drain) && change.health.is_none()
}

impl EarlyDrains {
    /// Returns all the steps, noted in `memory`, or none.
    pub fn confirm(self, checks: &[SpotCheck], memory: &mut Memory) -> Vec<Step> {
        // A drain would put back a server that a person has since put in `maint`.
        let is_as_it_was = |Drain { server, .. }: &Drain| {
            let expected = (&server.name, server.address, Some(server.setting.weight));
            checks.iter().any(|check| (&check.name, check.address, check.serving_weight) == expected)
        };
        let floor_is_met = checks.iter().all(|check| check.usable_in_backend >= self.usable_needed);
        if !floor_is_met || !self.drains.iter().all(is_as_it_was) {
            return Vec::new();
        }
        let note = |Drain { step, record, .. }| {
            memory.entry(step.record)?.record = record;
            Some(step)
        };
        self.drains.into_iter().filter_map(note).collect()
    }
}
