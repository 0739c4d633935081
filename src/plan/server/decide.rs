//! Gives one server its aim, with the setting and the reason that go with it.

use std::time::Duration;

use super::life::{self, Aim, Condition, Goal};
use super::member::Member;
use super::retire::{self, Gate};
use super::weight::Weights;
use crate::model::{Admin, AdminSetting, Cause, Ending, Health, Phase};
use crate::plan::facts::Facts;
use crate::plan::reason::{Joining, Reason};

fn pursue(member: &mut Member<'_>, goal: Goal) {
    let condition = Condition {
        is_proven: member.record.is_proven(),
        in_service: member.in_service(),
        is_up: member.can_await_proof(),
    };
    member.aim = life::aim(member.life(), goal, condition);
}

pub fn leave_alone(member: &mut Member<'_>, facts: &Facts<'_>) {
    member.reason = match member.server {
        Some(server) if server.shares_name => Reason::SharesName,
        Some(server) if server.is_unresolved() => Reason::DroppedByDns,
        Some(server) if facts.ignores(server) => Reason::Ignored,
        Some(server) if !member.managed && server.backup => Reason::Backup,
        Some(_) if !member.managed => Reason::Unlistable,
        None if member.record.place.is_absent() => Reason::Deleted,
        _ if member.record.is_withdrawn => Reason::Withdrawn(member.record.setting),
        _ => Reason::Manual(member.record.setting),
    };
}

pub fn serve(member: &mut Member<'_>, weights: &Weights, facts: &Facts<'_>) {
    // A failover then needs nothing but HAProxy's check.
    let lacks_role = member.lacks_role(facts);
    pursue(member, if lacks_role { Goal::ServeUnproven } else { Goal::Serve });
    if member.aim != Some(Aim::Serving) {
        return await_proof(member, facts);
    }
    let stays = member.life().is_serving() && member.in_service();
    member.target = AdminSetting::serving(weights.of(member));
    member.reason = if lacks_role {
        Reason::LacksRole
    } else if stays && member.server.is_some_and(|server| server.health == Health::Down) {
        Reason::Failing
    } else if member.record.order.is_some() {
        Reason::AwaitsTurn
    } else if member.record.is_proven() {
        weights.tuned(member).map_or(Reason::Serving, Reason::Tuned)
    } else {
        Reason::Unproven
    };
    if stays && member.record.is_settled() {
        member.record.is_under_command = member.record.order.is_some();
    }
}

pub fn stand_by(member: &mut Member<'_>, facts: &Facts<'_>) {
    pursue(member, Goal::StandBy);
    if !member.record.is_proven() {
        return await_proof(member, facts);
    }
    member.target = AdminSetting::DRAIN;
    member.reason = Reason::Standby;
}

fn await_proof(member: &mut Member<'_>, facts: &Facts<'_>) {
    let (target, waiting_for) = match member.server {
        // Nothing could mark it DOWN, so `maint` is what keeps its cookie clients away.
        Some(server) if server.is_unchecked() && server.setting.admin == Admin::Maint => {
            (AdminSetting::MAINT, Joining::Connect)
        }
        Some(server) if server.is_unchecked() => (AdminSetting::DRAIN, Joining::Connect),
        Some(server) if server.tracks.is_some() => (AdminSetting::DRAIN, Joining::Tracked),
        Some(_) => (AdminSetting::DRAIN, Joining::Check),
        None => (AdminSetting::DRAIN, Joining::Declaration),
    };
    member.target = target;
    member.reason = Reason::Joining { waiting_for, overdue: member.is_overdue(facts) };
}

/// `goal` is one that keeps the server in service, or puts it there, against what is wanted of it.
pub fn keep_in_service(member: &mut Member<'_>, goal: Goal, reason: Reason, weights: &Weights) {
    pursue(member, goal);
    member.target = AdminSetting::serving(weights.of(member));
    member.reason = reason;
}

/// Leaves the server in its state, and as HAProxy has it.
pub fn stay(member: &mut Member<'_>) {
    member.aim = None;
    member.target = member.server.map_or(member.target, |server| server.setting);
}

pub fn take_out(member: &mut Member<'_>, cause: Cause, gate: &Gate, facts: &Facts<'_>) {
    // After a reload, only a sticky client could still come back to a server that was never seen to work.
    let may_have_clients = member.record.is_proven() || facts.backend.sticky;
    if member.server.is_none() && !(member.record.place.is_lost() && may_have_clients) {
        return retire(member, cause, None);
    }
    let waiting_for = match retire::judge(member, cause, gate, facts) {
        Ok(ending) => return retire(member, cause, Some(ending)),
        Err(waiting_for) => waiting_for,
    };
    pursue(member, Goal::Drain);
    if member.aim != Some(Aim::Draining) {
        return retire(member, cause, None);
    }
    member.target = AdminSetting::DRAIN;
    member.reason = Reason::Draining { cause, waiting_for };
}

pub fn retire(member: &mut Member<'_>, cause: Cause, ending: Option<Ending>) {
    pursue(member, Goal::Retire(ending));
    let Some(Aim::Retired(ending)) = member.aim else { return };
    member.target = AdminSetting::MAINT;
    member.reason = Reason::Retired { cause, ending };
    if member.record.place.is_lost() {
        member.record.drop_place();
    }
}

/// Where `drain` would send a server's queued clients elsewhere, it gets only weight 0 until it has gone quiet.
pub fn spare_queue(member: &mut Member<'_>) {
    const QUIET: Duration = Duration::from_secs(1);
    let Some(server) = member.server.filter(|server| server.drain_moves_queue) else { return };
    let has_clients = matches!(member.next_phase(), Phase::Draining | Phase::Standby) && server.health != Health::Down;
    let is_quiet = server.load.is_some() && member.vitals.idle() >= Some(QUIET);
    if member.target == AdminSetting::DRAIN && server.setting.admin == Admin::Ready && has_clients && !is_quiet {
        member.target = AdminSetting::WEIGHTLESS;
    }
}
