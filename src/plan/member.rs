//! The working copy of a backend that the planner's stages pass along.

use super::memory::{Presence, Proof, Record};
use super::{Facts, Reason, Warning};
use crate::model::{Action, Admin, AdminSetting, Cause, Check, Counters, Endpoint, Health, Phase, Server};

/// What is wanted of a server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Intent {
    /// It is not the agent's to move, or the source has yet to answer.
    LeaveAlone,
    Serve,
    /// Be proven, and wait for its version to go live.
    StandBy,
    Leave(Cause),
}

#[derive(Debug)]
pub(super) struct Member<'a> {
    pub record: Record,
    pub server: Option<&'a Server>,
    pub endpoint: Option<&'a Endpoint>,
    /// Neither ignored, nor a `backup` that no person has named.
    pub managed: bool,
    pub intent: Intent,
    /// It is of the live version, as all are outside a rollout.
    pub live: bool,
    /// It counts toward the floor.
    pub counted: bool,
    /// Its requests and errors since the last look.
    pub traffic: Counters,
    /// The phase that HAProxy shows it in, before this plan's steps.
    pub shown: Phase,
    pub target: AdminSetting,
    /// A step that puts it into HAProxy or removes it.
    pub placement: Option<Action>,
    pub reason: Reason,
}

impl<'a> Member<'a> {
    pub fn new(record: Record, server: Option<&'a Server>, managed: bool) -> Self {
        Self {
            server,
            endpoint: None,
            managed,
            intent: Intent::LeaveAlone,
            live: true,
            counted: false,
            traffic: Counters::default(),
            shown: record.pending.map_or(record.phase, |pending| pending.phase),
            target: record.setting,
            placement: None,
            reason: Reason::NotActing,
            record,
        }
    }

    pub fn phase(&self) -> Phase {
        self.record.phase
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
            Some(server) if server.setting.admin == Admin::Maint => self.record.proof == Proof::Given,
            Some(server) => server.health == Health::Up && server.imposed == Admin::Ready,
            None => self.record.presence == Presence::Lost && self.record.proof == Proof::Given,
        }
    }

    pub fn works(&self) -> bool {
        self.record.proof == Proof::Given && self.seems_alive()
    }

    /// It is unproven, and marking it DOWN would drive its sticky clients away. Its next check tells just as well.
    pub fn awaits_check_with_clients(&self) -> bool {
        matches!(self.phase(), Phase::Draining | Phase::Standby)
            && self.record.proof != Proof::Given
            && self.is_checked_and_up()
    }

    pub fn is_checked_and_up(&self) -> bool {
        self.server
            .is_some_and(|server| server.check != Check::Absent && server.health == Health::Up && !server.in_maint())
    }

    /// The source lists it as ready, and no person has taken it out.
    pub fn is_wanted_in(&self) -> bool {
        matches!(self.intent, Intent::Serve | Intent::StandBy)
    }

    pub fn cause(&self) -> Option<Cause> {
        match self.intent {
            Intent::Leave(cause) => Some(cause),
            _ => None,
        }
    }

    pub fn is_overdue(&self, facts: &Facts<'_>) -> bool {
        self.phase() == Phase::Joining && facts.now.since(self.record.since) >= facts.policy.join_timeout
    }

    pub fn set(&mut self, phase: Phase, target: AdminSetting, reason: Reason, facts: &Facts<'_>) {
        self.record.enter(phase, facts.now);
        (self.target, self.reason) = (target, reason);
    }
}

#[derive(Debug, Default)]
pub(super) struct Roster<'a> {
    /// Sorted by record id.
    pub members: Vec<Member<'a>>,
    pub free_slots: Vec<&'a Server>,
    pub warnings: Vec<Warning>,
}

impl Roster<'_> {
    /// The records that still have a use.
    pub fn into_records(self, facts: &Facts<'_>) -> Vec<Record> {
        let answered = !matches!(facts.wanted, super::Wanted::Unknown);
        let of_use = |member: &Member<'_>| {
            let record = &member.record;
            member.server.is_some()
                || member.endpoint.is_some()
                || !answered
                || record.presence == Presence::Lost
                || record.pending.is_some()
                || record.notes.order.is_some()
                || record.notes.departed.is_some()
        };
        // Collecting would keep the members' larger allocation.
        let mut records: Vec<Record> = Vec::with_capacity(self.members.len());
        records.extend(self.members.into_iter().filter(of_use).map(|member| member.record));
        records
    }
}
