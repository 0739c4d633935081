//! What the fleet's orders mean for the servers of one backend: which are drained, and which wait their turn.

use crate::model::{Address, Capacity, Cause, FleetOrder, Origin, Phase, ServerKey, Stamp};
use crate::plan::facts::{Arrival, Facts};
use crate::plan::server::member::{Intent, Member};
use crate::plan::server::observe;
use crate::plan::server::promise::Promise;
use crate::plan::server::record::Record;

/// Gives a server the drain that the fleet has for it, and ends one that the fleet no longer has.
pub fn follow(member: &mut Member<'_>, facts: &Facts<'_>) {
    let record = &mut *member.record;
    if facts.orders.is_empty() && record.turn().is_none() {
        return;
    }
    let is_ignored = member.server.is_some_and(|server| facts.ignores(server));
    let order = drain_of(record, facts).filter(|_| !is_ignored);
    let Some((order, drain)) = order.and_then(|order| Some((order, order.drain()?))) else {
        if record.turn().is_some() {
            record.undrain();
        }
        return;
    };
    let cause = Some(if drain.is_forced { Cause::Forced } else { Cause::Drained });
    if record.order == cause && record.terms.as_deref() == Some(&drain.terms) {
        return;
    }
    // Any other replica has had its own part in a yes.
    if facts.arrival != Arrival::Over && facts.peers.tell_of_yes(record.address) {
        record.promise = record.promise.max(Promise::Heard);
    }
    (record.order, record.terms, record.is_under_command) = (cause, Some(Box::new(drain.terms.clone())), true);
    if record.is_as_it_was_at(order.at) {
        record.take_over(facts.now);
    }
    member.managed = member.server.is_none_or(|server| observe::is_managed(record, server, facts));
}

/// A drain stays with its server when that is given another address.
pub fn drain_of<'a>(record: &Record, facts: &Facts<'a>) -> Option<&'a FleetOrder> {
    let is_for_workload = |order: &&FleetOrder| {
        order.drain().is_some_and(|drain| drain.workload.iter().zip(&record.endpoint).all(|(one, other)| one == other))
    };
    keys_of(record).find_map(|key| {
        let index = facts.orders.binary_search_by(|order| order.server().cmp(&Some(&key))).ok()?;
        facts.orders.get(index).filter(is_for_workload)
    })
}

/// Each way in which an order may name this server. A slot's name means another server on each replica.
pub fn keys_of(record: &Record) -> impl Iterator<Item = ServerKey> {
    let name = record.name.clone().filter(|_| record.origin == Origin::Declared && !record.is_from_dns);
    let ordered_as = record.turn().map(|turn| turn.server.clone());
    [ordered_as, record.address.map(ServerKey::Address), name.map(ServerKey::Name)].into_iter().flatten()
}

/// Below the floor, the latest drains wait, so that the earliest can end on every replica. Returns whether any does.
pub fn take_turns(members: &mut [Member<'_>], capacity: Capacity, facts: &Facts<'_>) -> bool {
    let mut lacking = capacity.floor.saturating_sub(capacity.proven);
    if lacking == 0 || facts.orders.is_empty() {
        return false;
    }
    let mut line: Vec<(Stamp, &mut Member<'_>)> =
        members.iter_mut().filter_map(|member| Some((place_in_line(member)?, member))).collect();
    line.sort_by_key(|(stamp, member)| (*stamp, member.record.address));
    // A server that has had a yes anywhere cannot wait, so it goes before all others until it is out here too.
    let follows_a_yes = line.iter().any(|(_, member)| has_had_yes(member, facts) && member.phase() != Phase::Retired);
    line.retain(|(_, member)| !has_had_yes(member, facts));
    let first = line.first().map(|(stamp, _)| *stamp).filter(|_| !follows_a_yes);
    let mut any_waits = false;
    for (stamp, member) in line.into_iter().rev() {
        let is_out = matches!(member.phase(), Phase::Retired | Phase::Joining) && !member.works();
        // The first in line is `held` if it has to be. But one that is out here has to be proven for that.
        let is_first = Some(stamp) == first;
        let can_help = if is_out { serves_on_peer(member.record.address, facts) } else { !is_first && member.works() };
        if lacking > 0 && can_help {
            (member.intent, any_waits) = (Intent::Serve, true);
            lacking -= usize::from(!member.is_overdue(facts) && !member.is_ramping());
        }
    }
    any_waits
}

fn place_in_line(member: &Member<'_>) -> Option<Stamp> {
    let record = &member.record;
    let stamp = record.turn()?.stamp;
    let is_out_by_order_alone =
        member.intent == Intent::Leave(Cause::Drained) && record.listed.is_ready() && !record.is_withdrawn;
    (is_out_by_order_alone && member.live && !member.is_backup()).then_some(stamp)
}

fn has_had_yes(member: &Member<'_>, facts: &Facts<'_>) -> bool {
    member.record.promise.binds() || facts.peers.tell_of_yes(member.record.address)
}

fn serves_on_peer(address: Option<Address>, facts: &Facts<'_>) -> bool {
    facts.peers.at(address).any(|there| there.phase.takes_new_clients())
}
