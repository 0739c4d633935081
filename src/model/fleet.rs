//! What the agents of several HAProxies tell each other. Releases talk to each other, so these fields are a format.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Address, Label, Phase, ServerName, Time};

/// The other agents, as far as one backend is concerned.
#[derive(Clone, Copy, Debug)]
pub enum Peers<'a> {
    NotAskedYet,
    /// Each has answered or failed at least once.
    Known(&'a [Peer<'a>]),
}

impl<'a> Peers<'a> {
    pub fn are_known(self) -> bool {
        matches!(self, Self::Known(_))
    }

    pub fn all(self) -> &'a [Peer<'a>] {
        match self {
            Self::NotAskedYet => &[],
            Self::Known(peers) => peers,
        }
    }

    /// What those say that can be asked.
    pub fn answers(self) -> impl Iterator<Item = &'a PeerBackend> {
        self.all().iter().filter_map(|peer| peer.backend)
    }

    /// The server at this address, on each peer that has it.
    pub fn at(self, address: Option<Address>) -> impl Iterator<Item = &'a PeerServer> {
        self.answers().filter_map(move |backend| backend.get(address?))
    }

    /// Some peer has given a yes for the server at this address, or has heard of one.
    pub fn tell_of_yes(self, address: Option<Address>) -> bool {
        self.at(address).any(|there| there.promised)
    }
}

/// Another agent, as far as one backend is concerned.
#[derive(Clone, Copy, Debug)]
pub struct Peer<'a> {
    pub name: &'a Label,
    /// Absent while the peer cannot be asked, or cannot speak for its HAProxy.
    pub backend: Option<&'a PeerBackend>,
    /// How long ago it was asked.
    pub age: Duration,
    /// What its clock said then. The first release does not tell.
    pub clock: Option<Time>,
}

impl Peer<'_> {
    /// A moment that it has told of, by this agent's clock.
    pub fn to_own_clock(self, past: Time, now: Time) -> Time {
        self.clock.map_or(past, |clock| past.moved(clock, now.before(self.age))).min(now)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PeerBackend {
    /// How long before its answer the peer last looked at its HAProxy.
    pub age_ms: u64,
    /// Sorted by address.
    pub servers: Vec<PeerServer>,
    /// Those that have no address, or a host name that replicas may resolve differently.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub by_name: Vec<PeerServerByName>,
    #[serde(default)]
    pub rollout: Option<RolloutState>,
}

impl PeerBackend {
    pub fn get(&self, address: Address) -> Option<&PeerServer> {
        let index = self.servers.binary_search_by_key(&address, |server| server.address).ok()?;
        self.servers.get(index)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PeerServer {
    pub address: Address,
    pub phase: Phase,
    /// Its check passes, and it serves or is on standby.
    pub proven: bool,
    /// Absent while it has a connection or takes new clients.
    pub idle_ms: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<Label>,
    /// `wait --drained` has said yes, and that still stands.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub promised: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PeerServerByName {
    pub name: ServerName,
    pub phase: Phase,
    pub idle_ms: Option<u64>,
}

/// How far a new version has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Stage {
    /// On standby.
    Waiting,
    /// At this index of `rollout.steps`.
    Step(usize),
    /// Live, with the old version kept in case it fails.
    Verifying,
}

/// A rollback, or a person's `promote`. Among replicas the latest one wins.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Verdict {
    pub at: Time,
    pub version: Label,
    /// The version that it was to replace.
    pub over: Label,
    pub promoted: bool,
    pub why: Label,
    /// The version is rolled back, and its sticky clients leave it at once.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub moves_sessions: bool,
}

/// A new version on its way to replace an old one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Trial {
    pub old: Label,
    pub new: Label,
    pub stage: Stage,
    pub since: Time,
    /// It goes live as soon as it meets the floor.
    pub promoted: bool,
    /// A person promoted it after a rollback, so its errors do not roll it back again.
    #[serde(rename = "pardoned")]
    pub errors_accepted: bool,
    /// The last stage that `promote --step` has ended.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub passed: Option<Stage>,
    /// That order was given on a peer, and has not been repeated here.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_passed_by_peer: bool,
}

impl Trial {
    pub fn new(old: Label, new: Label, since: Time) -> Self {
        let (promoted, errors_accepted, is_passed_by_peer) = (false, false, false);
        Self { old, new, stage: Stage::Waiting, since, promoted, errors_accepted, passed: None, is_passed_by_peer }
    }

    pub fn is_stage_passed(&self) -> bool {
        self.passed >= Some(self.stage)
    }
}

/// A rollout's place. It is stored, and a fresh agent starts from that of its peers.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RolloutState {
    pub decided_at: Time,
    pub live: Label,
    /// The version that was live before, to which a person can roll back.
    pub previous: Option<Label>,
    pub trial: Option<Trial>,
    pub superseded: Vec<Label>,
    pub rolled_back: Option<Label>,
    pub verdict: Option<Verdict>,
    /// The live version has had fewer than `min_requests` in its trial.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unverified: bool,
}

impl RolloutState {
    pub fn is_or_becomes_live(&self, version: &Label) -> bool {
        self.live == *version || self.trial.as_ref().is_some_and(|trial| trial.new == *version)
    }
}
