//! What has to last: a yes from `wait --drained`, and everything across a reload.

use drainward::internals::engine::Fleet;
use drainward::internals::model::Phase;

use super::Rule;
use super::witness::{Departure, InForce, Seen};
use crate::agent::web;
use crate::haproxy::{Kind, Server, State, Worker};
use crate::story::*;
use crate::world::World;

impl World {
    /// One agent has said yes for its own HAProxy.
    pub fn after_yes(&mut self, lb: Lb, app: App) {
        let replica = &self.replicas[lb];
        let workers = replica.worker.iter().chain(&replica.old_workers);
        let busy = workers.flat_map(|worker| worker.at(address(app))).any(|server| server.connections() > 0);
        let open = self.any_server(lb, app, |server| server.state != State::Maint);
        let may_send = |old: &Worker| old.idle_clients > 0 && old.at(address(app)).any(Server::is_reachable);
        let is_in_reach = replica.old_workers.iter().any(may_send);
        self.require(Rule::YesOutlastsReload, replica.successor.is_none(), lb, app);
        self.require(Rule::YesOutlastsOldWorkers, !is_in_reach, lb, app);
        self.require(Rule::YesIsIdle, !busy, lb, app);
        self.require(Rule::YesIsInMaint, !open, lb, app);
    }

    /// Every agent has.
    pub fn promise(&mut self, app: App) {
        for lb in 0..self.replicas.len() {
            let is_known = self.any_server(lb, app, |_| true) || self.witness(lb).entry(app).is_some();
            // A limit of G8: since this agent's part, HAProxy has reloaded from files that the agent does not keep.
            let has_reloaded = !self.setup.kept_files && self.witness(lb).has_unread_process;
            let seen = &mut self.replicas[lb].witness.apps[app];
            seen.promised = !(has_reloaded && seen.put_back);
            seen.yes_ends_with_listing = !is_known && seen.drained == InForce::No;
            seen.is_on_record |= is_known;
        }
    }

    pub(super) fn hold_to_promises(&mut self, lb: Lb) {
        let promised = |(app, _): &(App, &Server)| self.witness(lb).apps[*app].promised;
        let servers = self.servers(lb).filter(promised).map(|(app, server)| (app, server.is_reachable()));
        for (app, is_reachable) in servers.collect::<Vec<_>>() {
            self.require(Rule::YesStands, !is_reachable, lb, app);
        }
    }

    pub(super) fn expect_first_fill(&mut self, lb: Lb) {
        if self.setup.places_servers() && self.servers(lb).all(|(_, server)| server.kind == Kind::Declared) {
            self.replicas[lb].witness.first_fill = true;
        }
    }

    /// A limit of G8: a first fill takes in what may have sessions, unless the agent or a peer knows it to be retired.
    pub(super) fn excuse_first_fill(&mut self, lb: Lb) {
        if !self.witness(lb).first_fill || self.setup.stickiness == Stickiness::None || !self.knows_its_peers(lb) {
            return;
        }
        for app in 0..APPS {
            let phases = self.phases_heard_of(lb, app);
            let is_kept_by_peer = phases.contains(&Phase::Draining) || phases.contains(&Phase::Held);
            let may_have_sessions = self.witness(lb).entry(app).is_some() || is_kept_by_peer;
            let seen = &mut self.replicas[lb].witness.apps[app];
            if may_have_sessions && !seen.is_on_record && !phases.contains(&Phase::Retired) {
                seen.promised = false;
            }
        }
    }

    /// The app's phase in each peer's latest answer.
    pub(super) fn phases_heard_of(&self, lb: Lb, app: App) -> Vec<Phase> {
        let fleet = self.witness(lb).fleet.clone().unwrap_or_else(|| Fleet::alone().into());
        let peers = fleet.on(&web(), self.time(lb));
        let on_peers = peers.iter().filter_map(|peer| peer.backend).flat_map(|backend| &backend.servers);
        on_peers.filter(|server| server.address.socket() == address(app)).map(|server| server.phase).collect()
    }

    /// A limit of all guarantees: DNS puts an address in service unchecked. One of G7: its drain ends when DNS drops it.
    pub fn after_dns(&mut self, lb: Lb, before: &Worker) {
        for app in 0..APPS {
            let server = self.servers(lb).find(|(at, _)| *at == app).map(|(_, server)| server.clone());
            if server.is_some() == before.at(address(app)).next().is_some() {
                continue;
            }
            let witness = &mut self.replicas[lb].witness;
            (witness.files_kept, witness.files_current) = (false, false);
            let serves = server.as_ref().is_some_and(Server::takes_newcomers);
            let seen = &mut witness.apps[app];
            seen.doubt_orders();
            *seen = Seen {
                // A new process has looked the name up again, and the agent has not seen it without the address.
                proven: serves || (seen.proven && witness.has_unread_process),
                out_since: seen.out_since.filter(|_| witness.has_unread_process),
                served: serves,
                put_back: serves && seen.drained != InForce::No,
                was_in_unproven: true,
                drained: seen.drained,
                forced: seen.forced,
                ever_handled: seen.ever_handled,
                was_gone: true,
                may_be_stopping: seen.may_be_stopping,
                was_put_back: serves,
                ..Seen::default()
            };
        }
    }

    /// HAProxy has a new process: by a reload if there is an `old` one.
    pub fn after_start(&mut self, lb: Lb, old: Option<&Worker>, was_slow: bool) {
        self.expect_first_fill(lb);
        // A limit of G6: the new process knows the files as they were when it read them.
        let witness = &mut self.replicas[lb].witness;
        witness.files_kept &= !was_slow;
        witness.files_current &= !was_slow;
        let kept = self.witness(lb).files_kept && self.disk_has_long_had_room(lb);
        let current = self.witness(lb).files_current;
        let mut could_serve = false;
        for app in 0..APPS {
            let new = self.servers(lb).find(|(at, _)| *at == app).map(|(_, server)| server.clone());
            let is = |test: fn(&Server) -> bool| new.as_ref().is_some_and(test);
            let was = |test: fn(&Server) -> bool| old.is_some_and(|old| old.at(address(app)).any(test));
            let declared = is(|server| server.kind == Kind::Declared);
            let seen = self.witness(lb).apps[app];

            let sound = kept
                && seen.down_since.is_none()
                && !seen.is_down_in_files
                && !seen.touched
                && (self.declared[app] || self.setup.places_servers());
            let has_timed_out = (!was(Server::in_service) || seen.put_back) && self.has_timed_out(lb, app);
            let owed = was(Server::is_reachable) && seen.served && self.has_regulars(app) && !has_timed_out;
            could_serve |=
                sound && was(Server::takes_newcomers) && self.apps[app].healthy && seen.forced == InForce::No;
            if sound && owed {
                self.require(Rule::ReloadKeepsSessions, is(Server::is_reachable), lb, app);
            }
            // A limit of all guarantees: a server that the reload adds takes traffic before any check.
            let is_added_by_reload = declared && !seen.present;
            // A limit of G6: where DOWN cannot be written, a person's server is not put in `maint` instead.
            let starts_up = declared && seen.touched && !self.setup.sees_haproxy_cfg;
            if current && new.is_some() && !is_added_by_reload && !starts_up && !seen.proven {
                self.require(Rule::ProofAcrossReload, !is(Server::takes_newcomers), lb, app);
            }

            let amnesia = self.witness(lb).amnesia || self.witness(lb).lacks_state;
            let seen = &mut self.replicas[lb].witness.apps[app];
            // What a person set now lives on in the agent's state alone.
            (seen.has_signature, seen.taken_out) = (true, seen.taken_out.filter(|_| !amnesia));
            seen.can_be_set_back = false;
            // A limit of G6: the files follow a person's change only once the agent has seen it.
            seen.touched |= std::mem::take(&mut seen.is_set_back_unseen) || (was_slow && seen.was_set_by_hand);
            seen.needs_new_proof = false;
            seen.was_in_unproven |= is(Server::in_service) && (seen.present || was(|_| true)) && !seen.served;
            let put_back = declared && !(self.setup.kept_files && seen.present);
            seen.promised &= !put_back;
            if self.setup.way == Way::DnsTemplate && new.is_none() {
                seen.doubt_orders();
            }
            // The old process takes its last counts with it.
            seen.used_at = seen.use_counted_at;
            seen.taken_out =
                seen.taken_out.filter(|looked| *looked && (current || !self.setup.kept_files) && !put_back);
            // A limit of G6.
            let was_lost = !declared && old.is_some() && !was(|_| true);
            seen.put_back = is(Server::in_service) && (seen.out_since.is_some() || was_lost);
            seen.was_put_back |= seen.put_back;
            // A limit of G4: the agent may have forgotten a server that it had removed, so that one departs anew.
            let has_run_out = |departure: &mut Departure| self.now - departure.at >= self.setup.shrink_delay;
            seen.departure.take_if(|departure| was_slow && was_lost && seen.put_back && has_run_out(departure));
            seen.was_in_unproven |= is(Server::in_service) && was_lost;
            seen.put_out = (seen.put_out || was(Server::in_service)) && !is(Server::in_service);
            seen.out_since = seen.out_since.or(is(|server| !server.in_service()).then_some(self.now));
            seen.proven |= is(Server::takes_newcomers);
            seen.served = is(Server::takes_newcomers) || (seen.served && is(Server::is_reachable));
            (seen.present, seen.owed_since) = (new.is_some(), None);
        }
        if could_serve && current && !self.setup.allow_empty {
            self.require(Rule::ReloadKeepsAServer, self.taking_newcomers(lb).count() > 0, lb, None);
        }
        self.hold_to_promises(lb);
        self.replicas[lb].witness.looked = false;
        self.replicas[lb].witness.has_unread_process = true;
    }
}
