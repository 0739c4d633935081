//! `cutover` and `canary`: which version is live, and how the next one takes over.

mod rename;
mod report;
mod shares;
mod trial;
mod verdict;
mod versions;

use std::time::Duration;

pub use rename::{follow_renaming, present_name};
pub use report::RolloutReport;
pub use shares::share_out;
pub use verdict::{promote, release, roll_back};
use versions::Versions;

use super::tally::Tally;
use crate::model::{Cause, Label, RolloutState, Stage, Strategy, Trial};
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
        state.rollout = None;
        state.tally = Tally::default();
        state.renamed.clear();
        state.arrivals.clear();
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
    state.tally.count(rollout.trial.as_ref(), members, facts.policy.rollout.min_requests);
    if acting && informed {
        verdict::follow_peers(rollout, members, facts);
        let versions = Versions { members, facts };
        trial::choose(rollout, &versions, &state.arrivals);
        // With nothing to go back to, a version that fails some requests is the best there is.
        let reversible = |trial: &&Trial| versions.is_listed_ready(&trial.old) || versions.any_alive(&trial.old);
        let trial = rollout.trial.as_ref().filter(reversible);
        if let Some(why) = trial.and_then(|trial| state.tally.fault(trial, &facts.policy.rollout)) {
            verdict::reject(rollout, why.into(), facts.now);
        }
        trial::step(rollout, &versions, state.fixed_weights);
    }
    state.tally.follow(before.as_ref(), rollout.trial.as_ref(), facts.policy.rollout.min_requests);
    assign_parts(rollout, members, facts)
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
        if out != Some(Cause::Superseded) {
            member.record.listed.expect_no_replacement(facts.now);
        }
    }
    canary.map_or(Shift::AllToLive, |(_, share)| Shift::Canary(share))
}

/// The version that must not be retired yet, and for how much longer.
pub fn kept_version(state: &BackendState, facts: &Facts<'_>) -> Option<(Label, Duration)> {
    let trial = state.rollout.as_ref()?.trial.as_ref()?;
    let elapsed = if trial.stage == Stage::Verifying { facts.now.since(trial.since) } else { Duration::ZERO };
    // A cutover that is merely waiting does not keep the old version from scaling down.
    (trial.stage != Stage::Waiting)
        .then(|| (trial.old.clone(), facts.policy.rollout.verify_for.saturating_sub(elapsed)))
}
