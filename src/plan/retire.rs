//! When a draining server may go to `maint`.

use std::time::Duration;

use super::member::Member;
use super::memory::{Ending, Presence, Proof};
use super::reason::Wait;
use super::{Capacity, Facts, Reason};
use crate::model::{Admin, AdminSetting, Cause, Check, DrainChecks, Health, Label, PeerBackend, Phase, Server, Sight};

/// What holds back every retirement in a backend.
pub(super) struct Gate {
    pub capacity: Capacity,
    /// Ready endpoints that are still waited for.
    pub joining: usize,
    /// The version that is kept while its successor is verified, and for how much longer.
    pub trial: Option<(Label, Duration)>,
}

pub(super) fn judge(member: &Member<'_>, cause: Cause, gate: &Gate, facts: &Facts<'_>) -> Result<Ending, Wait> {
    if is_dead(member, facts) {
        return Ok(Ending::Dead);
    }
    let over = drain_is_over(member, facts);
    let kept = gate.trial.as_ref().filter(|(old, _)| member.record.notes.version.as_ref() == Some(old));
    match kept {
        _ if cause == Cause::Forced => over,
        _ if !gate.capacity.is_met() && !member.is_backup() => Err(Wait::Floor(gate.capacity)),
        _ if gate.joining > 0 => Err(Wait::Joining(gate.joining)),
        Some((_, left)) => Err(Wait::Verification(*left)),
        None => over,
    }
}

pub(super) fn retire(member: &mut Member<'_>, cause: Cause, ending: Option<Ending>, facts: &Facts<'_>) {
    member.set(Phase::Retired, AdminSetting::MAINT, Reason::Retired { cause, ending }, facts);
    member.record.notes.ending = ending;
    if member.record.presence == Presence::Lost {
        (member.record.presence, member.record.proof) = (Presence::Absent, Proof::None);
    }
}

fn is_dead(member: &Member<'_>, facts: &Facts<'_>) -> bool {
    let Some(server) = member.server.filter(|server| server.health == Health::Down && !server.in_maint()) else {
        return false;
    };
    // DOWN may also be the agent's own doing, while a first check is awaited.
    let failed = match server.check {
        _ if server.last_check_passed == Some(false) => true,
        Check::On => false,
        Check::Off if facts.policy.drain_checks == DrainChecks::Connect => facts.probe_of(server) == Some(false),
        Check::Off | Check::Absent => true,
    };
    let unlisted = member.record.notes.unlisted_since.is_some();
    let long_dead = |since| server.load.is_some() && facts.now.since(since) >= facts.policy.dead_after;
    (unlisted && failed) || (member.phase() == Phase::Draining && member.record.live.down_since.is_some_and(long_dead))
}

pub(super) fn drain_is_over(member: &Member<'_>, facts: &Facts<'_>) -> Result<Ending, Wait> {
    let record = &member.record;
    let is_drained = |server: &&Server| {
        server.setting.admin == Admin::Drain || (server.drain_moves_queue && server.setting == AdminSetting::WEIGHTLESS)
    };
    let draining = member.server.filter(|server| is_drained(server) && record.phase == Phase::Draining);
    let Some(server) = draining else { return Err(Wait::FirstLook) };
    if facts.now.since(record.since) >= facts.policy.drain_timeout {
        return Ok(Ending::TimedOut);
    }
    let load = server.load.ok_or(Wait::FirstLook)?;
    if load.old_workers == Sight::Lost {
        return Err(Wait::OldWorkers);
    }
    let needed = facts.policy.session_idle(facts.backend.sticky);
    let idle = facts.now.since(record.live.idle_since.ok_or(Wait::Connections(load.connections))?.max(record.since));
    if idle < needed {
        return Err(Wait::Idle { idle, needed });
    }
    let idle_enough_at = facts.now.before(idle) + needed;
    if matches!(load.old_workers, Sight::Until(counted_at) if counted_at < idle_enough_at) {
        return Err(Wait::OldWorkers);
    }
    if !facts.peers_asked {
        return Err(Wait::PeersNotAsked);
    }
    // A client may click on any replica, so all of them have to be idle over one and the same stretch of time.
    let mut spells: Vec<(&Label, Phase, Duration)> = Vec::new();
    let mut stalest = Duration::ZERO;
    for peer in facts.peers {
        let backend = peer.backend.ok_or_else(|| Wait::PeerSilent(peer.name.clone()))?;
        let Some((phase, idle_ms)) = on_peer(server, backend) else { continue };
        let idle_then = idle_ms.ok_or_else(|| Wait::PeerBusy(peer.name.clone(), phase))?;
        if phase != Phase::Retired {
            let age = peer.age.saturating_add(Duration::from_millis(backend.age_ms));
            stalest = stalest.max(age);
            spells.push((peer.name, phase, Duration::from_millis(idle_then).saturating_add(age)));
        }
    }
    let needed = needed.saturating_add(stalest);
    match spells.into_iter().find(|(.., idle)| *idle < needed) {
        Some((peer, phase, _)) => Err(Wait::PeerBusy(peer.clone(), phase)),
        None if idle < needed => Err(Wait::Idle { idle, needed }),
        None => Ok(Ending::Idle),
    }
}

/// The server's phase on a peer, and for how many milliseconds it has been idle there.
fn on_peer(server: &Server, peer: &PeerBackend) -> Option<(Phase, Option<u64>)> {
    let by_address = server.address.and_then(|address| peer.get(address)).map(|there| (there.phase, there.idle_ms));
    let goes_by_name = server.address.is_none() || server.host.is_some();
    by_address.or_else(|| {
        let there = peer.by_name.iter().find(|there| goes_by_name && there.name == server.name)?;
        Some((there.phase, there.idle_ms))
    })
}
