//! What an agent owes to requests that wait in a queue.

use super::Rule;
use super::looks::PATIENCE;
use super::witness::InForce;
use crate::haproxy::{Server, State};
use crate::story::*;
use crate::world::World;

impl World {
    pub(super) fn hold_to_own_queue(&mut self, lb: Lb, app: App, was: &Server, is: &Server) {
        // The rules for `maint` and DOWN judge those steps.
        if was.traffic.queued == 0 || !is.is_reachable() {
            return;
        }
        // A limit of G2.
        if is.tracker.is_some() && is.state == State::Drain && self.setup.release < (3, 0) {
            return;
        }
        // Another: after a reload or from a damaged state, the agent repeats a person's `drain` as it was given.
        let seen = self.witness(lb).apps[app];
        if seen.touched && seen.was_set_by_hand {
            return;
        }
        self.require(Rule::QueuedSessionsStay, is.traffic.queued == was.traffic.queued, lb, app);
    }

    /// Judges the backend's queue as the agent finds it, or leaves it.
    pub(super) fn hold_to_shared_queue(&mut self, lb: Lb) {
        let witness = self.witness(lb);
        let is_acting = witness.paused == InForce::No && witness.acted_on.is_some();
        // A limit of G4.
        let can_move_it = self.setup.release > (2, 2);
        let is_waiting = self.replicas[lb].worker.as_ref().is_some_and(|worker| worker.queued > 0);
        let is_idle = |(app, server): (App, &Server)| {
            server.takes_newcomers() && !server.is_full() && !witness.apps[app].was_set_by_hand
        };
        let is_stuck = is_acting && can_move_it && is_waiting && self.servers(lb).any(is_idle);

        let since = &mut self.replicas[lb].witness.queue_stuck_since;
        if is_stuck {
            let waited = self.now - *since.get_or_insert(self.now);
            self.require(Rule::QueueMoves, waited <= PATIENCE, lb, None);
        } else {
            *since = None;
        }
    }
}
