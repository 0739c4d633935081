//! What every thread that talks to peers shares: the way to each of them, and the bell of the poller.

use std::collections::{BTreeMap, HashMap};
use std::net::SocketAddr;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, ThreadId};
use std::time::Duration;

use reqwest::{Client, RequestBuilder};
use tokio::sync::Notify;

use crate::api::access::tls::{plain_client, tls_client};
use crate::api::access::token::Token;
use crate::lock::lock;
use crate::model::{Label, root_cause};

#[derive(Clone, PartialEq)]
pub struct Way {
    /// `HOST:PORT`, with the host that its certificate is for.
    pub authority: String,
    /// The one address to go to, of a name that has several.
    pub address: Option<SocketAddr>,
    pub is_encrypted: bool,
    /// The certificates to trust, as PEM.
    pub trusted: Option<String>,
}

struct Line {
    way: Way,
    /// A pooled connection is driven by the thread that opened it, so threads must not share a pool.
    clients: HashMap<ThreadId, Client>,
}

#[derive(Default)]
pub struct Link {
    lines: Mutex<BTreeMap<Label, Line>>,
    token: Mutex<Option<Token>>,
    /// It has the peers asked without the usual pause.
    pub bell: Notify,
    has_news: AtomicBool,
}

impl Link {
    /// Keeps the connections to those whose way is as it was.
    pub fn set_ways(&self, ways: impl Iterator<Item = (Label, Way)>) {
        let mut lines = lock(&self.lines);
        let mut before = std::mem::take(&mut *lines);
        for (peer, way) in ways {
            let kept = before.remove(&peer).filter(|line| line.way == way);
            lines.insert(peer, kept.unwrap_or(Line { way, clients: HashMap::new() }));
        }
    }

    pub fn get(&self, peer: &Label, path: &str) -> Result<RequestBuilder, String> {
        let mut lines = lock(&self.lines);
        let Line { way, clients } = lines.get_mut(peer).ok_or("it is no longer a peer")?;
        let client = match clients.get(&thread::current().id()) {
            Some(client) => client,
            None => clients.entry(thread::current().id()).or_insert(way.client()?),
        };
        let scheme = if way.is_encrypted { "https" } else { "http" };
        Ok(client.get(format!("{scheme}://{}{path}", way.authority)))
    }

    pub fn token(&self) -> Option<Token> {
        lock(&self.token).clone()
    }

    pub fn set_token(&self, token: Option<Token>) {
        *lock(&self.token) = token;
    }

    /// The next round tells the peers to ask back at once.
    pub fn announce(&self) {
        self.has_news.store(true, Ordering::SeqCst);
        self.bell.notify_one();
    }

    pub fn take_news(&self) -> bool {
        self.has_news.swap(false, Ordering::SeqCst)
    }
}

impl Way {
    fn client(&self) -> Result<Client, String> {
        let mut builder = if self.is_encrypted { tls_client(self.trusted.as_deref())? } else { plain_client() };
        if let Some(((host, _), address)) = self.authority.rsplit_once(':').zip(self.address) {
            builder = builder.resolve(host, address);
        }
        let builder = builder.pool_idle_timeout(Duration::from_secs(5)).pool_max_idle_per_host(1);
        builder.build().map_err(|error| root_cause(&error))
    }
}
