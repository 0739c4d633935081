//! The planner: from what HAProxy has, what the source wants and what it remembers, to steps with their reasons.
//!
//! It does no I/O and reads no clock. Any call may be the first after a crash, so it never assumes that a step of an
//! earlier call took place: it looks. `server/life.rs` is the place to start reading.

mod backend;
mod early;
mod facts;
mod mirror;
mod reason;
mod report;
mod server;
#[cfg(test)]
mod tests;
mod warning;

pub use backend::memory::Memory;
pub use backend::orders::Steering;
pub use backend::rollout::RolloutReport;
pub use backend::state::BackendState;
pub use early::{EarlyDrains, early_drains, newly_leaving};
pub use facts::{Arrival, Facts, Wanted};
pub use mirror::{has_caught_up, listing_of_peers};
pub use reason::{Joining, Reason, Wait};
pub use report::Report;
pub use report::pace::{Motion, Pace};
pub use report::server::ServerReport;
pub use server::record::{Record, RecordId};
pub use server::step::Step;
pub use warning::Warning;

use backend::roster::Roster;
use backend::{capacity, choose, dns_slots, fleet_orders, placement, rollout};
use server::step;
use server::weight::Weights;

use crate::model::Capacity;

#[derive(Clone, Debug)]
pub struct Plan {
    /// In the order to take them: whatever adds capacity comes before whatever removes it.
    pub steps: Vec<Step>,
    /// The backend as it is before these steps.
    pub report: Report,
}

/// Plans one backend. `memory` comes back with the steps noted in it, and has to be saved before they are taken.
pub fn plan(facts: &Facts<'_>, memory: &mut Memory) -> Plan {
    let mut roster = Roster::observe(facts, memory);
    let (capacity, steps) = decide(facts, &mut roster);
    let report = Report::of(facts, &roster, capacity);
    let spent = roster.into_spent_records(facts);
    memory.forget(&spent);
    Plan { steps, report }
}

fn decide(facts: &Facts<'_>, roster: &mut Roster<'_>) -> (Capacity, Vec<Step>) {
    let acting = facts.has_answer() && !roster.state.stands_still(facts);
    let may_steer = acting && !roster.state.paused;
    let shift = rollout::advance(facts, roster.state, &mut roster.members, may_steer);
    let mut capacity = capacity::measure(facts, roster.state, &mut roster.members);
    if fleet_orders::take_turns(&mut roster.members, capacity, facts) {
        capacity = capacity::measure(facts, roster.state, &mut roster.members);
    }
    if !acting {
        roster.members.iter_mut().for_each(step::abandon_unless_begun);
        return (capacity, Vec::new());
    }
    let weights = Weights::new(facts, roster.state.fixed_weights);
    choose::aims(facts, roster, capacity, &weights, shift);
    placement::assign(facts, roster, &weights);
    let mut steps = step::derive(facts, &mut roster.members);
    steps.extend(dns_slots::reopen(facts, &roster.members));
    (capacity, steps)
}
