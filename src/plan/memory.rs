//! What the planner carries from one pass to the next. Every field that is not skipped is part of the stored format.

use serde::{Deserialize, Serialize};

use super::rollout::Tally;
use crate::model::{
    Action, Address, Admin, AdminSetting, Cause, Counters, Label, Origin, Phase, RolloutState, ServerName, Time, Weight,
};

#[derive(Clone, Debug, Default)]
pub struct Memory {
    pub head: BackendState,
    /// Sorted by id.
    pub records: Vec<Record>,
}

/// What is remembered of a backend as a whole.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct BackendState {
    pub paused: bool,
    /// The HAProxy process that the records were last compared with.
    pub(super) generation: Option<u64>,
    pub(super) last_record: u64,
    /// The id of the server that was added last. Stick tables remember ids, so none is used twice.
    pub(super) last_server_id: u32,
    /// HAProxy started empty, and the leaving servers that may still have sessions are yet to be put in.
    pub(super) first_fill: bool,
    /// The balance algorithm has refused a weight.
    pub(super) fixed_weights: bool,
    pub rollout: Option<RolloutState>,
    pub(super) tally: Tally,
    /// For a version that the source is renaming in place: each former name that it still lists, with the present one.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) renamed: Vec<(Label, Label)>,
}

impl BackendState {
    pub(super) fn new_record(&mut self, address: Option<Address>, phase: Phase, now: Time) -> Record {
        self.last_record = self.last_record.saturating_add(1);
        Record {
            id: RecordId(self.last_record),
            server: None,
            address,
            presence: Presence::Absent,
            origin: Origin::Declared,
            phase,
            since: now,
            setting: AdminSetting::MAINT,
            pending: None,
            proof: Proof::None,
            notes: Notes::default(),
            live: Live::default(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct RecordId(u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Presence {
    Placed,
    /// HAProxy forgot it in a reload, and it is to come back as it was.
    Lost,
    Absent,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Proof {
    /// UP may be false: HAProxy says so of any server that has just started or left `maint`.
    None,
    /// It has been DOWN, so the next UP comes from a check.
    Awaited,
    Given,
}

/// A step that has been noted, and not yet seen in HAProxy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Pending {
    pub from: AdminSetting,
    /// The phase to show meanwhile.
    pub phase: Phase,
}

impl Pending {
    /// Whether `seen` is on the way to `to`.
    pub fn passes_through(self, seen: AdminSetting, to: AdminSetting) -> bool {
        let by_weight_zero = self.phase == Phase::Manual && self.from.admin == Admin::Maint && seen.weight == 0;
        let weight_fits = by_weight_zero || [self.from.weight, to.weight].contains(&seen.weight);
        weight_fits && [self.from.admin, to.admin].contains(&seen.admin)
    }
}

/// Why a drain ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    Idle,
    TimedOut,
    Dead,
    NeverServed,
    SlotNeeded,
}

/// One server, or one endpoint that has none.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub id: RecordId,
    /// Its name in HAProxy; if it is not placed, the name it had or is being given.
    pub(super) server: Option<ServerName>,
    pub(super) address: Option<Address>,
    pub(super) presence: Presence,
    pub(super) origin: Origin,
    pub(super) phase: Phase,
    pub(super) since: Time,
    /// What the agent has set or is setting; in `manual`, what the person set.
    #[serde(rename = "posture")]
    pub(super) setting: AdminSetting,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) pending: Option<Pending>,
    pub(super) proof: Proof,
    #[serde(default)]
    pub(super) notes: Notes,
    #[serde(skip)]
    pub(super) live: Live,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

macro_rules! sparse {
    ($(#[$meta:meta])* struct $name:ident { $($(#[$doc:meta])* $field:ident: $type:ty,)* }) => {
        $(#[$meta])*
        #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
        #[serde(default)]
        pub(super) struct $name { $($(#[$doc])* #[serde(skip_serializing_if = "is_default")] pub $field: $type,)* }
    };
}

sparse! {
    /// What only some servers have. Whatever is unset is left out of the stored form.
    struct Notes {
        endpoint: Option<Label>,
        host: Option<Label>,
        version: Option<Label>,
        source_weight: Option<Weight>,
        /// A weight that a person or an agent check gave a serving server.
        tuned_weight: Option<Weight>,
        /// Why the source wants it out.
        cause: Option<Cause>,
        /// A person's drain: `Drained` or `Forced`.
        order: Option<Cause>,
        /// A `backup` server that a person has named, and that is not yet back as it was.
        named: bool,
        /// How the agent had it before a person changed it.
        before_manual: Option<AdminSetting>,
        /// When it turned terminating or vanished while it was working.
        departed: Option<Time>,
        /// Since when it had been working by then.
        worked_since: Time,
        unlisted_since: Option<Time>,
        drain_began: Option<Time>,
        ending: Option<Ending>,
        /// Its slot is being freed. From 3.0 the old address can still show for a moment.
        freeing: bool,
        /// The agent turned its agent check off.
        muted: bool,
    }
}

/// What is forgotten when the agent restarts. Each field starts at the value that makes the agent wait longer.
#[derive(Clone, Debug, Default)]
pub(super) struct Live {
    pub activity: Option<u64>,
    pub counters: Option<Counters>,
    pub connections: Option<u64>,
    pub counted_at: Time,
    /// When its counters were last read in the process before this one, until they have been read in this one.
    pub counted_before_reload: Option<Time>,
    pub idle_since: Option<Time>,
    pub down_since: Option<Time>,
    /// It has been seen in `maint` with no connection, which lasts.
    pub emptied: bool,
    pub sessions_closed: bool,
    /// The agent has marked it UP after its own probe, and will not overrule HAProxy's check a second time.
    pub vouched: bool,
    /// What HAProxy refused, and when to try again.
    pub refused: Option<(Label, Time)>,
}

/// Records are compared to learn what needs saving, and none of this is saved.
impl PartialEq for Live {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Record {
    pub(super) fn enter(&mut self, phase: Phase, now: Time) {
        if self.phase == phase {
            return;
        }
        match phase {
            Phase::Draining => self.notes.drain_began = Some(now),
            Phase::Retired => {}
            _ => self.notes.drain_began = None,
        }
        (self.phase, self.since) = (phase, now);
        (self.notes.ending, self.notes.before_manual) = (None, None);
        (self.live.emptied, self.live.sessions_closed, self.live.refused) = (false, false, None);
    }

    /// The agent put it into HAProxy, and may take it out again.
    pub(super) fn is_ours(&self) -> bool {
        self.origin != Origin::Declared
    }
}

impl Memory {
    pub(super) fn record(&mut self, id: RecordId) -> Option<&mut Record> {
        let index = self.records.binary_search_by_key(&id, |record| record.id).ok()?;
        self.records.get_mut(index)
    }

    /// HAProxy accepted every command of a step. Forced health is the one effect that a later read cannot show.
    pub fn note_done(&mut self, id: RecordId, action: &Action) {
        let Some(record) = self.record(id) else { return };
        record.live.refused = None;
        match action {
            Action::Change(change) if change.health == Some(false) => record.proof = Proof::Awaited,
            Action::Change(change) if change.health == Some(true) => record.live.vouched = true,
            Action::CloseSessions => record.live.sessions_closed = true,
            _ => {}
        }
    }

    /// HAProxy refused a step. It is tried again at `retry_at`, and holds up nothing else. Returns whether it is news.
    pub fn note_refused(&mut self, id: RecordId, why: Label, retry_at: Time) -> bool {
        self.record(id).is_some_and(|record| record.live.refused.replace((why, retry_at)).is_none())
    }

    pub fn note_fixed_weights(&mut self) {
        self.head.fixed_weights = true;
    }

    /// The saved state may lack its latest changes, so what HAProxy shows is taken as found, as with no state at all.
    pub fn doubt(&mut self) {
        for record in self.records.iter_mut().filter(|record| record.phase != Phase::Manual) {
            (record.presence, record.proof, record.pending) = (Presence::Absent, Proof::None, None);
        }
    }

    /// It holds a person's decision, which is kept even while the config leaves the backend out.
    pub fn has_orders(&self) -> bool {
        self.head.paused || self.records.iter().any(|record| record.notes.order.is_some())
    }

    /// HAProxy was gone for so long that what its checks showed before says nothing now.
    pub fn forget_proof(&mut self) {
        for record in &mut self.records {
            record.proof = Proof::None;
        }
    }
}
