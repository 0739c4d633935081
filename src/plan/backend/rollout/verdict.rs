//! Promotions and rollbacks: a person's, the agent's own, and a peer's. Each can be repeated to no further effect.

use super::versions::translate;
use crate::model::{Cause, Label, RolloutState, Stage, Time, Trial, Verdict};
use crate::plan::facts::Facts;
use crate::plan::server::member::{Intent, Member};
use crate::plan::server::promise::Promise;
use crate::plan::server::record::Record;

/// By these reasons a peer knows a person's verdict.
const BY_PROMOTE: &str = "`drainward promote`";
const BY_ROLLBACK: &str = "`drainward rollback`";

pub fn promote(rollout: &mut RolloutState, listed: impl Fn(&Label) -> bool, now: Time) -> Result<String, String> {
    let on_trial = rollout.trial.as_ref().map(|trial| &trial.new);
    let put_aside = rollout.rolled_back.iter().chain(rollout.superseded.iter().rev()).find(|version| listed(version));
    // Just after a promotion, a second one must not bring the old version back.
    let repeated = rollout.verdict.as_ref().is_some_and(|verdict| verdict.promoted && verdict.version == rollout.live);
    let Some(version) =
        on_trial.or(put_aside.filter(|version| !repeated || rollout.rolled_back.as_ref() == Some(version))).cloned()
    else {
        return if repeated {
            Ok(format!("{} is live already", rollout.live))
        } else {
            Err(format!("{} is live, and no other version is listed as ready", rollout.live))
        };
    };
    if version == rollout.live {
        return Ok(format!("{version} is live already"));
    }
    if !rollout.trial.as_ref().is_some_and(|trial| trial.promoted) {
        let over = rollout.live.clone();
        decide(rollout, version.clone(), over, true, BY_PROMOTE.into(), now);
    }
    Ok(format!("{version} takes over as soon as it meets the floor"))
}

pub fn roll_back(rollout: &mut RolloutState, present: impl Fn(&Label) -> bool, now: Time) -> Result<String, String> {
    let (version, over) = match (&rollout.trial, &rollout.rolled_back, &rollout.previous) {
        (Some(trial), ..) => (trial.new.clone(), trial.old.clone()),
        (None, Some(version), _) => return Ok(format!("{version} is rolled back already")),
        (None, None, Some(previous)) => (rollout.live.clone(), previous.clone()),
        (None, None, None) => return Err(format!("{} is live, and there is no version to go back to", rollout.live)),
    };
    if !present(&over) {
        return Err(format!("no server of {over} is left to go back to; deploy it again"));
    }
    decide(rollout, version.clone(), over.clone(), false, BY_ROLLBACK.into(), now);
    Ok(format!("{version} is rolled back, and {over} is live"))
}

/// Rolls back the version on trial.
pub fn reject(rollout: &mut RolloutState, why: Label, now: Time) {
    if let Some(Trial { new, old, .. }) = rollout.trial.clone() {
        decide(rollout, new, old, false, why, now);
    }
}

fn decide(rollout: &mut RolloutState, version: Label, over: Label, promoted: bool, why: Label, now: Time) {
    // A peer's clock may be ahead, and this verdict still has to come after its one.
    let at = rollout.verdict.as_ref().map_or(now, |last| now.max(Time(last.at.0.saturating_add(1))));
    apply(rollout, Verdict { at, version, over, promoted, why }, now);
}

pub fn follow_peers(rollout: &mut RolloutState, members: &mut [Member<'_>], facts: &Facts<'_>) {
    // At the same moment, a rollback wins.
    let order = |verdict: &Verdict| (verdict.at, !verdict.promoted);
    for peer in facts.peers.answers() {
        let theirs = peer.rollout.as_ref().and_then(|rollout| rollout.verdict.as_ref());
        if let Some(verdict) =
            theirs.filter(|theirs| rollout.verdict.as_ref().is_none_or(|ours| order(theirs) > order(ours)))
        {
            let (version, over) = (translate(&verdict.version, peer, members), translate(&verdict.over, peer, members));
            // A promotion has to wait until this agent's source lists the version too.
            let known = members.iter().any(|member| member.record.is_of(&version));
            if version != over && (known || !verdict.promoted) {
                apply(rollout, Verdict { version, over, ..verdict.clone() }, facts.now);
                if [BY_PROMOTE, BY_ROLLBACK].contains(&verdict.why.as_str()) {
                    release_all(rollout, members);
                }
            }
        }
    }
}

fn release_all(rollout: &RolloutState, members: &mut [Member<'_>]) {
    for member in members {
        if release(rollout, member.record) && member.intent == Intent::Leave(Cause::Promised) {
            member.intent = Intent::Serve;
        }
    }
}

/// A person's verdict ends the yes of each server that it asks for. Returns whether this one had one.
pub fn release(rollout: &RolloutState, record: &mut Record) -> bool {
    let promoted = rollout.trial.as_ref().filter(|trial| trial.promoted);
    let is_asked_for = record.is_of(promoted.map_or(&rollout.live, |trial| &trial.new)) && record.is_asked_for();
    is_asked_for && std::mem::replace(&mut record.promise, Promise::None).binds()
}

fn apply(rollout: &mut RolloutState, verdict: Verdict, now: Time) {
    let version = &verdict.version;
    rollout.superseded.retain(|superseded| superseded != version);
    if !verdict.promoted {
        rollout.trial.take_if(|trial| trial.new == *version || trial.old == *version);
        rollout.superseded.extend(rollout.rolled_back.replace(version.clone()).filter(|earlier| earlier != version));
        if rollout.live == *version {
            rollout.superseded.retain(|superseded| *superseded != verdict.over);
            (rollout.live, rollout.previous) = (verdict.over.clone(), None);
        }
    } else if let Some(trial) = rollout.trial.as_mut().filter(|trial| trial.new == *version) {
        trial.promoted = true;
    } else if rollout.live != *version {
        let errors_accepted = rollout.rolled_back.take_if(|rolled_back| rolled_back == version).is_some();
        let (old, new) = (rollout.live.clone(), version.clone());
        rollout.trial = Some(Trial { old, new, stage: Stage::Waiting, since: now, promoted: true, errors_accepted });
    }
    (rollout.verdict, rollout.decided_at) = (Some(verdict), now);
}
