//! The floor. Where the design leaves room, as in a rollout, it is known only to lie between two bounds.

use super::witness::{Departure, InForce};
use crate::story::*;
use crate::world::World;

impl World {
    /// Endpoints listed as ready or unready: of one version, or of all.
    fn wanted(&self, lb: Lb, version: Option<u8>) -> usize {
        let entries = (0..APPS).filter_map(|app| self.witness(lb).entry(app));
        entries.filter(|entry| entry.state != Terminating && (version.is_none() || entry.version == version)).count()
    }

    fn departures(&self, lb: Lb) -> impl Iterator<Item = Departure> + Clone {
        let departures = self.witness(lb).apps.iter().filter_map(|seen| seen.departure);
        departures.filter(|departure| self.now - departure.at < self.setup.shrink_delay)
    }

    pub(super) fn least_floor(&self, lb: Lb) -> usize {
        if self.setup.strategy != Strategy::Rolling {
            return self.setup.floor_for(0);
        }
        let stayers = self.witness(lb).apps.iter().filter_map(|seen| seen.staying_since);
        let longest = stayers.min().unwrap_or(u64::MAX);
        let replaced = self.departures(lb).filter(|departure| !departure.terminating || longest > departure.at);
        let worked_with = |one: Departure| {
            let overlaps =
                |other: &Departure| other.at >= one.at && other.serving_since.is_some_and(|since| since < one.at);
            replaced.clone().filter(overlaps).count()
        };
        self.setup.floor_for(replaced.clone().map(worked_with).fold(self.wanted(lb, None), usize::max))
    }

    /// The floor of one version, were it live.
    pub(super) fn least_floor_of(&self, lb: Lb, version: Option<u8>) -> usize {
        version.map_or(self.least_floor(lb), |_| self.setup.floor_for(self.wanted(lb, version)))
    }

    pub(super) fn greatest_floor(&self, lb: Lb) -> usize {
        self.setup.floor_for(self.wanted(lb, None).max(self.departures(lb).count()))
    }

    pub fn taking_newcomers(&self, lb: Lb) -> impl Iterator<Item = App> {
        self.servers(lb).filter(|(_, server)| server.takes_newcomers()).map(|(app, _)| app)
    }

    /// Those that take newcomers and are meant to stay.
    pub(super) fn serving(&self, lb: Lb) -> impl Iterator<Item = App> {
        let witness = self.witness(lb);
        self.taking_newcomers(lb).filter(|app| witness.is_ready(*app) && witness.apps[*app].drained != InForce::Yes)
    }

    pub(super) fn doubts_empty_answer(&self, lb: Lb) -> bool {
        !self.setup.allow_empty && self.setup.way != Way::Sourceless && self.witness(lb).acted_on == Some([None; APPS])
    }
}
