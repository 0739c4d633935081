//! What is remembered of one server, across passes and across restarts of the agent.

use serde::{Deserialize, Serialize};

use super::idle::Quiet;
use super::life::{self, Aim, Event, Life};
use super::listed::Listed;
use super::promise::Promise;
use super::proof::Proof;
use super::vitals::Vitals;
use crate::model::{
    Address, Admin, AdminSetting, Cause, DrainTerms, Label, Origin, Phase, ServerName, Time, Turn, Weight,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct RecordId(pub(in crate::plan) u64);

impl RecordId {
    /// For a step on a server that has no record.
    pub(in crate::plan) const NONE: Self = Self(0);
}

/// One server, or one endpoint that has none.
#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Record {
    pub id: RecordId,
    /// Its name in HAProxy; if it is not there, the name that it had or is being given.
    pub name: Option<ServerName>,
    pub address: Option<Address>,
    pub origin: Origin,
    pub place: Place,
    pub(super) life: Life,
    /// What the agent has set or is setting; if a person has changed the server, what they set.
    pub setting: AdminSetting,
    /// Present while HAProxy has the server, and shows something else than `setting`.
    pub step: Option<StepUnderWay>,
    pub proof: Proof,
    pub promise: Promise,
    /// When it last entered service, came UP there, or took its role. Being held does not interrupt that.
    pub in_service_since: Time,
    /// While it drains.
    pub quiet: Option<Box<Quiet>>,

    pub listed: Listed,
    /// The name of its workload, such as a pod.
    pub endpoint: Option<Label>,
    pub host: Option<Label>,
    pub version: Option<Label>,
    pub source_weight: Option<Weight>,

    /// A weight that a person or an agent check gave it while it was serving.
    pub tuned_weight: Option<Weight>,
    /// A person's drain: `Drained` or `Forced`.
    pub order: Option<Cause>,
    /// Of that drain. One that the first release took has none.
    pub terms: Option<Box<DrainTerms>>,
    /// A person has named it in a command, and it is not yet back as it was. Until then even a `backup` is moved.
    pub is_under_command: bool,
    pub agent_check_disabled: bool,
    /// Its agent check has taken it out of service.
    pub is_withdrawn: bool,
    /// Where the check tells a role: it was UP when it was last out of `maint`.
    pub has_role: bool,
    /// The record is of its address, which DNS may move to another server or drop.
    pub is_from_dns: bool,
}

/// A record, with what is known of its server and not saved.
#[derive(Clone, Debug)]
pub struct Entry {
    pub record: Record,
    pub vitals: Vitals,
}

/// Whether HAProxy has the server.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Place {
    Absent,
    /// The step that puts it in has been noted. From 3.0 a slot shows its new address only a moment later.
    Placing,
    Placed,
    /// The step that frees its slot has been noted, and its old address can still show for a moment.
    Freeing,
    /// HAProxy forgot it in a reload, and it is to come back as it was.
    LostInReload,
    /// The step that brings it back has been noted.
    Restoring,
}

/// A change of a server's setting that HAProxy does not show yet, or only in part.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct StepUnderWay {
    pub from: AdminSetting,
    /// Absent if the step leaves the server's state as it is, or has got far enough to change it.
    pub aim: Option<Aim>,
    pub sent_at: Time,
}

impl Record {
    pub fn new(id: RecordId, address: Option<Address>, now: Time) -> Self {
        Self {
            id,
            name: None,
            address,
            origin: Origin::Declared,
            place: Place::Absent,
            life: Life::Joining { since: now },
            setting: AdminSetting::MAINT,
            step: None,
            proof: Proof::None,
            promise: Promise::None,
            in_service_since: now,
            quiet: None,
            listed: Listed::Ready,
            endpoint: None,
            host: None,
            version: None,
            source_weight: None,
            tuned_weight: None,
            order: None,
            terms: None,
            is_under_command: false,
            agent_check_disabled: false,
            is_withdrawn: false,
            has_role: false,
            is_from_dns: false,
        }
    }

    pub fn phase(&self) -> Phase {
        self.life.phase()
    }

    pub fn deadline(&self) -> Option<Time> {
        self.terms.as_ref()?.deadline
    }

    pub fn end_order(&mut self) {
        self.order = None;
        self.terms = None;
    }

    pub fn turn(&self) -> Option<&Turn> {
        self.terms.as_ref()?.turn.as_ref()
    }

    pub fn undrain(&mut self) {
        self.end_order();
        self.is_withdrawn = false;
        if self.listed.is_ready() {
            self.promise = Promise::None;
        }
    }

    /// An order that comes late from a peer does not undo what has been done to the server since it was given.
    pub fn is_as_it_was_at(&self, ordered_at: Time) -> bool {
        self.life.drain_since().unwrap_or(self.life.since()) <= ordered_at
    }

    pub fn undergo(&mut self, event: Event, now: Time) {
        let was_serving = self.life.is_serving();
        self.life = life::next(self.life, event, now);
        if self.life.is_serving() && !was_serving {
            self.in_service_since = self.life.since();
            self.promise = Promise::None;
            self.is_withdrawn = false;
        }
    }

    /// A server that someone else has set is the agent's to move again.
    pub fn take_over(&mut self, now: Time) {
        if self.phase() != Phase::Manual {
            return;
        }
        let event = if self.place.is_absent() || self.setting.admin == Admin::Maint {
            Event::FoundInMaint
        } else if self.setting.in_service() {
            Event::FoundInService
        } else {
            Event::FoundDrained
        };
        self.undergo(event, now);
    }

    pub fn last_changed(&self) -> Time {
        self.life.since().max(self.quiet.as_ref().map(|quiet| quiet.since).unwrap_or_default())
    }

    pub fn aim(&self) -> Option<Aim> {
        self.step?.aim
    }

    pub fn is_settled(&self) -> bool {
        self.step.is_none() && !self.place.is_being_placed()
    }

    pub fn is_proven(&self) -> bool {
        self.proof == Proof::Given
    }

    /// The source lists it as ready, and no person has drained it.
    pub fn is_asked_for(&self) -> bool {
        self.listed.is_ready() && self.order.is_none()
    }

    /// The agent put it into HAProxy, and may take it out again.
    pub fn is_ours(&self) -> bool {
        self.origin != Origin::Declared
    }

    pub fn is_of(&self, version: &Label) -> bool {
        self.version.as_ref() == Some(version)
    }

    /// The record may lack its latest changes, so what HAProxy shows is taken as found, as with no record at all.
    pub fn doubt(&mut self) {
        self.promise = Promise::Possible;
        self.quiet = None;
        // It may have come back since, and a server that is found to leave needs a replacement.
        if !self.listed.is_ready() && self.listed.departure().is_none() {
            self.listed = Listed::Unready;
        }
        if self.phase() != Phase::Manual {
            self.place = Place::Absent;
            self.proof = Proof::None;
            self.step = None;
        }
    }

    /// HAProxy does not have it, and will get it only as a new server.
    pub fn drop_place(&mut self) {
        self.place = if self.place.is_being_placed() { Place::Placing } else { Place::Absent };
        self.proof = Proof::None;
    }
}

impl Place {
    pub fn is_in_haproxy(self) -> bool {
        matches!(self, Self::Placed | Self::Freeing)
    }

    pub fn is_lost(self) -> bool {
        matches!(self, Self::LostInReload | Self::Restoring)
    }

    pub fn is_being_placed(self) -> bool {
        matches!(self, Self::Placing | Self::Restoring)
    }

    /// HAProxy does not have it, and no reload is to blame.
    pub fn is_absent(self) -> bool {
        matches!(self, Self::Absent | Self::Placing)
    }

    /// For a server that HAProxy does not have, with or without a step that puts it in.
    pub fn with_placing(self, is_being_placed: bool) -> Self {
        match (self.is_lost(), is_being_placed) {
            (false, false) => Self::Absent,
            (false, true) => Self::Placing,
            (true, false) => Self::LostInReload,
            (true, true) => Self::Restoring,
        }
    }
}

impl StepUnderWay {
    /// Whether some of the step's commands, on the way to `to`, would leave a server as `seen`.
    pub fn passes_through(self, seen: AdminSetting, to: AdminSetting) -> bool {
        // An unproven server leaves `maint` at weight 0, whichever weight it has and is to get.
        let by_weight_zero = self.from.admin == Admin::Maint && to.in_service() && seen.weight == 0;
        let weight_fits = by_weight_zero || [self.from.weight, to.weight].contains(&seen.weight);
        weight_fits && [self.from.admin, to.admin].contains(&seen.admin)
    }
}
