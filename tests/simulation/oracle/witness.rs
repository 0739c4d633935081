//! What has happened at one HAProxy and its agent, as far as a guarantee depends on the past.

use std::sync::Arc;

use drainward::internals::engine::Fleet;

use super::orders::Knowledge;
use super::versions::{Decisions, Role};
use crate::story::*;
use crate::world::{Answer, Entry};

/// Whether a person's order is in force. Nobody can tell if the agent was killed while taking it, or lost its state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum InForce {
    #[default]
    No,
    Perhaps,
    Yes,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Departure {
    pub at: u64,
    pub terminating: bool,
    /// Since when it had been seen taking newcomers, if it was taking them.
    pub serving_since: Option<u64>,
}

/// The past of one app. "Seen" is as of the agent's latest look at HAProxy.
#[derive(Clone, Copy, Debug, Default)]
pub struct Seen {
    /// A check has passed since it was last retired or seen DOWN.
    pub proven: bool,
    pub last_check_failed: bool,
    /// When the agent's own probe last passed.
    pub probed_at: Option<u64>,
    /// It has taken newcomers since it was last retired.
    pub served: bool,
    /// Since then it has also been UP after a check.
    pub has_worked: bool,
    /// It was listed again while it drained, and no check has passed since.
    pub needs_new_proof: bool,
    /// It was DOWN and out of service while it was wanted in, and has been DOWN ever since.
    pub is_joining_anew: bool,
    pub present: bool,
    pub down_since: Option<u64>,
    pub serving_since: Option<u64>,
    /// Since when it has been listed as ready.
    pub ready_since: Option<u64>,
    /// Since when it has been in service, or wanted there.
    pub staying_since: Option<u64>,
    pub out_since: Option<u64>,
    pub departure: Option<Departure>,
    /// The latest look was the first to learn of that departure.
    pub has_just_left: bool,
    pub has_ever_left: bool,
    /// It had left before the state was lost or damaged, and the agent has not acted on an answer since.
    pub may_have_earlier_departure: bool,
    pub role: Role,
    /// Its version has been rolled back automatically, as far as the saved state has last told.
    pub is_moved_back: bool,
    /// Its last request, or the last moment at which it had a connection.
    pub used_at: Option<u64>,
    /// The same, as of the last read of its counters.
    pub use_counted_at: Option<u64>,
    /// An old worker has sent it a request since the agent last asked the master.
    pub has_unseen_request: bool,
    pub had_late_request: bool,
    /// It was DOWN when the files for a reload were last written.
    pub is_down_in_files: bool,
    pub drained: InForce,
    pub forced: InForce,
    /// Its server has been gone, so that an order for it may have ended.
    pub was_gone: bool,
    pub set_by_hand_at: u64,
    /// Commands have been sent for it whose effect the agent has not read.
    pub in_mid_step: bool,
    /// A person has made it `manual`, or the agent may think so. A limit of G7: it is then the person's to look after.
    pub touched: bool,
    /// A person took it out of service, so that putting it in hands it back to the agent.
    pub can_be_set_back: bool,
    pub was_set_by_hand: bool,
    /// A person has set it back, and the agent has yet to see that and write its files.
    pub is_set_back_unseen: bool,
    /// Its agent check, and nobody else, has taken it out of service.
    pub is_withdrawn: bool,
    /// A damaged state may be from a time when a person had a hand in it.
    pub ever_handled: bool,
    /// A reload has put it in service since the agent last did.
    pub put_back: bool,
    /// That was how it last entered service.
    pub was_put_back: bool,
    /// A reload has taken it out of service, and the agent has not acted since.
    pub put_out: bool,
    /// A reload has put it in service before the agent ever did, and the agent has to prove it all the same.
    pub was_in_unproven: bool,
    /// It was dead or unproven when it was last retired, and so got no drain.
    pub left_without_drain: bool,
    /// It was ready when a reload lost it and a restart ended its proof, and it has not left `maint` since.
    pub is_lost_unproven: bool,
    /// A person has taken it out, and whether the agent has had a look since.
    pub taken_out: Option<bool>,
    pub has_maint_by_hand: bool,
    /// What the person set is weight 0 with `drain` or `maint`, as the agent would.
    pub has_signature: bool,
    /// `wait --drained` has said yes.
    pub promised: bool,
    /// Limits of G8: the yes was for an unknown address, or it has ended on another replica.
    pub yes_ends_with_listing: bool,
    /// This agent has been about to say yes, whatever became of that.
    pub was_asked_for: bool,
    /// And it has not been in service since.
    pub may_hold_yes: bool,
    /// An agent was about to say yes, and since then no agent has put it in service here, nor was it listed anew.
    pub may_be_stopping: bool,
    /// A limit of G8: this replica was new, and learned of its drain when a peer had been about to say yes.
    pub has_heard_of_yes: bool,
    /// That yes was for a retired server, which the agent has had no reason to forget.
    pub is_on_record: bool,
    /// Since when the agent has owed a step for it.
    pub owed_since: Option<u64>,
}

impl Seen {
    pub fn doubt_orders(&mut self) {
        self.was_gone = true;
        for order in [&mut self.drained, &mut self.forced].into_iter().filter(|order| **order == InForce::Yes) {
            *order = InForce::Perhaps;
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Witness {
    /// The answer that the agent last acted on, and those that it has been told since.
    pub answers: Vec<Answer>,
    pub acted_on: Option<Answer>,
    pub apps: [Seen; APPS],
    pub paused: InForce,
    pub ever_paused: bool,
    /// When it was last paused, other than by a peer.
    pub paused_at: Option<u64>,
    pub knows: Knowledge,
    /// It has started with no whole state, and may not know the fleet's orders.
    pub is_newcomer: bool,
    /// Commands have been sent whose effect the agent has not read.
    pub in_mid_step: bool,
    /// The agent has read this worker's servers in the pass that is running.
    pub looked: bool,
    /// The files for a reload have been written since anything happened that the agent cannot answer for.
    pub files_kept: bool,
    /// And HAProxy has not been changed since.
    pub files_current: bool,
    /// The saved state has been lost or damaged: since the agent last started, and ever.
    pub amnesia: bool,
    pub had_amnesia: bool,
    /// And the agent has not read HAProxy since.
    pub lacks_state: bool,
    /// HAProxy has a new process, whose servers the agent has yet to read.
    pub has_unread_process: bool,
    /// HAProxy has none of the agent's servers, and the agent is yet to fill it.
    pub first_fill: bool,
    pub decisions: Decisions,
    /// A person has run `promote` or `rollback` on some replica.
    pub may_be_steered: bool,
    /// What the peers last said, if they have been asked.
    pub fleet: Option<Arc<Fleet>>,
    /// Since when a queue has stood still that the agent could have moved.
    pub queue_stuck_since: Option<u64>,
    /// A limit of G4: a spot check does not show a ramp that has only just begun.
    pub goes_by_spot_check: bool,
    pub commands: usize,
    pub spot_checks: usize,
}

impl Witness {
    pub fn entry(&self, app: App) -> Option<Entry> {
        self.acted_on?[app]
    }

    pub fn is_ready(&self, app: App) -> bool {
        self.entry(app).is_some_and(|entry| entry.state == Ready)
    }

    pub fn awaits_orders(&self) -> bool {
        self.is_newcomer && self.fleet.is_none()
    }

    pub fn told(&mut self, answer: Answer) {
        for (app, entry) in answer.into_iter().enumerate() {
            let Some(entry) = entry.filter(|entry| entry.state == Ready) else { continue };
            let last = self.answers.last().or(self.acted_on.as_ref());
            let before = last.and_then(|last| last[app]).filter(|before| before.state == Ready);
            let seen = &mut self.apps[app];
            let is_as_before = before.is_some_and(|before| before.version == entry.version);
            let is_kept_by_drain = seen.drained == InForce::Yes && !seen.yes_ends_with_listing;
            seen.promised &= is_kept_by_drain || (is_as_before && seen.role != Role::Unknown && !self.lacks_state);
        }
        self.answers.push(answer);
    }

    pub fn source_replaced(&mut self) {
        self.answers.clear();
        self.acted_on = None;
    }

    pub fn checked(&mut self, app: App, passed: bool) {
        let seen = &mut self.apps[app];
        (seen.proven, seen.last_check_failed) = (seen.proven || passed, !passed);
        seen.needs_new_proof &= !passed;
    }

    pub fn probed(&mut self, app: App, passed: bool, now: u64) {
        self.checked(app, passed);
        self.apps[app].probed_at = passed.then_some(now);
    }

    pub fn requested(&mut self, app: App, now: u64) {
        self.apps[app].used_at = Some(now);
    }

    /// The agent makes a pass before it takes an order and another after, so meanwhile the order is in doubt.
    pub fn before_order(&mut self, order: Event) -> Self {
        let before = self.clone();
        let (Event::Drain(_, app) | Event::Force(_, app) | Event::Undrain(_, app)) = order else {
            if matches!(order, Event::Pause(_) | Event::Resume(_) | Event::PauseFleet(_) | Event::ResumeFleet(_)) {
                (self.paused, self.ever_paused) = (InForce::Perhaps, true);
            }
            return before;
        };
        let seen = &mut self.apps[app];
        (seen.drained, seen.taken_out, seen.ever_handled) = (InForce::Perhaps, None, true);
        // Once the agent has taken the server over, to put it in is a new change by a person.
        seen.can_be_set_back = false;
        if matches!(order, Event::Force(..)) || seen.forced != InForce::No {
            seen.forced = InForce::Perhaps;
        }
        seen.promised &= !matches!(order, Event::Undrain(..));
        before
    }

    pub fn after_order(&mut self, order: Event, admitted: bool, before: Self, now: u64) {
        match order {
            Event::Pause(_) | Event::PauseFleet(_) => (self.paused, self.paused_at) = (InForce::Yes, Some(now)),
            Event::Resume(_) | Event::ResumeFleet(_) => self.paused = InForce::No,
            Event::Drain(_, app) | Event::Force(_, app) | Event::Undrain(_, app) => {
                let (seen, was) = (&mut self.apps[app], before.apps[app]);
                (seen.drained, seen.forced) = match order {
                    _ if !admitted => (was.drained, was.forced),
                    Event::Drain(..) => (InForce::Yes, was.forced),
                    Event::Force(..) => (InForce::Yes, InForce::Yes),
                    _ => (InForce::No, InForce::No),
                };
                // A limit of G6: the files have the person's setting until the end of this pass.
                seen.touched &= !admitted || seen.in_mid_step || self.has_unread_process;
                seen.can_be_set_back = was.can_be_set_back;
            }
            _ => {}
        }
    }
}
