//! Promotions and rollbacks: a person's, the agent's own, and a peer's. Each can be repeated to no further effect.

use super::super::Facts;
use super::super::member::Member;
use super::versions::translate;
use crate::model::{Label, RolloutState, Stage, Time, Trial, Verdict};

pub(in crate::plan) fn promote(
    standing: &mut RolloutState,
    listed: impl Fn(&Label) -> bool,
    now: Time,
) -> Result<String, String> {
    let on_trial = standing.trial.as_ref().map(|trial| &trial.new);
    let put_aside = standing.rolled_back.iter().chain(standing.superseded.iter().rev()).find(|version| listed(version));
    // Just after a promotion, a second one must not bring the old version back.
    let repeated =
        standing.verdict.as_ref().is_some_and(|verdict| verdict.promoted && verdict.version == standing.live);
    let Some(version) =
        on_trial.or(put_aside.filter(|version| !repeated || standing.rolled_back.as_ref() == Some(version))).cloned()
    else {
        return if repeated {
            Ok(format!("{} is live already", standing.live))
        } else {
            Err(format!("{} is live, and no other version is listed as ready", standing.live))
        };
    };
    if version == standing.live {
        return Ok(format!("{version} is live already"));
    }
    if !standing.trial.as_ref().is_some_and(|trial| trial.promoted) {
        let over = standing.live.clone();
        decide(standing, version.clone(), over, true, "`drainward promote`".into(), now);
    }
    Ok(format!("{version} takes over as soon as it meets the floor"))
}

pub(in crate::plan) fn roll_back(
    standing: &mut RolloutState,
    present: impl Fn(&Label) -> bool,
    now: Time,
) -> Result<String, String> {
    let (version, over) = match (&standing.trial, &standing.rolled_back, &standing.previous) {
        (Some(trial), ..) => (trial.new.clone(), trial.old.clone()),
        (None, Some(version), _) => return Ok(format!("{version} is rolled back already")),
        (None, None, Some(previous)) => (standing.live.clone(), previous.clone()),
        (None, None, None) => return Err(format!("{} is live, and there is no version to go back to", standing.live)),
    };
    if !present(&over) {
        return Err(format!("no server of {over} is left to go back to; deploy it again"));
    }
    decide(standing, version.clone(), over.clone(), false, "`drainward rollback`".into(), now);
    Ok(format!("{version} is rolled back, and {over} is live"))
}

/// Rolls back the version on trial.
pub(super) fn reject(standing: &mut RolloutState, why: Label, now: Time) {
    if let Some(Trial { new, old, .. }) = standing.trial.clone() {
        decide(standing, new, old, false, why, now);
    }
}

fn decide(standing: &mut RolloutState, version: Label, over: Label, promoted: bool, why: Label, now: Time) {
    // A peer's clock may be ahead, and this verdict still has to come after its one.
    let at = standing.verdict.as_ref().map_or(now, |last| now.max(Time(last.at.0.saturating_add(1))));
    apply(standing, Verdict { at, version, over, promoted, why }, now);
}

pub(super) fn follow_peers(standing: &mut RolloutState, members: &[Member<'_>], facts: &Facts<'_>) {
    // At the same moment, a rollback wins.
    let order = |verdict: &Verdict| (verdict.at, !verdict.promoted);
    for peer in facts.peers.iter().filter_map(|peer| peer.backend) {
        let theirs = peer.rollout.as_ref().and_then(|standing| standing.verdict.as_ref());
        if let Some(verdict) =
            theirs.filter(|theirs| standing.verdict.as_ref().is_none_or(|ours| order(theirs) > order(ours)))
        {
            let (version, over) = (translate(&verdict.version, peer, members), translate(&verdict.over, peer, members));
            // A promotion has to wait until this agent's source lists the version too.
            let known = members.iter().any(|member| member.record.notes.version.as_ref() == Some(&version));
            if version != over && (known || !verdict.promoted) {
                apply(standing, Verdict { version, over, ..verdict.clone() }, facts.now);
            }
        }
    }
}

fn apply(standing: &mut RolloutState, verdict: Verdict, now: Time) {
    let version = &verdict.version;
    standing.superseded.retain(|superseded| superseded != version);
    if !verdict.promoted {
        standing.trial.take_if(|trial| trial.new == *version || trial.old == *version);
        standing.superseded.extend(standing.rolled_back.replace(version.clone()).filter(|earlier| earlier != version));
        if standing.live == *version {
            standing.superseded.retain(|superseded| *superseded != verdict.over);
            (standing.live, standing.previous) = (verdict.over.clone(), None);
        }
    } else if let Some(trial) = standing.trial.as_mut().filter(|trial| trial.new == *version) {
        trial.promoted = true;
    } else if standing.live != *version {
        let pardoned = standing.rolled_back.take_if(|rolled_back| rolled_back == version).is_some();
        let (old, new) = (standing.live.clone(), version.clone());
        standing.trial = Some(Trial { old, new, stage: Stage::Waiting, since: now, promoted: true, pardoned });
    }
    (standing.verdict, standing.decided_at) = (Some(verdict), now);
}
