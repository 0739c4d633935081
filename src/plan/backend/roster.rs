//! The working copy of a backend, which the planner's stages pass along.

use std::collections::HashSet;
use std::time::Duration;

use super::memory::Memory;
use super::pairing::{self, Pairs};
use super::state::BackendState;
use super::{endpoints, fleet_orders, renaming};
use crate::model::{Address, Endpoint, EndpointState, Listing, Mode, Origin, Phase, Policy, Server};
use crate::plan::facts::Facts;
use crate::plan::server::life::Event;
use crate::plan::server::member::Member;
use crate::plan::server::observe::{self, Process};
use crate::plan::server::promise::Promise;
use crate::plan::server::record::{Place, Record, RecordId};
use crate::plan::warning::Warning;

#[derive(Debug)]
pub struct Roster<'a> {
    pub state: &'a mut BackendState,
    /// Sorted by record id.
    pub members: Vec<Member<'a>>,
    pub mode: Mode,
    pub free_slots: Vec<&'a Server>,
    /// Why some endpoints cannot be put in.
    pub obstacle: Option<Warning>,
}

impl<'a> Roster<'a> {
    /// Brings the memory up to date with what HAProxy has and what the source lists.
    pub fn observe(facts: &Facts<'a>, memory: &'a mut Memory) -> Self {
        let mode = facts.mode();
        let (servers, free_slots) = follow_haproxy(facts, memory);
        let endpoints = facts.listing().map(|listing| follow_listing(facts, memory, &servers, listing, mode));

        let (mut servers, mut endpoints) = (servers.into_iter(), endpoints.unwrap_or_default().into_iter());
        let member = |entry| Member::new(entry, servers.next().flatten(), endpoints.next().flatten(), facts);
        let mut members: Vec<Member<'a>> = memory.entries.iter_mut().map(member).collect();
        let state = &mut memory.state;
        if let Some(listing) = facts.listing() {
            renaming::follow_renaming(state, listing, &mut members);
        }
        if facts.has_answer() {
            state.first_fill &= facts.has_source();
            members.iter_mut().for_each(|member| endpoints::read(member, state, facts));
        }
        state.has_served |= members.iter().any(|member| member.in_service() && !member.is_backup());
        Self { state, members, mode, free_slots, obstacle: None }
    }

    /// The records that have no use any more.
    pub fn into_spent_records(self, facts: &Facts<'_>) -> Vec<RecordId> {
        let is_spent = |member: &&Member<'_>| {
            let is_gone = member.record.place == Place::Absent && member.server.is_none() && member.endpoint.is_none();
            is_gone
                && facts.has_answer()
                && !has_order(member.record, facts)
                && member.record.listed.departure().is_none()
        };
        self.members.iter().filter(is_spent).map(|member| member.record.id).collect()
    }
}

/// A source may unlist an app that is being worked on.
pub fn order_outlasts_server_by(record: &Record, policy: &Policy) -> Duration {
    if record.is_from_dns { policy.remove_after } else { policy.remove_after.max(policy.drain_timeout) }
}

fn has_order(record: &Record, facts: &Facts<'_>) -> bool {
    let lasts = order_outlasts_server_by(record, facts.policy);
    record.order.is_some() && record.listed.unlisted_since().is_none_or(|since| facts.now.since(since) < lasts)
}

/// Returns each record's server, and the free slots.
fn follow_haproxy<'a>(facts: &Facts<'a>, memory: &mut Memory) -> (Vec<Option<&'a Server>>, Vec<&'a Server>) {
    let Memory { state, entries } = memory;
    let is_in_doubt = std::mem::take(&mut state.is_in_doubt);
    let process = if state.generation.replace(facts.generation) == Some(facts.generation) {
        Process::Same
    } else if entries.is_empty() || is_in_doubt {
        Process::Unknown
    } else {
        Process::Reloaded
    };
    let Pairs { paired: mut servers, unknown } = pairing::with_servers(entries, facts);
    let (mut free_slots, new): (Vec<&Server>, Vec<&Server>) = unknown.into_iter().partition(|it| it.is_empty_slot());
    free_slots.retain(|slot| slot.origin == Origin::Slot && !slot.backup && !facts.ignores(slot));
    let added = new.iter().filter(|server| server.origin == Origin::Added);
    state.last_server_id = added.map(|server| server.id).fold(state.last_server_id, u32::max);
    entries.extend(new.iter().map(|server| state.new_entry(server.address, facts.now)));
    servers.extend(new.into_iter().map(Some));

    for (entry, server) in entries.iter_mut().zip(&servers) {
        match server {
            Some(server) => observe::present(entry, server, process, facts),
            None => observe::missing(entry, process, facts.now),
        }
    }
    if process != Process::Same {
        state.fixed_weights = false;
        state.first_fill = !entries.iter().any(|entry| entry.record.is_ours());
    }
    (servers, free_slots)
}

/// Returns each record's endpoint.
fn follow_listing<'a>(
    facts: &Facts<'a>,
    memory: &mut Memory,
    servers: &[Option<&Server>],
    listing: &'a Listing,
    mode: Mode,
) -> Vec<Option<&'a Endpoint>> {
    let Pairs { paired: mut endpoints, unknown: mut new } = pairing::with_endpoints(&memory.entries, servers, listing);
    new.retain(|endpoint| endpoint.state == EndpointState::Ready);
    memory.entries.extend(new.iter().map(|endpoint| memory.state.new_entry(Some(endpoint.address), facts.now)));
    endpoints.extend(new.into_iter().map(Some));

    let state = &mut memory.state;
    if !state.first_fill || state.stands_still(facts) || !facts.peers.are_known() || listing.endpoints().is_empty() {
        return endpoints;
    }
    state.first_fill = false;
    let keeps_sessions = facts.backend.sticky && mode != Mode::Declared;
    for record in memory.entries.iter_mut().map(|entry| &mut entry.record) {
        let is_new = record.place == Place::Absent && !record.is_under_command && record.phase() == Phase::Joining;
        if is_new && facts.peers.tell_of_yes(record.address) {
            record.promise = Promise::Heard;
        } else if is_new && keeps_sessions && is_still_being_drained(record, facts) {
            bring_in_draining(record, facts);
        }
    }
    if keeps_sessions {
        for address in leaving_with_sessions(facts, memory, listing) {
            let mut entry = memory.state.new_entry(Some(address), facts.now);
            bring_in_draining(&mut entry.record, facts);
            memory.entries.push(entry);
            endpoints.push(listing.get(address));
        }
    }
    endpoints
}

/// By an order for the fleet, and so with sessions that may come to this replica too.
fn is_still_being_drained(record: &Record, facts: &Facts<'_>) -> bool {
    let has = |phase: Phase| facts.peers.at(record.address).any(|there| there.phase == phase);
    fleet_orders::drain_of(record, facts).is_some() && has(Phase::Draining) && !has(Phase::Retired)
}

/// Like a draining server that a reload has lost.
fn bring_in_draining(record: &mut Record, facts: &Facts<'_>) {
    record.undergo(Event::FoundDrained, facts.now);
    record.place = Place::LostInReload;
    record.origin = Origin::Slot;
}

/// The leaving servers that a fresh HAProxy lacks, and on which clients of other replicas may still have sessions.
fn leaving_with_sessions(facts: &Facts<'_>, memory: &Memory, listing: &Listing) -> Vec<Address> {
    let on_peers = || facts.peers.answers().flat_map(|backend| &backend.servers);
    let mut passed_over: HashSet<Address> = memory.records().filter_map(|record| record.address).collect();
    passed_over.extend(on_peers().filter(|server| server.phase == Phase::Retired).map(|server| server.address));
    let listed = listing.endpoints().iter().map(|endpoint| endpoint.address);
    let kept_by_peers = on_peers().filter(|server| matches!(server.phase, Phase::Held | Phase::Draining));
    listed.chain(kept_by_peers.map(|server| server.address)).filter(|address| passed_over.insert(*address)).collect()
}
