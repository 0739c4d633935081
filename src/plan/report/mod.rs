//! What a pass has found, for the status, `wait`, peers and the reload files; and when to look again.

mod blockers;
mod drain;
pub mod pace;
pub mod server;
mod warnings;

use std::collections::BTreeMap;

use pace::{Motion, Pace};
use server::ServerReport;

use crate::model::{Address, Capacity, LastOrder, Mode, Phase, Probe, ServerName, Time};
use crate::plan::backend::rollout::RolloutReport;
use crate::plan::backend::roster::Roster;
use crate::plan::facts::Facts;
use crate::plan::server::checks;
use crate::plan::server::member::Member;
use crate::plan::server::record::RecordId;
use crate::plan::warning::Warning;

#[derive(Clone, Debug)]
pub struct Report {
    pub mode: Mode,
    pub paused: bool,
    pub answered: bool,
    pub capacity: Capacity,
    /// Sorted by record id.
    pub servers: Vec<ServerReport>,
    pub free_slots: Vec<ServerName>,
    pub warnings: Vec<Warning>,
    pub rollout: Option<RolloutReport>,
    /// Every server that should be in HAProxy is there, and has been checked, unless it is still joining.
    pub settled: bool,
    has_joining: bool,
    /// The checks that the agent has to run itself.
    pub probes: BTreeMap<Address, Probe>,
    /// The ids of the servers whose rows of `show stat` the next pass needs.
    pub watch: Vec<u32>,
    pub pace: Pace,
    pub motion: Motion,
    pub wake_at: Time,
    /// When the longest drain under way began. A retired server's lasts until its last connection has ended.
    pub oldest_drain: Option<Time>,
    /// The time has come to close some server's connections, if it has any.
    pub is_closing: bool,
    pub last_order: Option<Box<LastOrder>>,
}

impl Report {
    pub(super) fn of(facts: &Facts<'_>, roster: &Roster<'_>, capacity: Capacity) -> Self {
        let Roster { state, members, .. } = roster;
        let is_in_trial = state.rollout.as_ref().is_some_and(|rollout| rollout.trial.is_some());
        let awaits_peers = state.first_fill && !facts.peers.are_known();
        let mut report = Self {
            mode: roster.mode,
            paused: state.paused,
            answered: facts.has_answer(),
            capacity,
            servers: Vec::with_capacity(members.len()),
            free_slots: roster.free_slots.iter().map(|slot| slot.name.clone()).collect(),
            warnings: warnings::of(facts, roster),
            rollout: RolloutReport::of(state, members, facts),
            settled: facts.has_answer() && !awaits_peers,
            has_joining: false,
            probes: BTreeMap::new(),
            watch: Vec::new(),
            pace: if is_in_trial || awaits_peers { Pace::Watch } else { Pace::Rest },
            motion: if is_in_trial { Motion::Moving } else { Motion::Rest },
            wake_at: Time::NEVER,
            oldest_drain: None,
            is_closing: false,
            last_order: state.last_order.clone(),
        };
        let blockers = blockers::of(facts, roster, capacity, report.rollout.as_ref());
        report.warnings.extend(blockers.into_iter().map(Warning::Blocked));
        for member in members {
            report.add(member, is_in_trial, facts);
        }
        report
    }

    fn add(&mut self, member: &Member<'_>, is_in_trial: bool, facts: &Facts<'_>) {
        if server::is_shown(member) {
            let shown = ServerReport::of(member, self.paused, facts);
            if shown.phase == Phase::Draining || (shown.phase == Phase::Retired && member.vitals.has_connections()) {
                let since = member.life().drain_since().unwrap_or(shown.since);
                self.oldest_drain = Some(self.oldest_drain.map_or(since, |oldest| oldest.min(since)));
            }
            // An old worker may still have a server that the current one lacks.
            let may_have_connections = member.vitals.has_connections() || member.server.is_none();
            self.is_closing |= may_have_connections && shown.closing(facts.now).is_some();
            self.servers.push(shown);
        }
        let awaits_check = member.phase() == Phase::Draining && !member.record.is_proven();
        self.settled &= member.record.is_settled() && !awaits_check;
        self.has_joining |= member.phase() == Phase::Joining;
        self.pace = self.pace.min(pace::of(member, facts));
        self.motion = self.motion.max(pace::motion(member, facts));
        self.wake_at = self.wake_at.min(pace::wake_at(member, facts));
        let Some(server) = member.server else { return };
        if is_in_trial || pace::is_watched(member) {
            self.watch.push(server.id);
        }
        if let Some((address, probe)) = server.address.zip(checks::probe_for(member, facts)) {
            self.probes.insert(address, probe.clone());
        }
    }

    /// The source has answered, and no person has paused the backend.
    pub fn is_acting(&self) -> bool {
        self.answered && !self.paused
    }

    pub fn is_filled(&self) -> bool {
        self.settled && !self.has_joining
    }

    pub fn server(&self, record: RecordId) -> Option<&ServerReport> {
        self.servers.get(self.servers.binary_search_by_key(&record, |server| server.record).ok()?)
    }

    /// Whether the floor is met without `servers`; if not, how many proven ones would be left.
    pub fn can_spare(&self, servers: &[&ServerReport]) -> Result<(), usize> {
        // One that waits its turn has been admitted already.
        let lost = servers.iter().filter(|server| server.counted && !server.drained).count();
        let left = self.capacity.proven.saturating_sub(lost);
        if lost == 0 || left >= self.capacity.floor { Ok(()) } else { Err(left) }
    }
}
