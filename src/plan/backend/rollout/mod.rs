//! `cutover` and `canary`: which version is live, and how the next one takes over.

mod chance;
mod report;
mod shares;
pub mod tally;
mod trial;
mod verdict;
mod versions;

use std::time::Duration;

pub use report::RolloutReport;
pub use shares::share_out;
use tally::{Moment, Tally};
use trial::Progress;
pub use verdict::{end_step, promote, release, roll_back};
use versions::Versions;

use crate::model::{Cause, Label, RolloutState, Stage, Strategy};
use crate::plan::backend::state::BackendState;
use crate::plan::facts::Facts;
use crate::plan::server::member::{Intent, Member};

/// How new clients are to be shared between versions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shift {
    AllToLive,
    /// This many percent go to the version on trial.
    Canary(u8),
}

/// Moves the rollout on, and tells each member what its version means for it.
pub fn advance(facts: &Facts<'_>, state: &mut BackendState, members: &mut [Member<'_>], acting: bool) -> Shift {
    if facts.policy.strategy == Strategy::Rolling {
        // The source's answer may bring another strategy, and then a rollback must not have been forgotten.
        if facts.has_answer() {
            state.rollout = None;
            state.tally = Tally::default();
            state.renamed.clear();
            state.arrivals.clear();
        }
        return Shift::AllToLive;
    }
    let informed = facts.listing().is_some_and(|listing| !listing.endpoints().is_empty());
    if state.rollout.is_none() && informed && facts.peers.are_known() {
        state.rollout = versions::first_state(facts, members);
    }
    let Some(rollout) = &mut state.rollout else {
        // Until the peers have said which version is live, no server comes in.
        for member in
            members.iter_mut().filter(|member| informed && member.intent == Intent::Serve && !member.in_service())
        {
            member.intent = Intent::StandBy;
        }
        return Shift::AllToLive;
    };
    versions::name_unversioned(rollout, members);
    if informed {
        versions::note_arrivals(&mut state.arrivals, members);
    }
    let before = rollout.trial.clone();
    let min_requests = facts.policy.rollout.min_requests;
    match &before {
        Some(trial) => state.tally.count(trial, members, &facts.policy.rollout),
        None => members.iter_mut().for_each(|member| member.vitals.timer = None),
    }
    if acting && informed {
        verdict::follow_peers(rollout, members, facts);
        let versions = Versions { members, facts, renamed: &state.renamed };
        trial::choose(rollout, &versions, &state.arrivals);
        judge_and_step(rollout, &versions, &state.tally, state.fixed_weights);
    }
    if let Some(trial) = &rollout.trial {
        state.tally.follow(before.as_ref(), trial, min_requests);
    }
    let mut trials = before.iter().chain(&rollout.trial);
    if trials.any(|trial| trial.stage == Stage::Verifying && trial.new == rollout.live) {
        rollout.unverified = state.tally.totals().new.requests < min_requests;
    }
    assign_parts(rollout, members, facts)
}

fn judge_and_step(rollout: &mut RolloutState, versions: &Versions<'_, '_>, tally: &Tally, fixed_weights: bool) {
    let Some(trial) = &rollout.trial else { return };
    let (policy, now) = (&versions.facts.policy.rollout, versions.facts.now);
    let progress = trial::progress(trial, versions, fixed_weights, tally.totals().new.requests);
    let moment = match progress {
        Progress::Ends(_) => Moment::EndOfStage,
        Progress::Waits => Moment::Overtime,
        Progress::Stays | Progress::Restarts | Progress::Jumps(_) => Moment::InStage,
    };
    // With nothing to go back to, a version that fails some requests is the best there is.
    let is_reversible = versions.is_listed_ready(&trial.old) || versions.any_alive(&trial.old);
    match tally.fault(trial, policy, moment).filter(|_| is_reversible) {
        Some(why) => verdict::reject(rollout, why.into(), !policy.keep_sessions, now),
        None => trial::make(progress, rollout, now),
    }
}

/// Gives each member that is not of the live version its part: canary, standby, or leaving.
fn assign_parts(rollout: &RolloutState, members: &mut [Member<'_>], facts: &Facts<'_>) -> Shift {
    let canary = rollout.trial.as_ref().and_then(|trial| Some((&trial.new, trial::canary_share(trial, facts)?)));
    for member in members.iter_mut().filter(|member| !member.is_backup()) {
        let Some(version) = member.record.version.as_ref().filter(|version| **version != rollout.live) else {
            continue;
        };
        let out = if rollout.rolled_back.as_ref() == Some(version) {
            Some(Cause::RolledBack)
        } else {
            rollout.superseded.contains(version).then_some(Cause::Superseded)
        };
        member.intent = match (member.intent, out) {
            (Intent::Serve, Some(cause)) => Intent::Leave(cause),
            (Intent::Leave(own), Some(cause)) => Intent::Leave(own.max(cause)),
            (Intent::Serve, None) if canary.is_none_or(|(on_trial, _)| on_trial != version) => Intent::StandBy,
            (intent, _) => intent,
        };
        member.live = false;
        // Only the live version's servers await replacements.
        if member.has_just_left && out != Some(Cause::Superseded) {
            member.record.listed.expect_no_replacement();
        }
    }
    canary.map_or(Shift::AllToLive, |(_, share)| Shift::Canary(share))
}

/// The version whose servers do not wait for their sticky clients.
pub fn abandoned_version(state: &BackendState) -> Option<Label> {
    let rollout = state.rollout.as_ref()?;
    let verdict = rollout.verdict.as_ref().filter(|verdict| verdict.moves_sessions)?;
    rollout.rolled_back.clone().filter(|version| *version == verdict.version)
}

/// The version that must not be retired yet, and for how much longer.
pub fn kept_version(state: &BackendState, facts: &Facts<'_>) -> Option<(Label, Duration)> {
    let trial = state.rollout.as_ref()?.trial.as_ref()?;
    let elapsed = if trial.stage == Stage::Verifying { facts.now.since(trial.since) } else { Duration::ZERO };
    // A cutover that is merely waiting does not keep the old version from scaling down.
    (trial.stage != Stage::Waiting)
        .then(|| (trial.old.clone(), facts.policy.rollout.verify_for.saturating_sub(elapsed)))
}
