//! The planner: from what HAProxy has, what the source wants and what it remembers, to steps with their reasons.
//!
//! It does no I/O and reads no clock. Any call may be the first after a crash, so it never assumes that a step of an
//! earlier call took place: it looks.

mod capacity;
mod early;
mod intent;
mod member;
mod memory;
mod new_backend;
mod observe;
mod orders;
mod phases;
mod place;
mod reason;
mod report;
mod retire;
mod rollout;
mod steps;
mod vitals;

use std::collections::BTreeMap;

pub use capacity::Capacity;
pub use early::{EarlyDrains, early_drains, newly_leaving};
pub use memory::{BackendState, Memory, Record, RecordId};
pub use reason::{Reason, Wait, Warning, counted};
pub use report::{Pace, Report, ServerReport};
pub use rollout::{RolloutReport, rate};

use crate::model::{Action, Address, Backend, Listing, Mode, Origin, Peer, Policy, Server, ServerName, Time};

/// Which servers a backend should have.
#[derive(Clone, Copy, Debug)]
pub enum Wanted<'a> {
    /// There is no source: the declared servers, all ready.
    Declared,
    /// The source has never answered.
    Unknown,
    Listed(&'a Listing),
}

/// All that is known of one backend at one moment.
#[derive(Clone, Copy, Debug)]
pub struct Facts<'a> {
    pub now: Time,
    /// Changes when HAProxy's process does.
    pub generation: u64,
    pub policy: &'a Policy,
    pub backend: &'a Backend,
    pub wanted: Wanted<'a>,
    /// The latest outcome of each probe that the previous plan asked for.
    pub probed: &'a BTreeMap<Address, bool>,
    pub peers: &'a [Peer<'a>],
    /// Each peer has answered or failed at least once.
    pub peers_asked: bool,
}

impl Facts<'_> {
    /// The way in, with `auto` resolved.
    pub fn mode(&self) -> Mode {
        match self.policy.mode {
            Mode::Auto if matches!(self.wanted, Wanted::Declared) => Mode::Declared,
            Mode::Auto if self.backend.servers.iter().any(|server| server.origin == Origin::Slot) => Mode::Slots,
            Mode::Auto if self.backend.can_add_servers => Mode::Dynamic,
            Mode::Auto => Mode::Declared,
            chosen => chosen,
        }
    }

    fn listing(&self) -> Option<&Listing> {
        match self.wanted {
            Wanted::Listed(listing) => Some(listing),
            Wanted::Declared | Wanted::Unknown => None,
        }
    }

    /// Whether the agent's own latest probe of this server passed.
    fn probe_of(&self, server: &Server) -> Option<bool> {
        self.probed.get(&server.address?).copied()
    }

    /// An answer that may as well be a fault of the source as the truth.
    fn doubts_empty_answer(&self) -> bool {
        !self.policy.allow_empty && self.listing().is_some_and(|listing| listing.endpoints().is_empty())
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Step {
    pub record: RecordId,
    pub server: ServerName,
    pub address: Option<Address>,
    pub action: Action,
    pub reason: Reason,
}

#[derive(Clone, Debug)]
pub struct Plan {
    /// In the order to take them: whatever adds capacity comes before whatever removes it.
    pub steps: Vec<Step>,
    /// The backend as it is before these steps.
    pub report: Report,
}

/// Plans one backend. `memory` comes back with the steps noted in it, and has to be saved before they are taken.
pub fn plan(facts: &Facts<'_>, memory: &mut Memory) -> Plan {
    let (roster, capacity, steps) = decide(facts, memory);
    let report = report::describe(facts, &memory.head, &roster, capacity);
    memory.records = roster.into_records(facts);
    Plan { steps, report }
}

/// Moves the records out of `memory` and into the roster.
fn decide<'a>(facts: &Facts<'a>, memory: &mut Memory) -> (member::Roster<'a>, Capacity, Vec<Step>) {
    let mut roster = observe::roster(facts, memory);
    let head = &mut memory.head;
    let answered = !matches!(facts.wanted, Wanted::Unknown);
    let acting = answered && !head.paused;

    if answered {
        intent::read_source(facts, head, &mut roster);
    }
    let shift = rollout::advance(facts, head, &mut roster.members, acting);
    let capacity = capacity::measure(facts, head, &mut roster.members);
    let mut steps: Vec<Step> = Vec::new();
    if acting {
        phases::choose(facts, head, &mut roster, &capacity, shift);
        place::assign(facts, head, &mut roster);
        steps = steps::derive(facts, &mut roster.members);
    }
    (roster, capacity, steps)
}
