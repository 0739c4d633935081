use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Address, Label};

/// What a source says of an endpoint. The order is the precedence between two entries for one address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum EndpointState {
    Ready,
    Unready,
    Terminating,
}

/// The weight of a server that takes new clients: 1 to 256. Weight 0 is how the agent marks a server as out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "u64", into = "u16")]
pub struct Weight(u16);

impl Weight {
    pub const MIN: Self = Self(1);
    pub const USUAL: Self = Self(100);
    pub const MAX: Self = Self(256);

    pub fn new(weight: u64) -> Option<Self> {
        u16::try_from(weight).ok().map(Self).filter(|weight| (Self::MIN..=Self::MAX).contains(weight))
    }

    pub fn nearest(weight: u64) -> Self {
        Self::new(weight.max(1)).unwrap_or(Self::MAX)
    }

    pub fn get(self) -> u16 {
        self.0
    }
}

impl TryFrom<u64> for Weight {
    type Error = String;

    fn try_from(weight: u64) -> Result<Self, String> {
        Self::new(weight).ok_or_else(|| format!("weight {weight} is out of range; give 1 to 256"))
    }
}

impl From<Weight> for u16 {
    fn from(weight: Weight) -> u16 {
        weight.0
    }
}

impl fmt::Display for Weight {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// One entry of a source's answer. The last good answer is saved in `state_dir`, so these fields are a stored format.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Endpoint {
    pub address: Address,
    pub state: EndpointState,
    /// The workload's own name (a pod, an allocation, a task). A person can use it as a target.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<Label>,
    /// The host name that `address` was resolved from. It is a target too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host: Option<Label>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub weight: Option<Weight>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<Label>,
}

impl Endpoint {
    pub fn new(address: Address, state: EndpointState) -> Self {
        Self { address, state, name: None, host: None, weight: None, version: None }
    }
}

/// A check that the agent can run itself.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Probe {
    Connect,
    /// A GET that passes on 2xx or 3xx, as `option httpchk` does.
    Http {
        path: String,
        tls: bool,
        port: Option<u16>,
    },
}

/// A source's whole answer for one backend.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Listing {
    /// Sorted by address, one entry for each. Shared, since a source keeps a copy of each answer.
    endpoints: Arc<Vec<Endpoint>>,
    /// How many servers the source aims at, where it says so.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wanted: Option<usize>,
    /// The check that HAProxy runs, where the source knows it. With it the agent proves a ready server that reads
    /// DOWN by itself, instead of waiting out HAProxy's interval.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub probe: Option<Probe>,
    /// Something wrong that does not void the answer, such as a likely reason why it is empty, with its cure.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub warning: Option<Label>,
    /// What `warning` is about, if it holds a count. The log takes a change of the count alone for no news.
    #[serde(skip)]
    pub warning_topic: Option<&'static str>,
    #[serde(default, skip_serializing_if = "Hints::is_blank")]
    pub hints: Hints,
    /// Why the orchestrator would defeat the rollback of a canary, with the cure.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rollback_hazard: Option<Label>,
}

/// What an orchestrator says of the workload as a whole. It is saved with the answer.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hints {
    /// The settings that the workload's owners ask for, under the names that they wrote.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<Label, Label>,
    /// The app is known to be deleted or scaled to zero, so no server will come to replace these.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_ended: bool,
    /// The versions that the orchestrator runs as canaries, and has yet to promote.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unpromoted: Vec<Label>,
    /// The orchestrator is rolling this version out, and goes on only once the agent has made it live.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub awaits_verdict: Option<Label>,
}

impl Hints {
    pub fn is_blank(&self) -> bool {
        *self == Self::default()
    }
}

impl Listing {
    /// An address that is listed twice is ready if either entry is, whatever their order.
    pub fn new(endpoints: impl IntoIterator<Item = Endpoint>) -> Self {
        let mut endpoints: Vec<Endpoint> = endpoints.into_iter().collect();
        endpoints.sort_unstable();
        endpoints.dedup_by_key(|endpoint| endpoint.address);
        Self { endpoints: Arc::new(endpoints), ..Self::default() }
    }

    pub fn endpoints(&self) -> &[Endpoint] {
        &self.endpoints
    }

    pub fn get(&self, address: Address) -> Option<&Endpoint> {
        self.endpoints.get(self.position_of(address, 0)?)
    }

    /// A right `guess` spares the search.
    pub fn position_of(&self, address: Address, guess: usize) -> Option<usize> {
        match self.endpoints.get(guess) {
            Some(endpoint) if endpoint.address == address => Some(guess),
            _ => self.endpoints.binary_search_by_key(&address, |endpoint| endpoint.address).ok(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn listed_twice_is_ready_if_either_entry_is() {
        let address = "10.0.0.1:80".parse().unwrap();
        for states in
            [[EndpointState::Terminating, EndpointState::Ready], [EndpointState::Ready, EndpointState::Unready]]
        {
            let listing = Listing::new(states.map(|state| Endpoint::new(address, state)));
            assert_eq!(listing.endpoints(), [Endpoint::new(address, EndpointState::Ready)]);
        }
    }
}
