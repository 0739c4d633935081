//! What must hold after every single command that an agent sends.

use std::net::SocketAddr;

use drainward::internals::model::Phase;

use super::Rule;
use super::versions::Role;
use super::witness::InForce;
use crate::haproxy::{Kind, Server, State, Worker};
use crate::story::*;
use crate::world::World;

fn server_named_in(command: &str) -> Option<&str> {
    command.split(' ').find_map(|word| word.strip_prefix("web/"))
}

impl World {
    pub fn before_batch(&mut self, lb: Lb, commands: &[String]) {
        let witness = &mut self.replicas[lb].witness;
        witness.commands += 1;
        if !commands[0].starts_with("set maxconn") {
            witness.in_mid_step = true;
            witness.files_current = false;
            self.note_steps(lb, commands);
        }
        self.judge_silence(lb, false);
    }

    fn note_steps(&mut self, lb: Lb, commands: &[String]) {
        let names: Vec<&str> = commands.iter().filter_map(|command| server_named_in(command)).collect();
        let named = self.servers(lb).filter(|(_, server)| names.contains(&server.name.as_str())).map(|(app, _)| app);
        let words = commands.iter().flat_map(|command| command.split([' ', ':']));
        let placed = words.filter_map(|word| app_at(SocketAddr::new(word.parse().ok()?, 80)));
        for app in named.chain(placed).collect::<Vec<_>>() {
            self.replicas[lb].witness.apps[app].in_mid_step = true;
        }
    }

    /// Judges an agent that has just sent a change, or has ended a pass with none.
    pub(super) fn judge_silence(&mut self, lb: Lb, is_silent: bool) {
        if self.witness(lb).awaits_orders() {
            self.require(Rule::OrdersBeforeChange, is_silent, lb, None);
        } else if self.witness(lb).acted_on.is_none() {
            self.require(Rule::AnswerBeforeChange, is_silent, lb, None);
        }
        if self.witness(lb).paused == InForce::Yes {
            self.require(Rule::PauseHolds, is_silent, lb, None);
        }
    }

    pub fn after_command(&mut self, lb: Lb, command: &str, before: &Worker) {
        let Some(name) = server_named_in(command) else { return };
        if self.setup.bystanders {
            // A limit of G7: a backup is also told to look at the queue.
            let is_bystander = name == "theirs" || (name == "spare" && !command.starts_with("set maxconn"));
            self.require(Rule::BystandersAreLeftAlone, !is_bystander, lb, None);
        }
        let named = |worker: &Worker| worker.servers.iter().find(|server| server.name == name).cloned();
        let (Some(was), is) = (named(before), self.replicas[lb].worker.as_ref().and_then(named)) else { return };
        if command.starts_with("set maxconn") {
            return self.require(Rule::MaxconnStays, is.is_some_and(|is| is.maxconn == was.maxconn), lb, None);
        }
        let Some(app) = app_at(was.address) else { return };
        let Some(is) = is.filter(|_| !command.contains(" addr ")) else {
            self.require(Rule::DeclaredStays, was.kind != Kind::Declared, lb, app);
            let in_use = was.state != State::Maint || (was.connections() > 0 && command.contains(" addr "));
            return self.require(Rule::EmptyBeforeRemoval, !in_use, lb, app);
        };

        let may_cut = self.setup.kill_at_timeout && self.has_timed_out(lb, app);
        if was.traffic.open > 0 && !may_cut {
            self.require(Rule::ConnectionsStay, is.traffic.open >= was.traffic.open, lb, app);
        }
        self.hold_to_own_queue(lb, app, &was, &is);
        self.hold_to_people(lb, app, &was, &is);
        if is.takes_newcomers() && !was.takes_newcomers() {
            self.require(Rule::ProofBeforeTraffic, self.witness(lb).apps[app].proven, lb, app);
            if self.witness(lb).apps[app].served {
                self.require(Rule::ProofAfterRelisting, !self.witness(lb).apps[app].needs_new_proof, lb, app);
            }
        }
        if was.takes_newcomers() {
            self.hold_in_service(lb, app, is.takes_newcomers());
        }
        if is.state == State::Maint && was.state != State::Maint {
            self.on_retiring(lb, app, &was);
        } else if was.is_reachable() {
            // One that has only just left `maint` has no clients yet.
            let seen = self.witness(lb).apps[app];
            if seen.served && !seen.was_in_unproven && self.has_regulars(app) {
                self.require(Rule::SessionsStayUp, is.is_reachable(), lb, app);
            }
        }
        if is.is_reachable() && self.setup.stickiness == Stickiness::Table {
            let leads_astray = before.table.get(&is.id).is_some_and(|address| *address != is.address);
            self.require(Rule::TableIsCleared, !leads_astray, lb, app);
        }
        self.hold_to_promises(lb);

        let seen = &mut self.replicas[lb].witness.apps[app];
        if is.in_service() != was.in_service() {
            seen.put_back = false;
            seen.out_since = if is.in_service() { None } else { seen.out_since.or(Some(self.now)) };
        }
        seen.served |= is.takes_newcomers();
        if is.in_service() && !was.in_service() {
            (seen.was_in_unproven, seen.may_hold_yes, seen.may_be_stopping) = (false, false, false);
            seen.was_put_back = false;
        }
        if is.state == State::Maint && was.state != State::Maint {
            (seen.proven, seen.served, seen.has_worked, seen.needs_new_proof) = (false, false, false, false);
        }
    }

    pub(super) fn has_regulars(&self, app: App) -> bool {
        self.setup.stickiness != Stickiness::None && self.apps[app].healthy && self.has_session(app)
    }

    pub(super) fn has_timed_out(&self, lb: Lb, app: App) -> bool {
        self.now - self.witness(lb).apps[app].out_since.unwrap_or(self.now) >= self.setup.drain_timeout
    }

    /// Judges a server that took newcomers before a command, or at the end of a pass.
    pub(super) fn hold_in_service(&mut self, lb: Lb, app: App, is_still_in: bool) {
        let witness = self.witness(lb);
        let seen = witness.apps[app];
        // What a person took out, a reload may have put back. And a probe can know better than HAProxy.
        if seen.forced != InForce::No || seen.touched || !self.apps[app].healthy || seen.last_check_failed {
            return;
        }
        let must_stay = seen.role == Role::Live && seen.drained == InForce::No && !seen.put_back;
        if must_stay && witness.is_ready(app) {
            self.require(Rule::ReadyStays, is_still_in, lb, app);
        }
        if must_stay && self.doubts_empty_answer(lb) {
            self.require(Rule::EmptyAnswerIsDoubted, is_still_in, lb, app);
        }
        if is_still_in {
            return;
        }
        if seen.put_back && seen.role == Role::Unknown {
            return;
        }
        let floor = self.least_floor(lb);
        if seen.has_heard_of_yes {
            return self.require(Rule::FloorHolds, self.has_server_for_newcomers(lb) || floor == 0, lb, app);
        }
        if self.setup.ramps && seen.role == Role::Live && !seen.put_back && !self.witness(lb).goes_by_spot_check {
            self.require(Rule::RampHolds, self.live_capacity(lb) < floor || self.live_strength(lb) >= floor, lb, app);
        }
        // A limit of G6: one that a reload has put back is unproven, and is kept only as the last resort.
        let holds = if seen.role == Role::Live && !seen.put_back {
            self.live_capacity(lb) >= floor
        } else {
            self.has_server_for_newcomers(lb) || floor == 0
        };
        self.require(Rule::FloorHolds, holds, lb, app);
    }

    fn on_retiring(&mut self, lb: Lb, app: App, was: &Server) {
        let witness = self.witness(lb);
        let seen = witness.apps[app];
        let long_down = seen.down_since.is_some_and(|since| self.now - since >= DEAD_AFTER) && was.connections() == 0;
        let needs_no_drain = witness.entry(app).is_none() || (self.setup.roles && was.connections() == 0);
        // Exceptions of G3, as is a server that was never proven.
        let dead = !was.up && (long_down || (needs_no_drain && seen.last_check_failed) || !seen.has_worked);
        let alive = if was.check.is_some() { was.up || self.apps[app].healthy } else { self.apps[app].listens };
        let was_never_proven = seen.was_in_unproven && !was.up && !was.in_service() && self.setup.has_source();
        let is_relisted = seen.down_since.is_some() && seen.ready_since > seen.down_since;
        let has_joined_anew = !was.up && (is_relisted || seen.is_joining_anew);
        let is_owed_no_drain = dead || has_joined_anew || was_never_proven || !seen.served;
        self.replicas[lb].witness.apps[app].left_without_drain = is_owed_no_drain;
        if is_owed_no_drain || seen.touched || !alive {
            return;
        }
        let sticky = self.setup.stickiness != Stickiness::None;
        let was_heard_to_be_retired = self.phases_heard_of(lb, app).contains(&Phase::Retired);
        // A replica that has given up on the sessions has moved their clients, and one that has lost the server and its
        // state knows of none. One whose reload has put the server back gives it clients that its peers cannot know of yet.
        let forfeited = (0..self.replicas.len()).any(|peer| {
            let dropped =
                self.replicas[peer].worker.is_some() && !self.any_server(peer, app, |it| it.state != State::Maint);
            let is_undeclared =
                !self.setup.places_servers() && (!self.declared[app] || !self.any_server(peer, app, |_| true));
            let has_forgotten = peer != lb && self.witness(peer).had_amnesia;
            let is_set_by_hand = peer != lb && self.witness(peer).apps[app].was_set_by_hand;
            let has_moved_clients = self.has_timed_out(peer, app) || self.is_moved_back(peer, app) || is_set_by_hand;
            let gave_up = dropped && (has_moved_clients || is_undeclared || has_forgotten);
            let mut old_workers = self.replicas[peer].old_workers.iter();
            let is_open = old_workers.any(|old| old.at(address(app)).any(|it| it.connections() > 0));
            let there = self.witness(peer).apps[app];
            let is_back_by_hand = is_set_by_hand && there.touched && !dropped && was_heard_to_be_retired;
            gave_up
                || is_back_by_hand
                || (peer != lb && (there.put_back || (there.had_late_request && (is_open || dropped))))
        });
        // A limit of G2: nor does a replica keep up its own sessions on a server that it has retired with no drain.
        let has_session = (0..self.replicas.len()).any(|at| {
            let there = self.witness(at).apps[app];
            let had_no_drain = there.left_without_drain || (at != lb && there.is_lost_unproven);
            let is_dropped = had_no_drain && !self.any_server(at, app, |it| it.state != State::Maint);
            !is_dropped && there.used_at.is_some_and(|at| self.now - at < SESSION_IDLE)
        });
        let in_use = was.connections() > 0 || (sticky && has_session && !forfeited);

        let witness = self.witness(lb);
        let unplaced = (0..APPS).any(|other| witness.is_ready(other) && !self.any_server(lb, other, |_| true));
        let excepted = seen.forced != InForce::No || (matches!(self.setup.way, Way::Slots(_)) && unplaced);
        let below_floor = if self.knows_live_version(lb) {
            self.serving(lb).count() < self.least_floor(lb)
        } else {
            self.taking_newcomers(lb).count() < self.least_floor(lb)
        };
        let awaited = (0..APPS).any(|other| {
            let seen = witness.apps[other];
            let patient = seen.ready_since.is_some_and(|since| self.now - since < JOIN_TIMEOUT);
            let joining = !seen.served && !seen.proven && !self.any_server(lb, other, Server::in_service);
            seen.role == Role::Live
                && patient
                && joining
                && !self.is_kept_out(lb, other)
                && seen.drained == InForce::No
                && !seen.touched
        });
        self.require(Rule::DrainBeforeMaint, !was.in_service(), lb, app);
        if !self.has_timed_out(lb, app) && !self.is_moved_back(lb, app) {
            self.require(Rule::IdleBeforeMaint, !in_use, lb, app);
        }
        if !excepted {
            self.require(Rule::FloorBeforeMaint, !below_floor, lb, app);
            self.require(Rule::UpBeforeMaint, !awaited, lb, app);
        }
    }
}
