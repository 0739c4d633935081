//! Which version is tried next, and how far it has come.

use super::versions::Versions;
use crate::model::{CanaryStep, Label, RolloutPolicy, RolloutState, Stage, Strategy, Time, Trial};
use crate::plan::facts::Facts;

pub fn choose(rollout: &mut RolloutState, versions: &Versions<'_, '_>, arrivals: &[Label]) {
    let now = versions.facts.now;
    rollout.superseded.retain(|version| versions.lingers(version));
    rollout.trial.take_if(|trial| !versions.is_listed_ready(&trial.new));
    if rollout.trial.as_ref().is_some_and(|trial| trial.stage == Stage::Verifying) {
        return;
    }
    // As after `kubectl rollout undo`: the version before is wanted again while its old servers still drain.
    let awaited = versions.facts.listing().and_then(|listing| listing.hints.awaits_verdict.as_ref());
    if rollout.trial.is_none() && awaited == rollout.previous.as_ref() {
        rollout.superseded.retain(|version| Some(version) != awaited);
    }
    let on_trial = rollout.trial.as_ref().map(|trial| &trial.new);
    let others = || {
        versions
            .listed_ready()
            .filter(|v| **v != rollout.live && Some(*v) != on_trial && Some(*v) != rollout.rolled_back.as_ref())
    };
    let arrival = |version: &&Label| arrivals.iter().position(|it| it == *version);
    let newest = others().filter(|version| !rollout.superseded.contains(version)).max_by_key(arrival);
    // The orchestrator has gone back by itself, so there is nothing to try out.
    let returned =
        others().max_by_key(arrival).filter(|_| on_trial.is_none() && !versions.is_listed_ready(&rollout.live));
    let Some(new) = newest.or(returned).cloned() else { return };
    let promoted = newest.is_none();

    let mut passed_over: Vec<Label> = others().chain(on_trial).chain(&rollout.rolled_back).cloned().collect();
    passed_over.append(&mut rollout.superseded);
    passed_over.sort();
    passed_over.dedup();
    passed_over.retain(|version| *version != new);
    rollout.superseded = passed_over;
    rollout.rolled_back = None;
    rollout.decided_at = now;
    let old = rollout.live.clone();
    rollout.trial = Some(Trial { promoted, ..Trial::new(old, new, now) });
}

/// What comes of a trial's stage in this pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    Stays,
    /// It has had its time, or has none, and waits for a person, for requests or for the floor.
    Waits,
    /// A step is a time of taking traffic, so it starts again when the version can take none.
    Restarts,
    /// It has run its course. After the last stage the trial is over.
    Ends(Option<Stage>),
    Jumps(Stage),
}

pub fn progress(trial: &Trial, versions: &Versions<'_, '_>, fixed_weights: bool, requests: u64) -> Progress {
    let Facts { now, policy, .. } = *versions.facts;
    let steps = if policy.strategy == Strategy::Canary && !fixed_weights { policy.rollout.steps.len() } else { 0 };
    let working = versions.working(&trial.new);
    let meets_floor = versions.at_full_strength(&trial.new) >= versions.floor(&trial.new);
    let old_is_leaving = !versions.is_wanted(&trial.old);
    let old_is_gone = old_is_leaving && !versions.any_alive(&trial.old);
    let is_paused = is_paused(trial, &policy.rollout);
    let is_due = trial.is_stage_passed() || (!is_paused && now >= due_at(trial, &policy.rollout));
    let lacks_requests = lacks_requests(trial, &policy.rollout, requests) && !old_is_gone;

    match trial.stage {
        Stage::Verifying if is_due && !lacks_requests => Progress::Ends(None),
        Stage::Step(_) if working == 0 => Progress::Restarts,
        Stage::Waiting | Stage::Step(_) if (working > 0 && old_is_gone) || (meets_floor && trial.promoted) => {
            Progress::Jumps(Stage::Verifying)
        }
        Stage::Waiting if meets_floor && steps > 0 && versions.any_alive(&trial.old) => Progress::Jumps(Stage::Step(0)),
        Stage::Waiting if meets_floor && steps == 0 && old_is_leaving => Progress::Jumps(Stage::Verifying),
        Stage::Step(index) if is_due && index < steps.saturating_sub(1) => Progress::Ends(Some(Stage::Step(index + 1))),
        Stage::Step(_) if is_due && meets_floor && !lacks_requests && !awaits_promotion(trial, versions.facts) => {
            Progress::Ends(Some(Stage::Verifying))
        }
        _ if is_due || is_paused => Progress::Waits,
        _ => Progress::Stays,
    }
}

pub fn make(progress: Progress, rollout: &mut RolloutState, now: Time) {
    let Some(trial) = &mut rollout.trial else { return };
    match progress {
        Progress::Stays | Progress::Waits => return,
        Progress::Restarts => trial.since = now,
        Progress::Ends(None) => rollout.trial = None,
        Progress::Ends(Some(next)) | Progress::Jumps(next) => {
            (trial.stage, trial.since) = (next, now);
            if next == Stage::Verifying {
                rollout.live = trial.new.clone();
                rollout.previous = Some(trial.old.clone());
                rollout.superseded.push(trial.old.clone());
            }
        }
    }
    rollout.decided_at = now;
}

/// When the stage has had its time.
pub fn due_at(trial: &Trial, policy: &RolloutPolicy) -> Time {
    match trial.stage {
        Stage::Waiting => Time::NEVER,
        Stage::Step(_) => trial.since + policy.step_time,
        Stage::Verifying => trial.since + policy.verify_for,
    }
}

pub fn is_paused(trial: &Trial, policy: &RolloutPolicy) -> bool {
    matches!(trial.stage, Stage::Step(index) if policy.steps.get(index) == Some(&CanaryStep::Pause))
        && !trial.is_stage_passed()
}

pub fn lacks_requests(trial: &Trial, policy: &RolloutPolicy, requests: u64) -> bool {
    policy.require_requests && requests < policy.min_requests && !trial.is_stage_passed()
}

pub fn awaits_promotion(trial: &Trial, facts: &Facts<'_>) -> bool {
    facts.listing().is_some_and(|listing| listing.hints.unpromoted.contains(&trial.new))
}

/// Nothing while the version is on standby, as it is in a pause that comes first.
pub fn canary_share(trial: &Trial, facts: &Facts<'_>) -> Option<u8> {
    let Stage::Step(index) = trial.stage else { return None };
    facts.policy.rollout.steps.iter().take(index.saturating_add(1)).rev().find_map(CanaryStep::share)
}
