//! Puts endpoints into HAProxy, as slots or added servers, and removes retired ones.

use std::collections::BTreeMap;

use super::member::{Member, Roster};
use super::memory::{BackendState, Ending, Presence};
use super::reason::Joining;
use super::{Facts, Reason, Warning, phases, retire};
use crate::model::{Action, Mode, Origin, Phase, Server, ServerName};

/// 2025-01-01. Ids count on from the seconds since then, so that they stay unused even if the state is lost.
const ID_EPOCH: u64 = 1_735_689_600;

pub(super) fn assign(facts: &Facts<'_>, head: &mut BackendState, roster: &mut Roster<'_>) {
    let slots_short = match facts.mode() {
        Mode::Slots => fill_slots(facts, roster),
        Mode::Dynamic => {
            add_servers(facts, head, roster);
            0
        }
        Mode::Declared | Mode::Auto => 0,
    };
    for member in roster.members.iter_mut().filter(|member| member.server.is_none() && member.placement.is_none()) {
        member.record.pending = None;
    }
    let still_short = remove_retired(facts, &mut roster.members, slots_short);
    if still_short > 0 {
        roster.warnings.push(Warning::OutOfSlots(still_short));
    }
}

fn needs_place(member: &Member<'_>) -> bool {
    member.server.is_none() && (member.is_wanted_in() || member.record.presence == Presence::Lost)
}

fn wait(member: &mut Member<'_>, waiting_for: Joining, facts: &Facts<'_>) {
    if member.is_wanted_in() {
        member.reason = Reason::Joining { waiting_for, overdue: member.is_overdue(facts) };
    }
}

/// Returns how many ready endpoints found no slot.
fn fill_slots(facts: &Facts<'_>, roster: &mut Roster<'_>) -> usize {
    // An address that was sent may show only later, so a fill that has been noted is carried through.
    let mut waiting: Vec<&mut Member<'_>> = roster
        .members
        .iter_mut()
        .filter(|m| needs_place(m) || (m.server.is_none() && m.record.pending.is_some()))
        .collect();
    if waiting.is_empty() {
        return 0;
    }
    let usable = roster.free_slots.iter().filter(|slot| slot.can_take_address());
    let mut free: BTreeMap<u32, &Server> = usable.map(|slot| (slot.id, *slot)).collect();
    let ids: BTreeMap<&ServerName, u32> = free.values().map(|slot| (&slot.name, slot.id)).collect();
    waiting.sort_by_key(|member| {
        (member.record.pending.is_none(), !member.is_wanted_in(), member.phase() == Phase::Joining)
    });

    // Stick tables can outlive a reload, so a server goes back to its own slot.
    let mut own_slot = |member: &Member<'_>| {
        let expected = member.record.pending.is_some() || member.record.presence == Presence::Lost;
        free.remove(ids.get(member.record.server.as_ref().filter(|_| expected)?)?)
    };
    let own_slots: Vec<Option<&Server>> = waiting.iter().map(|member| own_slot(member)).collect();
    let mut short = 0;
    for (member, own) in waiting.into_iter().zip(own_slots) {
        let slot = own.or_else(|| Some(free.pop_first().filter(|_| needs_place(member))?.1));
        let (Some(slot), Some(address)) = (slot, member.record.address) else {
            short += usize::from(member.is_wanted_in());
            // Until it is back in HAProxy it has no clients to keep, nor checks to stay proven by.
            give_up_restoring(member, facts);
            wait(member, Joining::Slot, facts);
            continue;
        };
        let forget_clients = own.is_none() || member.record.presence != Presence::Lost;
        member.record.server = Some(slot.name.clone());
        member.placement = Some(Action::Fill { address, id: slot.id, forget_clients });
        wait(member, Joining::Placement, facts);
    }
    short
}

fn give_up_restoring(member: &mut Member<'_>, facts: &Facts<'_>) {
    let record = &mut member.record;
    (record.presence, record.proof) = (Presence::Absent, super::memory::Proof::None);
    match member.cause() {
        Some(cause) => retire::retire(member, cause, None, facts),
        None if member.is_wanted_in() => member.record.enter(Phase::Joining, facts.now),
        None => {}
    }
}

fn add_servers(facts: &Facts<'_>, head: &mut BackendState, roster: &mut Roster<'_>) {
    let mut waiting = roster.members.iter_mut().filter(|member| needs_place(member)).peekable();
    if waiting.peek().is_none() {
        return;
    }
    let servers = &facts.backend.servers;
    let obstacle = if !facts.backend.can_add_servers {
        Some(Warning::CannotAdd)
    } else if facts.backend.has_external_check {
        Some(Warning::AddingCrashesHaproxy)
    } else {
        (!facts.policy.adds_tls && servers.iter().any(|server| server.tls)).then_some(Warning::PlainBesideTls)
    };
    let usual = phases::usual_weight(facts);
    let clock = u32::try_from((facts.now.0 / 1000).saturating_sub(ID_EPOCH)).unwrap_or(0);
    let highest = servers.iter().filter(|server| server.origin == Origin::Added).map(|server| server.id).max();
    head.last_server_id = head.last_server_id.max(clock).max(highest.unwrap_or(0)).max(1_000_000);
    for member in waiting {
        let (None, Some(address)) = (&obstacle, member.record.address) else {
            give_up_restoring(member, facts);
            wait(member, Joining::Obstacle, facts);
            continue;
        };
        head.last_server_id = head.last_server_id.saturating_add(1);
        let weight = member.record.notes.source_weight.unwrap_or(usual);
        member.record.server = Some(Server::added_name(address));
        member.placement = Some(Action::Add { address, id: head.last_server_id, weight });
        wait(member, Joining::Placement, facts);
    }
    roster.warnings.extend(obstacle);
}

/// Returns how many of `slots_short` cannot be had yet.
fn remove_retired(facts: &Facts<'_>, members: &mut [Member<'_>], mut slots_short: usize) -> usize {
    let mut leaving: Vec<&mut Member<'_>> = members
        .iter_mut()
        .filter(|m| m.server.is_some() && m.record.is_ours() && (m.cause().is_some() || m.record.notes.freeing))
        .collect();
    leaving.sort_by_key(|m| {
        (!m.record.notes.freeing, m.phase() != Phase::Retired, !m.record.live.emptied, m.record.since)
    });
    for member in leaving {
        let record = &member.record;
        let is_slot = record.origin == Origin::Slot;
        let needed = is_slot && slots_short > 0;
        let expired = |since| facts.now.since(record.since.max(since)) >= facts.policy.remove_after;
        let removable = record.phase == Phase::Retired && record.pending.is_none() && record.live.emptied;
        if record.notes.freeing || (removable && (needed || record.notes.unlisted_since.is_some_and(expired))) {
            member.record.notes.freeing = is_slot;
            member.placement = Some(if is_slot { Action::Free } else { Action::Delete });
        } else if let (true, Some(cause), Ok(_)) = (needed, member.cause(), retire::drain_is_over(member, facts)) {
            retire::retire(member, cause, Some(Ending::SlotNeeded), facts);
        } else if record.phase != Phase::Retired || record.live.connections.is_some_and(|open| open > 0) {
            continue;
        }
        slots_short -= usize::from(needed);
    }
    slots_short
}
