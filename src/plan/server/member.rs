//! One server during one plan: its record, what HAProxy and the source say of it, and what is decided for it.

use super::life::{Aim, Life};
use super::observe;
use super::proof::Proof;
use super::record::{Entry, Record};
use super::vitals::Vitals;
use crate::model::{Action, Admin, AdminSetting, Cause, Check, DrainChecks, Endpoint, Health, Phase, Server};
use crate::plan::facts::Facts;
use crate::plan::reason::Reason;

/// What the source, the people in charge and the rollout want of a server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Intent {
    /// It is not the agent's to move, or the source has yet to answer.
    LeaveAlone,
    Serve,
    /// Be proven, and wait for its version to go live.
    StandBy,
    Leave(Cause),
}

#[derive(Debug)]
pub struct Member<'a> {
    pub record: &'a mut Record,
    pub vitals: &'a mut Vitals,
    pub server: Option<&'a Server>,
    pub endpoint: Option<&'a Endpoint>,
    pub managed: bool,
    pub intent: Intent,
    /// It is of the live version, as all are outside a rollout.
    pub live: bool,
    /// It counts toward the floor.
    pub counted: bool,
    /// Its version was put aside, and it is being proven again for a takeover.
    pub is_recalled: bool,
    /// The agent's latest probe may have reached the process that had its address before.
    pub has_outdated_probe: bool,
    /// This plan is the first to learn of its departure.
    pub has_just_left: bool,
    /// The agent's probe stands in for HAProxy's check, and has failed.
    pub(super) fails_probe: bool,

    /// Absent if it stays in its state.
    pub aim: Option<Aim>,
    pub target: AdminSetting,
    /// A step that puts it into HAProxy or removes it.
    pub placement: Option<Box<Action>>,
    pub reason: Reason,
}

impl<'a> Member<'a> {
    pub fn new(
        Entry { record, vitals }: &'a mut Entry,
        server: Option<&'a Server>,
        endpoint: Option<&'a Endpoint>,
        facts: &Facts<'_>,
    ) -> Self {
        Self {
            managed: server.is_none_or(|server| observe::is_managed(record, server, facts)),
            intent: Intent::LeaveAlone,
            live: true,
            counted: false,
            is_recalled: false,
            has_outdated_probe: false,
            has_just_left: false,
            fails_probe: facts.policy.drain_checks == DrainChecks::Connect
                && server.is_some_and(|server| server.check == Check::Off && facts.probe_of(server) == Some(false)),
            aim: record.aim(),
            target: record.setting,
            placement: None,
            reason: Reason::NotActing,
            record,
            vitals,
            server,
            endpoint,
        }
    }

    pub fn life(&self) -> Life {
        self.record.life
    }

    pub fn phase(&self) -> Phase {
        self.record.phase()
    }

    /// The phase that it will be in once its step is made.
    pub fn next_phase(&self) -> Phase {
        self.aim.map_or(self.phase(), Aim::phase)
    }

    pub fn is_backup(&self) -> bool {
        self.server.is_some_and(|server| server.backup)
    }

    /// HAProxy's own settings give it new clients, if it is UP.
    pub fn in_service(&self) -> bool {
        self.server.is_some_and(|server| server.setting.in_service())
    }

    /// It would take new clients if it were in service, as far as anything shows.
    pub fn seems_alive(&self) -> bool {
        match self.server {
            Some(server) if server.setting.admin == Admin::Maint => self.record.is_proven(),
            Some(server) => server.health == Health::Up && server.imposed == Admin::Ready && !self.fails_probe,
            None => self.record.place.is_lost() && self.record.is_proven(),
        }
    }

    pub fn works(&self) -> bool {
        self.record.is_proven() && self.seems_alive()
    }

    pub fn takes_clients(&self) -> bool {
        self.in_service() && self.seems_alive()
    }

    pub fn is_ramping(&self) -> bool {
        self.server.is_some_and(|server| server.is_ramping)
    }

    /// Its sticky clients reach it, and it can be proven without sending them away.
    pub fn can_await_proof(&self) -> bool {
        let Some(server) = self.server.filter(|server| !server.in_maint()) else { return false };
        server.health != Health::Down && (server.check != Check::Absent || self.phase() == Phase::Draining)
    }

    /// Its check tells a role, which it does not have now. HAProxy sends it nothing until it has.
    pub fn lacks_role(&self, facts: &Facts<'_>) -> bool {
        let is_down = |server: &Server| {
            server.health == Health::Down
                && !server.in_maint()
                && (server.check == Check::On || server.tracks.is_some())
        };
        facts.policy.checks_roles() && self.record.proof == Proof::Awaited && self.server.is_some_and(is_down)
    }

    /// The source lists it as ready, and no person has taken it out.
    pub fn is_wanted_in(&self) -> bool {
        matches!(self.intent, Intent::Serve | Intent::StandBy) || self.is_recalled
    }

    /// Why it is leaving, if it is.
    pub fn cause(&self) -> Option<Cause> {
        match self.intent {
            Intent::Leave(cause) => Some(cause),
            Intent::LeaveAlone | Intent::Serve | Intent::StandBy => None,
        }
    }

    pub fn is_overdue(&self, facts: &Facts<'_>) -> bool {
        let since = match self.life() {
            Life::Joining { since } => Some(since).filter(|_| self.next_phase() == Phase::Joining),
            _ => self.vitals.unproven_since,
        };
        since.is_some_and(|since| facts.now.since(since) >= facts.policy.join_timeout)
    }
}
