//! Once all trouble is over, every backend comes to rest where the source wants it.

use std::collections::BTreeSet;

use super::witness::InForce;
use crate::haproxy::{Kind, State};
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
            replica.full_until = replica.full_until.min(self.now);
        }
        (0..APPS).for_each(|app| self.close(app));
        self.apps.iter_mut().for_each(|app| app.visited_until = 0);
        self.wait(600);
        for lb in 0..self.replicas.len() {
            if self.witness(lb).paused != InForce::No {
                self.happen(Resume(lb));
            }
            for app in 0..APPS {
                let seen = self.witness(lb).apps[app];
                if seen.touched || seen.drained != InForce::No {
                    self.happen(Undrain(lb, app));
                }
            }
        }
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
        self.forbid(quiet <= QUIET_TICKS, "at rest: the plan never becomes empty", 0, None);
        self.asking = true;
        self.tick(100);
        (0..self.replicas.len()).for_each(|lb| self.judge_rest(lb));
    }

    fn judge_rest(&mut self, lb: Lb) {
        let rolling = self.setup.strategy == Strategy::Rolling;
        let met = self.serving(lb).filter(|app| self.apps[*app].listens).count() >= self.greatest_floor(lb)
            && !self.doubts_empty_answer(lb);
        let free_slot =
            self.replicas[lb].worker.iter().flat_map(|it| &it.servers).any(|it| it.address.ip().is_loopback());
        // A peer that is below its floor holds a server, which is then not idle anywhere.
        let held_by_peer = |app: App| {
            (0..self.replicas.len()).any(|peer| peer != lb && self.any_server(peer, app, |it| it.in_service()))
        };
        let mut found: Vec<(&'static str, App)> = Vec::new();
        for app in 0..APPS {
            let (entry, ready) = (self.witness(lb).entry(app), self.witness(lb).is_ready(app));
            let servers: Vec<_> = self.servers(lb).filter(|(at, _)| *at == app).map(|(_, server)| server).collect();
            let has_room = !servers.is_empty() || free_slot || self.setup.way == Way::Dynamic;
            let wanted_in = rolling && ready && self.apps[app].healthy && has_room;
            let done = met && !ready && !held_by_peer(app);
            let weight = entry.and_then(|entry| entry.weight).unwrap_or(WEIGHT);
            let misweighed = servers.iter().any(|server| server.takes_newcomers() && server.weight != weight);
            let untouched = !self.witness(lb).had_amnesia && !self.witness(lb).apps[app].ever_handled;
            let faults = [
                (servers.len() > 1, "at rest: an endpoint has two servers"),
                (
                    wanted_in && !servers.iter().any(|server| server.takes_newcomers()),
                    "at rest: a ready endpoint is stranded",
                ),
                (misweighed && wanted_in && untouched, "at rest: a server has the wrong weight"),
                (
                    done && rolling && servers.iter().any(|server| server.state != State::Maint),
                    "at rest: a leaving server is not retired",
                ),
                (
                    done && rolling && entry.is_none() && servers.iter().any(|server| server.kind != Kind::Declared),
                    "at rest: a slot has leaked",
                ),
                (
                    self.setup.stickiness == Stickiness::Cookie
                        && servers.iter().any(|it| it.is_reachable() && self.apps[app].listens && !it.has_cookie),
                    "at rest: a server has no cookie",
                ),
            ];
            found.extend(faults.into_iter().filter(|(broken, _)| *broken).map(|(_, rule)| (rule, app)));
        }
        found.into_iter().for_each(|(rule, app)| self.forbid(true, rule, lb, app));
        if !rolling && self.setup.versions && !self.witness(lb).relabelled {
            let versions: BTreeSet<_> = self.serving(lb).map(|app| self.witness(lb).apps[app].version).collect();
            let cutover = self.setup.strategy == Strategy::Cutover;
            self.forbid(cutover && versions.len() > 1, "at rest: two versions take newcomers in a cutover", lb, None);
        }
    }
}
