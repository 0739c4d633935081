//! The floor, and which leaving servers it still needs.

use super::Facts;
use super::member::{Intent, Member};
use super::memory::{BackendState, Proof};
use crate::model::{Cause, EndpointState, Label, Phase, Time};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Capacity {
    pub demand: usize,
    pub floor: usize,
    /// In service, and passing their checks.
    pub proven: usize,
    /// Wanted but unready. If they crash-loop, they keep the floor out of reach.
    pub unready: usize,
}

impl Capacity {
    pub fn is_met(&self) -> bool {
        self.proven >= self.floor
    }
}

pub(super) fn measure(facts: &Facts<'_>, head: &BackendState, members: &mut [Member<'_>]) -> Capacity {
    for member in members.iter_mut() {
        let staying = member.intent == Intent::Serve || (!member.managed && member.is_backup());
        let eligible = member.live && (!member.is_backup() || facts.policy.count_backups);
        member.counted = staying && eligible && member.in_service() && member.works();
    }
    let live = head.rollout.as_ref().map(|standing| &standing.live);
    let (demand, unready) = demand(facts, members, live);
    let proven = members.iter().filter(|member| member.counted).count();
    // `allow_empty` is for a service that is meant to be empty, which one with another version ready is not.
    let in_demand = members.iter().any(|member| !member.live && member.managed && member.record.notes.cause.is_none());
    Capacity { demand, floor: facts.policy.floor(demand).max(in_demand.into()), proven, unready }
}

/// The demand on one version, or on all; and how many of its endpoints are unready.
pub(super) fn demand(facts: &Facts<'_>, members: &[Member<'_>], version: Option<&Label>) -> (usize, usize) {
    let of_version = |other: &Option<Label>| version.is_none() || other.is_none() || other.as_ref() == version;
    let counts = |member: &&Member<'_>| member.managed && !member.is_backup();
    let ready = members.iter().filter(counts).filter(|member| member.record.notes.cause.is_none());
    let ready = ready.filter(|member| of_version(&member.record.notes.version)).count();
    // Unready endpoints that never served have no member.
    let listed = facts.listing().map(|listing| listing.endpoints()).unwrap_or_default();
    let unready = listed.iter().filter(|at| at.state == EndpointState::Unready && of_version(&at.version)).count();
    let wanted = facts.listing().and_then(|listing| listing.wanted).unwrap_or(ready + unready);

    let staying = members.iter().filter(|member| member.phase() == Phase::Serving && member.intent == Intent::Serve);
    let longest_serving =
        staying.filter(|member| member.live && !member.is_backup()).map(|member| member.record.since).min();
    let awaits_replacement = |member: &&Member<'_>| {
        let notes = &member.record.notes;
        let scale_down =
            |at| notes.cause == Some(Cause::Terminating) && longest_serving.is_some_and(|since| since < at);
        notes.departed.is_some_and(|at| !scale_down(at))
    };
    let departed = members.iter().filter(counts).filter(awaits_replacement).map(|member| &member.record.notes);
    (wanted.max(most_at_once(departed.filter_map(|notes| Some((notes.worked_since, notes.departed?))))), unready)
}

/// How many of these spans of work overlapped at the most. A server and the one that replaced it are one unit of
/// demand: were both counted, quick deploys in a row would raise the floor above all that the source ever wanted.
fn most_at_once(spans: impl Iterator<Item = (Time, Time)>) -> usize {
    let (mut starts, mut ends): (Vec<Time>, Vec<Time>) = spans.map(|(start, end)| (start.min(end), end)).unzip();
    starts.sort_unstable();
    ends.sort_unstable();
    let working_at = |(ended, end): (usize, &Time)| starts.partition_point(|start| start <= end).saturating_sub(ended);
    ends.iter().enumerate().map(working_at).max().unwrap_or(0)
}

/// The indexes of the leaving servers to keep in service, given `proven` others.
pub(super) fn to_hold(facts: &Facts<'_>, members: &[Member<'_>], capacity: &Capacity, proven: usize) -> Vec<usize> {
    let hold_all = proven == 0 || facts.doubts_empty_answer();
    if proven >= capacity.floor && !facts.doubts_empty_answer() {
        return Vec::new();
    }
    let mut candidates: Vec<(usize, &Member<'_>)> =
        members.iter().enumerate().filter(|(_, m)| can_be_held(m)).collect();
    if proven == 0 && candidates.iter().all(|(_, member)| member.server.is_none()) {
        // A reload has put these back unchecked. They may be dead, but nothing else would take a client.
        let put_back =
            |member: &Member<'_>| member.phase() == Phase::Draining && member.in_service() && member.seems_alive();
        let holdable =
            |member: &Member<'_>| !member.is_backup() && member.cause().is_some_and(|it| it != Cause::Forced);
        candidates.extend(members.iter().enumerate().filter(|(_, member)| put_back(member) && holdable(member)));
    }
    // A version that is out comes last of all, even after live servers that are leaving.
    let is_out = |member: &Member<'_>| matches!(member.cause(), Some(Cause::Superseded | Cause::RolledBack));
    if proven > 0 || candidates.iter().any(|(_, member)| member.live && member.works()) {
        // But not before those are back from a reload.
        let stands_in = proven == 0 && candidates.iter().all(|(_, member)| is_out(member) || member.server.is_none());
        candidates.retain(|(_, member)| !is_out(member) || (stands_in && member.in_service()));
    }
    candidates.sort_by_key(|(_, member)| {
        (member.record.proof != Proof::Given, !member.phase().takes_new_clients(), !member.live, member.cause())
    });
    if !hold_all {
        candidates.truncate(capacity.demand.max(capacity.floor).saturating_sub(proven));
    }
    candidates.into_iter().map(|(index, _)| index).collect()
}

fn can_be_held(member: &Member<'_>) -> bool {
    // One that is in service keeps the benefit of the doubt. One that is out comes back only with proof.
    let serving = member.in_service() && member.phase().takes_new_clients() && member.seems_alive();
    let able = serving || (member.works() && member.phase() != Phase::Retired);
    match member.intent {
        _ if member.is_backup() => false,
        Intent::Leave(cause) => able && cause != Cause::Forced,
        // Its version changed under it.
        Intent::StandBy => serving,
        Intent::Serve | Intent::LeaveAlone => false,
    }
}
