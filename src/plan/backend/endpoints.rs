//! What the source and the people in charge want of each server.

use super::rollout;
use super::state::BackendState;
use crate::model::{Endpoint, EndpointState, Phase};
use crate::plan::facts::Facts;
use crate::plan::server::member::{Intent, Member};

pub fn read(member: &mut Member<'_>, state: &BackendState, facts: &Facts<'_>) {
    if let Some(endpoint) = member.endpoint {
        copy_details(member, endpoint, state);
    }
    let needs_no_listing = !facts.has_source() || member.server.is_some_and(|server| facts.is_beyond_source(server));
    let listed_as = if needs_no_listing {
        member.server.map(|_| EndpointState::Ready)
    } else {
        member.endpoint.map(|endpoint| endpoint.state)
    };
    let is_working = member.managed && member.life().is_serving() && member.seems_alive();
    let works_since = is_working.then(|| member.life().since());
    let record = &mut *member.record;
    record.listed = record.listed.next(listed_as, works_since, facts.now, facts.policy.shrink_delay);

    member.intent = if !member.managed || record.phase() == Phase::Manual {
        Intent::LeaveAlone
    } else {
        record.order.or(record.listed.cause()).map_or(Intent::Serve, Intent::Leave)
    };
}

fn copy_details(member: &mut Member<'_>, endpoint: &Endpoint, state: &BackendState) {
    let record = &mut *member.record;
    if record.endpoint != endpoint.name {
        // The address has passed to another workload, which is not the one that a person drained.
        if record.endpoint.is_some() && endpoint.name.is_some() {
            record.order = None;
        }
        record.endpoint.clone_from(&endpoint.name);
    }
    if record.source_weight != endpoint.weight {
        record.source_weight = endpoint.weight;
        record.tuned_weight = None;
    }
    if record.host != endpoint.host && member.server.is_none_or(|server| server.host.is_none()) {
        record.host.clone_from(&endpoint.host);
    }
    // A server whose source gives no version keeps the one that the agent made up, until it is deployed anew.
    let is_deployed_anew =
        record.phase() == Phase::Retired && !record.listed.is_ready() && endpoint.state == EndpointState::Ready;
    let version = endpoint.version.as_ref().map(|listed| rollout::present_name(&state.renamed, listed));
    if version != record.version.as_ref() && (version.is_some() || is_deployed_anew) {
        record.version = version.cloned();
    }
}
