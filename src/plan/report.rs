//! What a pass has found, for the status, `wait`, peers and the reload files; and when to look again.

use std::collections::BTreeMap;
use std::time::Duration;

use super::member::{Member, Roster};
use super::memory::{BackendState, Presence, Proof};
use super::{Capacity, Facts, Reason, RecordId, RolloutReport, Wanted, Warning, observe, rollout, steps};
use crate::model::{
    Address, Admin, BackendName, Destination, Health, Keep, Label, Mode, Origin, Phase, Probe, Server, ServerName, Time,
};

/// How soon something that HAProxy does not announce may call for a step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Pace {
    /// A check is awaited, since this long ago at the least.
    Hurry(Duration),
    /// A drain or a rollout is under way.
    Watch,
    Rest,
}

#[derive(Clone, Debug)]
pub struct ServerReport {
    pub record: RecordId,
    /// Absent while HAProxy does not have it.
    pub name: Option<ServerName>,
    pub address: Option<Address>,
    pub destination: Destination,
    pub phase: Phase,
    pub since: Time,
    pub reason: Reason,
    /// No step is under way.
    pub settled: bool,
    pub managed: bool,
    pub ignored: bool,
    /// A person has drained it.
    pub drained: bool,
    /// The source lists it as ready, and nobody has taken it out.
    pub wanted_in: bool,
    pub up: bool,
    /// Its check passes, and it serves or is on standby.
    pub proven: bool,
    /// It has no check, and no address that the agent could connect to.
    pub is_unprovable: bool,
    /// It counts toward the floor.
    pub counted: bool,
    pub weight: u16,
    /// As last seen.
    pub connections: Option<u64>,
    /// It is in `maint`, and has been seen there without a connection.
    pub emptied: bool,
    /// Absent while it has a connection or takes new clients.
    pub idle: Option<Duration>,
    pub endpoint: Option<Label>,
    pub host: Option<Label>,
    pub declared_by_host: bool,
    pub version: Option<Label>,
    /// How it should come out of a reload, if that is the agent's business.
    pub keep: Option<(Origin, Keep)>,
}

impl ServerReport {
    /// `web/s4 (10.0.0.1:8080)`
    pub fn shown_in(&self, backend: &BackendName) -> String {
        match (&self.name, self.address) {
            (Some(name), Some(address)) if *name != Server::added_name(address) => {
                format!("{backend}/{name} ({address})")
            }
            (Some(name), _) => format!("{backend}/{name}"),
            (None, address) => format!("{backend}/{}", address.map_or("?".into(), |address| address.to_string())),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Report {
    pub mode: Mode,
    pub paused: bool,
    pub answered: bool,
    pub capacity: Capacity,
    pub servers: Vec<ServerReport>,
    pub free_slots: Vec<ServerName>,
    pub warnings: Vec<Warning>,
    pub rollout: Option<RolloutReport>,
    /// Every server that should be in HAProxy is there, and has been checked.
    pub filled: bool,
    /// The checks that the agent has to run itself.
    pub probes: BTreeMap<Address, Probe>,
    /// The ids of the servers whose rows of `show stat` the next pass needs.
    pub watch: Vec<(ServerName, u32)>,
    pub pace: Pace,
    pub wake_at: Time,
}

pub(super) fn describe(facts: &Facts<'_>, head: &BackendState, roster: &Roster<'_>, capacity: Capacity) -> Report {
    let members = &roster.members;
    let answered = !matches!(facts.wanted, Wanted::Unknown);
    let in_trial = head.rollout.as_ref().is_some_and(|standing| standing.trial.is_some());
    let mut servers: Vec<ServerReport> = Vec::with_capacity(members.len());
    servers.extend(members.iter().filter(|member| is_shown(member)).map(|member| server_report(member, head, facts)));
    let watched = members.iter().filter(|member| in_trial || is_watched(member)).filter_map(|member| member.server);
    let probe = |member: &Member<'_>| Some((member.server?.address?, steps::probe_for(member, facts)?.clone()));
    let unfinished = |member: &Member<'_>| {
        let unchecked = member.phase() == Phase::Draining && member.record.proof != Proof::Given;
        member.record.pending.is_some() || member.phase() == Phase::Joining || unchecked
    };
    let backend_pace = if in_trial || (head.first_fill && !facts.peers_asked) { Pace::Watch } else { Pace::Rest };
    Report {
        mode: facts.mode(),
        paused: head.paused,
        answered,
        capacity,
        servers,
        free_slots: roster.free_slots.iter().map(|slot| slot.name.clone()).collect(),
        warnings: warnings(facts, head, roster),
        rollout: rollout::describe(head, members, facts),
        filled: answered && (facts.peers_asked || !head.first_fill) && !members.iter().any(unfinished),
        probes: members.iter().filter_map(probe).collect(),
        watch: watched.map(|server| (server.name.clone(), server.id)).collect(),
        pace: members.iter().map(|member| pace(member, facts)).fold(backend_pace, Pace::min),
        wake_at: members.iter().filter_map(|member| wake_at(member, facts)).min().unwrap_or(Time::NEVER),
    }
}

/// Whatever HAProxy has or is about to have, and endpoints that are being kept out.
fn is_shown(member: &Member<'_>) -> bool {
    let listed_ready = member.endpoint.is_some() && member.record.notes.cause.is_none();
    member.server.is_some()
        || member.record.presence == Presence::Lost
        || listed_ready
        || member.record.notes.order.is_some()
}

fn is_watched(member: &Member<'_>) -> bool {
    let Some(server) = member.server else { return false };
    let unverified = member.record.proof == Proof::None && server.health != Health::Down && !server.is_unchecked();
    match member.phase() {
        Phase::Held | Phase::Draining => true,
        Phase::Retired => !member.record.live.emptied || member.record.pending.is_some(),
        _ if !server.setting.in_service() && member.phase() == Phase::Manual => !member.record.live.emptied,
        _ if server.tracks.is_some() && server.imposed != Admin::Ready => !member.record.live.emptied,
        _ => unverified && (member.phase() != Phase::Joining || server.tracks.is_some()),
    }
}

fn pace(member: &Member<'_>, facts: &Facts<'_>) -> Pace {
    let record = &member.record;
    match member.phase() {
        Phase::Manual => Pace::Rest,
        Phase::Joining if member.server.is_some() => Pace::Hurry(facts.now.since(record.since)),
        _ if record.pending.is_some() || is_watched(member) => Pace::Watch,
        _ => Pace::Rest,
    }
}

fn wake_at(member: &Member<'_>, facts: &Facts<'_>) -> Option<Time> {
    let record = &member.record;
    let removal = record.notes.unlisted_since.filter(|_| record.phase == Phase::Retired && member.server.is_some());
    let times = [
        record.live.refused.as_ref().map(|(_, retry_at)| *retry_at),
        record.notes.departed.map(|at| at + facts.policy.shrink_delay),
        removal.map(|since| since.max(record.since) + facts.policy.remove_after),
        (record.phase == Phase::Joining).then(|| record.since + facts.policy.join_timeout),
    ];
    times.into_iter().flatten().filter(|time| *time > facts.now).min()
}

fn server_report(member: &Member<'_>, head: &BackendState, facts: &Facts<'_>) -> ServerReport {
    let record = &member.record;
    let mut phase = record.pending.map_or(record.phase, |pending| pending.phase);
    let mut reason = match (&record.live.refused, &member.reason) {
        (Some((what, _)), _) => Reason::Refused(what.clone()),
        (None, Reason::NotActing) if head.paused => Reason::Paused,
        (None, reason) => reason.clone(),
    };
    let tracked = member.server.and_then(|server| Some((server.tracks.clone()?, server.imposed)));
    if let (Some(((backend, server), imposed @ (Admin::Drain | Admin::Maint))), true) =
        (tracked, phase.takes_new_clients())
    {
        phase = if imposed == Admin::Maint { Phase::Retired } else { Phase::Draining };
        reason = Reason::Follows(backend, server);
    }
    let emptied = record.live.emptied || (member.server.is_none() && record.presence == Presence::Absent);
    let idle = record.live.idle_since.map(|since| facts.now.since(since.max(record.since)));
    ServerReport {
        record: record.id,
        name: member.server.map(|server| server.name.clone()),
        address: record.address,
        destination: member.server.map_or(Destination::new(record.address, None), Server::destination),
        is_unprovable: member.server.is_some_and(|server| server.is_unchecked() && server.address.is_none()),
        phase,
        since: record.since,
        reason,
        settled: record.pending.is_none(),
        managed: member.managed,
        ignored: member.server.is_some_and(|server| observe::is_ignored(server, facts)),
        drained: record.notes.order.is_some(),
        wanted_in: member.is_wanted_in(),
        up: member.server.is_some_and(|server| server.health != Health::Down),
        proven: matches!(phase, Phase::Serving | Phase::Standby) && record.pending.is_none() && member.works(),
        counted: member.counted,
        weight: member.server.map_or(0, |server| server.setting.weight),
        connections: record.live.connections,
        emptied,
        idle: if emptied && phase == Phase::Retired { Some(Duration::MAX) } else { idle },
        endpoint: record.notes.endpoint.clone(),
        host: record.notes.host.clone(),
        declared_by_host: member.server.is_some_and(|server| server.host.is_some()),
        version: record.notes.version.clone(),
        keep: keep(member),
    }
}

fn keep(member: &Member<'_>) -> Option<(Origin, Keep)> {
    let record = &member.record;
    let shares_name = member.server.is_some_and(|server| server.shares_name);
    let kept = record.presence != Presence::Absent
        && !record.notes.freeing
        && !shares_name
        && (member.managed || record.origin != Origin::Added);
    // What HAProxy takes for UP now, with the agent's leave, it may take for UP after a reload.
    let accepted = |server: &Server| server.health != Health::Down && record.phase != Phase::Joining;
    let up = record.proof == Proof::Given || member.server.is_some_and(accepted);
    // Nobody would bring a slot that is left alone back from `maint`.
    let up = up || (!member.managed && record.origin == Origin::Slot);
    let is_moved_by_agent = member.managed && record.phase != Phase::Manual;
    kept.then_some((record.origin, Keep { setting: record.setting, up, is_moved_by_agent }))
}

fn warnings(facts: &Facts<'_>, head: &BackendState, roster: &Roster<'_>) -> Vec<Warning> {
    let backend = facts.backend;
    let slots = || backend.servers.iter().filter(|server| server.origin == Origin::Slot);
    let unplaced = roster.members.iter().any(|member| member.server.is_none() && member.is_wanted_in());
    let wants_slots =
        facts.mode() == Mode::Slots || (facts.policy.mode == Mode::Auto && !backend.can_add_servers && unplaced);
    let no_slots = wants_slots && slots().next().is_none();
    let overdue = || roster.members.iter().filter(|member| member.is_wanted_in() && member.is_overdue(facts));
    let holding = roster.members.iter().any(|member| member.phase() == Phase::Held);

    let needs_cookie = |server: &&Server| match server.origin {
        Origin::Slot => server.address.is_some(),
        Origin::Added => server.setting.admin != Admin::Maint,
        Origin::Declared => false,
    };
    let is_dynamic =
        |cookie: &Label| cookie.as_str().len() == 16 && cookie.as_str().bytes().all(|b| b.is_ascii_hexdigit());
    let cookie_fault = |name: &Label| {
        backend.servers.iter().filter(needs_cookie).find_map(|server| match &server.cookie {
            None => Some(Warning::NoCookie(name.clone())),
            Some(cookie) => (!is_dynamic(cookie)).then(|| Warning::StaticSlotCookie(name.clone())),
        })
    };
    let found = [
        no_slots.then_some(Warning::NoSlots),
        slots().any(|slot| !slot.can_take_address()).then_some(Warning::SlotsWithoutAddress),
        backend.slot_loss.map(Warning::SlotLoss),
        backend.servers.iter().find(|server| server.shares_name).map(|it| Warning::SharedName(it.name.clone())),
        backend.cookie.as_ref().and_then(cookie_fault),
        head.fixed_weights.then_some(Warning::FixedWeights),
        (facts.doubts_empty_answer() && holding).then_some(Warning::EmptyAnswer),
        overdue().next().map(|first| Warning::Overdue(overdue().count(), first.record.address)),
    ];
    let from_placing =
        roster.warnings.iter().filter(|warning| !(no_slots && matches!(warning, Warning::OutOfSlots(_))));
    found.into_iter().flatten().chain(from_placing.cloned()).collect()
}
