//! One server, as HAProxy shows it.

use std::time::Duration;

use super::drain::DrainReport;
use crate::model::{
    Address, Admin, AdminSetting, BackendName, Destination, Health, Keep, Label, Origin, Phase, Server, ServerKey,
    ServerName, Time,
};
use crate::plan::facts::Facts;
use crate::plan::reason::{Reason, Wait};
use crate::plan::server::deadline::Closing;
use crate::plan::server::member::Member;
use crate::plan::server::promise::Promise;
use crate::plan::server::record::{Place, RecordId};

#[derive(Clone, Debug)]
pub struct ServerReport {
    pub record: RecordId,
    /// Absent while HAProxy does not have it.
    pub name: Option<ServerName>,
    pub address: Option<Address>,
    pub destination: Destination,
    pub phase: Phase,
    pub since: Time,
    pub reason: Reason,
    /// No step is under way.
    pub settled: bool,
    pub managed: bool,
    pub ignored: bool,
    /// A person has drained it.
    pub drained: bool,
    pub drain: Option<Box<DrainReport>>,
    /// A person or its agent check has set it in HAProxy.
    pub is_set_by_others: bool,
    pub promise: Promise,
    /// The source lists it as ready, and nobody has taken it out.
    pub wanted_in: bool,
    pub up: bool,
    /// It serves or is on standby, and its check passes or tells a role.
    pub proven: bool,
    /// It has no check, and no address that the agent could connect to.
    pub is_unprovable: bool,
    /// It counts toward the floor.
    pub counted: bool,
    pub weight: u16,
    /// As last seen.
    pub connections: Option<u64>,
    /// It is in `maint`, and has been seen there without a connection.
    pub emptied: bool,
    /// Absent while it takes new clients, or may have a connection.
    pub idle: Option<Duration>,
    pub endpoint: Option<Label>,
    pub host: Option<Label>,
    pub declared_by_host: bool,
    pub version: Option<Label>,
    /// How it should come out of a reload, if that is the agent's business.
    pub keep: Option<(Origin, Keep)>,
}

impl ServerReport {
    /// `web/s4 (10.0.0.1:8080)`
    pub fn shown_in(&self, backend: &BackendName) -> String {
        match (&self.name, self.address) {
            (Some(name), Some(address)) if *name != Server::added_name(address) => {
                format!("{backend}/{name} ({address})")
            }
            (Some(name), _) => format!("{backend}/{name}"),
            (None, address) => format!("{backend}/{}", address.map_or("?".into(), |address| address.to_string())),
        }
    }

    /// Two HAProxies may resolve a host name differently, but they declare its server alike.
    pub fn key(&self) -> Option<ServerKey> {
        match (&self.name, self.address) {
            (Some(name), address) if address.is_none() || self.declared_by_host => Some(ServerKey::Name(name.clone())),
            (_, address) => address.map(ServerKey::Address),
        }
    }

    /// Its reason, with how far its drain has got.
    pub fn explained(&self, now: Time) -> String {
        let remarks = self.drain.iter().flat_map(|drain| drain.remarks(self.connections > Some(0), now));
        remarks.fold(self.reason.to_string(), |text, remark| format!("{text}; {remark}"))
    }

    /// The window for closing its connections, once that has begun.
    pub fn closing(&self, now: Time) -> Option<Closing> {
        self.drain.as_ref()?.closing.filter(|closing| closing.from <= now)
    }

    /// A person has set a deadline, and whatever could be closed has had its turn.
    pub fn is_past_deadline(&self, now: Time) -> bool {
        let has_deadline = self.drain.as_ref().and_then(|drain| drain.terms.as_ref()?.deadline).is_some();
        has_deadline && self.closing(now).is_some_and(|closing| closing.until <= now)
    }

    /// It is leaving already, and the floor keeps it from being retired.
    pub fn is_kept_by_floor(&self) -> bool {
        self.phase == Phase::Held || matches!(self.reason, Reason::Draining { waiting_for: Wait::Floor(_), .. })
    }

    /// It could have a yes, and has had none from this agent.
    pub fn awaits_promise(&self) -> bool {
        let is_out = self.phase == Phase::Retired && self.settled && !self.wanted_in;
        is_out && self.managed && self.promise != Promise::Given && !matches!(self.reason, Reason::Follows(..))
    }

    pub(super) fn of(member: &Member<'_>, paused: bool, facts: &Facts<'_>) -> Self {
        let (record, vitals, since) = (&member.record, &member.vitals, member.life().since());
        let (phase, reason) = phase_by_tracking(member).unwrap_or_else(|| (own_phase(member), reason(member, paused)));
        let emptied = vitals.emptied || (record.place.is_absent() && member.server.is_none());
        let idle = vitals.idle_in_all_workers(since, facts.now);
        let resolved = member.server.filter(|server| !server.is_unresolved());
        Self {
            record: record.id,
            name: member.server.map(|server| server.name.clone()),
            address: record.address,
            destination: resolved.map_or(Destination::new(record.address, None), Server::destination),
            is_unprovable: member.server.is_some_and(|server| server.is_unchecked() && server.address.is_none()),
            phase,
            since,
            reason,
            settled: record.is_settled(),
            managed: member.managed,
            ignored: member.server.is_some_and(|server| facts.ignores(server)),
            drained: record.order.is_some(),
            drain: DrainReport::of(member, paused, facts),
            is_set_by_others: member.phase() == Phase::Manual,
            promise: record.promise,
            wanted_in: member.is_wanted_in(),
            up: member.server.is_some_and(|server| server.health != Health::Down),
            proven: matches!(phase, Phase::Serving | Phase::Standby)
                && !member.life().is_put_back()
                && record.is_settled()
                && (member.works() || member.lacks_role(facts)),
            counted: member.counted,
            weight: member.server.map_or(0, |server| server.setting.weight),
            connections: vitals.connections,
            emptied,
            idle: if emptied && phase == Phase::Retired { Some(Duration::MAX) } else { idle },
            endpoint: record.endpoint.clone(),
            host: record.host.clone(),
            declared_by_host: member.server.is_some_and(|server| server.host.is_some() && !server.filled_by_dns),
            version: record.version.clone(),
            keep: keep(member).map(|keep| (record.origin, keep)),
        }
    }
}

/// Whatever HAProxy has or is about to have, and endpoints that are being kept out.
pub fn is_shown(member: &Member<'_>) -> bool {
    let record = &member.record;
    let is_kept_out = member.endpoint.is_some() && (record.listed.is_ready() || record.promise.binds());
    !record.place.is_absent() || member.server.is_some() || is_kept_out || record.order.is_some()
}

/// An app that has taken itself out is left alone as if a person had, but it is leaving.
fn own_phase(member: &Member<'_>) -> Phase {
    if member.phase() == Phase::Manual && member.record.is_withdrawn { Phase::Draining } else { member.phase() }
}

/// A server in service is out all the same while the one that it tracks is.
fn phase_by_tracking(member: &Member<'_>) -> Option<(Phase, Reason)> {
    let server = member.server.filter(|_| member.phase().takes_new_clients())?;
    let phase = match server.imposed {
        Admin::Ready => return None,
        Admin::Drain => Phase::Draining,
        Admin::Maint => Phase::Retired,
    };
    let (backend, tracked) = server.tracks.clone()?;
    Some((phase, Reason::Follows(backend, tracked)))
}

fn reason(member: &Member<'_>, paused: bool) -> Reason {
    match (&member.vitals.refusal, &member.reason) {
        (Some(refusal), _) => Reason::Refused(refusal.why.clone()),
        (None, Reason::NotActing) if paused => Reason::Paused,
        (None, reason) => reason.clone(),
    }
}

fn keep(member: &Member<'_>) -> Option<Keep> {
    let record = &member.record;
    let shares_name = member.server.is_some_and(|server| server.shares_name);
    let is_someone_elses = !member.managed && record.origin == Origin::Added;
    if record.place.is_absent() || record.place == Place::Freeing || shares_name || is_someone_elses {
        return None;
    }
    // What HAProxy takes for UP now, with the agent's leave, it may take for UP after a reload.
    let is_accepted = |server: &Server| server.health != Health::Down && member.next_phase() != Phase::Joining;
    // Nobody would bring a slot that is left alone back from `maint`.
    let is_slot_left_alone = !member.managed && record.origin == Origin::Slot;
    // As `add server` leaves it, with a weight, it would come out of a slow reload looking like a person's.
    let is_just_added = member.phase() == Phase::Joining && record.setting.admin == Admin::Maint && record.is_ours();
    Some(Keep {
        setting: if is_just_added { AdminSetting::MAINT } else { record.setting },
        up: record.is_proven() || member.server.is_some_and(is_accepted) || is_slot_left_alone,
        is_moved_by_agent: member.managed && member.phase() != Phase::Manual,
    })
}
