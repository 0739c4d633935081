//! Agents ask each other for their own state only. Nothing is relayed, and nobody leads.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use reqwest::StatusCode;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::sync::{Semaphore, watch};
use tokio::time::timeout;

use super::handle::Handle;
use super::{Reply, ReplyError, WaitAnswer, plain_client, thread};
use crate::clock::now;
use crate::config::{Config, PeerAddress};
use crate::engine::{Fleet, PeerView, Snapshot};
use crate::model::{BackendName, Label, PeerBackend, PeerServer, PeerServerByName, Time, printable, root_cause};

/// How long a peer may take to begin its answer.
const PATIENCE: Duration = Duration::from_secs(1);
/// A large answer may take this much longer to arrive whole.
const BODY_PATIENCE: Duration = Duration::from_secs(3);
/// A peer's `wait` takes a look at its HAProxy first.
const WAIT_PATIENCE: Duration = Duration::from_secs(3);
/// Its `why` lists its connections too.
const WHY_PATIENCE: Duration = Duration::from_secs(10);
const IN_MOTION: Duration = Duration::from_millis(100);
const AT_REST: Duration = Duration::from_secs(1);
/// This is enough for over 100,000 servers.
const LARGEST_ANSWER: usize = 16 << 20;
/// Short values and empty backends take many times their size in memory, so their number has limits too.
const MOST_VALUES: usize = 1_000_000;
const MOST_LISTS: usize = 100_000;
const LARGEST_VERDICT: usize = 1 << 20;
/// Of a peer's reasons and warnings, this many are passed on.
const MOST_LINES: usize = 32;
const SILENT: &str = "it does not answer";

#[derive(Serialize, Deserialize)]
struct Answer {
    instance: u64,
    /// Absent while the agent cannot speak for its HAProxy.
    backends: Option<BTreeMap<BackendName, PeerBackend>>,
}

pub(super) fn page(handle: &Handle) -> Vec<u8> {
    let answer = Answer { instance: handle.instance, backends: peer_backends(&handle.snapshot(), now()) };
    serde_json::to_vec(&answer).unwrap_or_default()
}

/// What this agent tells its peers.
pub fn peer_backends(snapshot: &Snapshot, now: Time) -> Option<BTreeMap<BackendName, PeerBackend>> {
    let millis = |span: Duration| u64::try_from(span.as_millis()).unwrap_or(u64::MAX);
    let present = snapshot.backends.iter().filter(|(_, view)| !view.missing);
    let backends = present.map(|(name, view)| {
        let report = view.report.as_ref()?;
        let mut servers: Vec<PeerServer> = Vec::with_capacity(report.servers.len());
        let mut by_name: Vec<PeerServerByName> = Vec::new();
        for server in &report.servers {
            let (phase, proven, idle_ms, version) =
                (server.phase, server.proven, server.idle.map(millis), server.version.clone());
            if server.address.is_none() || server.declared_by_host {
                by_name.extend(server.name.clone().map(|name| PeerServerByName { name, phase, idle_ms }));
            }
            let promised = server.promise.binds();
            servers.extend(server.address.map(|address| PeerServer {
                address,
                phase,
                proven,
                idle_ms,
                version,
                promised,
            }));
        }
        // Of two servers at one address, the busier speaks for both.
        servers.sort_by_key(|server| (server.address, server.idle_ms));
        servers.dedup_by_key(|server| server.address);
        let rollout = report.rollout.as_ref().map(|rollout| rollout.state.clone());
        Some((name.clone(), PeerBackend { age_ms: millis(now.since(view.looked_at)), servers, by_name, rollout }))
    });
    backends.collect::<Option<_>>().filter(|_| snapshot.is_connected())
}

thread_local! {
    /// A pooled connection is driven by the thread that opened it, so threads must not share a pool.
    static CLIENT: Result<reqwest::Client, String> = plain_client()
        .pool_idle_timeout(Duration::from_secs(5))
        .pool_max_idle_per_host(1)
        .build()
        .map_err(|error| root_cause(&error));
}

async fn ask(peer: &str, path: &str, query: &[(&str, &str)]) -> Result<reqwest::Response, String> {
    let request = CLIENT.with(Clone::clone)?.get(format!("http://{peer}{path}")).query(query);
    request.send().await.map_err(|error| root_cause(&error))
}

async fn read(response: reqwest::Response, most_bytes: usize) -> Result<Reply, String> {
    Reply::read(response, most_bytes).await.map_err(|error| match error {
        ReplyError::Transport(error) => root_cause(&error),
        ReplyError::TooLarge => format!("its answer is over the limit of {} MiB", most_bytes >> 20),
    })
}

async fn within<T>(patience: Duration, asking: impl Future<Output = Result<T, String>>) -> Result<T, String> {
    timeout(patience, asking).await.unwrap_or_else(|_| Err(SILENT.into()))
}

async fn state_of(peer: &str) -> Result<Reply, String> {
    let response = within(PATIENCE, ask(peer, "/v1/peer", &[])).await?;
    within(BODY_PATIENCE, read(response, LARGEST_ANSWER)).await
}

fn parse<T: DeserializeOwned>(reply: Reply) -> Result<T, String> {
    if reply.count(b',') > MOST_VALUES || reply.count(b'[') > MOST_LISTS {
        return Err(format!("its answer is over the limit of {MOST_VALUES} values or {MOST_LISTS} lists"));
    }
    let strange = || format!("it answers {}, and not as an agent does", reply.status);
    reply.document().ok_or_else(|| reply.error().unwrap_or_else(strange))
}

/// A peer's own answer to a command that the first release lacks.
pub(super) async fn ask_for<T: DeserializeOwned>(
    peer: &Label,
    command: &str,
    query: &[(&str, &str)],
) -> Result<T, String> {
    let asking = async { read(ask(peer.as_str(), &format!("/v1/{command}"), query).await?, LARGEST_ANSWER).await };
    let reply = within(WHY_PATIENCE, asking).await?;
    if reply.status == StatusCode::NOT_FOUND && reply.error().is_none() {
        return Err(format!("its release has no `{command}`; upgrade it"));
    }
    parse(reply)
}

/// Puts the questions of long polls to peers, a limited number at a time.
pub(super) struct Asker(Semaphore);

impl Asker {
    pub fn new(at_once: usize) -> Self {
        Self(Semaphore::new(at_once))
    }

    /// Nothing if the peer's release does not know the question.
    pub async fn ask(&self, peer: &Label, question: &[(&str, String)]) -> Result<Option<WaitAnswer>, String> {
        let asking = async {
            let _turn = self.0.acquire().await;
            let question = question.iter().map(|(key, value)| (*key, value.as_str()));
            let query: Vec<(&str, &str)> = question.chain([("timeout", "0s"), ("local", "true")]).collect();
            read(ask(peer.as_str(), "/v1/wait", &query).await?, LARGEST_VERDICT).await
        };
        let reply = within(WAIT_PATIENCE, asking).await?;
        if reply.status == StatusCode::BAD_REQUEST {
            return Ok(None);
        }
        let theirs: WaitAnswer = parse(reply)?;
        let first = |lines: &[String]| lines.iter().take(MOST_LINES).map(|line| printable(line)).collect();
        Ok(Some(WaitAnswer {
            done: theirs.done,
            error: theirs.error.as_deref().map(printable),
            waiting_for: first(&theirs.waiting_for),
            warnings: first(&theirs.warnings),
            ..WaitAnswer::default()
        }))
    }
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
                None => state_of(&name).await,
            };
            (Label::from(name), answer)
        });
        let mut before = std::mem::take(&mut self.silent);
        let mut peers: Vec<PeerView> = Vec::new();
        for (name, reply) in join_all(asking).await {
            // Parsing comes last, so that one large answer does not use up the time of the others.
            let answer = reply.and_then(parse::<Answer>);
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

/// Asks the peers until this future is dropped. Their answers are read on another thread than the caller's.
pub async fn follow_peers(
    addresses: Vec<PeerAddress>,
    peer_timeout: Option<Duration>,
    instance: u64,
    mut hurry: watch::Receiver<bool>,
    answers: watch::Sender<Arc<Fleet>>,
) {
    let mut poller = Poller { addresses, peer_timeout, instance, resolved: BTreeMap::new(), silent: BTreeMap::new() };
    let polling = async move {
        while answers.send(Arc::new(poller.round().await)).is_ok() {
            tokio::time::sleep(IN_MOTION).await;
            let _ = timeout(AT_REST - IN_MOTION, hurry.wait_for(|hurry| *hurry)).await;
        }
    };
    match thread::spawn("peers", polling) {
        Ok(_running) => std::future::pending().await,
        Err(error) => tracing::error!("cannot ask the peers, so no drain ends early: {error}; restart the agent"),
    }
}

pub async fn ask_peers_once(config: &Config) -> Fleet {
    let addresses = config.peers.clone();
    Poller { addresses, peer_timeout: None, instance: 0, resolved: BTreeMap::new(), silent: BTreeMap::new() }
        .round()
        .await
}
