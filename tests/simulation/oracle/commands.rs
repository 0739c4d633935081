//! What must hold after every single command that an agent sends.

use super::witness::InForce;
use crate::haproxy::{Server, State, Worker};
use crate::story::*;
use crate::world::World;

impl World {
    pub fn before_batch(&mut self, lb: Lb) {
        let witness = &mut self.replicas[lb].witness;
        (witness.in_mid_step, witness.files_current) = (true, false);
        witness.commands += 1;
        let (unanswered, paused) = (witness.acted_on.is_none(), witness.paused == InForce::Yes);
        self.forbid(unanswered, "G5: a change before the source has answered", lb, None);
        self.forbid(paused, "G7: a change while paused", lb, None);
    }

    pub fn after_command(&mut self, lb: Lb, command: &str, before: &Worker) {
        let Some(name) = command.split(' ').find_map(|word| word.strip_prefix("web/")) else { return };
        self.forbid(["spare", "theirs"].contains(&name), "G7: a command to a server that is not the agent's", lb, None);
        let named = |worker: &Worker| worker.servers.iter().find(|server| server.name == name).cloned();
        let (Some(was), is) = (named(before), self.replicas[lb].worker.as_ref().and_then(named)) else { return };
        let Some(app) = app_at(was.address) else { return };
        let Some(is) = is.filter(|_| !command.contains(" addr ")) else {
            let declared = was.kind == crate::haproxy::Kind::Declared;
            self.forbid(declared, "G7: a declared server is removed", lb, app);
            let in_use = was.state != State::Maint || (was.connections() > 0 && command.contains(" addr "));
            return self.forbid(in_use, "G2: a server is removed before it is retired and empty", lb, app);
        };

        if is.connections() < was.connections() {
            let allowed = self.setup.kill_at_timeout && self.has_timed_out(lb, app);
            self.forbid(!allowed, "G2: connections are cut", lb, app);
        }
        let unseen_maint = was.state == State::Maint && self.witness(lb).apps[app].taken_out == Some(false);
        self.forbid(unseen_maint && is.state != State::Maint, "G7: a person's maint is lifted", lb, app);
        if is.takes_newcomers() && !was.takes_newcomers() {
            self.on_coming_in(lb, app);
        }
        if was.takes_newcomers() && !is.takes_newcomers() {
            self.on_going_out(lb, app);
        }
        if is.state == State::Maint && was.state != State::Maint {
            self.on_retiring(lb, app, &was);
        } else if was.is_reachable() && !is.is_reachable() {
            // One that has only just left `maint` has no clients yet.
            let seen = self.witness(lb).apps[app];
            let regulars = seen.served && !seen.gatecrashed && self.has_regulars(app);
            self.forbid(regulars, "G2: a working server with sessions is marked DOWN", lb, app);
        }
        let inherits = |(id, of): (&u32, &std::net::SocketAddr)| *id == is.id && *of != is.address;
        self.forbid(
            is.is_reachable() && before.table.iter().any(inherits),
            "G2: a stick table leads to a later occupant",
            lb,
            app,
        );
        self.hold_to_promises(lb);

        let seen = &mut self.replicas[lb].witness.apps[app];
        if is.in_service() != was.in_service() {
            seen.put_back = false;
            seen.out_since = if is.in_service() { None } else { seen.out_since.or(Some(self.now)) };
        }
        seen.served |= is.takes_newcomers();
        if is.in_service() && !was.in_service() {
            (seen.gatecrashed, seen.upgraded) = (false, false);
        }
        if is.state == State::Maint && was.state != State::Maint {
            (seen.proven, seen.served) = (false, false);
        }
    }

    pub(super) fn has_regulars(&self, app: App) -> bool {
        self.setup.stickiness != Stickiness::None && self.apps[app].healthy && self.has_session(app)
    }

    fn has_timed_out(&self, lb: Lb, app: App) -> bool {
        self.now - self.witness(lb).apps[app].out_since.unwrap_or(self.now) >= self.setup.drain_timeout
    }

    fn on_coming_in(&mut self, lb: Lb, app: App) {
        let seen = self.witness(lb).apps[app];
        self.forbid(!seen.proven, "G1: a server takes traffic before a check has passed", lb, app);
        self.forbid(seen.taken_out.is_some(), "G7: a server that a person took out is put back", lb, app);
        self.forbid(seen.forced == InForce::Yes, "G7: a server drained with --force is put back", lb, app);
    }

    fn on_going_out(&mut self, lb: Lb, app: App) {
        let witness = self.witness(lb);
        let seen = witness.apps[app];
        // What a person took out, a reload may have put back. And a probe can know better than HAProxy.
        if seen.forced != InForce::No || seen.touched || !self.apps[app].healthy || seen.last_check_failed {
            return;
        }
        let left: Vec<App> = self.taking_newcomers(lb).collect();
        let rolling = self.setup.strategy == Strategy::Rolling;
        let floor = if rolling {
            self.least_floor(lb)
        } else {
            // The servers that are left may be of the live version, whichever they are.
            let floors = left.iter().map(|other| witness.apps[*other].version);
            floors
                .map(|version| if version == seen.version { self.least_floor_of(lb, version) } else { 1 })
                .min()
                .unwrap_or(self.least_floor(lb))
        };
        // One that a reload has put back may be dead for all that the agent knows, and is kept only as the last resort.
        let floor = if seen.put_back { floor.min(1) } else { floor };
        // And a reload makes no version live.
        let floor = if seen.put_back && seen.upgraded && !rolling { 0 } else { floor };
        let stays = rolling && witness.is_ready(app) && seen.drained == InForce::No && !seen.put_back;
        let emptied = rolling && self.doubts_empty_answer(lb) && seen.drained == InForce::No && !seen.put_back;
        self.forbid(stays, "G4: a working server that is listed as ready is taken out", lb, app);
        self.forbid(emptied, "G5: an empty answer removes a working server", lb, app);
        self.forbid(left.len() < floor, "G4: a step takes the backend below its floor", lb, app);
    }

    fn on_retiring(&mut self, lb: Lb, app: App, was: &Server) {
        let witness = self.witness(lb);
        let seen = witness.apps[app];
        let long_down = seen.down_since.is_some_and(|since| self.now - since >= DEAD_AFTER) && was.connections() == 0;
        let dead = !was.up && (long_down || (witness.entry(app).is_none() && seen.last_check_failed));
        let alive = if was.check.is_some() { was.up || self.apps[app].healthy } else { self.apps[app].listens };
        if dead || !seen.served || seen.touched || !alive {
            return;
        }
        let skipped = was.in_service();
        let sticky = self.setup.stickiness != Stickiness::None;
        // A replica that has given up on the sessions has moved their clients. One whose reload has put the server
        // back gives it clients that its peers cannot know of yet.
        let forfeited = (0..self.replicas.len()).any(|peer| {
            let dropped =
                self.replicas[peer].worker.is_some() && !self.any_server(peer, app, |it| it.state != State::Maint);
            let gave_up =
                dropped && (self.has_timed_out(peer, app) || self.setup.way == Way::Declared && !self.declared[app]);
            gave_up || (peer != lb && self.witness(peer).apps[app].put_back)
        });
        let in_use = was.connections() > 0 || (sticky && self.has_session(app) && !forfeited);
        let cut_short = in_use && !self.has_timed_out(lb, app);

        let unplaced = (0..APPS).any(|other| witness.is_ready(other) && !self.any_server(lb, other, |_| true));
        let excepted = seen.forced != InForce::No || (matches!(self.setup.way, Way::Slots(_)) && unplaced);
        let below_floor = self.serving(lb).count() < self.least_floor(lb);
        let awaited = (0..APPS).any(|other| {
            let seen = witness.apps[other];
            let patient = seen.ready_since.is_some_and(|since| self.now - since < JOIN_TIMEOUT);
            let joining = !seen.served && !seen.proven && !self.any_server(lb, other, Server::in_service);
            self.setup.strategy == Strategy::Rolling
                && patient
                && joining
                && seen.drained == InForce::No
                && !seen.touched
        });
        self.forbid(skipped, "G2: a server goes to maint without a drain", lb, app);
        self.forbid(cut_short, "G2: a server goes to maint while it has sessions", lb, app);
        self.forbid(!excepted && below_floor, "G3: a server goes to maint below the floor", lb, app);
        self.forbid(!excepted && awaited, "G3: a server goes to maint while a new one is not UP", lb, app);
    }
}
