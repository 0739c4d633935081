//! When a server has to be looked at again, and how closely.

use std::time::Duration;

use crate::model::{Admin, Health, Phase, Time};
use crate::plan::facts::Facts;
use crate::plan::server::deadline;
use crate::plan::server::life::Life;
use crate::plan::server::member::Member;
use crate::plan::server::proof::Proof;

/// How soon something that HAProxy does not announce may call for a step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Pace {
    /// A check is awaited, since this long ago at the least.
    Hurry(Duration),
    /// A drain or a rollout is under way.
    Watch,
    Rest,
}

/// How far a backend is from rest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Motion {
    Rest,
    /// A retired server has connections, or may have. That keeps a deploy from ending, but begins none.
    Settling,
    /// A server joins or leaves, or a version is on trial.
    Moving,
}

pub fn motion(member: &Member<'_>, facts: &Facts<'_>) -> Motion {
    match member.phase() {
        _ if !member.managed => Motion::Rest,
        phase if phase != member.next_phase() => Motion::Moving,
        Phase::Joining if member.is_overdue(facts) => Motion::Rest,
        Phase::Joining | Phase::Standby | Phase::Held | Phase::Draining => Motion::Moving,
        Phase::Retired if member.server.is_some() && !member.vitals.emptied => Motion::Settling,
        Phase::Serving | Phase::Retired | Phase::Manual => Motion::Rest,
    }
}

pub fn of(member: &Member<'_>, facts: &Facts<'_>) -> Pace {
    match member.life() {
        Life::Manual { .. } => Pace::Rest,
        Life::Joining { since } if member.server.is_some() && member.next_phase() == Phase::Joining => {
            Pace::Hurry(facts.now.since(since))
        }
        _ if !member.record.is_settled() || is_watched(member) => Pace::Watch,
        _ => Pace::Rest,
    }
}

/// The next plan needs the server's row of `show stat`.
pub fn is_watched(member: &Member<'_>) -> bool {
    let Some(server) = member.server else { return false };
    let phase = member.next_phase();
    let is_out_by_person = phase == Phase::Manual && !server.setting.in_service();
    let is_out_by_tracking = server.tracks.is_some() && server.imposed != Admin::Ready;
    // Even while paused, a leaving server that is out of service may have clients that a peer has to know of.
    let waits_to_leave = member.cause().is_some() && matches!(phase, Phase::Joining | Phase::Standby);
    let is_ramping = server.is_ramping && server.setting.in_service();
    if matches!(phase, Phase::Held | Phase::Draining) || member.life().is_put_back() || waits_to_leave || is_ramping {
        true
    } else if phase == Phase::Retired {
        !member.vitals.emptied || !member.record.is_settled()
    } else if is_out_by_person || is_out_by_tracking {
        !member.vitals.emptied
    } else {
        let is_unverified = member.record.proof == Proof::None && server.health != Health::Down;
        is_unverified && !server.is_unchecked() && (phase != Phase::Joining || server.tracks.is_some())
    }
}

/// When the passing of time alone will next change the server's plan.
pub fn wake_at(member: &Member<'_>, facts: &Facts<'_>) -> Time {
    let (listed, policy) = (member.record.listed, facts.policy);
    let end_of_state = match member.life() {
        Life::Joining { since } => Some(since + policy.join_timeout),
        Life::Retired { since, .. } if member.server.is_some() => {
            listed.unlisted_since().map(|unlisted_since| unlisted_since.max(since) + policy.remove_after)
        }
        _ => None,
    };
    let retry = member.vitals.refusal.as_ref().map(|refusal| refusal.retry_at);
    let shrink = listed.departure().map(|departure| departure.at + policy.shrink_delay);
    let closing = deadline::closing(member, policy).map(|closing| closing.from);
    [end_of_state, retry, shrink, closing]
        .into_iter()
        .flatten()
        .filter(|time| *time > facts.now)
        .fold(Time::NEVER, Time::min)
}
