//! Finds the waits that time alone does not end.

use crate::model::{Capacity, Cause, Ending, Label, Phase};
use crate::plan::backend::rollout::RolloutReport;
use crate::plan::backend::roster::Roster;
use crate::plan::facts::Facts;
use crate::plan::reason::{Reason, Wait};
use crate::plan::server::deadline;
use crate::plan::server::life::Life;
use crate::plan::server::member::{Intent, Member};
use crate::plan::warning::Blocker;

/// The first of each kind.
pub fn of(facts: &Facts<'_>, roster: &Roster<'_>, capacity: Capacity, rollout: Option<&RolloutReport>) -> Vec<Blocker> {
    let members = &roster.members;
    if roster.state.stands_still(facts) {
        return members.iter().any(has_somewhere_to_go).then_some(Blocker::Paused).into_iter().collect();
    }
    let stalled = rollout.filter(|rollout| rollout.is_stalled).and_then(|rollout| rollout.state.trial.as_ref());
    let mut found: Vec<Blocker> = stalled.map(|trial| Blocker::NextVersion(trial.new.clone())).into_iter().collect();
    let floor_is_out_of_reach =
        !capacity.is_met() && !facts.doubts_empty_answer() && !members.iter().any(|it| may_mend_floor(it, facts));
    for blocker in members.iter().filter_map(|member| of_server(member, floor_is_out_of_reach, facts)) {
        if found.iter().all(|known| std::mem::discriminant(known) != std::mem::discriminant(&blocker)) {
            found.push(blocker);
        }
    }
    found
}

fn has_somewhere_to_go(member: &Member<'_>) -> bool {
    match member.intent {
        Intent::LeaveAlone => false,
        Intent::Serve | Intent::StandBy => !matches!(member.phase(), Phase::Serving | Phase::Standby),
        Intent::Leave(_) => member.phase() != Phase::Retired,
    }
}

/// It is on its way in, or the floor will fall when it no longer counts as demand.
fn may_mend_floor(member: &Member<'_>, facts: &Facts<'_>) -> bool {
    let is_joining = member.next_phase() == Phase::Joining && !member.is_overdue(facts);
    let will_count = member.seems_alive() && (!member.counted || member.is_ramping());
    (member.is_wanted_in() && (is_joining || (member.live && will_count))) || member.record.listed.departure().is_some()
}

fn of_server(member: &Member<'_>, floor_is_out_of_reach: bool, facts: &Facts<'_>) -> Option<Blocker> {
    let record = &member.record;
    let has_waited = || facts.now.since(member.life().since()) >= facts.policy.join_timeout;
    let is_told_to_leave =
        || record.order.is_some() || (member.endpoint.is_some() && record.listed.cause() == Some(Cause::Terminating));
    let kind: fn(Label) -> Blocker = match &member.reason {
        Reason::Draining { waiting_for: Wait::PeerSilent(peer), .. } => return Some(Blocker::SilentPeer(peer.clone())),
        Reason::Draining { waiting_for: Wait::PeerBusy(peer, Phase::Serving | Phase::Manual), .. }
            if record.order.is_some() && has_waited() =>
        {
            return Some(Blocker::PeerKeeps(peer.clone()));
        }
        Reason::Held { cause: Some(_), .. } | Reason::Draining { waiting_for: Wait::Floor(_), .. }
            if floor_is_out_of_reach && member.live && has_waited() =>
        {
            Blocker::Floor
        }
        Reason::Manual(_) if is_told_to_leave() => Blocker::Manual,
        Reason::Retired { cause: Cause::Promised, .. } => Blocker::Promised,
        Reason::Retired { .. } if lingers(member, facts) => Blocker::Lingering,
        _ => return None,
    };
    let name = record.address.map(|address| address.to_string()).or(record.name.as_ref().map(ToString::to_string))?;
    Some(kind(name.into()))
}

fn lingers(member: &Member<'_>, facts: &Facts<'_>) -> bool {
    let timed_out = matches!(member.life(), Life::Retired { ending: Some(Ending::TimedOut | Ending::MovedBack), .. });
    let closed_at = deadline::closing(member, facts.policy).map(|closing| closing.until);
    let has_waited = |since| facts.now.since(since) >= facts.policy.join_timeout;
    closed_at.or(timed_out.then(|| member.life().since())).is_some_and(has_waited) && member.vitals.has_connections()
}
