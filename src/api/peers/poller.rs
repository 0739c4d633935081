//! Asks every peer for its state, round after round.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::watch;
use tokio::time::timeout;

use super::answer::{Answer, NEWS};
use super::link::{Link, Way};
use super::proof::{CHALLENGE, Challenge, PROOF};
use super::questions::{LARGEST_ANSWER, parse, read, send, within};
use crate::api::access::tls::read_authorities;
use crate::api::access::token::Token;
use crate::api::reply::Reply;
use crate::api::thread;
use crate::clock::now;
use crate::config::{Config, PeerAddress, Scheme};
use crate::engine::{Fleet, PeerOrders, PeerView};
use crate::model::{Label, Time};

/// How long a peer may take to begin its answer.
const PATIENCE: Duration = Duration::from_secs(1);
/// A large answer may take this much longer to arrive whole.
const BODY_PATIENCE: Duration = Duration::from_secs(3);
const IN_MOTION: Duration = Duration::from_millis(100);
const AT_REST: Duration = Duration::from_secs(1);

/// All in the config that the asking of peers depends on.
#[derive(Clone, PartialEq)]
pub struct PeerSettings {
    addresses: Vec<PeerAddress>,
    timeout: Option<Duration>,
    token_file: Option<PathBuf>,
    ca_file: Option<PathBuf>,
}

impl PeerSettings {
    pub fn of(config: &Config) -> Self {
        let (token_file, ca_file) = (config.peer_token_file.clone(), config.tls.ca_file.clone());
        Self { addresses: config.peers.clone(), timeout: config.peer_timeout, token_file, ca_file }
    }

    /// An agent that asks nobody may still have to prove itself.
    pub fn need_polling(&self) -> bool {
        !self.addresses.is_empty() || self.token_file.is_some()
    }
}

struct Poller {
    settings: PeerSettings,
    instance: u64,
    link: Arc<Link>,
    trusted: Option<String>,
    /// Why its files could not be read in the last round.
    file_fault: Option<String>,
    /// What each `dns:` name last resolved to, which outlasts a failure of DNS.
    resolved: BTreeMap<String, Vec<SocketAddr>>,
    /// Since when each peer that is failing has been, and whether that has been logged and given up on.
    silent: BTreeMap<Label, (Time, bool)>,
}

impl Poller {
    fn new(settings: PeerSettings, instance: u64, link: Arc<Link>) -> Self {
        let (resolved, silent) = (BTreeMap::new(), BTreeMap::new());
        Self { settings, instance, link, trusted: None, file_fault: None, resolved, silent }
    }

    /// While one cannot be read, its last good content stays in force. This thread has nothing else to do meanwhile.
    fn read_files(&mut self) {
        let token = self.settings.token_file.as_deref().map(Token::read).transpose();
        let trusted = self.settings.ca_file.as_deref().map(read_authorities).transpose();
        let faults = [token.map(|token| self.link.set_token(token)), trusted.map(|trusted| self.trusted = trusted)];
        let fault = faults.into_iter().find_map(Result::err);
        if let Some(fault) = fault.as_ref().filter(|_| fault != self.file_fault) {
            tracing::warn!("a file for the peers cannot be used: {fault}");
        }
        self.file_fault = fault;
    }

    /// The way to each peer. There is none to a name that has never resolved.
    async fn members(&mut self) -> BTreeMap<Label, Option<Way>> {
        let mut members: BTreeMap<Label, Option<Way>> = BTreeMap::new();
        for PeerAddress { authority, is_group, scheme } in &self.settings.addresses {
            let has_ca = self.settings.ca_file.is_some();
            let is_encrypted = scheme.map_or(has_ca, |scheme| scheme == Scheme::Https);
            // A CA that cannot be read must not give way to the system's.
            let trusted = (is_encrypted && has_ca).then(|| self.trusted.clone().unwrap_or_default());
            let way = Way { authority: authority.clone(), address: None, is_encrypted, trusted };
            if !is_group {
                members.insert(authority.as_str().into(), Some(way));
                continue;
            }
            if let Ok(Ok(found)) = timeout(PATIENCE, tokio::net::lookup_host(authority)).await {
                self.resolved.insert(authority.clone(), found.collect());
            }
            let to = |at: &SocketAddr| (at.to_string().into(), Some(Way { address: Some(*at), ..way.clone() }));
            match self.resolved.get(authority) {
                Some(found) => members.extend(found.iter().map(to)),
                None => drop(members.insert(format!("dns:{authority}").into(), None)),
            }
        }
        members
    }

    async fn round(&mut self) -> Fleet {
        self.read_files();
        let members = self.members().await;
        self.link.set_ways(members.iter().filter_map(|(name, way)| Some((name.clone(), way.clone()?))));
        let path = if self.link.take_news() { format!("/v1/peer?{NEWS}") } else { "/v1/peer".into() };
        let asked_at = now();
        let asking = members.into_iter().map(async |(name, way)| {
            let reply = match way {
                Some(_) => self.ask(&name, &path).await,
                None => Err("the name does not resolve".into()),
            };
            (name, reply)
        });
        let replies = join_all(asking).await;
        let mut before = std::mem::take(&mut self.silent);
        let mut peers: Vec<PeerView> = Vec::new();
        for (name, reply) in replies {
            // Parsing comes last, so that one large answer does not use up the time of the others.
            let (answer, orders, is_ready) = match reply.and_then(|(reply, trust)| Ok((parse::<Answer>(reply)?, trust)))
            {
                Ok((answer, _)) if answer.instance == self.instance => continue,
                Ok((mut answer, trust)) => {
                    let orders = take_orders(&mut answer, trust);
                    (answer.backends.map(Arc::new).ok_or("it cannot reach its HAProxy".into()), orders, answer.is_ready)
                }
                Err(fault) => (Err(fault), PeerOrders::Unknown, false),
            };
            let given_up = self.note(&name, answer.as_ref().err(), before.remove(&name));
            peers.push(PeerView { name, answer, orders, is_ready, asked_at, given_up });
        }
        Fleet { asked: true, peers }
    }

    async fn ask(&self, peer: &Label, path: &str) -> Result<(Reply, Trust), String> {
        let mut request = self.link.get(peer, path)?;
        let challenge = self.link.token().and_then(|token| Some((Challenge::random()?, token)));
        if let Some((challenge, _)) = &challenge {
            request = request.header(CHALLENGE, challenge.header());
        }
        let response = within(PATIENCE, send(request)).await?;
        let proof = response.headers().get(PROOF).cloned();
        let reply = within(BODY_PATIENCE, read(response, LARGEST_ANSWER)).await?;
        let is_proven = challenge
            .zip(proof)
            .is_some_and(|((challenge, token), proof)| challenge.is_met_by(proof.as_bytes(), &token, reply.body()));
        Ok((reply, if is_proven || self.settings.token_file.is_none() { Trust::Whole } else { Trust::StateOnly }))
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
        let given_up = self.settings.timeout.is_some_and(|limit| now().since(since) >= limit);
        if given_up && !was_given_up {
            tracing::warn!(%peer, "going on without the peer, which has been silent for peer_timeout");
        }
        self.silent.insert(peer.clone(), (since, given_up));
        given_up
    }
}

/// What an unproven peer says of its servers is still heeded, so that a token can be brought in one replica at a time.
#[derive(Clone, Copy, PartialEq)]
enum Trust {
    Whole,
    StateOnly,
}

fn take_orders(answer: &mut Answer, trust: Trust) -> PeerOrders {
    if trust == Trust::StateOnly {
        // A rollback or a promotion is an order too.
        answer.backends.iter_mut().flat_map(BTreeMap::values_mut).for_each(|backend| backend.rollout = None);
    }
    match (answer.orders.take(), trust) {
        (None, _) => PeerOrders::FirstRelease,
        (Some(told), Trust::StateOnly) => PeerOrders::Unproven { has_orders: !told.book.orders().is_empty() },
        (Some(told), Trust::Whole) => PeerOrders::Told(told),
    }
}

/// Asks the peers until this future is dropped. Their answers are read on another thread than the caller's.
pub async fn follow_peers(
    settings: PeerSettings,
    instance: u64,
    link: Arc<Link>,
    mut hurry: watch::Receiver<bool>,
    answers: watch::Sender<Arc<Fleet>>,
) {
    let mut poller = Poller::new(settings, instance, link);
    let polling = async move {
        while answers.send(Arc::new(poller.round().await)).is_ok() {
            tokio::time::sleep(IN_MOTION).await;
            tokio::select! {
                () = poller.link.bell.notified() => {}
                _ = timeout(AT_REST - IN_MOTION, hurry.wait_for(|hurry| *hurry)) => {}
            }
        }
    };
    match thread::spawn("peers", polling) {
        Ok(_running) => std::future::pending().await,
        Err(error) => {
            tracing::error!("cannot ask the peers, so no drain ends before drain_timeout: {error}; restart the agent")
        }
    }
}

pub async fn ask_peers_once(config: &Config) -> Fleet {
    Poller::new(PeerSettings::of(config), 0, Arc::default()).round().await
}
