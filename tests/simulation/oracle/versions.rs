//! Which version is live.
//!
//! That is a decision and no fact of the world, so the oracle reads it where the agent saves it before it acts. Each
//! switch is judged by the world's truth, and the agent is then held to its decision as strictly as under `rolling`.

use std::collections::BTreeMap;

use drainward::internals::model::{Address, Label, RolloutState, Stage};
use serde::Deserialize;

use super::Rule;
use super::witness::InForce;
use crate::haproxy::Server;
use crate::story::*;
use crate::world::World;

/// What an app's version means for it. Under `rolling` every app is live.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Role {
    #[default]
    Live,
    Canary,
    Standby,
    /// It has been superseded or rolled back.
    Out,
    /// The agent has not decided yet, or could not save its decision.
    Unknown,
}

/// What the saved state says of versions.
#[derive(Clone, Debug, Default)]
pub struct Decisions {
    head: Head,
    records: BTreeMap<u64, Record>,
}

#[derive(Deserialize)]
struct Line {
    backend: Option<Difference>,
}

#[derive(Deserialize)]
struct Difference {
    head: Head,
    #[serde(default)]
    records: Vec<Record>,
    #[serde(default)]
    forget: Vec<u64>,
}

#[derive(Clone, Debug, Default, Deserialize)]
struct Head {
    rollout: Option<RolloutState>,
    #[serde(default)]
    renamed: Vec<(Label, Label)>,
}

#[derive(Clone, Debug, Deserialize)]
struct Record {
    id: u64,
    address: Option<Address>,
    notes: Notes,
}

#[derive(Clone, Debug, Deserialize)]
struct Notes {
    version: Option<Label>,
}

impl Decisions {
    fn read(&mut self, lines: &[u8]) {
        for line in serde_json::Deserializer::from_slice(lines).into_iter::<Line>() {
            let Some(difference) = line.unwrap().backend else { continue };
            self.head = difference.head;
            self.records.extend(difference.records.into_iter().map(|record| (record.id, record)));
            self.records.retain(|id, _| !difference.forget.contains(id));
        }
    }

    pub(super) fn standing(&self) -> Option<&RolloutState> {
        self.head.rollout.as_ref()
    }
}

impl World {
    /// The agent has appended these lines to its state, or replaced it with them.
    pub fn after_save(&mut self, lb: Lb, lines: &[u8], is_whole: bool) {
        if self.setup.strategy == Strategy::Rolling {
            return;
        }
        let decisions = &mut self.replicas[lb].witness.decisions;
        let live_before = decisions.standing().map(|standing| standing.live.clone());
        if is_whole {
            *decisions = Decisions::default();
        }
        decisions.read(lines);
        self.assign_roles(lb);

        let trial = self.witness(lb).decisions.standing().and_then(|standing| standing.trial.as_ref());
        let switch = trial.filter(|trial| trial.stage == Stage::Verifying && Some(&trial.old) == live_before.as_ref());
        if let Some(old) = switch.map(|trial| trial.old.clone()) {
            self.judge_switch(lb, &old);
        }
    }

    /// A limit of G8. Even a command that changes no verdict ends the yes of the servers that it asks for.
    pub fn before_steering(&mut self, order: Event) {
        let (Event::Promote(lb) | Event::RollBack(lb)) = order else { return };
        let lb = lb % self.replicas.len();
        for app in 0..APPS {
            let is_ready = self.witness(lb).is_ready(app);
            let seen = &mut self.replicas[lb].witness.apps[app];
            seen.promised &= !is_ready || seen.drained == InForce::Yes;
        }
        for peer in 0..self.replicas.len() {
            self.replicas[peer].witness.may_be_steered = true;
            if !self.knows_live_version(peer) {
                self.assign_roles(peer);
            }
        }
    }

    /// The saved state no longer tells what the agent goes by.
    pub fn lose_sight_of_versions(&mut self, lb: Lb) {
        if self.setup.strategy != Strategy::Rolling {
            self.replicas[lb].witness.decisions = Decisions::default();
            self.assign_roles(lb);
        }
    }

    pub(super) fn knows_live_version(&self, lb: Lb) -> bool {
        self.setup.strategy == Strategy::Rolling || self.witness(lb).decisions.standing().is_some()
    }

    /// The source's word where it gives one, and else the agent's.
    pub(super) fn version_of(&self, lb: Lb, app: App) -> Option<Label> {
        let decisions = &self.witness(lb).decisions;
        let Some(listed) = self.witness(lb).entry(app).and_then(|entry| entry.version) else {
            let is_of_app = |record: &&Record| record.address.is_some_and(|at| at.socket() == address(app));
            return decisions.records.values().find(is_of_app)?.notes.version.clone();
        };
        let listed = Label::from(self.setup.version_name(listed));
        let renaming = decisions.head.renamed.iter().find(|(former, _)| *former == listed);
        Some(renaming.map_or(listed, |(_, present)| present.clone()))
    }

    /// A limit of G2: an automatic rollback does not wait for the version's sessions.
    pub(super) fn is_moved_back(&self, lb: Lb, app: App) -> bool {
        let Some(standing) = self.witness(lb).decisions.standing() else {
            return self.witness(lb).apps[app].is_moved_back;
        };
        let automatic =
            standing.verdict.as_ref().filter(|verdict| !verdict.promoted && !verdict.why.as_str().starts_with('`'));
        automatic.is_some_and(|verdict| self.version_of(lb, app).as_ref() == Some(&verdict.version))
    }

    fn role_of(&self, lb: Lb, app: App) -> Role {
        let Some(standing) = self.witness(lb).decisions.standing() else { return Role::Unknown };
        let Some(version) = self.version_of(lb, app) else { return Role::Live };
        let trial = standing.trial.as_ref();
        if version == standing.live {
            Role::Live
        } else if standing.superseded.contains(&version) || standing.rolled_back.as_ref() == Some(&version) {
            Role::Out
        } else if trial.is_some_and(|trial| trial.new == version && matches!(trial.stage, Stage::Step(_))) {
            Role::Canary
        } else {
            Role::Standby
        }
    }

    fn assign_roles(&mut self, lb: Lb) {
        for app in 0..APPS {
            let (role, is_moved_back) = (self.role_of(lb, app), self.is_moved_back(lb, app));
            let is_ready = self.witness(lb).is_ready(app);
            let standing = self.witness(lb).decisions.standing();
            let verdict = standing.and_then(|standing| standing.verdict.as_ref());
            // Two limits of G8: a person's verdict brings a server back with its version, and so does a lost state.
            let is_by_person = verdict.is_some_and(|it| it.why.as_str().starts_with('`'));
            let may_be_by_person = standing.is_none() && self.witness(lb).may_be_steered;
            let may_return = is_by_person || may_be_by_person || self.witness(lb).had_amnesia;
            let rolled_back = standing.and_then(|standing| standing.rolled_back.clone());
            let is_rolled_back_now =
                self.witness(lb).looked && rolled_back.is_some() && rolled_back == self.version_of(lb, app);
            let seen = &mut self.replicas[lb].witness.apps[app];
            // A limit of G4: it has left a version that the same pass finds to be no longer live.
            if let Some(departure) = seen.departure.as_mut().filter(|_| seen.has_just_left && is_rolled_back_now) {
                departure.serving_since = None;
            }
            if is_ready && role != Role::Out && seen.drained != InForce::Yes && may_return {
                seen.promised = false;
            }
            (seen.role, seen.is_moved_back) = (role, is_moved_back);
        }
    }

    fn judge_switch(&mut self, lb: Lb, old: &Label) {
        let witness = self.witness(lb);
        let old_one_works = |app: App| {
            let seen = witness.apps[app];
            let works = self.any_server(lb, app, Server::takes_newcomers) && self.apps[app].healthy && seen.proven;
            works && !seen.was_in_unproven && self.version_of(lb, app).as_ref() == Some(old)
        };
        if (0..APPS).any(old_one_works) {
            let is_proven = |app: &App| self.is_live(lb, *app) && witness.is_ready(*app) && witness.apps[*app].proven;
            let proven = (0..APPS).filter(is_proven).count();
            self.require(Rule::SwitchMeetsFloor, proven >= self.setup.floor_for(self.wanted(lb)), lb, None);
        }
    }

    pub(super) fn is_live(&self, lb: Lb, app: App) -> bool {
        self.witness(lb).apps[app].role == Role::Live
    }
}
