//! Agents ask each other for their own state only. Nothing is relayed, and nobody leads.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use futures_util::future::join_all;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::time::timeout;

use super::{Goal, Verdict, plain_client};
use crate::agent::{Fleet, Handle, PeerView, Snapshot, Target, now};
use crate::config::{Config, PeerAddress};
use crate::model::{BackendName, Label, PeerBackend, PeerServer, Time, printable, root_cause};

const PATIENCE: Duration = Duration::from_secs(1);
/// A peer's `wait` takes a look at its HAProxy first.
const WAIT_PATIENCE: Duration = Duration::from_secs(3);
const IN_MOTION: Duration = Duration::from_millis(100);
const AT_REST: Duration = Duration::from_secs(1);
const LARGEST_ANSWER: usize = 64 << 20;

#[derive(Serialize, Deserialize)]
struct Answer {
    instance: u64,
    /// Absent while the agent cannot speak for its HAProxy.
    backends: Option<BTreeMap<BackendName, PeerBackend>>,
}

pub(super) async fn route(State(handle): State<Handle>) -> Response {
    Json(Answer { instance: handle.instance, backends: peer_backends(&handle.snapshot(), now()) }).into_response()
}

/// What this agent tells its peers.
pub fn peer_backends(snapshot: &Snapshot, now: Time) -> Option<BTreeMap<BackendName, PeerBackend>> {
    let millis = |span: Duration| u64::try_from(span.as_millis()).unwrap_or(u64::MAX);
    let present = snapshot.backends.iter().filter(|(_, view)| !view.missing);
    let backends = present.map(|(name, view)| {
        let report = view.report.as_ref()?;
        let mut servers: Vec<PeerServer> = Vec::with_capacity(report.servers.len());
        for server in &report.servers {
            let (phase, proven, idle_ms, version) =
                (server.phase, server.proven, server.idle.map(millis), server.version.clone());
            servers.extend(server.address.map(|address| PeerServer { address, phase, proven, idle_ms, version }));
        }
        // Of two servers at one address, the busier speaks for both.
        servers.sort_by_key(|server| (server.address, server.idle_ms));
        servers.dedup_by_key(|server| server.address);
        let rollout = report.rollout.as_ref().map(|rollout| rollout.standing.clone());
        Some((name.clone(), PeerBackend { age_ms: millis(now.since(view.looked_at)), servers, rollout }))
    });
    backends.collect::<Option<_>>().filter(|_| snapshot.is_connected())
}

static CLIENT: LazyLock<reqwest::Result<reqwest::Client>> =
    LazyLock::new(|| plain_client().pool_idle_timeout(Duration::from_secs(5)).build());

async fn get<T: DeserializeOwned>(
    peer: &str,
    path: &str,
    query: &[(&str, &str)],
    patience: Duration,
) -> Result<T, String> {
    let failed =
        |error: &reqwest::Error| if error.is_timeout() { "it does not answer".into() } else { root_cause(error) };
    let request = CLIENT.as_ref().map_err(failed)?.get(format!("http://{peer}{path}")).query(query).timeout(patience);
    let mut reply = request.send().await.map_err(|error| failed(&error))?;
    let mut body: Vec<u8> = Vec::new();
    while let Some(chunk) = reply.chunk().await.map_err(|error| failed(&error))? {
        body.extend_from_slice(&chunk);
        if body.len() > LARGEST_ANSWER {
            return Err("its answer is over 64 MiB".into());
        }
    }
    let understood = matches!(reply.status(), StatusCode::OK | StatusCode::REQUEST_TIMEOUT);
    serde_json::from_slice(&body).ok().filter(|_| understood).ok_or_else(|| {
        let said = serde_json::from_slice::<serde_json::Value>(&body)
            .ok()
            .and_then(|body| Some(printable(body.get("error")?.as_str()?)));
        said.unwrap_or_else(|| format!("it answers {}, and not as an agent does", reply.status()))
    })
}

pub(super) async fn ask_wait(peer: &PeerView, goal: Goal, targets: &[Target]) -> Result<Verdict, String> {
    // The name of a group that does not resolve is no address to ask.
    peer.answer.as_ref().map_err(Clone::clone)?;
    let targets = targets.iter().map(ToString::to_string).collect::<Vec<_>>().join(",");
    let query = [(goal.as_str(), targets.as_str()), ("timeout", "0s"), ("local", "true")];
    get(peer.name.as_str(), "/v1/wait", &query, WAIT_PATIENCE).await
}

/// Asks every peer, round after round.
struct Poller {
    addresses: Vec<PeerAddress>,
    peer_timeout: Option<Duration>,
    instance: u64,
    /// What each `dns:` name last resolved to, which outlasts a failure of DNS.
    resolved: BTreeMap<String, Vec<String>>,
    /// Since when each peer that is failing has been, and whether that has been logged and given up on.
    silent: BTreeMap<Label, (Time, bool)>,
}

impl Poller {
    /// Each peer's address; or a name that has never resolved, and why.
    async fn members(&mut self) -> BTreeMap<String, Option<String>> {
        let mut members: BTreeMap<String, Option<String>> = BTreeMap::new();
        for address in &self.addresses {
            let name = match address {
                PeerAddress::One(one) => {
                    members.insert(one.clone(), None);
                    continue;
                }
                PeerAddress::All(name) => name,
            };
            if let Ok(Ok(found)) = timeout(PATIENCE, tokio::net::lookup_host(name)).await {
                self.resolved.insert(name.clone(), found.map(|address| address.to_string()).collect());
            }
            match self.resolved.get(name) {
                Some(found) => members.extend(found.iter().map(|address| (address.clone(), None))),
                None => drop(members.insert(format!("dns:{name}"), Some("the name does not resolve".into()))),
            }
        }
        members
    }

    async fn round(&mut self) -> Fleet {
        let members = self.members().await;
        let asked_at = now();
        let asking = members.into_iter().map(async |(name, unresolved)| {
            let answer = match unresolved {
                Some(why) => Err(why),
                None => get::<Answer>(&name, "/v1/peer", &[], PATIENCE).await,
            };
            (Label::from(name), answer)
        });
        let mut before = std::mem::take(&mut self.silent);
        let mut peers: Vec<PeerView> = Vec::new();
        for (name, answer) in join_all(asking).await {
            if answer.as_ref().is_ok_and(|answer| answer.instance == self.instance) {
                continue;
            }
            let answer =
                answer.and_then(|answer| answer.backends.map(Arc::new).ok_or("it cannot reach its HAProxy".into()));
            let given_up = self.note(&name, answer.as_ref().err(), before.remove(&name));
            peers.push(PeerView { name, answer, asked_at, given_up });
        }
        Fleet { asked: true, peers }
    }

    /// Returns whether the peer is given up on.
    fn note(&mut self, peer: &Label, fault: Option<&String>, before: Option<(Time, bool)>) -> bool {
        let Some(fault) = fault else {
            before.inspect(|_| tracing::info!(%peer, "the peer answers again"));
            return false;
        };
        let (since, was_given_up) = before.unwrap_or_else(|| {
            tracing::warn!(%peer, "the peer cannot be asked, so no drain ends before drain_timeout: {fault}");
            (now(), false)
        });
        let given_up = self.peer_timeout.is_some_and(|limit| now().since(since) >= limit);
        if given_up && !was_given_up {
            tracing::warn!(%peer, "going on without the peer, which has been silent for peer_timeout");
        }
        self.silent.insert(peer.clone(), (since, given_up));
        given_up
    }
}

pub async fn follow_peers(
    addresses: Vec<PeerAddress>,
    peer_timeout: Option<Duration>,
    instance: u64,
    mut hurry: watch::Receiver<bool>,
    answers: watch::Sender<Arc<Fleet>>,
) {
    let mut poller = Poller { addresses, peer_timeout, instance, resolved: BTreeMap::new(), silent: BTreeMap::new() };
    while answers.send(Arc::new(poller.round().await)).is_ok() {
        tokio::time::sleep(IN_MOTION).await;
        let _ = timeout(AT_REST - IN_MOTION, hurry.wait_for(|hurry| *hurry)).await;
    }
}

pub async fn ask_peers_once(config: &Config) -> Fleet {
    let addresses = config.peers.clone();
    Poller { addresses, peer_timeout: None, instance: 0, resolved: BTreeMap::new(), silent: BTreeMap::new() }
        .round()
        .await
}
