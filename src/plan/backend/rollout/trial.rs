//! Which version is tried next, and how far it has come.

use super::versions::Versions;
use crate::model::{Label, RolloutState, Stage, Strategy, Trial};
use crate::plan::facts::Facts;

pub fn choose(rollout: &mut RolloutState, versions: &Versions<'_, '_>, arrivals: &[Label]) {
    let now = versions.facts.now;
    rollout.superseded.retain(|version| versions.lingers(version));
    rollout.trial.take_if(|trial| !versions.is_listed_ready(&trial.new));
    if rollout.trial.as_ref().is_some_and(|trial| trial.stage == Stage::Verifying) {
        return;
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
    rollout.trial = Some(Trial { old, new, stage: Stage::Waiting, since: now, promoted, errors_accepted: false });
}

pub fn step(rollout: &mut RolloutState, versions: &Versions<'_, '_>, fixed_weights: bool) {
    let Facts { now, policy, .. } = *versions.facts;
    let Some(trial) = &mut rollout.trial else { return };
    let steps = if policy.strategy == Strategy::Canary && !fixed_weights { policy.rollout.steps.len() } else { 0 };
    let working = versions.working(&trial.new);
    let meets_floor = versions.at_full_strength(&trial.new) >= versions.floor(&trial.new);
    let old_is_leaving = !versions.is_wanted(&trial.old);
    let old_is_gone = old_is_leaving && !versions.any_alive(&trial.old);
    let elapsed = now.since(trial.since);

    let next = match trial.stage {
        Stage::Verifying => {
            if elapsed >= policy.rollout.verify_for {
                rollout.trial = None;
                rollout.decided_at = now;
            }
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
    trial.stage = next;
    trial.since = now;
    rollout.decided_at = now;
    if next == Stage::Verifying {
        rollout.live = trial.new.clone();
        rollout.previous = Some(trial.old.clone());
        rollout.superseded.push(trial.old.clone());
    }
}

pub fn canary_share(trial: &Trial, facts: &Facts<'_>) -> Option<u8> {
    let steps = &facts.policy.rollout.steps;
    let Stage::Step(index) = trial.stage else { return None };
    steps.get(index).or(steps.last()).copied()
}
