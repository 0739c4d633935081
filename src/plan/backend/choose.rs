//! Gives every server of a backend its aim: first those that are wanted, then those that have to stay, then the rest.

use super::keep::{self, Keeping, Need};
use super::rollout::{self, Shift};
use super::roster::Roster;
use crate::model::{Capacity, Mode, Phase, Server};
use crate::plan::facts::Facts;
use crate::plan::reason::Reason;
use crate::plan::server::decide;
use crate::plan::server::life::{Aim, Goal};
use crate::plan::server::member::{Intent, Member};
use crate::plan::server::promise::Promise;
use crate::plan::server::record::Place;
use crate::plan::server::retire::Gate;
use crate::plan::server::weight::Weights;

pub fn aims(facts: &Facts<'_>, roster: &mut Roster<'_>, capacity: Capacity, weights: &Weights, shift: Shift) {
    let members = &mut roster.members;
    let mut joining = 0;
    for member in members.iter_mut() {
        if member.record.place.is_lost() && roster.mode == Mode::Declared {
            member.record.drop_place();
        }
        follow_promise(member, facts);
        if member.record.place == Place::Freeing {
            // Its slot is freed even if its endpoint is listed again by now.
            member.reason = Reason::Removing;
            continue;
        }
        match member.intent {
            Intent::LeaveAlone => decide::leave_alone(member, facts),
            Intent::Serve => decide::serve(member, weights, facts),
            Intent::StandBy => decide::stand_by(member, facts),
            Intent::Leave(_) => {}
        }
        let waits_with_clients = lacks_proof(member) && matches!(member.next_phase(), Phase::Draining | Phase::Standby);
        member.vitals.unproven_since = waits_with_clients.then(|| member.vitals.unproven_since.unwrap_or(facts.now));
        joining += usize::from(is_awaited(member, facts));
    }

    let awaits_first_check = !roster.state.has_served
        && !members.iter().any(Member::takes_clients)
        && members.iter().any(|member| is_awaited(member, facts) && is_first_check_out(member, facts));
    let need = Need { capacity, doubts_answer: facts.doubts_empty_answer(), awaits_first_check };
    let keeping = keep::keep_serving(members, need, facts.peers.are_known());
    let kept_version = rollout::kept_version(roster.state, facts);
    let gate = Gate { capacity, joining, kept_version, abandoned_version: rollout::abandoned_version(roster.state) };
    let shortfall = capacity.shortfall();
    for (member, keeping) in members.iter_mut().zip(keeping) {
        let held = Reason::Held { cause: member.cause(), shortfall, empty: need.doubts_answer };
        match (keeping, member.intent) {
            _ if member.record.place == Place::Freeing => {}
            // A canary serves anyway.
            (_, Intent::Serve) if member.aim == Some(Aim::Serving) => {}
            (Keeping::Recalled, _) => {
                member.is_recalled = true;
                decide::stand_by(member, facts);
            }
            (Keeping::Held, Intent::Serve) => {
                decide::keep_in_service(member, Goal::ServeUnproven, Reason::Unproven, weights);
            }
            (Keeping::Held, _) => decide::keep_in_service(member, Goal::Hold, held, weights),
            (Keeping::ForNow, Intent::Serve) => decide::stay(member),
            (Keeping::ForNow, _) => {
                decide::stay(member);
                member.reason = held;
            }
            (Keeping::No, Intent::Leave(cause)) => decide::take_out(member, cause, &gate, facts),
            (Keeping::No, _) => {}
        }
    }
    if let Shift::Canary(share) = shift {
        rollout::share_out(members, share, facts);
    }
    members.iter_mut().for_each(decide::spare_queue);
}

/// No server is retired until this one is proven.
fn is_awaited(member: &Member<'_>, facts: &Facts<'_>) -> bool {
    lacks_proof(member) && member.live && !member.is_overdue(facts)
}

fn lacks_proof(member: &Member<'_>) -> bool {
    member.is_wanted_in() && !member.record.is_proven() && member.aim != Some(Aim::Serving)
}

fn is_first_check_out(member: &Member<'_>, facts: &Facts<'_>) -> bool {
    let has_no_outcome = |server: &Server| server.last_check_passed.or(facts.probe_of(server)) != Some(false);
    member.server.is_some_and(|server| server.tracks.is_none() && has_no_outcome(server))
}

/// Whatever is known of a yes matters only while the server is leaving.
fn follow_promise(member: &mut Member<'_>, facts: &Facts<'_>) {
    let record = &mut *member.record;
    match member.intent {
        Intent::Serve | Intent::StandBy => {
            record.promise = Promise::None;
            record.is_withdrawn = false;
        }
        Intent::Leave(_) if matches!(record.phase(), Phase::Joining | Phase::Retired) => {
            let would_be_news = !record.promise.binds() && !member.vitals.has_known_yes;
            if would_be_news && facts.peers.tell_of_yes(record.address) {
                record.promise = Promise::Heard;
            }
        }
        Intent::Leave(_) | Intent::LeaveAlone => {}
    }
}
