//! What is known of the other agents.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::model::{BackendName, Label, OrderBook, Peer, PeerBackend, Time};

#[derive(Clone, Debug)]
pub struct Fleet {
    /// Each has answered or failed at least once.
    pub asked: bool,
    pub peers: Vec<PeerView>,
}

#[derive(Clone, Debug)]
pub struct PeerView {
    pub name: Label,
    pub answer: Result<Arc<BTreeMap<BackendName, PeerBackend>>, String>,
    pub orders: PeerOrders,
    /// Its own first fill is over. The first release does not tell.
    pub is_ready: bool,
    pub asked_at: Time,
    /// It has been silent for longer than `peer_timeout`.
    pub given_up: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum PeerOrders {
    /// It cannot be asked.
    Unknown,
    /// It neither tells orders nor takes them.
    FirstRelease,
    /// It has not shown that it has the peers' token, so its orders are not taken.
    Unproven {
        has_orders: bool,
    },
    Told(ToldOrders),
}

/// Releases talk to each other, so these fields are a format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ToldOrders {
    pub book: Arc<OrderBook>,
    /// By the clock of the book.
    pub now: Time,
    /// It has yet to learn the orders itself.
    pub is_newcomer: bool,
}

impl PeerView {
    pub fn lack_of_proof(&self) -> Option<String> {
        let cure = "give every replica the same `peer_token_file`";
        let name = &self.name;
        matches!(self.orders, PeerOrders::Unproven { .. }).then(|| {
            format!("peer {name} has not proven itself with the peer token, so its orders are ignored; {cure}")
        })
    }
}

impl PeerOrders {
    pub fn book(&self) -> Option<&OrderBook> {
        if let Self::Told(told) = self { Some(&told.book) } else { None }
    }
}

/// An answer older than this is as good as none.
const STALE: Duration = Duration::from_secs(5);

impl Fleet {
    pub fn alone() -> Self {
        Self { asked: true, peers: Vec::new() }
    }

    /// The peers that have a say.
    pub fn counted(&self) -> impl Iterator<Item = &PeerView> {
        self.peers.iter().filter(|peer| !peer.given_up)
    }

    /// What those peers say of a backend that are ready and can be asked.
    pub fn ready_on(&self, backend: &BackendName, now: Time) -> Vec<&PeerBackend> {
        let peers = self.counted().zip(self.on(backend, now));
        peers.filter(|(view, _)| view.is_ready).filter_map(|(_, peer)| peer.backend).collect()
    }

    pub fn on(&self, backend: &BackendName, now: Time) -> Vec<Peer<'_>> {
        static NOT_THERE: PeerBackend =
            PeerBackend { age_ms: 0, servers: Vec::new(), by_name: Vec::new(), rollout: None };
        let on_backend = self.counted().map(|peer| {
            let age = now.since(peer.asked_at);
            let backends = peer.answer.as_ref().ok().filter(|_| age < STALE);
            Peer {
                name: &peer.name,
                backend: backends.map(|backends| backends.get(backend).unwrap_or(&NOT_THERE)),
                age,
                clock: if let PeerOrders::Told(told) = &peer.orders { Some(told.now) } else { None },
            }
        });
        on_backend.collect()
    }
}
