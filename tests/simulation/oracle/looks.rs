//! What an agent has had the chance to know, and the steps that it then owes.

use drainward::internals::model::Listing;

use super::Rule;
use super::versions::Role;
use super::witness::{Departure, InForce};
use crate::agent::listing;
use crate::haproxy::{Server, State, WEB};
use crate::story::*;
use crate::world::{Entry, Replica, World};

/// How long an agent that can see HAProxy may take over a step: it looks once a second at rest, and a probe takes a tick.
pub(super) const PATIENCE: u64 = 1400;
/// How long after a disk has room again the files are sure to have been written.
const FILE_RETRY: u64 = 3500;

impl World {
    pub fn after_time(&mut self, lb: Lb) {
        let Replica { worker, old_workers, witness, .. } = &mut self.replicas[lb];
        for server in worker.iter().flat_map(|worker| &worker.servers) {
            let Some(app) = app_at(server.address) else { continue };
            let seen = &mut witness.apps[app];
            seen.served |= server.takes_newcomers();
            if server.connections() > 0 && server.state != State::Maint {
                seen.used_at = Some(self.now);
            }
        }
        // Two limits of G2: old workers count only with a master socket, and only as the master shows them.
        if self.setup.master_socket {
            for server in old_workers.iter().flat_map(|worker| &worker.servers) {
                let Some(app) = app_at(server.address) else { continue };
                let seen = &mut witness.apps[app];
                if server.connections() > 0 && server.state != State::Maint && !seen.has_unseen_request {
                    seen.used_at = Some(self.now);
                }
            }
        }
    }

    pub fn after_late_request(&mut self, lb: Lb, app: App) {
        let seen = &mut self.replicas[lb].witness.apps[app];
        (seen.has_unseen_request, seen.had_late_request) = (true, true);
    }

    /// The agent has heard what the old workers hold.
    pub fn after_old_workers(&mut self, lb: Lb) {
        for seen in &mut self.replicas[lb].witness.apps {
            seen.has_unseen_request = false;
        }
    }

    pub(super) fn knows_its_peers(&self, lb: Lb) -> bool {
        self.replicas.len() == 1 || self.witness(lb).fleet.is_some()
    }

    pub fn after_agent_start(&mut self, lb: Lb, saved: Option<&Listing>) {
        if self.witness(lb).amnesia {
            self.expect_first_fill(lb);
        }
        for app in 0..APPS {
            let is_lost = self.witness(lb).has_unread_process && !self.any_server(lb, app, |_| true);
            self.replicas[lb].witness.apps[app].is_lost_unproven |= is_lost && self.witness(lb).is_ready(app);
        }
        let witness = &mut self.replicas[lb].witness;
        let amnesia = std::mem::take(&mut witness.amnesia);
        let kept = std::mem::take(&mut witness.answers)
            .into_iter()
            .find(|answer| Some(&listing(answer, &self.setup)) == saved);
        let must_remember = witness.acted_on.is_some() && !amnesia && self.setup.has_source();
        witness.acted_on = witness.acted_on.filter(|_| kept.is_some());
        witness.apps.iter_mut().for_each(|seen| seen.owed_since = None);
        witness.fleet = None;
        witness.queue_stuck_since = None;
        kept.into_iter().for_each(|answer| witness.told(answer));
        if must_remember {
            self.require(Rule::AnswerIsKept, kept.is_some(), lb, None);
        }
    }

    pub fn after_read(&mut self, lb: Lb, command: &str) {
        if command == "show servers state web" {
            self.after_look(lb);
            self.end_steps(lb);
            self.excuse_first_fill(lb);
            self.note_debts(lb);
            self.hold_to_shared_queue(lb);
        } else if command.starts_with(&format!("show stat {WEB} 6 ")) {
            self.after_spot_check(lb);
        } else if let Some(id) = command.strip_prefix(&format!("show stat {WEB} 4 ")) {
            let read = self.servers(lb).filter(|(_, server)| id == "-1" || id == server.id.to_string());
            for app in read.map(|(app, _)| app).collect::<Vec<_>>() {
                let seen = &mut self.replicas[lb].witness.apps[app];
                seen.use_counted_at = seen.used_at;
            }
        }
    }

    /// A drain on a spot check is held to the latest answer and to all that HAProxy has, though the agent has not seen it.
    fn after_spot_check(&mut self, lb: Lb) {
        let before = self.witness(lb).clone();
        self.note(|| format!("lb{lb} has a spot check"));
        self.after_look(lb);
        let witness = &mut self.replicas[lb].witness;
        (witness.looked, witness.spot_checks) = (before.looked, before.spot_checks + 1);
        witness.goes_by_spot_check = true;
        for (seen, before) in witness.apps.iter_mut().zip(before.apps) {
            (seen.proven, seen.taken_out) = (before.proven, before.taken_out);
        }
    }

    fn after_look(&mut self, lb: Lb) {
        let now = self.now;
        let Replica { worker: Some(worker), witness, .. } = &mut self.replicas[lb] else { return };
        let server = |app: App| worker.at(address(app)).next();
        if !self.setup.has_source() {
            let declared = |app| server(app).map(|_| Entry { state: Ready, version: None, weight: None });
            witness.told(std::array::from_fn(declared));
        }
        let knows_roles = witness.acted_on.is_some() || self.setup.strategy == Strategy::Rolling;
        let mut relisted = Vec::new();
        witness.answers.drain(..witness.answers.len().saturating_sub(1));
        (witness.acted_on, witness.looked, witness.in_mid_step) = (witness.answers.first().copied(), true, false);
        witness.acted_on = witness.acted_on.filter(|_| !witness.awaits_orders());
        witness.goes_by_spot_check = false;
        for (app, seen) in witness.apps.iter_mut().enumerate() {
            let since = |holds: bool, since: Option<u64>| holds.then(|| since.unwrap_or(now));
            let is = |test: fn(&Server) -> bool| server(app).is_some_and(test);
            let down = is(|server| !server.up && server.state != State::Maint);
            seen.proven &= !down || seen.probed_at == Some(now);
            seen.is_lost_unproven &= !is(|server| server.state != State::Maint);
            seen.down_since = since(down, seen.down_since);
            seen.serving_since = since(is(Server::takes_newcomers), seen.serving_since);
            seen.out_since = seen.out_since.or(is(|server| !server.in_service()).then_some(now));
            seen.taken_out = seen.taken_out.map(|_| true);
            seen.is_set_back_unseen &= self.setup.kept_files;
            seen.has_worked |= seen.served && is(|server| server.is_reachable() && !server.is_changing());

            let Some(entry) = witness.acted_on.map(|answer| answer[app]) else { continue };
            let state = entry.map(|entry| entry.state);
            let counted = seen.ready_since.is_some() && !seen.touched && seen.drained == InForce::No;
            let counted = counted && seen.role == Role::Live && knows_roles;
            // A limit of G4: a damaged state may hold an earlier departure in place of this one.
            let counted = !std::mem::take(&mut seen.may_have_earlier_departure) && counted;
            let had_left = seen.departure.is_some();
            seen.departure = match state {
                Some(Ready | Unready) => None,
                _ if seen.departure.is_some() => {
                    seen.departure.map(|it| Departure { terminating: it.terminating || state.is_some(), ..it })
                }
                _ if server(app).is_none() && seen.ready_since.is_none() => None,
                _ => Some(Departure {
                    at: now,
                    terminating: state.is_some(),
                    serving_since: seen.serving_since.filter(|_| counted),
                }),
            };
            seen.has_just_left = seen.departure.is_some() && !had_left;
            seen.has_ever_left |= seen.departure.is_some();
            let is_relisted = state == Some(Ready) && seen.ready_since.is_none();
            if is_relisted && seen.drained == InForce::No {
                (seen.may_be_stopping, seen.has_heard_of_yes) = (false, false);
            }
            relisted.extend((is_relisted && seen.drained != InForce::Yes).then_some(app));
            let shows_drain = is(|it| it.is_reachable() && it.state == State::Drain);
            let was_draining = shows_drain && seen.served && !seen.touched && !seen.put_out;
            seen.needs_new_proof |= is_relisted && was_draining && !witness.lacks_state && !seen.in_mid_step;
            let is_awaited = state == Some(Ready) && seen.drained != InForce::Yes && !is(Server::in_service);
            seen.is_joining_anew = down && (seen.is_joining_anew || is_awaited);
            // Two limits of G7. A server with an agent check is the agent's again once the source lets it go.
            if self.setup.agent_checks && state != Some(Ready) {
                (seen.taken_out, seen.can_be_set_back) = (None, false);
            }
            // And a person's drain ends some time after its server has gone.
            let ends_soon = self.setup.drain_timeout < USUAL.drain_timeout || self.setup.way == Way::DnsTemplate;
            if entry.is_none() && server(app).is_none() && ends_soon {
                seen.doubt_orders();
            }
            seen.ready_since = since(state == Some(Ready), seen.ready_since);
            seen.staying_since = since(state == Some(Ready) && (seen.proven || seen.served), seen.staying_since);
            seen.is_on_record &= entry.is_some() || server(app).is_some();
        }
        for app in relisted {
            self.end_yes_with_listing(lb, app);
        }
    }

    /// A limit of G8: a replica that has not heard of a drain ends the yes, also for those that had the listing first.
    fn end_yes_with_listing(&mut self, lb: Lb, app: App) {
        let has_ended = !self.witness(lb).apps[app].promised;
        for witness in self.replicas.iter_mut().map(|replica| &mut replica.witness) {
            let is_ready = witness.answers.last().and_then(|answer| answer[app]).is_some_and(|it| it.state == Ready);
            let seen = &mut witness.apps[app];
            seen.yes_ends_with_listing = true;
            seen.promised &= !(has_ended && is_ready);
        }
    }

    pub fn after_pass(&mut self, lb: Lb) {
        if self.witness(lb).looked {
            self.note_restraint(lb);
            self.hold_to_shared_queue(lb);
        }
        let knows_its_peers = self.knows_its_peers(lb);
        let has_room = self.disk_has_long_had_room(lb);
        let replica = &mut self.replicas[lb];
        let witness = &mut replica.witness;
        if !std::mem::take(&mut witness.looked) || witness.in_mid_step {
            return;
        }
        witness.files_kept = self.setup.kept_files && has_room;
        witness.files_current = witness.files_kept;
        for seen in &mut witness.apps {
            seen.is_set_back_unseen &= !has_room;
            seen.is_down_in_files = seen.down_since.is_some();
        }

        let acting = witness.paused == InForce::No && witness.acted_on.is_some();
        witness.apps.iter_mut().for_each(|seen| seen.put_out &= !acting);
        witness.first_fill &= !acting || !knows_its_peers || witness.acted_on == Some([None; APPS]);
        for app in 0..APPS {
            let owed = self.owed(lb, app);
            let since = &mut self.replicas[lb].witness.apps[app].owed_since;
            *since = owed.map(|_| since.unwrap_or(self.now));
            if let (Some(rule), Some(since)) = (owed, *since) {
                self.require(rule, self.now - since <= PATIENCE, lb, app);
            }
        }
    }

    /// A limit of G6: the model's full disk leaves the agent no space that it has set aside.
    pub(super) fn disk_has_long_had_room(&self, lb: Lb) -> bool {
        let full_until = self.replicas[lb].full_until;
        full_until == 0 || self.now >= full_until + FILE_RETRY
    }

    /// Some rules forbid a step, so a pass that does not take it has kept them.
    fn note_restraint(&mut self, lb: Lb) {
        self.judge_silence(lb, true);
        let servers: Vec<(App, Server)> = self.servers(lb).map(|(app, server)| (app, server.clone())).collect();
        for (app, server) in servers {
            self.hold_to_people(lb, app, &server, &server);
            if server.takes_newcomers() {
                self.hold_in_service(lb, app, true);
            }
        }
    }

    /// A step that is owed at a look is mostly taken in the same pass, which keeps the rule that asks for it.
    fn note_debts(&mut self, lb: Lb) {
        for app in 0..APPS {
            self.armed.extend(self.owed(lb, app));
        }
    }

    /// A limit of G4: an app that has taken itself out is not put back. One of G7: half a step may read as that.
    pub(super) fn may_seem_withdrawn(&self, lb: Lb, app: App) -> bool {
        let witness = self.witness(lb);
        self.setup.agent_checks && (witness.apps[app].was_set_by_hand || witness.had_amnesia)
    }

    fn owed(&self, lb: Lb, app: App) -> Option<Rule> {
        let witness = self.witness(lb);
        if witness.paused != InForce::No || witness.acted_on.is_none() {
            return None;
        }
        let seen = witness.apps[app];
        let (_, server) = self.servers(lb).find(|(at, _)| *at == app).filter(|_| !seen.touched)?;
        let sure = |app: &App| {
            let seen = witness.apps[*app];
            seen.drained == InForce::No && !seen.touched && self.apps[*app].healthy
        };
        let works = server.is_reachable() && self.apps[app].healthy && seen.forced == InForce::No;
        let works = works && !self.may_seem_withdrawn(lb, app);
        let is_live = seen.role == Role::Live;
        let is_leaving = !witness.is_ready(app) || seen.drained == InForce::Yes;
        let may_be_leaving = is_leaving || seen.drained == InForce::Perhaps || seen.role == Role::Out;
        // G8 comes first: a server that never served here may have had a yes on another replica.
        let may_have_heard = !seen.served || seen.has_heard_of_yes || witness.had_amnesia;
        let works = works && !(may_be_leaving && may_have_heard && self.may_have_had_yes(app));
        // A yes also outlasts a reload that has put the server in service for a moment.
        let works = works && !(may_be_leaving && seen.may_be_stopping && seen.was_put_back);
        if server.in_service() {
            let is_spare = self.knows_live_version(lb)
                && !self.doubts_empty_answer(lb)
                && self.at_full_strength(lb).filter(sure).count() >= self.greatest_floor(lb);
            let is_unwanted = is_leaving || matches!(seen.role, Role::Out | Role::Standby);
            return (seen.forced == InForce::Yes || (is_unwanted && is_spare)).then_some(Rule::LeaverDrains);
        }
        // A limit of G4: any other version fills only the gap of an empty backend.
        let is_needed = match seen.role {
            Role::Live => self.live_capacity(lb) < self.least_floor(lb),
            Role::Canary | Role::Out | Role::Standby => !self.has_server_for_newcomers(lb) && self.least_floor(lb) > 0,
            Role::Unknown => false,
        };
        if works && is_needed {
            Some(if seen.role == Role::Standby { Rule::StandbyTakesOver } else { Rule::FloorIsRefilled })
        } else {
            (works && is_live && !is_leaving && sure(&app)).then_some(Rule::ReadyComesIn)
        }
    }
}
