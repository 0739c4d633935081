//! What the source and the people in charge want of each server.

use std::cell::LazyCell;
use std::collections::{BTreeSet, HashSet};

use super::member::{Intent, Member, Roster};
use super::memory::{BackendState, Presence};
use super::{Facts, Wanted, observe, rollout};
use crate::model::{
    Address, Cause, Destination, Endpoint, EndpointState, Label, Listing, Mode, Origin, Phase, Server, Time,
};

pub(super) fn read_source<'a>(facts: &Facts<'a>, head: &mut BackendState, roster: &mut Roster<'a>) {
    if let Wanted::Listed(listing) = facts.wanted {
        let covered = attach_endpoints(listing, &mut roster.members);
        rollout::follow_renaming(head, listing, &mut roster.members);
        let is_new = |(endpoint, covered): &(&Endpoint, &bool)| !**covered && endpoint.state == EndpointState::Ready;
        let new = || listing.endpoints().iter().zip(&covered).filter(is_new);
        roster.members.reserve_exact(new().count());
        for (endpoint, _) in new() {
            let record = head.new_record(Some(endpoint.address), Phase::Joining, facts.now);
            roster.members.push(Member { endpoint: Some(endpoint), ..Member::new(record, None, true) });
        }
        if head.first_fill && facts.peers_asked && !head.paused && !listing.endpoints().is_empty() {
            head.first_fill = false;
            inherit_sessions(facts, listing, head, roster);
        }
    } else {
        head.first_fill = false;
    }
    for member in &mut roster.members {
        read_endpoint(member, head, facts);
        member.intent = match member.record.notes.order.or(member.record.notes.cause) {
            _ if !member.managed || member.phase() == Phase::Manual => Intent::LeaveAlone,
            Some(cause) => Intent::Leave(cause),
            None => Intent::Serve,
        };
    }
}

/// Returns for each of the listing's endpoints whether it has a member.
fn attach_endpoints<'a>(listing: &'a Listing, members: &mut [Member<'a>]) -> Vec<bool> {
    let endpoints = listing.endpoints();
    let mut covered: Vec<bool> = vec![false; endpoints.len()];
    let by_name: LazyCell<BTreeSet<(&Label, usize)>, _> = LazyCell::new(|| {
        endpoints.iter().zip(0..).filter_map(|(it, index)| Some((it.host.as_ref()?, index))).collect()
    });
    let mut next = 0;
    for member in members {
        if let Some(Destination::AnyPort(ip)) = member.server.map(Server::destination) {
            // It serves every port of its machine, and stays for as long as one of them is ready.
            let on_machine = endpoints.partition_point(|it| it.address.ip() < ip)
                ..endpoints.partition_point(|it| it.address.ip() <= ip);
            covered.get_mut(on_machine.clone()).into_iter().for_each(|covered| covered.fill(true));
            member.endpoint = endpoints.get(on_machine).and_then(|own| own.iter().min_by_key(|it| it.state));
            if member.endpoint.is_some() {
                continue;
            }
        }
        let by_address = member.record.address.and_then(|address| listing.position_of(address, next));
        // HAProxy and the agent may resolve one host name differently.
        let by_host = || {
            let (server, host) = member.server.and_then(|server| Some((server, server.host.as_ref()?)))?;
            let port_at = |index: usize| endpoints.get(index).map(|endpoint| endpoint.address.port());
            let mut named = by_name.range((host, 0)..(host, usize::MAX)).map(|(_, index)| *index);
            named.find(|index| server.address.is_none_or(|at| Some(at.port()) == port_at(*index)))
        };
        let Some(index) = by_address.or_else(by_host) else { continue };
        // A stale state file can put one endpoint into two slots. The second leaves.
        let spare = member.record.is_ours() || member.server.is_none();
        let taken = covered.get_mut(index).is_some_and(|covered| std::mem::replace(covered, true));
        member.endpoint = endpoints.get(index).filter(|_| !(taken && spare));
        next = index + 1;
    }
    covered
}

/// A fresh HAProxy takes in the leaving servers on which clients may still have sessions.
fn inherit_sessions<'a>(facts: &Facts<'a>, listing: &'a Listing, head: &mut BackendState, roster: &mut Roster<'a>) {
    if !facts.backend.sticky || facts.mode() == Mode::Declared {
        return;
    }
    let peers = || facts.peers.iter().filter_map(|peer| peer.backend).flat_map(|backend| &backend.servers);
    let mut settled: HashSet<Address> = roster.members.iter().filter_map(|member| member.record.address).collect();
    settled.extend(peers().filter(|server| server.phase == Phase::Retired).map(|server| server.address));
    let kept_by_peers = peers().filter(|server| matches!(server.phase, Phase::Held | Phase::Draining));
    let listed = listing.endpoints().iter().map(|endpoint| endpoint.address);
    for address in listed.chain(kept_by_peers.map(|server| server.address)).filter(|address| settled.insert(*address)) {
        let mut record = head.new_record(Some(address), Phase::Joining, facts.now);
        record.enter(Phase::Draining, facts.now);
        (record.presence, record.origin) = (Presence::Lost, Origin::Slot);
        roster.members.push(Member { endpoint: listing.get(address), ..Member::new(record, None, true) });
    }
}

fn read_endpoint(member: &mut Member<'_>, head: &BackendState, facts: &Facts<'_>) {
    let was_working = member.phase().takes_new_clients() && member.seems_alive() && member.managed;
    let unlisted_by_nature = matches!(facts.wanted, Wanted::Declared)
        || member.server.is_some_and(|server| server.backup || observe::is_unlistable(server, facts));
    let state = member.endpoint.map(|endpoint| endpoint.state);
    let state = if unlisted_by_nature { member.server.map(|_| EndpointState::Ready) } else { state };
    let retired = member.phase() == Phase::Retired;
    let since = member.record.since;
    let notes = &mut member.record.notes;

    if let Some(endpoint) = member.endpoint {
        if notes.endpoint != endpoint.name {
            // The address has passed to another workload, which is not the one that a person drained.
            if notes.endpoint.is_some() && endpoint.name.is_some() {
                notes.order = None;
            }
            notes.endpoint.clone_from(&endpoint.name);
        }
        if notes.source_weight != endpoint.weight {
            (notes.source_weight, notes.tuned_weight) = (endpoint.weight, None);
        }
        if endpoint.host != notes.host && member.server.is_none_or(|server| server.host.is_none()) {
            notes.host.clone_from(&endpoint.host);
        }
        let back_from_retirement = retired && notes.cause.is_some() && endpoint.state == EndpointState::Ready;
        let version = endpoint.version.as_ref().map(|listed| rollout::present_name(&head.renamed, listed));
        if version != notes.version.as_ref() && (version.is_some() || back_from_retirement) {
            notes.version = version.cloned();
        }
    }

    let had_left = matches!(notes.cause, Some(Cause::Terminating | Cause::Vanished));
    notes.unlisted_since = state.is_none().then(|| notes.unlisted_since.unwrap_or(facts.now));
    notes.cause = match state {
        Some(EndpointState::Ready) => None,
        Some(EndpointState::Unready) => Some(Cause::Unready),
        Some(EndpointState::Terminating) => Some(Cause::Terminating),
        None => notes.cause.filter(|cause| *cause == Cause::Terminating).or(Some(Cause::Vanished)),
    };
    notes.departed = match notes.cause {
        None | Some(Cause::Unready) => None,
        Some(_) if had_left => notes.departed.filter(|at| facts.now.since(*at) < facts.policy.shrink_delay),
        Some(_) => (was_working && !facts.policy.shrink_delay.is_zero()).then_some(facts.now),
    };
    notes.worked_since = match notes.departed {
        Some(_) if had_left => notes.worked_since,
        Some(_) => since,
        None => Time::default(),
    };
}
