use serde::{Deserialize, Serialize};

use super::rollout::tally::Tally;
use crate::model::{Address, Label, LastOrder, RolloutState, Time};
use crate::plan::facts::{Arrival, Facts};
use crate::plan::server::record::{Entry, Record, RecordId};
use crate::plan::server::vitals::Vitals;

/// What is remembered of a backend as a whole. These fields are part of the stored format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct BackendState {
    pub paused: bool,
    /// The replica is new, and has found its fleet paused. It stands still only once it has what its peers have.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub catches_up: bool,
    /// The HAProxy process that the records were last compared with.
    pub(super) generation: Option<u64>,
    last_record: u64,
    /// The highest id that an added server has had. Stick tables remember ids, so none is used twice.
    pub(super) last_server_id: u32,
    /// HAProxy started empty, and the leaving servers that may still have sessions are yet to be put in.
    pub(in crate::plan) first_fill: bool,
    /// The balance algorithm has refused a weight.
    pub(in crate::plan) fixed_weights: bool,
    pub rollout: Option<RolloutState>,
    pub(super) tally: Tally,
    /// For a version that the source is renaming in place: each former name that it still lists, with the present one.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) renamed: Vec<(Label, Label)>,
    /// The versions that are listed, in the order in which they came.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) arrivals: Vec<Label>,
    /// It has had a server in service, so clients may count on it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(in crate::plan) has_served: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_order: Option<Box<LastOrder>>,
    /// It has been loaded from a damaged file, and not been compared with HAProxy since.
    #[serde(skip)]
    pub(super) is_in_doubt: bool,
}

impl BackendState {
    /// This may lack its latest changes. A first fill that is long over must not take in a server that has had a yes.
    pub fn doubt(&mut self) {
        self.first_fill = false;
        self.is_in_doubt = true;
    }

    pub(in crate::plan) fn stands_still(&self, facts: &Facts<'_>) -> bool {
        self.paused && facts.arrival != Arrival::CatchesUp
    }

    pub(super) fn new_entry(&mut self, address: Option<Address>, now: Time) -> Entry {
        self.last_record = self.last_record.saturating_add(1);
        Entry { record: Record::new(RecordId(self.last_record), address, now), vitals: Vitals::default() }
    }
}
