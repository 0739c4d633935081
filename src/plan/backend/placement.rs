//! Puts endpoints into HAProxy, as slots or added servers, and removes retired ones.

use std::collections::BTreeMap;

use super::roster::Roster;
use crate::model::{Action, Ending, Mode, Origin, Phase, RolloutState, Server, ServerName, Stage};
use crate::plan::facts::Facts;
use crate::plan::reason::{Joining, Reason};
use crate::plan::server::member::{Intent, Member};
use crate::plan::server::record::Place;
use crate::plan::server::weight::Weights;
use crate::plan::server::{decide, retire};
use crate::plan::warning::Warning;

/// 2025-01-01. Ids count on from the seconds since then, so that they stay unused even if the state is lost.
const ID_EPOCH: u64 = 1_735_689_600;
const LEAST_ID: u32 = 1_000_000;

pub fn assign(facts: &Facts<'_>, roster: &mut Roster<'_>, weights: &Weights) {
    let mut slots_short = 0;
    match roster.mode {
        // A peer may know of a yes for one of the endpoints.
        _ if roster.state.first_fill && !facts.peers.are_known() => {}
        Mode::Slots => slots_short = fill_slots(facts, roster, weights),
        Mode::Dynamic => add_servers(facts, roster, weights),
        Mode::Declared | Mode::Auto => {}
    }
    let still_short = remove_retired(facts, &mut roster.members, slots_short, roster.state.rollout.as_ref());
    if still_short > 0 {
        roster.obstacle = Some(Warning::OutOfSlots(still_short));
    }
}

fn needs_place(member: &Member<'_>) -> bool {
    member.server.is_none() && (member.is_wanted_in() || member.record.place.is_lost())
}

fn place(member: &mut Member<'_>, name: ServerName, action: Action, facts: &Facts<'_>) {
    member.record.name = Some(name);
    member.placement = Some(Box::new(action));
    wait_for(Joining::Placement, member, facts);
}

/// Until a lost server is back in HAProxy it has no clients to keep, nor checks to stay proven by.
fn leave_out(member: &mut Member<'_>, lacking: Joining, weights: &Weights, facts: &Facts<'_>) {
    member.record.drop_place();
    match member.intent {
        Intent::Leave(cause) => decide::retire(member, cause, None),
        Intent::Serve => decide::serve(member, weights, facts),
        Intent::StandBy => decide::stand_by(member, facts),
        Intent::LeaveAlone => {}
    }
    wait_for(lacking, member, facts);
}

fn wait_for(waiting_for: Joining, member: &mut Member<'_>, facts: &Facts<'_>) {
    if member.is_wanted_in() {
        member.reason = Reason::Joining { waiting_for, overdue: member.is_overdue(facts) };
    }
}

/// Returns how many ready endpoints found no slot.
fn fill_slots(facts: &Facts<'_>, roster: &mut Roster<'_>, weights: &Weights) -> usize {
    // An address that was sent may show only later, so a fill that has been noted is carried through.
    let is_noted = |member: &Member<'_>| member.record.place.is_being_placed();
    let mut waiting: Vec<&mut Member<'_>> =
        roster.members.iter_mut().filter(|member| needs_place(member) || is_noted(member)).collect();
    if waiting.is_empty() {
        return 0;
    }
    waiting.sort_by_key(|member| (!is_noted(member), !member.is_wanted_in(), member.next_phase() == Phase::Joining));
    let usable = roster.free_slots.iter().filter(|slot| slot.can_take_address());
    let mut free: BTreeMap<u32, &Server> = usable.map(|slot| (slot.id, *slot)).collect();
    let ids: BTreeMap<&ServerName, u32> = free.values().map(|slot| (&slot.name, slot.id)).collect();

    // Stick tables can outlive a reload, so a server goes back to its own slot.
    let mut own_slot = |member: &Member<'_>| match member.record.place {
        Place::Absent => None,
        _ => free.remove(ids.get(member.record.name.as_ref()?)?),
    };
    let own_slots: Vec<Option<&Server>> = waiting.iter().map(|member| own_slot(member)).collect();
    let mut short = 0;
    for (member, own) in waiting.into_iter().zip(own_slots) {
        let slot = if own.is_none() && needs_place(member) { free.pop_first().map(|(_, slot)| slot) } else { own };
        if let Some((slot, address)) = slot.zip(member.record.address) {
            let forget_clients = own.is_none() || !member.record.place.is_lost();
            place(member, slot.name.clone(), Action::Fill { address, id: slot.id, forget_clients }, facts);
        } else {
            short += usize::from(member.is_wanted_in());
            leave_out(member, Joining::Slot, weights, facts);
        }
    }
    short
}

fn add_servers(facts: &Facts<'_>, roster: &mut Roster<'_>, weights: &Weights) {
    let mut waiting = roster.members.iter_mut().filter(|member| needs_place(member)).peekable();
    if waiting.peek().is_none() {
        return;
    }
    roster.obstacle = obstacle_to_adding(facts);
    let by_clock = u32::try_from((facts.now.0 / 1000).saturating_sub(ID_EPOCH)).unwrap_or(0);
    let added = facts.backend.servers.iter().filter(|server| server.origin == Origin::Added);
    let id = &mut roster.state.last_server_id;
    *id = added.map(|server| server.id).fold(*id, u32::max).max(by_clock).max(LEAST_ID);
    for member in waiting {
        if let (None, Some(address)) = (&roster.obstacle, member.record.address) {
            *id = id.saturating_add(1);
            let weight = member.record.source_weight.unwrap_or(weights.usual);
            place(member, Server::added_name(address), Action::Add { address, id: *id, weight }, facts);
        } else {
            leave_out(member, Joining::Obstacle, weights, facts);
        }
    }
}

fn obstacle_to_adding(facts: &Facts<'_>) -> Option<Warning> {
    if !facts.backend.can_add_servers {
        Some(Warning::CannotAdd)
    } else if facts.backend.has_external_check {
        Some(Warning::AddingCrashesHaproxy)
    } else if !facts.policy.adds_tls && facts.backend.servers.iter().any(|server| server.tls) {
        Some(Warning::PlainBesideTls)
    } else {
        None
    }
}

/// Returns how many of `slots_short` cannot be had yet.
fn remove_retired(
    facts: &Facts<'_>,
    members: &mut [Member<'_>],
    mut slots_short: usize,
    rollout: Option<&RolloutState>,
) -> usize {
    let verifying = rollout.and_then(|rollout| rollout.trial.as_ref()).filter(|trial| trial.stage == Stage::Verifying);
    let is_freeing = |member: &Member<'_>| member.record.place == Place::Freeing;
    let may_go = |member: &&mut Member<'_>| {
        let is_far_enough = matches!(member.next_phase(), Phase::Draining | Phase::Retired) && member.cause().is_some();
        (is_far_enough || is_freeing(member)) && member.server.is_some() && member.record.is_ours()
    };
    let mut leaving: Vec<&mut Member<'_>> = members.iter_mut().filter(may_go).collect();
    leaving.sort_by_key(|member| {
        (!is_freeing(member), member.next_phase() != Phase::Retired, !member.vitals.emptied, member.life().since())
    });
    for member in leaving {
        let is_needed = member.record.origin == Origin::Slot && slots_short > 0;
        let frees_slot_soon = if is_freeing(member) || is_removable(member, is_needed, facts) {
            remove(member);
            true
        } else if member.next_phase() == Phase::Retired {
            !member.vitals.has_connections()
        } else if verifying.is_some_and(|trial| member.record.is_of(&trial.old)) {
            // A rollback needs it more.
            false
        } else if let (true, Some(cause), Ok(_)) = (is_needed, member.cause(), retire::drain_is_over(member, facts)) {
            decide::retire(member, cause, Some(Ending::SlotNeeded));
            true
        } else {
            false
        };
        slots_short -= usize::from(is_needed && frees_slot_soon);
    }
    slots_short
}

fn is_removable(member: &Member<'_>, slot_is_needed: bool, facts: &Facts<'_>) -> bool {
    let is_long_ago = |since| facts.now.since(member.life().since().max(since)) >= facts.policy.remove_after;
    let is_unused = member.phase() == Phase::Retired && member.record.is_settled() && member.vitals.emptied;
    is_unused && (slot_is_needed || member.record.listed.unlisted_since().is_some_and(is_long_ago))
}

fn remove(member: &mut Member<'_>) {
    if member.record.origin == Origin::Slot {
        member.record.place = Place::Freeing;
        member.placement = Some(Box::new(Action::Free));
    } else {
        member.placement = Some(Box::new(Action::Delete));
    }
}
