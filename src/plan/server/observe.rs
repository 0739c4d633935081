//! Compares a server with its record, and works out who changed what: the agent, a reload, or a person.

use std::time::Duration;

use super::life::{Aim, Event, Life};
use super::listed::Listed;
use super::promise::Promise;
use super::proof::{Evidence, Proof};
use super::record::{Entry, Place, Record, StepUnderWay};
use super::visits::Visits;
use crate::model::{
    Admin, AdminSetting, Check, DrainChecks, Health, OldWorkersCount, Origin, Phase, Server, Time, Weight,
};
use crate::plan::facts::Facts;

/// What has become of HAProxy's process since the records were last compared with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Process {
    Same,
    Reloaded,
    /// Nothing is remembered of the backend, or nothing for sure.
    Unknown,
}

/// Neither ignored, nor beyond the source and not named by a person.
pub fn is_managed(record: &Record, server: &Server, facts: &Facts<'_>) -> bool {
    !facts.ignores(server) && !server.is_unresolved() && (record.is_under_command || !facts.is_beyond_source(server))
}

/// HAProxy has this record's server.
pub fn present(entry: &mut Entry, server: &Server, process: Process, facts: &Facts<'_>) {
    if server.is_unresolved() {
        return dropped_by_dns(entry, server, facts.now);
    }
    let is_set_back = std::mem::take(&mut entry.vitals.is_taken_over_unread)
        && server.setting.in_service()
        && !entry.record.setting.in_service();
    let (record, now) = (&mut entry.record, facts.now);
    let place_before = record.place;
    let has_arrived = !place_before.is_in_haproxy();
    let is_first_look = process != Process::Same || has_arrived || record.name.as_ref() != Some(&server.name);
    if is_first_look {
        record.name = Some(server.name.clone());
        record.place = Place::Placed;
        record.origin = server.origin;
        start_over(entry, now);
    }
    let record = &mut entry.record;
    // A person has put it back before its slot was freed, and its clients must not be sent to a slot's empty address.
    if record.place == Place::Freeing && server.setting.admin != Admin::Maint {
        record.place = Place::Placed;
    }
    record.is_from_dns = server.filled_by_dns;
    follow_address(record, server);
    follow_step(record, server.setting, is_first_look, now);

    // With no records, a weight of 0 may as well be a person's.
    let stands_for_drain = process == Process::Reloaded && is_drain_from_state_file(server, facts);
    // The agent's own step, or a file that it keeps, has brought the server in.
    let was_placed = place_before != Place::Absent && record.is_ours();
    // DNS has given a drained address to another server.
    let was_expected = was_placed || (server.filled_by_dns && record.order.is_some() && server.setting.in_service());
    if !is_managed(record, server, facts) {
        let event =
            if server.setting.in_service() { Event::FoundInService } else { Event::SetByPerson { before: None } };
        take_as_found(record, event, server, now);
    } else if has_arrived && !was_expected && stands_for_drain && !record.life.is_serving() {
        take_as_found(record, Event::FoundDrained, server, now);
    } else if has_arrived && !was_expected {
        adopt(record, server, now);
    } else if is_first_look {
        after_reload(record, server, has_arrived, stands_for_drain, now);
    } else if is_set_back {
        adopt(record, server, now);
    } else {
        within_one_process(record, server, now);
    }
    // Every other way into service has been accounted for by now.
    if server.setting.in_service() {
        record.undergo(Event::PutInByReload, now);
    } else if record.life.is_put_back() {
        record.undergo(Event::Reached(Aim::Draining), now);
    }
    update_vitals(entry, server, facts);
    update_proof(entry, server, facts);
}

/// The record stays with the emptied server only until the connections to its address have ended.
fn dropped_by_dns(Entry { record, vitals }: &mut Entry, server: &Server, now: Time) {
    take_as_found(record, Event::FoundInMaint, server, now);
    record.drop_place();
    vitals.update(server, None, None, now);
}

/// HAProxy does not have this record's server.
pub fn missing(entry: &mut Entry, process: Process, now: Time) {
    if !entry.record.place.is_in_haproxy() {
        return;
    }
    start_over(entry, now);
    let record = &mut entry.record;
    // Nothing can show any more whether the step was made, so the time since then does not count toward a drain.
    if let Some(StepUnderWay { aim: Some(aim), sent_at, .. }) = record.step.take() {
        record.undergo(Event::Reached(aim), if aim == Aim::Draining { now } else { sent_at });
    }
    if record.life.is_put_back() {
        record.undergo(Event::Reached(Aim::Draining), now);
    }
    let is_retired = record.phase() == Phase::Retired;
    if process != Process::Same && record.is_ours() && !is_retired {
        record.place = Place::LostInReload;
        return;
    }
    record.drop_place();
    // Only a person deletes from a running process a server that the agent has not retired.
    let by_a_person = process == Process::Same && !is_retired && !record.is_from_dns;
    record.undergo(if by_a_person { Event::SetByPerson { before: None } } else { Event::FoundInMaint }, now);
}

fn start_over(entry: &mut Entry, now: Time) {
    entry.vitals.start_over(now);
    entry.record.quiet = None;
    if !entry.record.is_proven() {
        entry.record.proof = Proof::None;
    }
}

fn follow_address(record: &mut Record, server: &Server) {
    if server.host.is_some() {
        record.host.clone_from(&server.host);
    } else if server.address.is_some() && server.address != record.address {
        record.proof = Proof::None;
    }
    record.address = server.address;
}

/// Moves the server on as far as the agent's last step has got.
fn follow_step(record: &mut Record, seen: AdminSetting, reloaded: bool, now: Time) {
    let Some(step @ StepUnderWay { aim: Some(aim), .. }) = record.step else { return };
    // A reload may have undone a step that was made, so it is taken for whichever needs more care: a server that
    // was to enter service may have clients, and one that was to go to `maint` may have missed its checks.
    if aim.is_shown_by(seen) || (reloaded && aim.phase().takes_new_clients()) {
        record.undergo(Event::Reached(aim), step.sent_at);
        record.step = Some(StepUnderWay { aim: None, ..step });
    } else if aim.phase() == Phase::Retired {
        if reloaded {
            record.proof = Proof::None;
        }
        // A dead server goes to `maint` with no drain, and has got only as far as weight 0.
        if record.life.is_serving() && !seen.in_service() {
            record.undergo(Event::FoundDrained, now);
        }
    }
}

/// It is `ready` at weight 0 where that is how the state file has to write `drain`.
fn is_drain_from_state_file(server: &Server, facts: &Facts<'_>) -> bool {
    let drain_was_dropped = facts.backend.reloads_drop_drain && server.origin == Origin::Declared;
    let is_weightless = server.setting == AdminSetting::WEIGHTLESS && server.configured_weight > 0;
    is_weightless && (drain_was_dropped || server.drain_moves_queue)
}

fn take_as_found(record: &mut Record, event: Event, server: &Server, now: Time) {
    record.undergo(event, now);
    accept_setting(record, server);
}

fn accept_setting(record: &mut Record, server: &Server) {
    record.setting = server.setting;
    record.step = None;
}

/// Reads the state off a server of which nothing is remembered.
fn adopt(record: &mut Record, server: &Server, now: Time) {
    let by_a_person = Event::SetByPerson { before: None };
    let event = match (server.origin, server.setting) {
        (_, seen) if seen.in_service() => Event::FoundInService,
        (Origin::Declared, _) if is_out_by_config(server) => by_a_person,
        (_, AdminSetting::DRAIN) => Event::FoundDrained,
        (_, AdminSetting::MAINT) => Event::FoundInMaint,
        // As `backend_file` writes a draining server.
        (Origin::Added, AdminSetting::WEIGHTLESS) if server.configured_weight == 0 => Event::FoundDrained,
        // As `add server` leaves it.
        (Origin::Added, AdminSetting { admin: Admin::Maint, .. }) if server.check == Check::Off => Event::FoundInMaint,
        _ => by_a_person,
    };
    take_as_found(record, event, server, now);
    record.tuned_weight = tuned_weight(server);
    match event {
        Event::FoundInMaint => record.promise = record.promise.max(Promise::Possible),
        // Nothing tells what the source has said of it since it was last proven.
        Event::FoundDrained if record.listed.is_ready() => record.listed = Listed::Unready,
        Event::SetByPerson { .. } => record.is_withdrawn = may_be_withdrawn(server),
        _ => {}
    }
}

/// HAProxy does not show whether an agent check or a person has taken a server out.
fn may_be_withdrawn(server: &Server) -> bool {
    server.agent_check == Check::On && !server.setting.in_service() && !is_out_by_config(server)
}

fn tuned_weight(server: &Server) -> Option<Weight> {
    let is_tuned = server.setting.in_service() && server.setting.weight != server.configured_weight;
    if is_tuned { Weight::new(server.setting.weight.into()) } else { None }
}

fn is_out_by_config(server: &Server) -> bool {
    let is_disabled = server.disabled_in_config && server.setting.admin == Admin::Maint;
    let is_weightless = server.configured_weight == 0 && server.setting == AdminSetting::WEIGHTLESS;
    server.origin == Origin::Declared && (is_disabled || is_weightless)
}

/// A new process shows whatever its files said. The agent puts its own settings back, and not over a person's.
fn after_reload(record: &mut Record, server: &Server, has_arrived: bool, stands_for_drain: bool, now: Time) {
    let (seen, is_manual) = (server.setting, record.phase() == Phase::Manual);
    let was_at_rest = !has_arrived && !is_manual && record.step.is_none();
    let fits_no_file = match seen.admin {
        Admin::Ready => seen.weight == 0 && server.configured_weight > 0 && !stands_for_drain,
        // An edit of its line gives the configured weight even to a server that is out.
        Admin::Drain | Admin::Maint => {
            seen.weight > 0 && (record.life.is_serving() || seen.weight != server.configured_weight)
        }
    };
    let is_as_kept = seen == record.setting || (stands_for_drain && record.setting.admin == Admin::Drain);
    let config_overrules_person = is_manual && !record.is_ours() && !is_as_kept;
    let config_takes_it_out = is_out_by_config(server) && record.phase() != Phase::Retired;
    if (was_at_rest && fits_no_file) || config_overrules_person || config_takes_it_out {
        return adopt(record, server, now);
    }
    if !record.is_ours() && record.tuned_weight != tuned_weight(server) && seen.in_service() {
        record.tuned_weight = None;
    }
    record.step = (seen != record.setting).then(|| StepUnderWay { from: seen, aim: record.aim(), sent_at: now });
}

fn within_one_process(record: &mut Record, server: &Server, now: Time) {
    let (seen, set) = (server.setting, record.setting);
    if seen == set {
        record.step = None;
    } else if record.step.is_some_and(|step| step.passes_through(seen, set)) {
        // The rest of the step is still to take.
    } else if let Life::Manual { before, .. } = record.life {
        follow_person(record, server, before, now);
    } else if record.phase().takes_new_clients() && seen.in_service() {
        // The weight is left as it is, and the server still drains when it leaves: agent checks do this all the time.
        accept_setting(record, server);
        record.tuned_weight = Weight::new(seen.weight.into());
    } else {
        take_as_found(record, Event::SetByPerson { before: Some(set) }, server, now);
        record.is_withdrawn = set.in_service() && may_be_withdrawn(server);
    }
}

/// A person has changed a server again, which the agent had at `before`.
fn follow_person(record: &mut Record, server: &Server, before: Option<AdminSetting>, now: Time) {
    let seen = server.setting;
    // `state ready` after `state maint` does not bring back a weight that the agent had set to 0.
    let is_out_of_maint = record.setting.admin == Admin::Maint && seen.admin != Admin::Maint && seen.weight == 0;
    let is_weightless_again = before == Some(AdminSetting::WEIGHTLESS) && seen == AdminSetting::WEIGHTLESS;
    let is_back_in_service =
        seen.in_service() && (record.is_asked_for() || before.is_none_or(AdminSetting::in_service));

    if (is_out_of_maint && before.is_some_and(AdminSetting::is_signature)) || is_weightless_again {
        take_as_found(record, Event::FoundDrained, server, now);
    } else if before == Some(seen) || is_back_in_service {
        adopt(record, server, now);
    } else {
        accept_setting(record, server);
    }
}

fn update_vitals(Entry { record, vitals }: &mut Entry, server: &Server, facts: &Facts<'_>) {
    let saved = record.quiet.as_deref().copied();
    vitals.update(server, facts.probe_of(server), saved, facts.now);
    if record.phase() != Phase::Draining {
        vitals.visits = None;
    } else if server.load.is_some() {
        vitals.visits.get_or_insert_with(|| Box::new(Visits::since(facts.now)));
    }
    let quiet = vitals.quiet().filter(|_| record.phase() == Phase::Draining);
    if quiet == saved {
        return;
    }
    // The counters of the current process say nothing of an old worker's requests.
    let has_no_old_worker = server.load.as_ref().is_some_and(|load| load.old_workers == OldWorkersCount::NotNeeded);
    // Not every pause between two clicks is worth a write. The first is, since this agent may not live long.
    let least =
        if vitals.has_saved_quiet { facts.policy.session_idle(facts.backend.sticky) / 10 } else { Duration::ZERO };
    record.quiet = quiet.filter(|quiet| has_no_old_worker && facts.now.since(quiet.since) >= least).map(Box::new);
    vitals.has_saved_quiet |= record.quiet.is_some();
}

fn update_proof(Entry { record, vitals }: &mut Entry, server: &Server, facts: &Facts<'_>) {
    let probed = facts.probe_of(server);
    let evidence = Evidence {
        is_joining: record.phase() == Phase::Joining && record.aim().is_none(),
        is_leaving_maint: record.step.is_some() && record.setting.admin != Admin::Maint,
        connects: probed == Some(true) || server.address.is_none(),
        marked_up: vitals.marked_up,
        check_will_resume: facts.policy.drain_checks == DrainChecks::Connect,
    };
    let was_down = record.proof == Proof::Awaited;
    record.proof = record.proof.next(server, evidence);
    if was_down && record.proof != Proof::Awaited && record.life.is_serving() {
        record.in_service_since = facts.now;
    }
    if facts.policy.checks_roles() && !server.in_maint() {
        if record.is_proven() && !record.has_role {
            record.in_service_since = facts.now;
        }
        // A proof that is merely too old does not show that the role has moved.
        record.has_role = record.is_proven() || (record.has_role && server.health != Health::Down);
    }
}
