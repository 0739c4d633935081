//! What a step does to a server's health and its checks, and which checks the agent has to run itself.

use super::member::Member;
use super::proof::Proof;
use crate::model::{Admin, Change, Check, DrainChecks, Health, Origin, Phase, Probe, Server};
use crate::plan::facts::Facts;

/// Adds to a change of setting whatever it needs of the server's checks.
pub fn complete(change: &mut Change, member: &mut Member<'_>, server: &Server, facts: &Facts<'_>) {
    change.check = switch_check(member, server, facts);
    let was_proven = member.record.is_proven() || member.record.proof.has_lapsed();
    let health_is_known = (server.health == Health::Down || was_proven) && !server.in_maint();
    if change.check == Some(true) && facts.backend.check_switch_resets_health && health_is_known {
        change.restated_health = Some(if server.health == Health::Down { Health::Down } else { Health::Up });
    }
    if member.phase() != Phase::Manual {
        change.health = force_health(member, server, change.check.unwrap_or(server.check == Check::On), facts);
        change.agent_check = switch_agent_check(member, server);
    } else if would_serve_unchecked(member, server) {
        // Its weight follows once it is DOWN, and its check then decides as it did before the reload.
        change.weight = (server.setting.weight > 0).then_some(0);
        change.health = Some(Health::Down);
    }
}

/// The check that the agent has to run itself on a server.
pub fn probe_for<'a>(member: &Member<'_>, facts: &Facts<'a>) -> Option<&'a Probe> {
    let server = member.server?;
    let is_out = matches!(member.next_phase(), Phase::Retired | Phase::Manual);
    if is_out || !(member.managed || facts.policy.count_backups) || server.tracks.is_some() {
        return None;
    }
    // The outcome of a probe is forgotten once a plan does not ask for it.
    if member.has_outdated_probe {
        return None;
    }
    if is_checked_by_connect(member, server, facts) {
        return Some(&Probe::Connect);
    }
    if member.record.is_proven() {
        return None;
    }
    match facts.listing().and_then(|listing| listing.probe.as_ref()) {
        Some(probe) if member.is_wanted_in() => (server.check == Check::Absent || !server.in_maint()).then_some(probe),
        _ => {
            let stays_off = server.check == Check::Off && member.next_phase() != Phase::Joining;
            (server.check == Check::Absent || stays_off).then_some(&Probe::Connect)
        }
    }
}

/// The agent's TCP connect stands in for HAProxy's check.
fn is_checked_by_connect(member: &Member<'_>, server: &Server, facts: &Facts<'_>) -> bool {
    facts.policy.drain_checks == DrainChecks::Connect
        && matches!(member.next_phase(), Phase::Held | Phase::Draining)
        && server.check != Check::Absent
        && server.address.is_some()
        && !member.record.proof.has_lapsed()
}

/// A person put it in service while it was unproven, and a reload has taken it out.
fn would_serve_unchecked(member: &Member<'_>, server: &Server) -> bool {
    let has_own_check = server.check != Check::Absent && server.tracks.is_none();
    member.target.in_service() && !server.setting.in_service() && member.record.proof == Proof::None && has_own_check
}

fn switch_check(member: &Member<'_>, server: &Server, facts: &Facts<'_>) -> Option<bool> {
    if is_checked_by_connect(member, server, facts) {
        return (server.check == Check::On).then_some(false);
    }
    let in_maint = server.setting.admin == Admin::Maint;
    if server.check != Check::Off || (in_maint && member.target.admin == Admin::Maint) {
        return None;
    }
    let never_started = server.origin == Origin::Added && in_maint;
    let paused_by_agent = facts.policy.drain_checks == DrainChecks::Connect && member.phase() != Phase::Manual;
    (never_started || paused_by_agent || member.next_phase() == Phase::Joining).then_some(true)
}

/// An agent check's reply can undo a drain, so it is off while the server is out.
fn switch_agent_check(member: &mut Member<'_>, server: &Server) -> Option<bool> {
    let serves = member.target.in_service();
    match server.agent_check {
        Check::On => {
            member.record.agent_check_disabled = !serves;
            (!serves).then_some(false)
        }
        Check::Off if serves => (member.record.agent_check_disabled || !server.setting.in_service()).then_some(true),
        Check::Off | Check::Absent => None,
    }
}

fn force_health(member: &Member<'_>, server: &Server, check_on: bool, facts: &Facts<'_>) -> Option<Health> {
    let probed = facts.probe_of(server);
    let is_down = server.health == Health::Down && !server.in_maint();
    let joins = member.next_phase() == Phase::Joining && !member.target.in_service();
    if server.tracks.is_some() || server.imposed == Admin::Maint || member.target.admin == Admin::Maint {
        None
    } else if server.check == Check::Absent {
        // Marking it DOWN would strand it, and so would `init-state` as it leaves `maint`.
        let may_be_down = is_down || (server.in_maint() && server.agent_check == Check::Absent);
        let enters_service = !server.setting.in_service() && member.target.in_service();
        (may_be_down && member.record.is_proven() && enters_service).then_some(Health::Up)
    } else if is_checked_by_connect(member, server, facts) {
        let health = if probed? { Health::Up } else { Health::Down };
        (health != server.health && !server.in_maint()).then_some(health)
    } else if member.fails_probe && !member.has_outdated_probe && server.health == Health::Up && !server.in_maint() {
        // Its own check takes over from the probe, and until that has run the server would pass for a working one.
        Some(Health::Down)
    } else if member.record.proof == Proof::Lapsed && check_on {
        Some(Health::Stopping)
    } else if member.record.proof == Proof::None && (joins || server.setting.admin == Admin::Maint) {
        Some(Health::Down)
    } else {
        (probed == Some(true) && !member.vitals.marked_up && probe_for(member, facts).is_some()).then_some(Health::Up)
    }
}
