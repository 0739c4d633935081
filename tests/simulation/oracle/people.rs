//! What people do on HAProxy's socket, and what an agent without its state may take for that.

use super::Rule;
use super::witness::InForce;
use crate::haproxy::{Kind, Server, State};
use crate::story::*;
use crate::world::World;

/// Weight 0 together with `drain` or `maint` is how the agent takes a server out.
fn has_signature(server: &Server) -> bool {
    server.weight == 0 && server.state != State::Ready
}

impl World {
    /// Judges a change from `was` to `is`. A pass that has left the server alone is one from a state to the same.
    pub(super) fn hold_to_people(&mut self, lb: Lb, app: App, was: &Server, is: &Server) {
        let seen = self.witness(lb).apps[app];
        if was.state == State::Maint && seen.taken_out.is_some() && seen.has_maint_by_hand {
            self.require(Rule::MaintByHandHolds, is.state == State::Maint, lb, app);
        }
        if !was.takes_newcomers() && seen.taken_out.is_some() {
            self.require(Rule::OutByHandHolds, !is.takes_newcomers(), lb, app);
        }
        if !was.takes_newcomers() && seen.forced == InForce::Yes {
            self.require(Rule::ForceHolds, !is.takes_newcomers(), lb, app);
        }
    }

    pub fn after_hand(&mut self, lb: Lb, app: App, before: &Server) {
        let Some((_, is)) = self.servers(lb).find(|(at, _)| *at == app) else { return };
        let (is, drains_by_weight) = (is.clone(), self.drains_by_weight());
        let witness = &mut self.replicas[lb].witness;
        let seen = &mut witness.apps[app];
        seen.served &= is.state != State::Maint;
        if (is.state, is.weight) == (before.state, before.weight) {
            return;
        }
        (seen.was_set_by_hand, seen.set_by_hand_at) = (true, self.now);
        let agent_had_it_in = before.in_service() && !seen.in_mid_step && !seen.put_back && !seen.was_in_unproven;
        if !seen.touched {
            seen.can_be_set_back = agent_had_it_in;
            if agent_had_it_in && is.in_service() {
                // A new weight leaves it the agent's.
                return;
            }
        }
        // The limits of G7: a change may not show as a person's, nor does one that undoes an earlier one.
        let is_written_so =
            (is.kind == Kind::Added && is.configured_weight == 0) || (drains_by_weight && witness.has_unread_process);
        let is_as_added = is.kind == Kind::Added && is.state == State::Maint && is.check == Some(false);
        let reads_as_agents = has_signature(&is) || (is.weight == 0 && is_written_so) || is_as_added;
        let passes_for_agents = reads_as_agents && (witness.lacks_state || witness.has_unread_process);
        let passes_for_reload = witness.has_unread_process && is.state != State::Ready && !agent_had_it_in;
        let may_not_show = passes_for_reload || seen.in_mid_step || seen.touched || passes_for_agents;
        seen.taken_out = (!is.in_service() && !may_not_show).then_some(false);
        seen.touched = !(seen.can_be_set_back && is.in_service());
        seen.is_set_back_unseen = !seen.touched;
        seen.is_withdrawn = false;
        // The person's latest word is that it should serve.
        if is.in_service() && seen.forced == InForce::Yes {
            seen.forced = InForce::Perhaps;
        }
        seen.ever_handled = true;
        seen.has_maint_by_hand = is.state == State::Maint;
        seen.has_signature = reads_as_agents;
        seen.promised &= is.state == State::Maint;
        seen.proven |= is.in_service();
        seen.was_in_unproven |= is.in_service() && seen.in_mid_step && !seen.served;
        witness.files_kept = false;
        witness.files_current = false;
        for replica in &mut self.replicas {
            replica.witness.apps[app].yes_ends_with_listing |= is.in_service();
        }
    }

    fn drains_by_weight(&self) -> bool {
        self.setup.release < (3, 0) && (self.setup.queues || !self.setup.sees_haproxy_cfg)
    }

    pub fn after_withdrawal(&mut self, lb: Lb, app: App) {
        let seen = &mut self.replicas[lb].witness.apps[app];
        seen.is_withdrawn = seen.taken_out.is_some() && seen.can_be_set_back;
    }

    /// The limits of G7: without its state the agent knows no order, and a part of it may hold one that has ended.
    pub fn after_loss_of_state(&mut self, lb: Lb) {
        let replica = &mut self.replicas[lb];
        let is_outdated = replica.state.is_some();
        let witness = &mut replica.witness;
        witness.amnesia = true;
        witness.had_amnesia = true;
        witness.lacks_state = true;
        witness.paused = if is_outdated && witness.ever_paused { InForce::Perhaps } else { InForce::No };
        for seen in &mut witness.apps {
            let may_linger = is_outdated && seen.ever_handled;
            seen.promised &= seen.drained == InForce::No && !may_linger;
            seen.touched |= may_linger;
            seen.drained = if may_linger { InForce::Perhaps } else { InForce::No };
            seen.forced = seen.drained;
            seen.taken_out = seen.taken_out.filter(|_| !seen.has_signature);
            seen.can_be_set_back = false;
            seen.is_on_record = false;
            (seen.departure, seen.may_have_earlier_departure) = (None, seen.has_ever_left);
            seen.needs_new_proof = false;
            seen.is_withdrawn = false;
        }
        self.lose_sight_of_versions(lb);
    }

    /// The agent has read what became of its steps. A limit of G7: without its state, half a step reads as `manual`.
    pub(super) fn end_steps(&mut self, lb: Lb) {
        let lacks_state = std::mem::take(&mut self.replicas[lb].witness.lacks_state);
        self.replicas[lb].witness.has_unread_process = false;
        let drains_by_weight = self.drains_by_weight();
        for app in 0..APPS {
            let is_half_out = self.any_server(lb, app, |server| !server.in_service() && !has_signature(server));
            let seen = &mut self.replicas[lb].witness.apps[app];
            let was_in_mid_step = std::mem::take(&mut seen.in_mid_step);
            seen.touched |= lacks_state && is_half_out && (was_in_mid_step || drains_by_weight);
        }
    }
}
