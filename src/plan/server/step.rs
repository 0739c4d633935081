//! The difference between what a server has and what it should have, as a step that is noted before it is taken.

use super::life::{Aim, Event};
use super::member::{Intent, Member};
use super::record::{RecordId, StepUnderWay};
use super::{checks, deadline};
use crate::model::{Action, Address, Admin, AdminSetting, Change, Origin, Phase, Server, ServerName, Time};
use crate::plan::facts::Facts;
use crate::plan::reason::Reason;

#[derive(Clone, Debug, PartialEq)]
pub struct Step {
    pub record: RecordId,
    pub server: ServerName,
    pub address: Option<Address>,
    pub action: Action,
    pub reason: Reason,
}

/// Notes the steps in the members' records, and returns them in the order to take them.
pub fn derive(facts: &Facts<'_>, members: &mut [Member<'_>]) -> Vec<Step> {
    let (mut reweigh, mut put_in, mut take_out, mut other) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for member in members.iter_mut().filter(|member| member.managed) {
        let Some(step) = step_for(member, facts) else { continue };
        let steps: &mut Vec<Step> = match (&step.action, member.in_service(), member.target.in_service()) {
            (Action::Change(_), true, true) => &mut reweigh,
            (Action::Change(_), false, true) => &mut put_in,
            (Action::Change(_), true, false) => &mut take_out,
            _ => &mut other,
        };
        steps.push(step);
    }
    // Before a canary comes in, the others need their new weights.
    other.splice(..0, reweigh.into_iter().chain(put_in).chain(take_out));
    other
}

/// While the agent is not acting, a step that HAProxy shows no trace of must not come about through a reload.
pub fn abandon_unless_begun(member: &mut Member<'_>) {
    let Some((step, server)) = member.record.step.zip(member.server) else { return };
    if step.from == server.setting && member.phase() != Phase::Manual {
        member.record.step = None;
        member.record.setting = server.setting;
        member.aim = None;
        member.target = server.setting;
    }
}

fn step_for(member: &mut Member<'_>, facts: &Facts<'_>) -> Option<Step> {
    let phase_aimed_at_before = member.record.aim().map_or(member.phase(), Aim::phase);
    if member.next_phase() != phase_aimed_at_before {
        member.vitals.refusal = None;
    }
    let is_due = member.vitals.refusal.as_ref().is_none_or(|refusal| facts.now >= refusal.retry_at);
    note(member, is_due, facts.now);

    let placement = member.placement.take().map(|action| *action);
    let Some(action) = placement.or_else(|| adjust(member, member.server?, facts)) else {
        member.vitals.refusal = None;
        return None;
    };
    let record = &member.record;
    let server = if is_due { record.name.clone()? } else { return None };
    Some(Step { record: record.id, server, address: record.address, action, reason: member.reason.clone() })
}

fn note(member: &mut Member<'_>, is_due: bool, now: Time) {
    let record = &mut *member.record;
    record.setting = member.target;
    // Some changes of state need no command, and a server that HAProxy does not have has nothing to show.
    let is_shown = |aim: &Aim| member.server.is_none_or(|server| aim.is_shown_by(server.setting));
    if let Some(aim) = member.aim.filter(is_shown) {
        record.undergo(Event::Reached(aim), now);
    }
    let Some(server) = member.server else {
        record.place = record.place.with_placing(member.placement.is_some());
        return;
    };
    let aim = member.aim.filter(|aim| aim.phase() != record.phase());
    let sent_at = match record.step {
        Some(step) if !is_due || aim.is_none() => step.sent_at,
        _ => now,
    };
    record.step = (server.setting != member.target).then_some(StepUnderWay { from: server.setting, aim, sent_at });
}

fn adjust(member: &mut Member<'_>, server: &Server, facts: &Facts<'_>) -> Option<Action> {
    let (from, to) = (server.setting, member.target);
    let mut change = Change::between(from, to);
    if server.srv_record.is_some() {
        change.weight = None;
    }
    let may_be_in_by_person =
        member.intent != Intent::LeaveAlone && to.admin != Admin::Maint && !member.vitals.cookie_computed;
    change.compute_cookie = (comes_in(from, to) || may_be_in_by_person)
        && server.origin == Origin::Added
        && facts.backend.cookie.is_some()
        && server.cookie.is_none();
    checks::complete(&mut change, member, server, facts);
    if change != Change::default() {
        Some(Action::Change(change))
    } else {
        let open = server.load.as_ref()?.own_connections;
        must_close_sessions(member, facts).then_some(Action::CloseSessions { open })
    }
}

/// A person may have taken the server out of `maint`, so entering service counts too.
fn comes_in(from: AdminSetting, to: AdminSetting) -> bool {
    (from.admin == Admin::Maint && to.admin != Admin::Maint) || (to.in_service() && !from.in_service())
}

fn must_close_sessions(member: &Member<'_>, facts: &Facts<'_>) -> bool {
    let is_over = deadline::closing(member, facts.policy).is_some_and(|closing| facts.now >= closing.until);
    is_over && member.vitals.has_connections() && !member.vitals.sessions_closed
}
