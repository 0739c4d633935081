//! Gives every server of a backend its aim: first those that are wanted, then those that have to stay, then the rest.

use super::keep::{self, Kept, Need};
use super::rollout::{self, Shift};
use super::roster::Roster;
use crate::model::{Capacity, Mode};
use crate::plan::facts::Facts;
use crate::plan::reason::Reason;
use crate::plan::server::decide;
use crate::plan::server::life::{Aim, Goal};
use crate::plan::server::member::{Intent, Member};
use crate::plan::server::record::Place;
use crate::plan::server::retire::Gate;
use crate::plan::server::weight::Weights;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Keeping {
    No,
    ForNow,
    Held,
}

pub fn aims(facts: &Facts<'_>, roster: &mut Roster<'_>, capacity: Capacity, weights: &Weights, shift: Shift) {
    let members = &mut roster.members;
    let mut joining = 0;
    for member in members.iter_mut() {
        if member.record.place.is_lost() && roster.mode == Mode::Declared {
            member.record.drop_place();
        }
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
        joining += usize::from(is_awaited(member, facts));
    }

    let need = Need { capacity, doubts_answer: facts.doubts_empty_answer() };
    let keeping = by_member(keep::keep_serving(members, need), members.len());
    let gate = Gate { capacity, joining, kept_version: rollout::kept_version(roster.state, facts) };
    for (member, keeping) in members.iter_mut().zip(keeping) {
        let held = Reason::Held { cause: member.cause(), capacity, empty: need.doubts_answer };
        match (keeping, member.intent) {
            (Keeping::Held, Intent::Serve) => {
                decide::keep_in_service(member, Goal::ServeUnproven, Reason::Unproven, weights);
            }
            (Keeping::Held, _) => decide::keep_in_service(member, Goal::Hold, held, weights),
            (Keeping::ForNow, Intent::Serve) => decide::stay(member),
            (Keeping::ForNow, _) => {
                decide::stay(member);
                member.reason = held;
            }
            (Keeping::No, Intent::Leave(cause)) if member.record.place != Place::Freeing => {
                decide::take_out(member, cause, &gate, facts);
            }
            (Keeping::No, _) => {}
        }
    }
    if let Shift::Canary(share) = shift {
        rollout::share_out(members, share, facts);
    }
    members.iter_mut().for_each(|member| decide::spare_queue(member, facts));
}

/// No server is retired until this one is proven.
fn is_awaited(member: &Member<'_>, facts: &Facts<'_>) -> bool {
    let lacks_proof = !member.record.is_proven() && member.aim != Some(Aim::Serving);
    lacks_proof && member.live && member.is_wanted_in() && !member.is_overdue(facts)
}

fn by_member(kept: Kept, members: usize) -> Vec<Keeping> {
    let mut all: Vec<Keeping> = vec![Keeping::No; members];
    for (indexes, keeping) in [(kept.for_now, Keeping::ForNow), (kept.held, Keeping::Held)] {
        for index in indexes {
            if let Some(place) = all.get_mut(index) {
                *place = keeping;
            }
        }
    }
    all
}
