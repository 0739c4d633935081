//! Which orders each replica has had the chance to learn, and so which are in force there. It goes by who knew what
//! when, and by no clock or count. Of two orders that were given without knowing of each other, either may win.

use std::collections::BTreeSet;

use super::Rule;
use super::witness::InForce;
use crate::haproxy::{Server, State};
use crate::story::{Event::*, *};
use crate::world::World;

#[derive(Clone, Debug)]
pub struct Given {
    /// Absent for a pause or a resume.
    app: Option<App>,
    /// Whether it drains or pauses.
    holds: InForce,
    forces: InForce,
    at: u64,
    /// It forces a drain that its replica may have forced already.
    may_be_repeated: bool,
    /// The orders that its replica knew for sure.
    follows: BTreeSet<usize>,
}

/// Indexes into the world's list of orders.
#[derive(Clone, Debug, Default)]
pub struct Knowledge {
    surely: BTreeSet<usize>,
    perhaps: BTreeSet<usize>,
    /// What is sure to outlast a crash.
    saved: BTreeSet<usize>,
}

fn agreed(mut all: impl Iterator<Item = InForce>) -> InForce {
    let first = all.next().unwrap_or(InForce::No);
    if all.all(|other| other == first) { first } else { InForce::Perhaps }
}

impl World {
    /// `admitted` is absent if the agent was killed while it took the order.
    pub fn note_order(&mut self, lb: Lb, order: Event, admitted: Option<bool>) {
        self.doubt_expired_orders();
        let witness = &mut self.replicas[lb].witness;
        let (app, holds, forces) = match order {
            _ if admitted == Some(false) || self.setup.replicas == 1 => return,
            Drain(_, app) | Force(_, app) | Undrain(_, app) => {
                (Some(app), witness.apps[app].drained, witness.apps[app].forced)
            }
            PauseFleet(_) | ResumeFleet(_) => (None, witness.paused, InForce::No),
            _ => return,
        };
        let known = &mut witness.knows;
        let index = self.orders.len();
        let last = known.perhaps.iter().map(|index| &self.orders[*index]).rfind(|earlier| earlier.app == app);
        let may_be_repeated = last.is_some_and(|last| last.forces != InForce::No);
        self.orders.push(Given { app, holds, forces, at: self.now, may_be_repeated, follows: known.surely.clone() });
        known.perhaps.insert(index);
        known.surely.extend(admitted.map(|_| index));
    }

    pub fn after_saving(&mut self, lb: Lb) {
        let known = &mut self.replicas[lb].witness.knows;
        known.saved = known.surely.clone();
    }

    pub fn forget_orders(&mut self, lb: Lb, has_lost_state: bool) {
        let replica = &mut self.replicas[lb];
        let (witness, has_no_state) = (&mut replica.witness, replica.state.is_none());
        let before = witness.knows.clone();
        if has_lost_state {
            witness.knows.saved.clear();
            witness.knows.perhaps.retain(|_| !has_no_state);
        }
        witness.knows.surely = witness.knows.saved.clone();
        for index in before.surely.difference(&witness.knows.surely).filter(|_| !has_lost_state) {
            match self.orders[*index].app.map(|app| &mut witness.apps[app]) {
                Some(seen) => (seen.drained, seen.forced) = (InForce::Perhaps, InForce::Perhaps),
                None => witness.paused = InForce::Perhaps,
            }
        }
    }

    /// A limit of G7: a drain ends some time after its server has gone.
    fn doubt_expired_orders(&mut self) {
        for app in 0..APPS {
            let mut is_gone = false;
            self.replicas.iter_mut().for_each(|it| is_gone |= std::mem::take(&mut it.witness.apps[app].was_gone));
            for order in self.orders.iter_mut().filter(|order| is_gone && order.app == Some(app)) {
                for word in [&mut order.holds, &mut order.forces].into_iter().filter(|word| **word == InForce::Yes) {
                    *word = InForce::Perhaps;
                }
            }
        }
    }

    pub fn after_hearing(&mut self, lb: Lb, peers: &[Lb]) {
        self.doubt_expired_orders();
        let before = self.witness(lb).knows.clone();
        let mut known = before.clone();
        for theirs in peers.iter().map(|peer| &self.witness(*peer).knows) {
            known.surely.extend(&theirs.surely);
            known.perhaps.extend(&theirs.perhaps);
        }
        let news: BTreeSet<usize> =
            known.surely.difference(&before.surely).chain(known.perhaps.difference(&before.perhaps)).copied().collect();
        for matter in news.iter().map(|index| self.orders[*index].app).collect::<BTreeSet<_>>() {
            let is_of_matter = |index: &&usize| self.orders[**index].app == matter;
            let sure: Vec<&Given> = known.surely.iter().filter(is_of_matter).map(|it| &self.orders[*it]).collect();
            let is_latest = |index: &&usize| !sure.iter().any(|later| later.follows.contains(index));
            let latest: Vec<usize> = known.perhaps.iter().filter(is_of_matter).filter(is_latest).copied().collect();
            let or_none = sure.is_empty().then_some(InForce::No);
            let holds = agreed(latest.iter().map(|index| self.orders[*index].holds).chain(or_none));
            let forces = agreed(latest.iter().map(|index| self.orders[*index].forces).chain(or_none));
            let heard: Vec<&Given> = news.iter().filter(is_of_matter).map(|index| &self.orders[*index]).collect();

            let had_yes = matter.is_some_and(|app| self.may_have_had_yes(app));
            let witness = &mut self.replicas[lb].witness;
            let Some(app) = matter else {
                let is_all_news = latest.iter().all(|index| !before.perhaps.contains(index));
                // A resume that comes late does not lift a later pause of this replica alone.
                let is_outdone = holds == InForce::No && heard.iter().any(|it| witness.paused_at >= Some(it.at));
                witness.paused =
                    if is_all_news && !is_outdone { holds } else { agreed([witness.paused, holds].into_iter()) };
                continue;
            };
            let yes_lasts = holds != InForce::No || !witness.is_ready(app);
            let hears_of_yes = holds != InForce::No && witness.is_newcomer && had_yes;
            let seen = &mut witness.apps[app];
            (seen.drained, seen.forced, seen.ever_handled) = (holds, forces, true);
            seen.has_heard_of_yes = hears_of_yes || (seen.has_heard_of_yes && yes_lasts);
            seen.promised &= heard.iter().all(|order| order.holds == InForce::Yes);
            // Nor does any order undo what a person has done here since it was first given.
            let mut later = heard.iter().filter(|order| seen.set_by_hand_at <= order.at).peekable();
            if later.peek().is_some() {
                (seen.taken_out, seen.can_be_set_back) = (None, false);
            }
            if seen.touched && forces == InForce::Yes && later.all(|order| order.may_be_repeated) {
                seen.forced = InForce::Perhaps;
            }
        }
        self.replicas[lb].witness.knows = known;
    }

    /// In a fleet, a drained server may stay in service so that an earlier drain can end.
    pub(super) fn may_await_turn(&self, lb: Lb, app: App) -> bool {
        let apps = &self.witness(lb).apps;
        self.replicas.len() > 1 && (0..APPS).any(|other| other != app && apps[other].drained != InForce::No)
    }

    /// Drains that are in force on all replicas, of apps that work.
    pub(super) fn standing_drains(&self) -> Vec<App> {
        let stands = |app: &App| {
            let on = |lb: Lb| self.witness(lb).apps[*app].drained == InForce::Yes && self.witness(lb).is_ready(*app);
            self.apps[*app].healthy && (0..self.replicas.len()).all(on)
        };
        (0..APPS).filter(stands).collect()
    }

    /// For a fleet at rest. If every replica can spare one of the drained servers, they agree on which.
    pub(super) fn judge_turns(&mut self) {
        let drains = self.standing_drains();
        let can_spare = |lb: Lb| {
            let witness = self.witness(lb);
            let is_plain = witness.apps.iter().all(|seen| !seen.touched && seen.drained != InForce::Perhaps);
            let stays = |app: &App| witness.is_ready(*app) && self.apps[*app].healthy;
            let is_in_line =
                |app: &App| self.any_server(lb, *app, Server::is_reachable) && !self.may_seem_withdrawn(lb, *app);
            let usable = (0..APPS).filter(stays).filter(is_in_line).count();
            is_plain
                && witness.paused == InForce::No
                && drains.iter().all(is_in_line)
                && usable > self.greatest_floor(lb)
        };
        let is_retired = |app: &App| {
            (0..self.replicas.len()).all(|lb| !self.any_server(lb, *app, |server| server.state != State::Maint))
        };
        if drains.iter().any(is_retired) || (0..self.replicas.len()).all(can_spare) {
            self.require(Rule::DrainsTakeTurns, drains.iter().any(is_retired), 0, None);
        }
    }
}
