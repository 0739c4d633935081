//! How the API reaches the loop.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::{Mutex, mpsc, oneshot, watch};

use super::metrics::Metrics;
use super::peers::link::Link;
use crate::config::{Config, ConfigError, Reach};
use crate::engine::{Order, Outcome, Rejection, Snapshot, Yes};
use crate::journal::{Entry, Journal, Kind};
use crate::model::{Attribution, BackendName, format_duration};

/// Reads the config again, with the command line's flags applied.
pub type Reread = Arc<dyn Fn() -> Result<Config, ConfigError> + Send + Sync>;

const READ_PATIENCE: Duration = Duration::from_secs(20);

pub enum Request {
    Look { backends: Option<Vec<BackendName>>, all_counters: bool, ticket: u64 },
    Order(Order, Attribution, Reach, oneshot::Sender<Result<Outcome, Rejection>>),
    Promise(Vec<Yes>, oneshot::Sender<()>),
    Reload(Box<Config>, oneshot::Sender<Outcome>),
}

/// The backends that a look is for.
#[derive(Clone, Debug)]
pub enum Scope {
    All,
    Only(BTreeSet<BackendName>),
}

impl Scope {
    pub fn has(&self, backend: &BackendName) -> bool {
        match self {
            Self::All => true,
            Self::Only(names) => names.contains(backend),
        }
    }
}

/// The moment at which a look was asked for.
#[derive(Clone, Copy, Debug)]
pub struct Ticket(u64);

impl Ticket {
    /// Whether these backends have been read since that moment, or the snapshot says why they cannot be.
    pub fn is_served(self, snapshot: &Snapshot, scope: &Scope) -> bool {
        let mut asked = snapshot.backends.iter().filter(|(name, _)| scope.has(name));
        snapshot.socket_error.is_some()
            || (snapshot.process.is_some() && asked.all(|(_, view)| view.missing || view.ticket >= self.0))
    }
}

#[derive(Clone)]
pub struct Handle {
    pub snapshots: watch::Receiver<Arc<Snapshot>>,
    pub requests: mpsc::Sender<Request>,
    pub tickets: Arc<AtomicU64>,
    /// The lock makes reloads take turns, so that an older config never replaces a newer one.
    pub reread: Arc<Mutex<Reread>>,
    pub metrics: Arc<Metrics>,
    pub journal: Journal,
    pub peers: Arc<Link>,
    /// By this an agent knows itself among its peers.
    pub instance: u64,
}

const STOPPING: &str = "the agent is stopping";

impl Handle {
    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.snapshots.borrow().clone()
    }

    /// Waits for a snapshot that this handle has not returned from here before. Nothing if the agent is stopping.
    pub async fn next_snapshot(&mut self) -> Option<Arc<Snapshot>> {
        self.snapshots.changed().await.ok()?;
        Some(self.snapshots.borrow_and_update().clone())
    }

    /// Asks for a look, and returns its ticket once that is served or `patience` has run out.
    pub async fn look(&self, scope: &Scope, all_counters: bool, patience: Duration) -> Ticket {
        let ticket = Ticket(self.tickets.fetch_add(1, Ordering::SeqCst) + 1);
        let backends = match scope {
            Scope::All => None,
            Scope::Only(names) => Some(names.iter().cloned().collect()),
        };
        let mut own = self.clone();
        let looking = async {
            self.requests.send(Request::Look { backends, all_counters, ticket: ticket.0 }).await.ok()?;
            // The snapshot is studied outside its lock, which the loop needs to publish the next.
            while !ticket.is_served(&own.snapshot(), scope) {
                own.next_snapshot().await?;
            }
            Some(())
        };
        let _ = tokio::time::timeout(patience, looking).await;
        ticket
    }

    pub async fn take_order(&self, order: Order, given: Attribution, reach: Reach) -> Result<Outcome, Rejection> {
        self.ask(|reply| Request::Order(order, given, reach, reply))
            .await
            .unwrap_or_else(|| Err(Rejection::NotNow(STOPPING.into())))
    }

    /// Returns once a snapshot shows what has come of it.
    pub async fn promise(&self, all: Vec<Yes>) {
        self.ask(|reply| Request::Promise(all, reply)).await;
    }

    /// A signal comes from nobody in particular.
    pub async fn reload(&self, given: Option<&Attribution>) -> Result<Outcome, String> {
        let reread = self.reread.lock().await;
        let config = read_aside(reread.clone()).await;
        let config = config.inspect_err(|why| tracing::error!("the running config stays in force: {why}"))?;
        let (what, at) = ("the config is reloaded", Timestamp::now());
        self.journal
            .note(given.map_or_else(|| Entry::new(Kind::Order, what, at), |given| Entry::order(what, given, at)));
        self.ask(|reply| Request::Reload(Box::new(config), reply)).await.ok_or_else(|| STOPPING.into())
    }

    async fn ask<T>(&self, request: impl FnOnce(oneshot::Sender<T>) -> Request) -> Option<T> {
        let (reply, answer) = oneshot::channel();
        self.requests.send(request(reply)).await.ok()?;
        answer.await.ok()
    }
}

/// A large config takes long to parse, and a disk can hang. Neither may hold up the loop or the control socket.
async fn read_aside(reread: Reread) -> Result<Config, String> {
    let reading = tokio::task::spawn_blocking(move || reread().map_err(|error| error.to_string()));
    match tokio::time::timeout(READ_PATIENCE, reading).await {
        Ok(read) => read.map_err(|error| format!("cannot read the config: {error}"))?,
        Err(_) => {
            Err(format!("the config was not read within {}; look at its file and disk", format_duration(READ_PATIENCE)))
        }
    }
}
