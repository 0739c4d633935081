//! `cutover` and `canary`: which version is live, and how the next one takes over.

mod judge;
mod rename;
mod shares;
mod verdict;
mod versions;

use std::time::Duration;

pub use judge::{Tally, rate};
pub(super) use rename::{follow_renaming, present_name};
pub(super) use shares::share_out;
pub(super) use verdict::{promote, roll_back};
use versions::Versions;

use super::member::{Intent, Member};
use super::memory::BackendState;
use super::{Facts, capacity};
use crate::model::{Cause, Counters, Label, RolloutState, Stage, Strategy, Time, Trial, format_duration};

/// How new clients are to be shared between versions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Shift {
    AllToLive,
    /// This many percent go to the version on trial.
    Canary(u8),
}

/// Moves the rollout on, and tells each member what its version means for it.
pub(super) fn advance(facts: &Facts<'_>, head: &mut BackendState, members: &mut [Member<'_>], acting: bool) -> Shift {
    if facts.policy.strategy == Strategy::Rolling {
        (head.rollout, head.tally, head.renamed) = (None, Tally::default(), Vec::new());
        return Shift::AllToLive;
    }
    let informed = facts.listing().is_some_and(|listing| !listing.endpoints().is_empty());
    if head.rollout.is_none() && informed && facts.peers_asked {
        head.rollout = versions::first_standing(facts, members);
    }
    let Some(standing) = &mut head.rollout else {
        // Until the peers have said which version is live, no server comes in.
        for member in
            members.iter_mut().filter(|member| informed && member.intent == Intent::Serve && !member.in_service())
        {
            member.intent = Intent::StandBy;
        }
        return Shift::AllToLive;
    };
    versions::name_unversioned(standing, members);
    let before = standing.trial.clone();
    head.tally.count(standing.trial.as_ref(), members, facts.policy.rollout.min_requests);
    if acting && informed {
        verdict::follow_peers(standing, members, facts);
        let versions = Versions { members, facts };
        choose_trial(standing, &versions);
        // With nothing to go back to, a version that fails some requests is the best there is.
        let reversible = |trial: &&Trial| versions.is_listed_ready(&trial.old) || versions.any_alive(&trial.old);
        let trial = standing.trial.as_ref().filter(reversible);
        if let Some(why) = trial.and_then(|trial| head.tally.fault(trial, &facts.policy.rollout)) {
            verdict::reject(standing, why.into(), facts.now);
        }
        step(standing, &versions, head.fixed_weights);
    }
    head.tally.follow(before.as_ref(), standing.trial.as_ref(), facts.policy.rollout.min_requests);
    cast(standing, members, facts)
}

fn choose_trial(standing: &mut RolloutState, versions: &Versions<'_, '_>) {
    let now = versions.facts.now;
    standing.superseded.retain(|version| versions.lingers(version));
    standing.trial.take_if(|trial| !versions.is_listed_ready(&trial.new));
    if standing.trial.as_ref().is_some_and(|trial| trial.stage == Stage::Verifying) {
        return;
    }
    let on_trial = standing.trial.as_ref().map(|trial| &trial.new);
    let others = || {
        versions
            .listed_ready()
            .filter(|v| **v != standing.live && Some(*v) != on_trial && Some(*v) != standing.rolled_back.as_ref())
    };
    let newest = others().filter(|version| !standing.superseded.contains(version)).max();
    // The orchestrator has gone back by itself, so there is nothing to try out.
    let returned = others().max().filter(|_| on_trial.is_none() && !versions.is_listed_ready(&standing.live));
    let Some(new) = newest.or(returned).cloned() else { return };
    let promoted = newest.is_none();

    let mut passed_over: Vec<Label> = others().chain(on_trial).chain(&standing.rolled_back).cloned().collect();
    passed_over.append(&mut standing.superseded);
    passed_over.sort();
    passed_over.dedup();
    passed_over.retain(|version| *version != new);
    (standing.superseded, standing.rolled_back, standing.decided_at) = (passed_over, None, now);
    let old = standing.live.clone();
    standing.trial = Some(Trial { old, new, stage: Stage::Waiting, since: now, promoted, pardoned: false });
}

fn step(standing: &mut RolloutState, versions: &Versions<'_, '_>, fixed_weights: bool) {
    let Facts { now, policy, .. } = *versions.facts;
    let Some(trial) = &mut standing.trial else { return };
    let steps = if policy.strategy == Strategy::Canary && !fixed_weights { policy.rollout.steps.len() } else { 0 };
    let working = versions.working(&trial.new);
    let meets_floor = working >= versions.floor(&trial.new);
    let old_is_leaving = !versions.is_wanted(&trial.old);
    let old_is_gone = old_is_leaving && !versions.any_alive(&trial.old);
    let elapsed = now.since(trial.since);

    let next = match trial.stage {
        Stage::Verifying => {
            standing.trial.take_if(|_| elapsed >= policy.rollout.verify_for).inspect(|_| standing.decided_at = now);
            return;
        }
        // A step is a time of taking traffic, so it starts again when the version can take none.
        Stage::Step(_) if working == 0 => trial.stage,
        _ if (working > 0 && old_is_gone) || (meets_floor && trial.promoted) => Stage::Verifying,
        Stage::Waiting if meets_floor && steps > 0 && versions.any_alive(&trial.old) => Stage::Step(0),
        Stage::Waiting if meets_floor && steps == 0 && old_is_leaving => Stage::Verifying,
        Stage::Step(index) if elapsed >= policy.rollout.step_time && index < steps.saturating_sub(1) => {
            Stage::Step(index + 1)
        }
        Stage::Step(_) if elapsed >= policy.rollout.step_time && meets_floor => Stage::Verifying,
        Stage::Waiting | Stage::Step(_) => return,
    };
    (trial.stage, trial.since, standing.decided_at) = (next, now, now);
    if next == Stage::Verifying {
        standing.live = trial.new.clone();
        standing.previous = Some(trial.old.clone());
        standing.superseded.push(trial.old.clone());
    }
}

fn canary_share(trial: &Trial, facts: &Facts<'_>) -> Option<u8> {
    let steps = &facts.policy.rollout.steps;
    let Stage::Step(index) = trial.stage else { return None };
    steps.get(index).or(steps.last()).copied()
}

fn cast(standing: &RolloutState, members: &mut [Member<'_>], facts: &Facts<'_>) -> Shift {
    let canary = standing.trial.as_ref().and_then(|trial| Some((&trial.new, canary_share(trial, facts)?)));
    for member in members.iter_mut().filter(|member| !member.is_backup()) {
        let Some(version) = member.record.notes.version.as_ref().filter(|version| **version != standing.live) else {
            continue;
        };
        let out = if standing.rolled_back.as_ref() == Some(version) {
            Some(Cause::RolledBack)
        } else {
            standing.superseded.contains(version).then_some(Cause::Superseded)
        };
        member.intent = match (member.intent, out) {
            (Intent::Serve, Some(cause)) => Intent::Leave(cause),
            (Intent::Leave(own), Some(cause)) => Intent::Leave(own.max(cause)),
            (Intent::Serve, None) if canary.is_none_or(|(on_trial, _)| on_trial != version) => Intent::StandBy,
            (intent, _) => intent,
        };
        member.live = false;
        // Only the live version's servers await replacements.
        member.record.notes.departed.take_if(|at| *at == facts.now && out != Some(Cause::Superseded));
    }
    canary.map_or(Shift::AllToLive, |(_, share)| Shift::Canary(share))
}

/// The version that must not be retired yet, and for how much longer.
pub(super) fn verifying(head: &BackendState, facts: &Facts<'_>) -> Option<(Label, Duration)> {
    let trial = head.rollout.as_ref()?.trial.as_ref()?;
    let rollout = &facts.policy.rollout;
    let elapsed = if trial.stage == Stage::Verifying { facts.now.since(trial.since) } else { Duration::ZERO };
    // A cutover that is merely waiting does not keep the old version from scaling down.
    (trial.stage != Stage::Waiting).then(|| (trial.old.clone(), rollout.verify_for.saturating_sub(elapsed)))
}

#[derive(Clone, Debug, PartialEq)]
pub struct RolloutReport {
    pub state: RolloutState,
    /// The new version's share of new clients in percent, as set, and as the weights really give it.
    pub share: Option<(u8, f64)>,
    pub old: Counters,
    pub new: Counters,
    pub waiting_for: Option<String>,
}

pub(super) fn describe(head: &BackendState, members: &[Member<'_>], facts: &Facts<'_>) -> Option<RolloutReport> {
    let standing = head.rollout.clone()?;
    let versions = Versions { members, facts };
    let share = standing.trial.as_ref().map(|trial| {
        let set = canary_share(trial, facts).unwrap_or(if trial.stage == Stage::Verifying { 100 } else { 0 });
        (set, shares::actual(members, &trial.new))
    });
    let waiting_for = match (&standing.trial, &standing.rolled_back) {
        (Some(trial), _) => Some(waiting_for(trial, &versions)),
        (None, Some(version)) if versions.is_listed_ready(version) => {
            Some("`drainward promote`, or a later version".into())
        }
        _ => None,
    };
    Some(RolloutReport { state: standing, share, old: head.tally.old, new: head.tally.new, waiting_for })
}

fn waiting_for(trial: &Trial, versions: &Versions<'_, '_>) -> String {
    let Facts { now, policy, .. } = *versions.facts;
    let left = |span: Duration| Duration::from_secs(Time::since(trial.since + span, now).as_secs_f64().ceil() as u64);
    let (working, floor) = (versions.working(&trial.new), versions.floor(&trial.new));
    match trial.stage {
        Stage::Verifying => format!("{} more of verification", format_duration(left(policy.rollout.verify_for))),
        Stage::Step(_) if working > 0 && !left(policy.rollout.step_time).is_zero() && !trial.promoted => {
            format!("{} more at this step", format_duration(left(policy.rollout.step_time)))
        }
        _ if working < floor => format!("{} to meet the floor: {working} of {floor} proven", trial.new),
        _ => format!("every server of {} to be leaving, or `drainward promote`", trial.old),
    }
}

impl Versions<'_, '_> {
    /// The floor as it would be with this version live.
    fn floor(&self, version: &Label) -> usize {
        self.facts.policy.floor(capacity::demand(self.facts, self.members, Some(version)).0).max(1)
    }
}
