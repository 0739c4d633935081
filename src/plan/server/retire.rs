//! When a draining server may go to `maint`.

use std::time::Duration;

use super::deadline;
use super::life::Life;
use super::member::Member;
use crate::model::{
    Admin, AdminSetting, Capacity, Cause, Check, DrainChecks, Ending, Health, Label, OldWorkersCount, Peer,
    PeerBackend, Peers, Phase, Server,
};
use crate::plan::facts::Facts;
use crate::plan::reason::Wait;

/// What holds back every retirement in a backend.
pub struct Gate {
    pub capacity: Capacity,
    /// Ready endpoints that are still waited for.
    pub joining: usize,
    /// The version that is kept while its successor is verified, and for how much longer.
    pub kept_version: Option<(Label, Duration)>,
    /// The version that was rolled back, if its sticky clients are to leave it at once.
    pub abandoned_version: Option<Label>,
}

pub fn judge(member: &Member<'_>, cause: Cause, gate: &Gate, facts: &Facts<'_>) -> Result<Ending, Wait> {
    if is_dead(member, facts) {
        return Ok(Ending::Dead);
    }
    if cause != Cause::Forced {
        gate.lets_through(member)?;
    }
    let is_abandoned = gate.abandoned_version.as_ref().is_some_and(|version| member.record.is_of(version));
    let is_out = member.phase() == Phase::Draining && member.server.is_some_and(is_drained);
    drain_is_over(member, facts).or_else(|wait| if is_abandoned && is_out { Ok(Ending::MovedBack) } else { Err(wait) })
}

impl Gate {
    fn lets_through(&self, member: &Member<'_>) -> Result<(), Wait> {
        if !self.capacity.is_met() && !member.is_backup() {
            return Err(Wait::Floor(self.capacity.shortfall()));
        }
        if self.joining > 0 {
            return Err(Wait::Joining(self.joining));
        }
        match &self.kept_version {
            Some((version, left)) if member.record.is_of(version) => Err(Wait::Verification(*left)),
            _ => Ok(()),
        }
    }
}

fn is_dead(member: &Member<'_>, facts: &Facts<'_>) -> bool {
    let Some(server) = member.server.filter(|server| server.health == Health::Down && !server.in_maint()) else {
        return false;
    };
    // DOWN may also be the agent's own doing, while a first check is awaited.
    let has_failed = server.last_check_passed == Some(false)
        || match server.check {
            Check::On => false,
            Check::Off if facts.policy.drain_checks == DrainChecks::Connect => facts.probe_of(server) == Some(false),
            Check::Off | Check::Absent => true,
        };
    let is_unlisted = member.record.listed.unlisted_since().is_some();
    let is_long_ago = |since| facts.now.since(since) >= facts.policy.dead_after;
    let is_long_dead = server.load.is_some() && member.vitals.down_since.is_some_and(is_long_ago);
    let is_unused_in_role =
        facts.policy.checks_roles() && server.load.as_ref().is_some_and(|load| load.connections == 0);
    ((is_unlisted || is_unused_in_role) && has_failed) || (member.phase() == Phase::Draining && is_long_dead)
}

/// Whether the server's own sessions are over, here and on every peer.
pub fn drain_is_over(member: &Member<'_>, facts: &Facts<'_>) -> Result<Ending, Wait> {
    let (Life::Draining { since }, Some(server)) = (member.life(), member.server.filter(|it| is_drained(it))) else {
        return Err(Wait::FirstLook);
    };
    if facts.now >= deadline::of_drain(member.record, since, facts.policy) {
        return Ok(Ending::TimedOut);
    }
    let load = server.load.as_ref().ok_or(Wait::FirstLook)?;
    if matches!(load.old_workers, OldWorkersCount::NotYet | OldWorkersCount::Lost) {
        return Err(Wait::OldWorkers);
    }
    let needed = facts.policy.session_idle(facts.backend.sticky);
    let idle = member.vitals.idle().ok_or(Wait::Connections(load.connections))?.min(facts.now.since(since));
    if idle < needed {
        return Err(Wait::idle(idle, needed));
    }
    if matches!(load.old_workers, OldWorkersCount::Until(counted_at) if counted_at < facts.now.before(idle) + needed) {
        return Err(Wait::OldWorkers);
    }
    match facts.peers {
        Peers::NotAskedYet => Err(Wait::PeersNotAsked),
        Peers::Known(peers) => is_idle_everywhere(server, idle, needed, peers).map(|()| Ending::Idle),
    }
}

fn is_drained(server: &Server) -> bool {
    server.setting.admin == Admin::Drain || (server.drain_moves_queue && server.setting == AdminSetting::WEIGHTLESS)
}

/// A client may click on any replica, so all of them have to be idle over one and the same stretch of time.
fn is_idle_everywhere(server: &Server, idle: Duration, needed: Duration, peers: &[Peer<'_>]) -> Result<(), Wait> {
    let mut spells: Vec<(&Label, Phase, Duration)> = Vec::new();
    let (mut stalest, mut stalest_retired) = (Duration::ZERO, Duration::ZERO);
    for peer in peers {
        let backend = peer.backend.ok_or_else(|| Wait::PeerSilent(peer.name.clone()))?;
        let age = peer.age.saturating_add(Duration::from_millis(backend.age_ms));
        let Some((phase, idle_ms)) = on_peer(server, backend) else {
            // It may have been given the server since it answered.
            stalest = stalest.max(age);
            continue;
        };
        let idle_then = idle_ms.ok_or_else(|| Wait::PeerBusy(peer.name.clone(), phase))?;
        if phase == Phase::Retired {
            // An answer from before this spell may be of an earlier time that the server was out.
            stalest_retired = stalest_retired.max(age);
        } else {
            stalest = stalest.max(age);
            spells.push((peer.name, phase, Duration::from_millis(idle_then).saturating_add(age)));
        }
    }
    let needed = needed.saturating_add(stalest);
    match spells.into_iter().find(|(.., idle)| *idle < needed) {
        Some((peer, phase, _)) => Err(Wait::PeerBusy(peer.clone(), phase)),
        None if idle < needed.max(stalest_retired) => Err(Wait::idle(idle, needed.max(stalest_retired))),
        None => Ok(()),
    }
}

/// The server's phase on a peer, and for how many milliseconds it has been idle there.
fn on_peer(server: &Server, peer: &PeerBackend) -> Option<(Phase, Option<u64>)> {
    if let Some(there) = server.address.and_then(|address| peer.get(address)) {
        return Some((there.phase, there.idle_ms));
    }
    let goes_by_name = server.address.is_none() || server.host.is_some();
    let there = peer.by_name.iter().find(|there| goes_by_name && there.name == server.name)?;
    Some((there.phase, there.idle_ms))
}
