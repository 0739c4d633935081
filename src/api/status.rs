//! The document of `/v1/status` and `status --json`. Its fields are a public contract.

use serde::{Deserialize, Serialize, Serializer};

use crate::engine::{BackendView, PeerOrders, PeerView, Snapshot};
use crate::model::{
    Address, Attribution, BackendName, Capacity, Counters, Label, Mode, Phase, ServerName, Stage, Time,
};
use crate::plan::{RolloutReport, ServerReport};

/// It is read with a list of servers, and written with [`ServerRows`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Status<S = Vec<Server>> {
    pub haproxy: Haproxy,
    pub ready: bool,
    pub warnings: Vec<String>,
    pub peers: Vec<Peer>,
    pub backends: Vec<Backend<S>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Haproxy {
    pub connected: bool,
    pub version: Option<Label>,
    pub pid: Option<u32>,
    pub error: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Peer {
    pub address: Label,
    pub ok: bool,
    pub error: Option<String>,
    pub timed_out: bool,
    /// It shares no orders, so each has to be given to it too.
    #[serde(default)]
    pub first_release: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Backend<S = Vec<Server>> {
    pub name: BackendName,
    pub mode: Option<Mode>,
    pub paused: bool,
    pub source: Source,
    pub demand: usize,
    pub floor: usize,
    pub proven: usize,
    pub free_slots: usize,
    pub warnings: Vec<String>,
    pub rollout: Option<Rollout>,
    pub last_order: Option<LastOrder>,
    pub servers: S,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LastOrder {
    pub outcome: Label,
    #[serde(flatten)]
    pub given: Attribution,
    pub age_seconds: f64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Source {
    pub kind: Option<Label>,
    pub ok: bool,
    pub error: Option<String>,
    pub age_seconds: Option<f64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Server {
    pub name: Option<ServerName>,
    pub address: Option<Address>,
    pub phase: Phase,
    pub connections: u64,
    pub reason: String,
    pub up: bool,
    pub weight: u16,
    pub endpoint: Option<Label>,
    pub version: Option<Label>,
    pub managed: bool,
    pub phase_seconds: f64,
    /// Of a drain by command.
    pub order: Option<Attribution>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Rollout {
    /// `steady`, `waiting`, `canary`, `verifying` or `rolled_back`
    pub stage: String,
    pub live: Label,
    pub old: Option<Version>,
    pub new: Option<Version>,
    /// From 1, during `canary`.
    pub step: Option<usize>,
    /// The new version's percentage of new clients: as set, and as HAProxy's weights give it.
    pub share: Option<u8>,
    pub actual_share: Option<f64>,
    pub waiting_for: Option<String>,
    pub rolled_back: Option<Label>,
    pub rollback_reason: Option<Label>,
    /// It is at a `"pause"` step.
    #[serde(default)]
    pub paused: bool,
    /// The live version has had fewer than `min_requests` in its trial.
    #[serde(default)]
    pub unverified: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Version {
    pub version: Label,
    pub requests: u64,
    pub errors: u64,
    /// From 0 to 1.
    pub error_rate: f64,
}

/// Makes each server's entry only as it is written, since there may be tens of thousands.
pub struct ServerRows<'a> {
    servers: &'a [ServerReport],
    now: Time,
}

impl Serialize for ServerRows<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.servers.iter().map(|server| Server::of(server, self.now)))
    }
}

impl<'a> Status<ServerRows<'a>> {
    pub fn of(snapshot: &'a Snapshot, now: Time) -> Self {
        Self::with(snapshot, snapshot.backends.iter().map(|(name, view)| Backend::of(name, view, now)).collect())
    }
}

impl<S> Status<S> {
    pub(super) fn with(snapshot: &Snapshot, backends: Vec<Backend<S>>) -> Self {
        let process = snapshot.process.as_ref();
        let peers = snapshot.fleet.peers.iter().map(|peer| Peer {
            address: peer.name.clone(),
            ok: peer.answer.is_ok(),
            error: peer.answer.as_ref().err().cloned(),
            timed_out: peer.given_up,
            first_release: peer.orders == PeerOrders::FirstRelease,
        });
        let uninformed = (snapshot.is_newcomer && snapshot.fleet.asked).then(|| {
            "no peer has told this new replica the fleet's orders, so it is not ready before startup_timeout; check \
             its peers, or set `peer_timeout`"
                .into()
        });
        let unproven = snapshot.fleet.peers.iter().filter_map(PeerView::lack_of_proof);
        Self {
            haproxy: Haproxy {
                connected: snapshot.is_connected(),
                version: process.map(|info| info.version.text.clone()),
                pid: process.map(|info| info.pid),
                error: snapshot.socket_error.clone(),
            },
            ready: snapshot.ready,
            warnings: snapshot
                .files_error
                .iter()
                .chain(&snapshot.state_error)
                .cloned()
                .chain(unproven)
                .chain(uninformed)
                .collect(),
            peers: peers.collect(),
            backends,
        }
    }
}

impl<'a> Backend<ServerRows<'a>> {
    pub fn of(name: &BackendName, view: &'a BackendView, now: Time) -> Self {
        let servers = view.report.as_deref().map_or(&[][..], |report| &report.servers);
        Self::with(name, view, ServerRows { servers, now }, now)
    }
}

impl<S> Backend<S> {
    pub(super) fn with(name: &BackendName, view: &BackendView, servers: S, now: Time) -> Self {
        let report = view.report.as_deref();
        let Capacity { demand, floor, proven, .. } = report.map(|report| report.capacity).unwrap_or_default();
        let source = view.source.as_ref();
        Self {
            name: name.clone(),
            mode: report.map(|report| report.mode),
            paused: report.is_some_and(|report| report.paused),
            source: Source {
                kind: source.map(|source| source.kind.into()),
                ok: source.is_none_or(|source| source.is_ok()),
                error: source.and_then(|source| source.error.clone()),
                age_seconds: source.and_then(|source| source.answered_at).map(|at| now.since(at).as_secs_f64()),
            },
            demand,
            floor,
            proven,
            free_slots: report.map_or(0, |report| report.free_slots.len()),
            warnings: view.warnings.clone(),
            rollout: report.and_then(|report| report.rollout.as_ref()).map(Rollout::of),
            last_order: report.and_then(|report| report.last_order.as_ref()).map(|last| LastOrder {
                outcome: last.outcome.clone(),
                given: last.given.clone(),
                age_seconds: now.since(last.at).as_secs_f64(),
            }),
            servers,
        }
    }
}

impl Server {
    pub(super) fn of(server: &ServerReport, now: Time) -> Self {
        Self {
            name: server.name.clone(),
            address: server.address,
            phase: server.phase,
            connections: server.connections.unwrap_or(0),
            reason: server.explained(now),
            up: server.up,
            weight: server.weight,
            endpoint: server.endpoint.clone(),
            version: server.version.clone(),
            managed: server.managed,
            phase_seconds: now.since(server.since).as_secs_f64(),
            order: server.drain.as_ref().and_then(|drain| Some(drain.terms.as_ref()?.given.clone())),
        }
    }
}

impl Rollout {
    fn of(report: &RolloutReport) -> Self {
        let state = &report.state;
        let rollback = state.verdict.as_ref().filter(|verdict| !verdict.promoted && state.rolled_back.is_some());
        let (stage, step) = match state.trial.as_ref().map(|trial| trial.stage) {
            Some(Stage::Waiting) => ("waiting", None),
            Some(Stage::Step(index)) => ("canary", Some(index.saturating_add(1))),
            Some(Stage::Verifying) => ("verifying", None),
            None if state.rolled_back.is_some() => ("rolled_back", None),
            None => ("steady", None),
        };
        let versions =
            state.trial.as_ref().map(|trial| (&trial.old, &trial.new)).or(rollback.map(|it| (&it.over, &it.version)));
        let side = |version: &Label, counters: Counters| Version {
            version: version.clone(),
            requests: counters.requests,
            errors: counters.errors,
            error_rate: counters.error_rate(),
        };
        Self {
            stage: stage.into(),
            live: state.live.clone(),
            old: versions.map(|(old, _)| side(old, report.old)),
            new: versions.map(|(_, new)| side(new, report.new)),
            step,
            share: report.share.map(|(set, _)| set),
            actual_share: report.share.map(|(_, actual)| actual),
            waiting_for: report.waiting_for.clone(),
            rolled_back: state.rolled_back.clone(),
            rollback_reason: rollback.map(|verdict| verdict.why.clone()),
            paused: report.is_paused,
            unverified: state.unverified,
        }
    }
}
