//! Promotions and rollbacks: a person's, the agent's own, and a peer's. Each can be repeated to no further effect.

use std::time::Duration;

use super::trial::due_at;
use super::versions::translate;
use crate::model::{Cause, Label, RolloutPolicy, RolloutState, Stage, Time, Trial, Verdict};
use crate::plan::facts::Facts;
use crate::plan::server::member::{Intent, Member};
use crate::plan::server::promise::Promise;
use crate::plan::server::record::Record;

/// By these reasons a peer knows a person's verdict.
const BY_PROMOTE: &str = "`drainward promote`";
const BY_ROLLBACK: &str = "`drainward rollback`";
/// A script that gives `promote --step` on every replica has given it here within this time of a peer.
const SAME_ORDER: Duration = Duration::from_secs(10);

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
        let (version, over, why) = (version.clone(), rollout.live.clone(), BY_PROMOTE.into());
        decide(rollout, Verdict { at: now, version, over, promoted: true, why, moves_sessions: false });
    }
    Ok(format!("{version} goes live as soon as it meets the floor"))
}

/// `promote --step`
pub fn end_step(rollout: &mut RolloutState, policy: &RolloutPolicy, now: Time) -> Result<String, String> {
    let live = &rollout.live;
    let trial = rollout.trial.as_mut().ok_or_else(|| format!("{live} is live, and no version is on trial"))?;
    let version = &trial.new;
    let repeats_peer = std::mem::take(&mut trial.is_passed_by_peer) && now.since(trial.since) < SAME_ORDER;
    let message = match trial.stage {
        _ if repeats_peer => return Ok(format!("{version} has just been moved on by an order on a peer")),
        Stage::Waiting => {
            return Err(format!("{version} has not reached its first step; `promote` without `--step` makes it live"));
        }
        Stage::Step(index) => format!("{version} goes on from step {}", index.saturating_add(1)),
        Stage::Verifying if now < due_at(trial, policy) => return Ok(format!("{version} is live already")),
        Stage::Verifying => format!("{version} stays live without more requests"),
    };
    trial.passed = Some(trial.stage);
    Ok(message)
}

pub fn roll_back(
    rollout: &mut RolloutState,
    present: impl Fn(&Label) -> bool,
    moves_sessions: bool,
    now: Time,
) -> Result<String, String> {
    let sessions = if moves_sessions { "; its sticky clients move back now" } else { "" };
    let (version, over) = match (&rollout.trial, &rollout.rolled_back, &rollout.previous) {
        (Some(trial), ..) => (trial.new.clone(), trial.old.clone()),
        (None, Some(version), _) => {
            let message = format!("{version} is rolled back already{sessions}");
            rollout.verdict.iter_mut().for_each(|verdict| verdict.moves_sessions |= moves_sessions);
            return Ok(message);
        }
        (None, None, Some(previous)) => (rollout.live.clone(), previous.clone()),
        (None, None, None) => return Err(format!("{} is live, and there is no version to go back to", rollout.live)),
    };
    if !present(&over) {
        return Err(format!("no server of {over} is left to go back to; deploy it again"));
    }
    let message = format!("{version} is rolled back, and {over} is live{sessions}");
    decide(rollout, Verdict { at: now, version, over, promoted: false, why: BY_ROLLBACK.into(), moves_sessions });
    Ok(message)
}

/// Rolls back the version on trial.
pub fn reject(rollout: &mut RolloutState, why: Label, moves_sessions: bool, now: Time) {
    if let Some(Trial { new, old, .. }) = rollout.trial.clone() {
        decide(rollout, Verdict { at: now, version: new, over: old, promoted: false, why, moves_sessions });
    }
}

fn decide(rollout: &mut RolloutState, verdict: Verdict) {
    let now = verdict.at;
    // A peer's clock may be ahead, and this verdict still has to come after its one.
    let at = rollout.verdict.as_ref().map_or(now, |last| now.max(Time(last.at.0.saturating_add(1))));
    apply(rollout, Verdict { at, ..verdict }, now);
}

pub fn follow_peers(rollout: &mut RolloutState, members: &mut [Member<'_>], facts: &Facts<'_>) {
    // At the same moment, a rollback wins.
    let order = |verdict: &Verdict| (verdict.at, !verdict.promoted, verdict.moves_sessions);
    for peer in facts.peers.answers() {
        if let Some((ours, theirs)) = rollout.trial.as_mut().zip(peer.rollout.as_ref().and_then(|it| it.trial.as_ref()))
            && theirs.passed > ours.passed
            && translate(&theirs.new, peer, members) == ours.new
        {
            (ours.passed, ours.is_passed_by_peer) = (theirs.passed, true);
        }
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
            rollout.unverified = false;
        }
    } else if let Some(trial) = rollout.trial.as_mut().filter(|trial| trial.new == *version) {
        trial.promoted = true;
    } else if rollout.live != *version {
        let errors_accepted = rollout.rolled_back.take_if(|rolled_back| rolled_back == version).is_some();
        let (old, new) = (rollout.live.clone(), version.clone());
        rollout.trial = Some(Trial { promoted: true, errors_accepted, ..Trial::new(old, new, now) });
    }
    (rollout.verdict, rollout.decided_at) = (Some(verdict), now);
}
