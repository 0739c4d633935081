//! A server that DNS has emptied keeps the drain of its last address. It is opened again for the next one.

use crate::model::{Action, Admin, Change, Check, Server};
use crate::plan::facts::Facts;
use crate::plan::reason::Reason;
use crate::plan::server::member::Member;
use crate::plan::server::record::RecordId;
use crate::plan::server::step::Step;

pub fn reopen(facts: &Facts<'_>, members: &[Member<'_>]) -> Vec<Step> {
    let is_ours = |server: &&Server| server.is_unresolved() && !server.disabled_in_config && !facts.ignores(server);
    let steps: Vec<Step> = facts.backend.servers.iter().filter(is_ours).flat_map(steps_for).collect();
    // Just after a reload all are empty, and a drained address may be about to come back to its own.
    let is_expected = |member: &Member<'_>| {
        member.record.is_from_dns && member.record.order.is_some() && member.record.place.is_absent()
    };
    if steps.is_empty() || members.iter().any(is_expected) { Vec::new() } else { steps }
}

/// The weight comes last, since weight 0 is how the agent knows its own work. Both go in one batch: should DNS fill the
/// server in between, `ready` at weight 0 would pass for a person's doing.
fn steps_for(server: &Server) -> Vec<Step> {
    if server.setting.weight > 0 || server.configured_weight == 0 {
        return Vec::new();
    }
    let agent_check = (server.agent_check == Check::Off).then_some(true);
    let check = (server.check == Check::Off).then_some(true);
    let state = Change { admin: Some(Admin::Ready), check, agent_check, ..Change::default() };
    let weight = Change { weight: Some(server.configured_weight), ..Change::default() };
    let changes =
        [(server.setting.admin != Admin::Ready).then_some(state), server.srv_record.is_none().then_some(weight)];
    let step = |change| {
        let (action, reason) = (Action::Change(change), Reason::DroppedByDns);
        Step { record: RecordId::NONE, server: server.name.clone(), address: None, action, reason }
    };
    changes.into_iter().flatten().map(step).collect()
}
