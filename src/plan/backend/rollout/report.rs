//! A rollout as the status shows it.

use std::time::Duration;

use super::shares;
use super::tally::Sides;
use super::trial::{awaits_promotion, canary_share, due_at, is_paused, lacks_requests};
use super::versions::Versions;
use crate::model::{Counters, RolloutState, Stage, Trial, format_duration};
use crate::plan::backend::state::BackendState;
use crate::plan::facts::Facts;
use crate::plan::server::member::Member;

#[derive(Clone, Debug, PartialEq)]
pub struct RolloutReport {
    pub state: RolloutState,
    /// The new version's share of new clients in percent, as set, and as the weights really give it.
    pub share: Option<(u8, f64)>,
    pub old: Counters,
    pub new: Counters,
    pub waiting_for: Option<String>,
    /// It is at a `"pause"` step.
    pub is_paused: bool,
    /// The next version has been below its floor for `join_timeout`.
    pub(in crate::plan) is_stalled: bool,
}

impl RolloutReport {
    pub(in crate::plan) fn of(state: &BackendState, members: &[Member<'_>], facts: &Facts<'_>) -> Option<Self> {
        let rollout = state.rollout.clone()?;
        let versions = Versions { members, facts, renamed: &state.renamed };
        let Sides { old, new } = state.tally.totals();
        let share = rollout.trial.as_ref().map(|trial| {
            let set = canary_share(trial, facts).unwrap_or(if trial.stage == Stage::Verifying { 100 } else { 0 });
            (set, shares::actual(members, &trial.new))
        });
        let waiting_for = match (&rollout.trial, &rollout.rolled_back) {
            (Some(trial), _) => Some(waiting_for(trial, &versions, new.requests)),
            (None, Some(version)) if versions.is_listed_ready(version) => {
                Some("`drainward promote`, or a later version".into())
            }
            _ => None,
        };
        let is_stalled = rollout.trial.as_ref().is_some_and(|trial| {
            let has_waited =
                trial.stage != Stage::Verifying && facts.now.since(trial.since) >= facts.policy.join_timeout;
            has_waited && versions.working(&trial.new) < versions.floor(&trial.new)
        });
        let is_paused = rollout.trial.as_ref().is_some_and(|trial| is_paused(trial, &facts.policy.rollout));
        Some(Self { state: rollout, share, old, new, waiting_for, is_paused, is_stalled })
    }
}

fn waiting_for(trial: &Trial, versions: &Versions<'_, '_>, requests: u64) -> String {
    let Facts { now, policy, .. } = *versions.facts;
    let (working, floor) = (versions.working(&trial.new), versions.floor(&trial.new));
    let left = Duration::from_secs(due_at(trial, &policy.rollout).since(now).as_secs_f64().ceil() as u64);
    let is_running = working > 0 && !trial.promoted && !trial.is_stage_passed();
    let lacks_requests = lacks_requests(trial, &policy.rollout, requests);
    let more_requests = || {
        let needed = policy.rollout.min_requests;
        format!("{} to have had {needed} requests ({requests} so far), or `drainward promote --step`", trial.new)
    };
    match trial.stage {
        Stage::Verifying if left.is_zero() && lacks_requests => more_requests(),
        Stage::Verifying => format!("{} more of verification", format_duration(left)),
        Stage::Step(_) if is_running && is_paused(trial, &policy.rollout) => "`drainward promote --step`".into(),
        Stage::Step(_) if is_running && !left.is_zero() => format!("{} more at this step", format_duration(left)),
        Stage::Step(_) if is_running && lacks_requests => more_requests(),
        _ if working < floor => format!("{} to meet the floor: {working} of {floor} proven", trial.new),
        Stage::Step(_) if awaits_promotion(trial, versions.facts) => {
            format!("the orchestrator to promote {}", trial.new)
        }
        _ if versions.at_full_strength(&trial.new) < floor => format!("the `slowstart` of {} to end", trial.new),
        _ => format!("every server of {} to be leaving, or `drainward promote`", trial.old),
    }
}
