//! What each event of a story does to the world.

use drainward::internals::engine::{self, Order, Target};

use crate::agent::web;
use crate::haproxy::{Server, Worker};
use crate::story::{Event::*, *};
use crate::world::{Source, World};

impl World {
    pub fn happen(&mut self, event: Event) {
        self.note(|| format!("{event:?}"));
        let (now, count) = (self.now, self.replicas.len());
        let targets = |app: App| vec![address(app).to_string().parse::<Target>().unwrap()];
        let drain = |app, force| Order::Drain(engine::Drain { targets: targets(app), force, ..Default::default() });
        let pause = |paused, is_for_fleet| Order::Pause(engine::Pause { backend: None, paused, is_for_fleet });
        match event {
            Wait(span) => self.wait(span),
            Start(app) => (self.apps[app].listens, self.apps[app].healthy) = (true, true),
            Kill(app) => {
                (self.apps[app].listens, self.apps[app].healthy) = (false, false);
                self.close(app);
                self.end_sessions(app);
            }
            Sicken(app) => self.apps[app].healthy = false,
            Upgrade(app, version) => self.apps[app].version = version,
            List(app, state) => self.apps[app].listed = Some(state),
            Unlist(app) => self.apps[app].listed = None,
            Weigh(app, weight) => self.apps[app].weight = Some(weight),
            Withdraw(app, reply) => (0..count).for_each(|lb| self.withdraw(lb, app, reply)),
            Regular(app, span) => self.apps[app].visited_until = now + span,
            Close(app) => self.close(app),
            Declare(app, declared) if !self.setup.places_servers() => self.declared[app] = declared,
            Declare(..) => {}
            Ask => self.asking = true,
            // A story that is being cut down may have fewer replicas than it names.
            SourceDown(lb) => self.replicas[lb % count].source = Source::Down,
            SourceEmpty(lb) => self.replicas[lb % count].source = Source::Empty,
            SourceUp(lb) => self.replicas[lb % count].source = Source::Truthful,
            Click(lb, app) => self.request(lb % count, app, |server| server.traffic.requests += 1),
            Open(lb, app) => self.request(lb % count, app, |server| {
                server.traffic.requests += 1;
                server.traffic.open += 1;
            }),
            OpenByTracker(lb, app) => self.request(lb % count, app, |server| {
                let row = server.tracker.as_mut().unwrap_or(&mut server.traffic);
                (row.requests, row.open) = (row.requests + 1, row.open + 1);
            }),
            Crowd(lb) => self.crowd(lb % count),
            Rush(lb) => self.rush(lb % count),
            Connect(lb) => self.replicas[lb % count].worker.iter_mut().for_each(|worker| worker.idle_clients += 1),
            OpenLate(lb, app) => self.open_late(lb % count, app),
            BeginReload(lb) if self.replicas[lb % count].worker.is_some() => {
                self.replicas[lb % count].successor = Some(self.load_worker(lb % count));
            }
            Reload(lb) if self.replicas[lb % count].worker.is_some() => self.start_worker(lb % count),
            BeginReload(_) | Reload(_) => {}
            Restart(lb, span) => {
                let replica = &mut self.replicas[lb % count];
                (replica.worker, replica.haproxy_back_at) = (None, now + span);
                replica.old_workers.clear();
                replica.successor = None;
            }
            Hang(lb, span) => self.replicas[lb % count].hangs_until = now + span,
            Crash(lb, span, damage) => self.crash(lb % count, span, damage),
            SetClock(lb, hours) => self.replicas[lb % count].wall_ahead_ms += hours * 3_600_000,
            Reconfigure(lb, edit) => self.reconfigure(lb % count, edit),
            DelayPeers(lb, span) => self.replicas[lb % count].peers_delayed_until = now + span,
            CutOff(lb, span) => self.replicas[lb % count].cut_off_until = now + span,
            FillDisk(lb, span) => self.replicas[lb % count].full_until = now + span,
            After(lb, commands, fault) => self.replicas[lb % count].armed = Some((commands, fault)),
            // What a person sets belongs to the slot, and the oracle follows addresses.
            ByHand(..) if self.setup.way == Way::DnsTemplate => {}
            ByHand(lb, app, hand) => self.by_hand(lb % count, app, hand),
            Drain(lb, app) => self.order(lb % count, drain(app, false), event),
            Force(lb, app) => self.order(lb % count, drain(app, true), event),
            Undrain(lb, app) => self.order(lb % count, Order::Undrain { targets: targets(app) }, event),
            Pause(lb) => self.order(lb % count, pause(true, false), event),
            Resume(lb) => self.order(lb % count, pause(false, false), event),
            // What a newcomer does in a paused fleet is not modelled.
            PauseFleet(_) if self.replicas.iter().any(|it| it.agent.is_none() || it.witness.is_newcomer) => {}
            PauseFleet(lb) => self.order(lb % count, pause(true, true), event),
            ResumeFleet(lb) => self.order(lb % count, pause(false, true), event),
            Promote(lb) => self.order(lb % count, Order::Promote(web()), event),
            RollBack(lb) => self.order(lb % count, Order::RollBack { backend: web(), moves_sessions: false }, event),
        }
    }

    pub fn close(&mut self, app: App) {
        for replica in &mut self.replicas {
            for worker in replica.worker.iter_mut().chain(&mut replica.old_workers) {
                worker.close_connections(address(app));
            }
        }
    }

    /// Whether a client is tied to this app, and has a session there.
    fn has_regular(&self, app: App) -> bool {
        self.setup.stickiness != Stickiness::None && self.has_session(app)
    }

    fn request(&mut self, lb: Lb, app: App, count: impl FnOnce(&mut Server)) {
        let is_regular = self.has_regular(app);
        let replica = &mut self.replicas[lb];
        let Some(worker) = &mut replica.worker else { return };
        if self.apps[app].listens && route(worker, app, is_regular, count) {
            replica.witness.requested(app, self.now);
        }
    }

    fn open_late(&mut self, lb: Lb, app: App) {
        let is_regular = self.has_regular(app);
        let replica = &mut self.replicas[lb];
        let Some(worker) = replica.old_workers.iter_mut().find(|worker| worker.idle_clients > 0) else { return };
        worker.idle_clients -= 1;
        let open = |server: &mut Server| {
            server.traffic.requests += 1;
            server.traffic.open += 1;
        };
        if self.apps[app].listens && route(worker, app, is_regular, open) {
            self.after_late_request(lb, app);
        }
    }

    fn rush(&mut self, lb: Lb) {
        let apps: Vec<App> = self.taking_newcomers(lb).collect();
        if !self.setup.queues || apps.is_empty() || apps.iter().any(|app| !self.apps[*app].listens) {
            return;
        }
        for app in apps {
            // The second request is of the client that the first has tied to the server.
            for _ in 0..2 {
                self.request(lb, app, |server| {
                    server.traffic.requests += 1;
                    server.traffic.open += 1;
                });
            }
        }
        self.replicas[lb].worker.iter_mut().for_each(|worker| worker.queued += 3);
    }

    fn crowd(&mut self, lb: Lb) {
        let servers = self.replicas[lb].worker.iter().flat_map(|worker| &worker.servers);
        let open: Vec<(App, u64)> = servers
            .filter(|server| server.takes_newcomers())
            .filter_map(|server| Some((app_at(server.address)?, server.weight.into())))
            .collect();
        let total: u64 = open.iter().map(|(_, weight)| weight).sum();
        for (app, weight) in open {
            let requests = (200 * weight).div_ceil(total);
            let errors = if self.apps[app].version.is_multiple_of(3) { requests / 2 } else { 0 };
            self.request(lb, app, |server| {
                server.traffic.requests += requests;
                server.traffic.errors += errors;
            });
        }
    }

    fn by_hand(&mut self, lb: Lb, app: App, hand: Hand) {
        let Some(worker) = &mut self.replicas[lb].worker else { return };
        let Some(before) = worker.at(address(app)).next().cloned() else { return };
        let settings = match hand {
            Hand::SetDrain => vec!["state drain".into()],
            Hand::SetMaint => vec!["state maint".into()],
            Hand::SetWeight(weight) => vec![format!("weight {weight}")],
            Hand::PutBack => vec![format!("weight {WEIGHT}"), "state ready".into()],
        };
        for setting in settings {
            worker.run(&format!("set server web/{} {setting}", before.name));
        }
        self.after_hand(lb, app, &before);
    }

    fn withdraw(&mut self, lb: Lb, app: App, reply: Hand) {
        let server = self.replicas[lb].worker.as_ref().and_then(|worker| worker.at(address(app)).next());
        if server.is_some_and(|server| server.agent_check == Some(true) && server.in_service()) {
            self.by_hand(lb, app, reply);
            self.after_withdrawal(lb, app);
        }
    }

    pub fn crash(&mut self, lb: Lb, span: u64, damage: Damage) {
        let replica = &mut self.replicas[lb];
        (replica.agent, replica.agent_back_at) = (None, self.now + span);
        let behind = replica.state.as_ref().is_none_or(|state| !state.ends_with(b"\n"));
        match (damage, &mut replica.state) {
            (Damage::Lost, state) => *state = None,
            (Damage::Torn(share), Some(state)) => {
                state.truncate(state.len() * share / 100);
                state.pop_if(|byte| *byte == b'\n');
            }
            _ => {}
        }
        self.forget_orders(lb, damage != Damage::Intact || behind);
        if damage != Damage::Intact || behind {
            self.after_loss_of_state(lb);
        }
    }
}

/// Sends one request to an app's server, or to its queue. Returns whether HAProxy would.
fn route(worker: &mut Worker, app: App, is_regular: bool, count: impl FnOnce(&mut Server)) -> bool {
    let Some(server) = worker.servers.iter_mut().find(|server| server.address == address(app)) else { return false };
    let is_tied = server.has_cookie || worker.table.get(&server.id) == Some(&server.address);
    let sticks = is_regular && is_tied && server.is_reachable();
    if sticks && server.is_full() {
        server.traffic.queued += 1;
    } else if sticks || (server.takes_newcomers() && !server.is_full()) {
        count(server);
    } else {
        return false;
    }
    if worker.stickiness == Stickiness::Table {
        worker.table.insert(server.id, server.address);
    }
    true
}
