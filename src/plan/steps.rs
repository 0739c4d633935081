//! The difference between what a server has and what it should have, as a step that is noted before it is taken.

use super::member::Member;
use super::memory::{Pending, Proof};
use super::{Facts, Step};
use crate::model::{Action, Admin, AdminSetting, Change, Check, DrainChecks, Health, Origin, Phase, Probe, Server};

pub(super) fn derive(facts: &Facts<'_>, members: &mut [Member<'_>]) -> Vec<Step> {
    let mut steps: Vec<(Urgency, Step)> = Vec::new();
    for member in members.iter_mut().filter(|member| member.managed) {
        let from = member.server.map_or(AdminSetting::MAINT, |server| server.setting);
        let placing = member.server.is_none() && member.placement.is_some();
        let moving = member.server.is_some() && from != member.target;
        member.record.setting = member.target;
        member.record.pending = (moving || placing).then_some(Pending { from, phase: member.shown });

        let action = member.placement.take().or_else(|| adjust(member, member.server?, facts));
        let due = member.record.live.refused.as_ref().is_none_or(|(_, retry_at)| facts.now >= *retry_at);
        if action.is_none() {
            member.record.live.refused = None;
        }
        if let (Some(action), Some(server), true) = (action, member.record.server.clone(), due) {
            let urgency = urgency(&action, from, member.target);
            let (record, address, reason) = (member.record.id, member.record.address, member.reason.clone());
            steps.push((urgency, Step { record, server, address, action, reason }));
        }
    }
    steps.sort_by_key(|(urgency, _)| *urgency);
    steps.into_iter().map(|(_, step)| step).collect()
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Urgency {
    /// Before a canary comes in, the others need their new weights.
    Reweigh,
    PutInService,
    TakeOut,
    Other,
}

fn urgency(action: &Action, from: AdminSetting, to: AdminSetting) -> Urgency {
    match (action, from.in_service(), to.in_service()) {
        (Action::Change(_), true, true) => Urgency::Reweigh,
        (Action::Change(_), false, true) => Urgency::PutInService,
        (Action::Change(_), true, false) => Urgency::TakeOut,
        _ => Urgency::Other,
    }
}

fn adjust(member: &mut Member<'_>, server: &Server, facts: &Facts<'_>) -> Option<Action> {
    let (from, to) = (server.setting, member.target);
    let leaves_maint = from.admin == Admin::Maint && to.admin != Admin::Maint;
    let mut change = Change::between(from, to);
    // A person may have taken it out of `maint`.
    let comes_in = leaves_maint || (to.in_service() && !from.in_service());
    change.compute_cookie =
        comes_in && server.origin == Origin::Added && facts.backend.cookie.is_some() && server.cookie.is_none();
    change.check = switch_check(member, server, facts);
    let is_known = server.health == Health::Down || member.record.proof == Proof::Given;
    if change.check == Some(true) && facts.backend.check_switch_resets_health && is_known && !server.in_maint() {
        change.restated_health = Some(server.health != Health::Down);
    }
    if member.phase() != Phase::Manual {
        change.health = force_health(member, server, facts);
        change.agent_check = switch_agent_check(member, server);
    } else if would_serve_unchecked(member, server) {
        // Its weight follows once it is DOWN, and its check then decides as it did before the reload.
        (change.weight, change.health) = ((from.weight > 0).then_some(0), Some(false));
    }
    if change != Change::default() {
        return Some(Action::Change(change));
    }
    let record = &member.record;
    let timed_out = facts.now.since(record.notes.drain_began.unwrap_or(record.since)) >= facts.policy.drain_timeout;
    let lingering = record.phase == Phase::Retired && record.live.connections.is_some_and(|open| open > 0);
    (facts.policy.kill_at_timeout && lingering && timed_out && !record.live.sessions_closed)
        .then_some(Action::CloseSessions)
}

/// The agent's TCP connect stands in for HAProxy's check.
fn checked_by_connect(member: &Member<'_>, server: &Server, facts: &Facts<'_>) -> bool {
    facts.policy.drain_checks == DrainChecks::Connect
        && matches!(member.phase(), Phase::Held | Phase::Draining)
        && server.check != Check::Absent
        && server.address.is_some()
}

/// A person put it in service while it was unproven, and a reload has taken it out.
fn would_serve_unchecked(member: &Member<'_>, server: &Server) -> bool {
    let has_own_check = server.check != Check::Absent && server.tracks.is_none();
    member.target.in_service() && !server.setting.in_service() && member.record.proof == Proof::None && has_own_check
}

fn switch_check(member: &Member<'_>, server: &Server, facts: &Facts<'_>) -> Option<bool> {
    let stays_in_maint = server.setting.admin == Admin::Maint && member.target.admin == Admin::Maint;
    let never_started = server.origin == Origin::Added && server.setting.admin == Admin::Maint;
    let paused_by_agent = facts.policy.drain_checks == DrainChecks::Connect && member.phase() != Phase::Manual;
    match server.check {
        _ if checked_by_connect(member, server, facts) => (server.check == Check::On).then_some(false),
        Check::Off if !stays_in_maint => {
            (never_started || paused_by_agent || member.phase() == Phase::Joining).then_some(true)
        }
        _ => None,
    }
}

/// An agent check's reply can undo a drain, so it is off while the server is out.
fn switch_agent_check(member: &mut Member<'_>, server: &Server) -> Option<bool> {
    let muted = &mut member.record.notes.muted;
    match (server.agent_check, member.target.in_service()) {
        (Check::On, wanted) => {
            *muted = !wanted;
            (!wanted).then_some(false)
        }
        (Check::Off, true) => (*muted || !server.setting.in_service()).then_some(true),
        _ => None,
    }
}

fn force_health(member: &Member<'_>, server: &Server, facts: &Facts<'_>) -> Option<bool> {
    let record = &member.record;
    let probed = facts.probe_of(server);
    let down = server.health == Health::Down && !server.in_maint();
    let joins = record.phase == Phase::Joining && !member.target.in_service();
    if server.tracks.is_some() || server.imposed == Admin::Maint || member.target.admin == Admin::Maint {
        None
    } else if server.check == Check::Absent {
        // Marking it DOWN would strand it, and so would `init-state` as it leaves `maint`.
        let may_be_down = down || (server.in_maint() && server.agent_check == Check::Absent);
        (may_be_down && record.proof == Proof::Given && !server.setting.in_service() && member.target.in_service())
            .then_some(true)
    } else if checked_by_connect(member, server, facts) {
        probed.filter(|connects| *connects == down && !server.in_maint())
    } else if record.proof == Proof::None && (joins || server.setting.admin == Admin::Maint) {
        Some(false)
    } else {
        (probed == Some(true) && !record.live.vouched && probe_for(member, facts).is_some()).then_some(true)
    }
}

/// The check that the agent has to run itself on a server.
pub(super) fn probe_for<'a>(member: &Member<'_>, facts: &'a Facts<'_>) -> Option<&'a Probe> {
    let server = member.server?;
    let unproven = member.record.proof != Proof::Given;
    let active =
        !matches!(member.phase(), Phase::Retired | Phase::Manual) && (member.managed || facts.policy.count_backups);
    if !active || server.tracks.is_some() {
        None
    } else if checked_by_connect(member, server, facts) {
        Some(&Probe::Connect)
    } else if let (Some(probe), true) =
        (facts.listing().and_then(|listing| listing.probe.as_ref()), member.is_wanted_in())
    {
        (unproven && (server.check == Check::Absent || !server.in_maint())).then_some(probe)
    } else {
        let no_check =
            server.check == Check::Absent || (server.check == Check::Off && member.phase() != Phase::Joining);
        (unproven && no_check).then_some(&Probe::Connect)
    }
}
