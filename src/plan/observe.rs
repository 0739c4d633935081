//! Pairs HAProxy's servers with the records, and works out who changed what: the agent, a reload, or a person.

use std::collections::HashMap;

use super::member::{Member, Roster};
use super::memory::{Pending, Presence, Proof, Record};
use super::{Facts, Memory, Wanted, vitals};
use crate::model::{Address, Admin, AdminSetting, Check, Destination, Finder, Origin, Phase, Server, Time, Weight};

pub(super) fn roster<'a>(facts: &Facts<'a>, memory: &mut Memory) -> Roster<'a> {
    let head = &mut memory.head;
    let reloaded = head.generation.replace(facts.generation) != Some(facts.generation);
    let records = std::mem::take(&mut memory.records);
    let (pairs, strangers) = pair(&records, facts);
    // With no records, a weight of 0 may as well be a person's.
    let knows_its_own_work = reloaded && !records.is_empty();
    let sight = |server: &Server, reloaded: bool| {
        let drain_was_dropped = facts.backend.reloads_drop_drain && server.origin == Origin::Declared;
        let is_weightless = server.setting == AdminSetting::WEIGHTLESS && server.configured_weight > 0;
        let stands_for_drain = knows_its_own_work && is_weightless && (drain_was_dropped || server.drain_moves_queue);
        Sight { reloaded, stands_for_drain }
    };
    let mut roster = Roster::default();
    roster.members.reserve(records.len() + strangers.len());

    for (mut record, server) in records.into_iter().zip(pairs) {
        roster.members.push(match server {
            Some(server) => follow(record, server, sight(server, reloaded), facts),
            None => {
                miss(&mut record, reloaded, facts.now);
                Member::new(record, None, true)
            }
        });
    }
    for server in strangers {
        if !server.is_empty_slot() {
            roster.members.push(follow(
                head.new_record(server.address, Phase::Joining, facts.now),
                server,
                sight(server, true),
                facts,
            ));
        } else if !is_ignored(server, facts) && !server.backup {
            roster.free_slots.push(server);
        }
    }
    if reloaded {
        head.fixed_weights = false;
        head.first_fill = !roster.members.iter().any(|member| member.record.is_ours());
    }
    roster
}

/// How to read what a server shows.
#[derive(Clone, Copy)]
struct Sight {
    /// This is the first look at it in its process.
    reloaded: bool,
    /// It is `ready` at weight 0, which is how the state file had to write `drain`.
    stands_for_drain: bool,
}

/// Each record's server, and the servers that have no record.
fn pair<'a>(records: &[Record], facts: &Facts<'a>) -> (Vec<Option<&'a Server>>, Vec<&'a Server>) {
    let servers = &facts.backend.servers;
    let mut unpaired: Vec<Option<&Server>> = servers.iter().map(Some).collect();
    let mut finder = Finder::new(servers);
    let mut pair_by_name = |record: &Record| {
        let place = unpaired.get_mut(finder.position_of(record.server.as_ref()?)?)?;
        // A server that is declared by host name stays itself when DNS moves it.
        place.take_if(|server| {
            server.address == record.address || (server.host.is_some() && server.host == record.notes.host)
        })
    };
    let mut pairs: Vec<Option<&Server>> = records.iter().map(&mut pair_by_name).collect();

    if pairs.iter().any(Option::is_none) {
        let filled = unpaired
            .iter()
            .enumerate()
            .filter_map(|(i, server)| Some((server.filter(|s| !s.is_empty_slot())?.address?, i)));
        let by_address: HashMap<Address, usize> = filled.collect();
        for (record, paired) in records.iter().zip(&mut pairs).filter(|(_, paired)| paired.is_none()) {
            *paired = record.address.and_then(|address| unpaired.get_mut(*by_address.get(&address)?)?.take());
        }
        // Where no source lists it by its address, a declared server stays itself through an edit of that address.
        let declared = records.iter().zip(&mut pairs).filter(|(record, _)| record.origin == Origin::Declared);
        for (record, paired) in declared.filter(|(_, paired)| paired.is_none()) {
            let place = record.server.as_ref().and_then(|name| unpaired.get_mut(finder.position_of(name)?));
            let goes_by_name = |server: &mut &Server| {
                server.origin == Origin::Declared
                    && (matches!(facts.wanted, Wanted::Declared) || server.address.is_none())
            };
            *paired = place.and_then(|place| place.take_if(goes_by_name));
        }
    }
    (pairs, unpaired.into_iter().flatten().collect())
}

pub(super) fn is_ignored(server: &Server, facts: &Facts<'_>) -> bool {
    server.shares_name || facts.policy.ignore.iter().any(|pattern| pattern.matches(server.name.as_str()))
}

/// The backend follows a source, and no source could list this server.
pub(super) fn is_unlistable(server: &Server, facts: &Facts<'_>) -> bool {
    let has_no_ip = matches!(server.destination(), Destination::Anywhere | Destination::NotIp);
    has_no_ip && server.origin == Origin::Declared && server.host.is_none() && !matches!(facts.wanted, Wanted::Declared)
}

fn follow<'a>(mut record: Record, server: &'a Server, sight: Sight, facts: &Facts<'a>) -> Member<'a> {
    let waits_to_be_named = server.backup || is_unlistable(server, facts);
    let managed = !is_ignored(server, facts) && (!waits_to_be_named || record.notes.named);
    let arrived = record.presence != Presence::Placed;
    // The agent's own placement, or a file that it keeps, has brought the server in.
    let expected = record.presence == Presence::Lost || record.pending.is_some();
    let fresh = sight.reloaded || arrived || record.server.as_ref() != Some(&server.name);
    if fresh {
        (record.server, record.presence, record.origin) = (Some(server.name.clone()), Presence::Placed, server.origin);
        record.notes.freeing = false;
        vitals::start_over(&mut record, facts.now);
    }
    if server.host.is_none() && record.address != server.address && server.address.is_some() {
        record.proof = Proof::None;
    }
    record.address = server.address;
    if server.host.is_some() {
        record.notes.host.clone_from(&server.host);
    }

    // A drain lasts from when HAProxy has it, however long ago it was noted.
    let undrained = server.setting.in_service() && record.pending.is_some_and(|pending| pending.from.in_service());
    // A note that may be outdated may be of an earlier drain.
    if (undrained || (arrived && !expected)) && record.phase == Phase::Draining {
        (record.since, record.notes.drain_began) = (facts.now, Some(facts.now));
    }

    reopen_retirement(&mut record, server, fresh, facts.now);

    if !managed {
        let phase = if server.setting.in_service() { Phase::Serving } else { Phase::Manual };
        take_as_found(&mut record, phase, server, facts.now);
    } else if arrived && !(expected && record.is_ours()) {
        if sight.stands_for_drain {
            take_as_found(&mut record, Phase::Draining, server, facts.now);
        } else {
            adopt(&mut record, server, facts.now);
        }
    } else if fresh {
        after_reload(&mut record, server, arrived, sight, facts.now);
    } else {
        within_one_process(&mut record, server, facts.now);
    }
    let traffic = vitals::update(&mut record, server, facts);
    Member { traffic, ..Member::new(record, Some(server), managed) }
}

/// A retirement that was noted and never made is judged again: the server may be needed or in use by now.
fn reopen_retirement(record: &mut Record, server: &Server, fresh: bool, now: Time) {
    let Some(step) = record.pending.filter(|_| record.phase == Phase::Retired) else { return };
    let seen = server.setting;
    // A dead server goes to `maint` with no drain.
    let skipped_drain = step.phase.takes_new_clients() && !fresh && step.passes_through(seen, record.setting);
    if step.phase == Phase::Draining && (seen == AdminSetting::DRAIN || seen == AdminSetting::WEIGHTLESS) {
        let began = record.notes.drain_began.unwrap_or(now);
        take_as_found(record, Phase::Draining, server, began);
        // It may have been made after all, and undone by a reload.
        record.proof = if fresh { Proof::None } else { record.proof };
    } else if skipped_drain && seen.in_service() {
        take_as_found(record, step.phase, server, now);
    } else if skipped_drain && seen.admin == Admin::Ready {
        record.enter(Phase::Draining, now);
        record.setting = AdminSetting::DRAIN;
    }
}

fn take_as_found(record: &mut Record, phase: Phase, server: &Server, now: Time) {
    record.enter(phase, now);
    (record.setting, record.pending) = (server.setting, None);
}

/// Reads the phase off a server of which nothing is remembered.
fn adopt(record: &mut Record, server: &Server, now: Time) {
    let seen = server.setting;
    let phase = match (server.origin, seen) {
        _ if seen.in_service() => Phase::Serving,
        _ if out_by_config(server) => Phase::Manual,
        (_, AdminSetting::DRAIN) => Phase::Draining,
        (_, AdminSetting::MAINT) => Phase::Retired,
        // As `backend_file` writes a draining server.
        (Origin::Added, AdminSetting { admin: Admin::Ready, .. }) if server.configured_weight == 0 => Phase::Draining,
        // As `add server` leaves it.
        (Origin::Added, AdminSetting { admin: Admin::Maint, .. }) if server.check == Check::Off => Phase::Retired,
        _ => Phase::Manual,
    };
    // It was there before whatever this pass learns, which decides whether a departure is a scale-down.
    take_as_found(record, phase, server, Time(now.0.saturating_sub(1)));
    record.notes.tuned_weight = tuned_weight(server);
}

fn tuned_weight(server: &Server) -> Option<Weight> {
    let AdminSetting { weight, .. } = server.setting;
    Weight::new(weight.into()).filter(|_| server.setting.in_service() && weight != server.configured_weight)
}

fn out_by_config(server: &Server) -> bool {
    let disabled = server.disabled_in_config && server.setting.admin == Admin::Maint;
    let weightless = server.configured_weight == 0 && server.setting == AdminSetting { admin: Admin::Ready, weight: 0 };
    server.origin == Origin::Declared && (disabled || weightless)
}

/// A new process shows whatever its files said. The agent puts its own states back, and not over a person's.
fn after_reload(record: &mut Record, server: &Server, arrived: bool, sight: Sight, now: Time) {
    let seen = server.setting;
    let was_settled = !arrived && record.phase != Phase::Manual && record.pending.is_none();
    // Neither the config nor a file of the agent's leaves a server so.
    let foreign = match seen.admin {
        Admin::Ready => seen.weight == 0 && server.configured_weight > 0,
        // An edit of its line gives the configured weight even to a server that is out.
        Admin::Drain | Admin::Maint => {
            seen.weight > 0 && (record.phase.takes_new_clients() || seen.weight != server.configured_weight)
        }
    };
    let by_a_person = was_settled && foreign && !sight.stands_for_drain;
    let is_as_kept = seen == record.setting || (sight.stands_for_drain && record.setting.admin == Admin::Drain);
    let config_decides = record.phase == Phase::Manual && !record.is_ours() && !is_as_kept;
    if by_a_person || config_decides || (out_by_config(server) && record.phase != Phase::Retired) {
        return adopt(record, server, now);
    }
    if record.phase == Phase::Retired && seen.in_service() {
        record.enter(Phase::Draining, now);
    }
    if !record.is_ours() && record.notes.tuned_weight != tuned_weight(server) && seen.in_service() {
        record.notes.tuned_weight = None;
    }
    let shown = match record.phase {
        Phase::Joining | Phase::Manual => record.phase,
        _ if seen.in_service() => Phase::Serving,
        _ if arrived => Phase::Joining,
        phase => phase,
    };
    record.pending = (seen != record.setting).then_some(Pending { from: seen, phase: shown });
}

fn within_one_process(record: &mut Record, server: &Server, now: Time) {
    let (seen, set) = (server.setting, record.setting);
    if seen == set {
        record.pending = None;
    } else if record.pending.is_some_and(|step| step.passes_through(seen, set)) {
        // The rest of the step is still to take.
    } else if record.phase == Phase::Manual {
        match record.notes.before_manual {
            // `state ready` after `state maint` does not bring back a weight that the agent had set to 0.
            Some(before) if before.is_signature() && set.admin == Admin::Maint && seen.weight == 0 => {
                take_as_found(record, Phase::Draining, server, now);
            }
            Some(AdminSetting::WEIGHTLESS) if seen == AdminSetting::WEIGHTLESS => {
                take_as_found(record, Phase::Draining, server, now);
            }
            _ if is_set_back(record, seen) => adopt(record, server, now),
            _ => (record.setting, record.pending) = (seen, None),
        }
    } else if record.phase.takes_new_clients() && seen.in_service() {
        // Left as it is, but still drained when it leaves: agent checks change weights all the time.
        (record.setting, record.pending, record.notes.tuned_weight) = (seen, None, Weight::new(seen.weight.into()));
    } else {
        take_as_found(record, Phase::Manual, server, now);
        record.notes.before_manual = Some(set);
    }
}

fn is_set_back(record: &Record, seen: AdminSetting) -> bool {
    let wanted_in = record.notes.cause.is_none() && record.notes.order.is_none();
    let before = record.notes.before_manual;
    before == Some(seen) || (seen.in_service() && (wanted_in || before.is_none_or(AdminSetting::in_service)))
}

/// HAProxy does not have this record's server.
fn miss(record: &mut Record, reloaded: bool, now: Time) {
    if record.presence != Presence::Placed {
        return;
    }
    record.presence = Presence::Absent;
    (record.pending, record.notes.freeing) = (None, false);
    vitals::start_over(record, now);
    match record.phase {
        Phase::Retired => {}
        _ if reloaded && record.is_ours() => record.presence = Presence::Lost,
        _ if reloaded => record.enter(Phase::Retired, now),
        // Only a person deletes a server that the agent has not retired.
        _ => record.enter(Phase::Manual, now),
    }
    if record.presence == Presence::Absent {
        record.proof = Proof::None;
    }
}
