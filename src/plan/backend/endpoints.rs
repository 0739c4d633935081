//! What the source and the people in charge want of each server.

use super::state::BackendState;
use super::{fleet_orders, renaming};
use crate::model::{Admin, Cause, Endpoint, EndpointState, Phase};
use crate::plan::facts::Facts;
use crate::plan::server::life::Event;
use crate::plan::server::member::{Intent, Member};
use crate::plan::server::promise::Promise;
use crate::plan::server::proof::Proof;

pub fn read(member: &mut Member<'_>, state: &BackendState, facts: &Facts<'_>) {
    // The next yes can come once it has left or served again.
    let may_get_next_yes = !member.record.listed.is_ready() || member.life().is_serving();
    member.vitals.has_known_yes = member.record.promise.binds() || (member.vitals.has_known_yes && !may_get_next_yes);
    if let Some(endpoint) = member.endpoint {
        copy_details(member, endpoint, state);
    }
    let needs_no_listing = !facts.has_source() || member.server.is_some_and(|server| facts.is_beyond_source(server));
    let listed_as = if needs_no_listing {
        member.server.filter(|server| !server.is_unresolved()).map(|_| EndpointState::Ready)
    } else {
        member.endpoint.map(|endpoint| endpoint.state)
    };
    let is_working = member.managed && member.life().is_serving() && member.seems_alive();
    let works_since = is_working.then_some(member.record.in_service_since);
    let before = member.record.listed;
    member.record.listed = before.next(listed_as, works_since, facts.now, facts.policy.shrink_delay);
    member.has_just_left = before.departure().is_none() && member.record.listed.departure().is_some();
    if member.record.listed.is_ready() && !before.is_ready() {
        meet_new_process(member, facts);
    }
    fleet_orders::follow(member, facts);

    let record = &mut *member.record;
    // For as long as it is listed, the app's next reply may bring it back.
    if record.is_withdrawn && !record.listed.is_ready() {
        record.take_over(facts.now);
    }
    let is_back_on_peer = || facts.peers.at(record.address).any(|there| there.proven);
    let is_back_by_hand = record.phase() == Phase::Manual && record.setting.admin != Admin::Maint;
    if is_back_by_hand || (record.promise == Promise::Heard && is_back_on_peer()) {
        record.promise = Promise::None;
        member.vitals.has_known_yes = false;
    }
    member.intent = if !member.managed || record.phase() == Phase::Manual {
        Intent::LeaveAlone
    } else {
        let promised = record.promise.binds().then_some(Cause::Promised);
        record.order.or(record.listed.cause()).or(promised).map_or(Intent::Serve, Intent::Leave)
    };
}

/// The app may have been restarted where it stands. What was promised and proven was of the process before.
fn meet_new_process(member: &mut Member<'_>, facts: &Facts<'_>) {
    member.record.undergo(Event::Relisted, facts.now);
    // A person's drain keeps it out whatever the source says, and the yes with it.
    if member.record.order.is_none() {
        member.record.promise = Promise::None;
    }
    let has_own_proof = member.server.is_some_and(|server| server.tracks.is_none());
    if member.phase() == Phase::Draining && has_own_proof && member.can_await_proof() {
        member.record.proof = Proof::Lapsed;
        member.vitals.marked_up = false;
        member.has_outdated_probe = member.server.is_some_and(|server| facts.probe_of(server).is_some());
    }
}

fn copy_details(member: &mut Member<'_>, endpoint: &Endpoint, state: &BackendState) {
    let record = &mut *member.record;
    if record.endpoint != endpoint.name {
        // The address has passed to another workload, which is not the one that a person drained.
        if record.endpoint.is_some() && endpoint.name.is_some() {
            record.end_order();
            record.promise = Promise::None;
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
    let version = endpoint.version.as_ref().map(|listed| renaming::present_name(&state.renamed, listed));
    if version != record.version.as_ref() && (version.is_some() || is_deployed_anew) {
        if record.version.is_some() && record.order.is_none() && endpoint.state == EndpointState::Ready {
            record.promise = Promise::None;
        }
        record.version = version.cloned();
    }
}
