//! Once all trouble is over, every backend comes to rest where the source wants it.

use std::collections::BTreeSet;

use drainward::internals::model::Stage;

use super::Rule;
use super::versions::Role;
use super::witness::InForce;
use crate::haproxy::{Kind, Server, State};
use crate::story::{Event::*, *};
use crate::world::{Source, World};

/// Longer than all the timeouts of a rollout and a drain in a row.
const TICKS_TO_SETTLE: usize = 40;
const QUIET_TICKS: usize = 6;
const LONG_TICK: u64 = 700;

impl World {
    pub fn calm_down(&mut self) {
        self.note(|| "all trouble ends".into());
        for replica in &mut self.replicas {
            (replica.source, replica.armed) = (Source::Truthful, None);
            (replica.agent_back_at, replica.haproxy_back_at, replica.hangs_until) = (0, 0, 0);
            (replica.peers_delayed_until, replica.cut_off_until) = (0, 0);
            replica.worker.iter_mut().chain(&mut replica.old_workers).for_each(|worker| worker.idle_clients = 0);
            replica.full_until = replica.full_until.min(self.now);
        }
        for lb in 0..self.replicas.len() {
            if self.replicas[lb].successor.is_some() {
                self.happen(Reload(lb));
            }
        }
        (0..APPS).for_each(|app| self.close(app));
        self.apps.iter_mut().for_each(|app| app.visited_until = 0);
        self.wait(600);
        let is_plain = self.setup.strategy == Strategy::Rolling && !self.setup.roles;
        // A limit of G8: drains that time out in a partition can each have a yes on a replica of their own.
        let may_time_out = self.setup.drain_timeout < USUAL.drain_timeout;
        if self.replicas.len() > 1 && is_plain && !may_time_out && self.standing_drains().len() > 1 {
            self.settle();
            self.judge_turns();
        }
        for lb in 0..self.replicas.len() {
            if self.witness(lb).paused != InForce::No {
                self.happen(Resume(lb));
            }
            for app in 0..APPS {
                let seen = self.witness(lb).apps[app];
                let has_left_by_itself = seen.is_withdrawn && !self.witness(lb).is_ready(app);
                if (seen.touched && !has_left_by_itself) || seen.drained != InForce::No || self.is_kept_out(lb, app) {
                    self.happen(Undrain(lb, app));
                }
            }
        }
        self.settle();
        self.asking = true;
        self.tick(100);
        (0..self.replicas.len()).for_each(|lb| self.judge_rest(lb));
    }

    fn settle(&mut self) {
        let commands = |world: &Self| world.replicas.iter().map(|replica| replica.witness.commands).sum::<usize>();
        let mut quiet = 0;
        for _ in 0..TICKS_TO_SETTLE {
            let before = commands(self);
            // The checks of a server that changes take several ticks, however long these are.
            self.tick(if quiet < 2 { 300 } else { LONG_TICK });
            quiet = if commands(self) == before { quiet + 1 } else { 0 };
            if quiet > QUIET_TICKS || self.breach.is_some() {
                break;
            }
        }
        self.require(Rule::CommandsStop, quiet > QUIET_TICKS, 0, None);
    }

    /// It may have had a yes, though its version is wanted. That ends only by a command.
    pub(super) fn is_kept_out(&self, lb: Lb, app: App) -> bool {
        let is_out = self.witness(lb).is_ready(app) && !self.any_server(lb, app, Server::in_service);
        let (witness, seen) = (self.witness(lb), self.witness(lb).apps[app]);
        let may_have_heard = self.replicas.len() > 1 && (witness.had_amnesia || !seen.was_asked_for);
        is_out && seen.role != Role::Out && (seen.may_hold_yes || (may_have_heard && self.may_have_had_yes(app)))
    }

    pub(super) fn may_have_had_yes(&self, app: App) -> bool {
        self.replicas.iter().any(|replica| replica.witness.apps[app].was_asked_for)
    }

    fn judge_rest(&mut self, lb: Lb) {
        let met = self.serving(lb).filter(|app| self.apps[*app].listens).count() >= self.greatest_floor(lb)
            && !self.doubts_empty_answer(lb)
            && self.knows_live_version(lb);
        for app in 0..APPS {
            self.judge_app_at_rest(lb, app, met);
        }
        if self.setup.strategy != Strategy::Rolling && self.setup.versions {
            self.judge_rollout_at_rest(lb);
        }
    }

    fn judge_rollout_at_rest(&mut self, lb: Lb) {
        let witness = self.witness(lb);
        let is_wanted = |app: &App| witness.entry(*app).is_some_and(|entry| entry.state != Terminating);
        let wanted: Vec<App> = (0..APPS).filter(is_wanted).collect();
        let works =
            |app: &App| witness.is_ready(*app) && self.apps[*app].healthy && self.any_server(lb, *app, |_| true);
        let versions: BTreeSet<_> = wanted.iter().map(|app| self.version_of(lb, *app)).collect();
        let rolled_back = witness.decisions.standing().and_then(|standing| standing.rolled_back.clone());
        if versions.len() == 1 && wanted.iter().all(works) && !versions.contains(&rolled_back) {
            self.require(Rule::OnlyVersionIsLive, self.is_live(lb, wanted[0]), lb, wanted[0]);
        }
    }

    fn judge_app_at_rest(&mut self, lb: Lb, app: App, floor_is_met: bool) {
        let seen = self.witness(lb).apps[app];
        let trial = self.witness(lb).decisions.standing().and_then(|standing| standing.trial.clone());
        let trial = trial.filter(|trial| trial.stage != Stage::Waiting);
        let entry = self.witness(lb).entry(app);
        let ready = self.witness(lb).is_ready(app);
        let servers: Vec<Server> = self.servers(lb).filter(|(at, _)| *at == app).map(|(_, it)| it.clone()).collect();
        self.require(Rule::OneServerEach, servers.len() <= 1, lb, app);
        let is = |test: fn(&Server) -> bool| servers.iter().any(test);

        let mut all = self.replicas[lb].worker.iter().flat_map(|worker| &worker.servers);
        let has_free_slot = all.any(|server| server.address.ip().is_loopback());
        let has_room = !servers.is_empty() || has_free_slot || self.setup.way == Way::Dynamic;
        let could_serve = ready && self.apps[app].healthy && has_room;
        if could_serve && !self.may_have_had_yes(app) && !self.witness(lb).had_amnesia && !seen.was_set_by_hand {
            self.require(Rule::SomeVersionServes, self.has_server_for_newcomers(lb), lb, app);
        }
        if self.setup.roles && ready && has_room && !self.apps[app].healthy {
            self.require(Rule::RoleNeedsNoAgent, is(Server::in_service), lb, app);
        }
        if could_serve && seen.role == Role::Standby {
            self.require(Rule::NextVersionStandsBy, is(Server::is_reachable), lb, app);
        }
        if could_serve && seen.role == Role::Live {
            self.require(Rule::NoneIsStranded, is(Server::takes_newcomers), lb, app);
            if !self.witness(lb).had_amnesia && !seen.was_set_by_hand && trial.is_none() {
                let weight = entry.and_then(|entry| entry.weight).unwrap_or(WEIGHT);
                self.require(Rule::WeightIsRight, servers.iter().all(|server| server.weight == weight), lb, app);
            }
        }

        // A peer that is below its floor holds a server, which is then not idle anywhere.
        let mut peers = (0..self.replicas.len()).filter(|peer| *peer != lb);
        let held_by_peer = peers.any(|peer| self.any_server(peer, app, Server::in_service));
        // A limit of G3: the old version is kept for as long as a canary lasts.
        let is_kept = trial.is_some_and(|trial| Some(trial.old) == self.version_of(lb, app));
        let is_leaving = !ready || seen.role == Role::Out;
        if floor_is_met && is_leaving && !held_by_peer && !is_kept {
            let rule = if seen.is_withdrawn { Rule::WithdrawnRetires } else { Rule::LeaverRetires };
            self.require(rule, !is(|server| server.state != State::Maint), lb, app);
            if entry.is_none() {
                self.require(Rule::SlotIsFreed, !is(|server| server.kind != Kind::Declared), lb, app);
            }
        }

        if self.setup.stickiness == Stickiness::Cookie && self.apps[app].listens && is(Server::is_reachable) {
            self.require(Rule::CookieIsSet, is(|server| server.has_cookie), lb, app);
        }
    }
}
