//! A record as format 1 of the saved state has it. These fields never change; a new one needs a default.

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::idle::Quiet;
use super::life::{Aim, Life};
use super::listed::{Departure, Listed};
use super::promise::Promise;
use super::proof::Proof;
use super::record::{Place, Record, RecordId, StepUnderWay};
use crate::model::{Address, AdminSetting, Cause, DrainTerms, Ending, Label, Origin, Phase, ServerName, Time, Weight};

#[derive(Serialize, Deserialize)]
struct Stored {
    id: RecordId,
    server: Option<ServerName>,
    address: Option<Address>,
    presence: Presence,
    origin: Origin,
    /// While a step is under way, its aim and when it was sent.
    phase: Phase,
    since: Time,
    posture: AdminSetting,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pending: Option<Pending>,
    proof: StoredProof,
    #[serde(default)]
    notes: Notes,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Presence {
    Placed,
    Lost,
    Absent,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum StoredProof {
    None,
    Awaited,
    Given,
}

/// A step under way, with the phase that the server is still in.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Pending {
    from: AdminSetting,
    phase: Phase,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    since: Option<Time>,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

macro_rules! notes {
    ($($field:ident: $type:ty,)*) => {
        /// What only some servers have. Whatever is unset is left out.
        #[derive(Default, Serialize, Deserialize)]
        #[serde(default)]
        struct Notes { $(#[serde(skip_serializing_if = "is_default")] $field: $type,)* }
    };
}

notes! {
    endpoint: Option<Label>,
    host: Option<Label>,
    version: Option<Label>,
    source_weight: Option<Weight>,
    tuned_weight: Option<Weight>,
    cause: Option<Cause>,
    order: Option<Cause>,
    terms: Option<Box<DrainTerms>>,
    named: bool,
    before_manual: Option<AdminSetting>,
    departed: Option<Time>,
    worked_since: Time,
    unlisted_since: Option<Time>,
    drain_began: Option<Time>,
    ending: Option<Ending>,
    freeing: bool,
    muted: bool,
    put_back: bool,
    lapsed: bool,
    promise: Option<Promise>,
    in_service_since: Option<Time>,
    quiet: Option<Quiet>,
    withdrawn: bool,
    has_role: bool,
    from_dns: bool,
}

/// The first release did not note a yes, so any server that it has retired may have had one.
fn unwritten_promise(phase: Phase) -> Promise {
    if phase == Phase::Retired { Promise::Possible } else { Promise::None }
}

impl Serialize for Record {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Stored::of(self).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Record {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Stored::deserialize(deserializer).map(Stored::into_record)
    }
}

impl Stored {
    fn of(record: &Record) -> Self {
        let (life, aim) = (record.life, record.aim());
        let placing_from = record.place.is_being_placed().then_some(AdminSetting::MAINT);
        let from = record.step.map(|step| step.from).or(placing_from);
        let since = record.step.map_or(life.since(), |step| step.sent_at);
        let departure = record.listed.departure();
        let phase = aim.map_or(life.phase(), Aim::phase);
        let notes = Notes {
            endpoint: record.endpoint.clone(),
            host: record.host.clone(),
            version: record.version.clone(),
            source_weight: record.source_weight,
            tuned_weight: record.tuned_weight,
            cause: record.listed.cause(),
            order: record.order,
            terms: record.terms.clone(),
            named: record.is_under_command,
            before_manual: if let Life::Manual { before, .. } = life { before } else { None },
            departed: departure.map(|departure| departure.at),
            worked_since: departure.map(|departure| departure.worked_since).unwrap_or_default(),
            unlisted_since: record.listed.unlisted_since(),
            drain_began: life.drain_since().or((aim == Some(Aim::Draining)).then_some(since)),
            ending: match (aim, life) {
                (Some(Aim::Retired(ending)), _) | (_, Life::Retired { ending, .. }) => ending,
                _ => None,
            },
            freeing: record.place == Place::Freeing,
            muted: record.agent_check_disabled,
            put_back: life.is_put_back(),
            lapsed: record.proof.has_lapsed(),
            promise: Some(record.promise).filter(|promise| *promise != unwritten_promise(phase)),
            in_service_since: Some(record.in_service_since).filter(|at| life.is_serving() && *at != life.since()),
            quiet: record.quiet.as_deref().copied(),
            withdrawn: record.is_withdrawn,
            has_role: record.has_role,
            from_dns: record.is_from_dns,
        };
        Self {
            id: record.id,
            server: record.name.clone(),
            address: record.address,
            presence: match record.place {
                Place::Placed | Place::Freeing => Presence::Placed,
                Place::LostInReload | Place::Restoring => Presence::Lost,
                Place::Absent | Place::Placing => Presence::Absent,
            },
            origin: record.origin,
            phase,
            since,
            posture: record.setting,
            pending: from.map(|from| Pending { from, phase: life.phase(), since: Some(life.since()) }),
            proof: match record.proof {
                Proof::None | Proof::Lapsed | Proof::Renewing => StoredProof::None,
                Proof::Awaited => StoredProof::Awaited,
                Proof::Given => StoredProof::Given,
            },
            notes,
        }
    }

    fn into_record(self) -> Record {
        let (place, listed) = (self.place(), self.listed());
        let pending = self.pending.filter(|_| self.presence == Presence::Placed);
        let aim = pending.and_then(|pending| self.aim(pending));
        let life = match pending {
            Some(pending) if aim.is_some() => self.life(pending.phase, pending.since),
            _ => self.life(self.phase, self.pending.and_then(|pending| pending.since)),
        };
        Record {
            id: self.id,
            name: self.server,
            address: self.address,
            origin: self.origin,
            place,
            life,
            setting: self.posture,
            step: pending.map(|pending| StepUnderWay { from: pending.from, aim, sent_at: self.since }),
            proof: match self.proof {
                StoredProof::None if self.notes.lapsed => Proof::Lapsed,
                StoredProof::None => Proof::None,
                StoredProof::Awaited => Proof::Awaited,
                StoredProof::Given => Proof::Given,
            },
            promise: self.notes.promise.unwrap_or(unwritten_promise(self.phase)),
            in_service_since: self.notes.in_service_since.unwrap_or(life.since()),
            quiet: self.notes.quiet.map(Box::new),
            listed,
            endpoint: self.notes.endpoint,
            host: self.notes.host,
            version: self.notes.version,
            source_weight: self.notes.source_weight,
            tuned_weight: self.notes.tuned_weight,
            order: self.notes.order,
            terms: self.notes.terms,
            is_under_command: self.notes.named,
            agent_check_disabled: self.notes.muted,
            is_withdrawn: self.notes.withdrawn,
            has_role: self.notes.has_role,
            is_from_dns: self.notes.from_dns,
        }
    }

    fn place(&self) -> Place {
        match self.presence {
            Presence::Placed if self.notes.freeing => Place::Freeing,
            Presence::Placed => Place::Placed,
            Presence::Lost => Place::LostInReload.with_placing(self.pending.is_some()),
            Presence::Absent => Place::Absent.with_placing(self.pending.is_some()),
        }
    }

    fn listed(&self) -> Listed {
        let Notes { cause, unlisted_since, departed, worked_since, .. } = self.notes;
        match cause {
            None => Listed::Ready,
            Some(Cause::Unready) => Listed::Unready,
            Some(cause) => {
                Listed::Left { cause, unlisted_since, departure: departed.map(|at| Departure { at, worked_since }) }
            }
        }
    }

    fn aim(&self, pending: Pending) -> Option<Aim> {
        // Releases that did not note `since` here also showed a server as `joining` while they restored it after a
        // reload, and as `manual` just after a person's command. It was in its own phase all the while.
        let was_only_shown_so = pending.since.is_none()
            && (pending.phase == Phase::Manual || (pending.phase == Phase::Joining && self.phase == Phase::Draining));
        if pending.phase == self.phase || was_only_shown_so {
            return None;
        }
        match self.phase {
            Phase::Joining => Some(Aim::Joining),
            Phase::Standby => Some(Aim::Standby),
            Phase::Serving => Some(Aim::Serving),
            Phase::Held => Some(Aim::Held),
            Phase::Draining => Some(Aim::Draining),
            Phase::Retired => Some(Aim::Retired(self.notes.ending)),
            Phase::Manual => None,
        }
    }

    fn life(&self, phase: Phase, since: Option<Time>) -> Life {
        let Notes { drain_began, ending, before_manual, put_back, .. } = self.notes;
        let since = since.unwrap_or(self.since);
        match phase {
            Phase::Joining => Life::Joining { since },
            Phase::Standby => Life::Standby { since },
            Phase::Serving if put_back => Life::PutBack { since, drain_since: drain_began.unwrap_or(since) },
            Phase::Serving => Life::Serving { since },
            Phase::Held => Life::Held { since },
            Phase::Draining => Life::Draining { since: drain_began.unwrap_or(since) },
            Phase::Retired => Life::Retired { since, drain_since: drain_began, ending },
            Phase::Manual => Life::Manual { since, before: before_manual },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_state_comes_back_as_it_was_saved_with_any_step_and_in_any_place() {
        let (since, earlier) = (Time(20), Time(10));
        let lives = [
            Life::Joining { since },
            Life::Standby { since },
            Life::Serving { since },
            Life::Held { since },
            Life::Draining { since },
            Life::PutBack { since, drain_since: earlier },
            Life::Retired { since, drain_since: Some(earlier), ending: Some(Ending::Idle) },
            Life::Manual { since, before: Some(AdminSetting::DRAIN) },
        ];
        let aims =
            [Aim::Joining, Aim::Standby, Aim::Serving, Aim::Held, Aim::Draining, Aim::Retired(Some(Ending::Dead))];
        let places =
            [Place::Absent, Place::Placing, Place::Placed, Place::Freeing, Place::LostInReload, Place::Restoring];
        for life in lives {
            let plain = Record { life, place: Place::Placed, ..Record::new(RecordId(1), None, since) };
            let aims = aims.into_iter().filter(|aim| aim.phase() != life.phase()).map(Some).chain([None]);
            let steps = aims.map(|aim| StepUnderWay { from: AdminSetting::WEIGHTLESS, aim, sent_at: Time(30) });
            let moving = steps.map(|step| Record { step: Some(step), ..plain.clone() });
            let promised = [Promise::Possible, Promise::Given].map(|promise| Record { promise, ..plain.clone() });
            for record in moving.chain(places.map(|place| Record { place, ..plain.clone() })).chain(promised) {
                let line = serde_json::to_string(&record).unwrap();
                assert_eq!(serde_json::from_str::<Record>(&line).unwrap(), record, "{line}");
            }
        }
    }
}
