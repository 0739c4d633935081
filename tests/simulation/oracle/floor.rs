//! The floor. Where the design leaves room, it is known only to lie between two bounds.

use super::versions::Role;
use super::witness::{Departure, InForce};
use crate::story::*;
use crate::world::{Entry, World};

impl World {
    /// The endpoints of the live version that are listed as ready or unready.
    pub(super) fn wanted(&self, lb: Lb) -> usize {
        let is_wanted = |app: &App| match self.witness(lb).entry(*app) {
            _ if self.setup.roles && !self.witness(lb).is_ready(*app) => false,
            Some(Entry { state: Unready, version: None, .. }) => true,
            Some(entry) => entry.state != Terminating && self.is_live(lb, *app),
            None => false,
        };
        (0..APPS).filter(is_wanted).count()
    }

    fn departures(&self, lb: Lb) -> impl Iterator<Item = Departure> + Clone {
        let departures = self.witness(lb).apps.iter().filter_map(|seen| seen.departure);
        departures.filter(|departure| self.now - departure.at < self.setup.shrink_delay)
    }

    pub(super) fn least_floor(&self, lb: Lb) -> usize {
        if !self.knows_live_version(lb) {
            return self.setup.floor_for(0);
        }
        let stayers = self.witness(lb).apps.iter().filter(|seen| seen.role == Role::Live);
        let longest = stayers.filter_map(|seen| seen.staying_since).min().unwrap_or(u64::MAX);
        let replaced = self.departures(lb).filter(|departure| !departure.terminating || longest > departure.at);
        let worked_with = |one: Departure| {
            let overlaps =
                |other: &Departure| other.at >= one.at && other.serving_since.is_some_and(|since| since < one.at);
            replaced.clone().filter(overlaps).count()
        };
        // Where the check tells a role, demand is that of the servers that have it.
        let has_role = |app: &App| self.witness(lb).is_ready(*app) && self.witness(lb).apps[*app].has_worked;
        let wanted =
            if self.setup.roles { self.taking_newcomers(lb).filter(has_role).count() } else { self.wanted(lb) };
        self.setup.floor_for(replaced.clone().map(worked_with).fold(wanted, usize::max))
    }

    pub(super) fn greatest_floor(&self, lb: Lb) -> usize {
        let floor = self.setup.floor_for(self.wanted(lb).max(self.departures(lb).count()));
        // `allow_empty` does not empty a backend that has another version ready.
        let has_other_version = (0..APPS).any(|app| self.witness(lb).is_ready(app) && !self.is_live(lb, app));
        floor.max(usize::from(has_other_version))
    }

    pub fn taking_newcomers(&self, lb: Lb) -> impl Iterator<Item = App> {
        self.servers(lb).filter(|(_, server)| server.takes_newcomers()).map(|(app, _)| app)
    }

    pub(super) fn live_capacity(&self, lb: Lb) -> usize {
        self.taking_newcomers(lb).filter(|app| self.is_live(lb, *app)).count()
    }

    /// A server that the agent ignores counts too, but no `backup`.
    pub(super) fn has_server_for_newcomers(&self, lb: Lb) -> bool {
        let mut all = self.replicas[lb].worker.iter().flat_map(|worker| &worker.servers);
        all.any(|server| server.takes_newcomers() && !server.backup)
    }

    /// Each server that is meant to stay counts by the share of its ramp.
    pub(super) fn live_strength(&self, lb: Lb) -> usize {
        let live = self.servers(lb).filter(|(app, server)| server.takes_newcomers() && self.is_live(lb, *app));
        let stays = |app: App| self.witness(lb).is_ready(app) && self.witness(lb).apps[app].drained == InForce::No;
        live.map(|(app, server)| if stays(app) { server.strength() } else { 100 }).sum::<usize>() / 100
    }

    pub(super) fn at_full_strength(&self, lb: Lb) -> impl Iterator<Item = App> {
        self.serving(lb).filter(move |app| self.any_server(lb, *app, |server| server.strength() == 100))
    }

    /// Those that take newcomers and are meant to stay.
    pub(super) fn serving(&self, lb: Lb) -> impl Iterator<Item = App> {
        let witness = self.witness(lb);
        let stays = move |app: &App| {
            witness.is_ready(*app) && (witness.apps[*app].drained != InForce::Yes || self.may_await_turn(lb, *app))
        };
        self.taking_newcomers(lb).filter(stays).filter(move |app| self.is_live(lb, *app))
    }

    pub(super) fn doubts_empty_answer(&self, lb: Lb) -> bool {
        !self.setup.allow_empty && self.setup.has_source() && self.witness(lb).acted_on == Some([None; APPS])
    }
}
