//! How the API reaches the loop.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tokio::sync::{mpsc, oneshot, watch};

use super::{Order, Outcome, Rejection, Snapshot};
use crate::api::Metrics;
use crate::model::BackendName;

pub(super) enum Request {
    Look { backends: Option<Vec<BackendName>>, all_counters: bool, ticket: u64 },
    Obey(Order, oneshot::Sender<Result<Outcome, Rejection>>),
    Reload(oneshot::Sender<Result<Outcome, String>>),
}

#[derive(Clone)]
pub struct Handle {
    pub(super) snapshots: watch::Receiver<Arc<Snapshot>>,
    pub(super) requests: mpsc::Sender<Request>,
    pub(super) tickets: Arc<AtomicU64>,
    pub metrics: Arc<Metrics>,
    /// By this an agent knows itself among its peers.
    pub instance: u64,
}

const STOPPING: &str = "the agent is stopping";

impl Handle {
    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.snapshots.borrow().clone()
    }

    /// A snapshot in which these backends, or all, have been read since this call began, or which says why they
    /// cannot be. Nothing if neither comes within `patience`.
    pub async fn look(
        &self,
        backends: Option<Vec<BackendName>>,
        all_counters: bool,
        patience: Duration,
    ) -> Option<Arc<Snapshot>> {
        let ticket = self.tickets.fetch_add(1, Ordering::Relaxed) + 1;
        let is_fresh = |snapshot: &Arc<Snapshot>| {
            let mut asked =
                snapshot.backends.iter().filter(|(name, _)| backends.as_ref().is_none_or(|asked| asked.contains(name)));
            snapshot.socket_error.is_some()
                || (snapshot.process.is_some() && asked.all(|(_, view)| view.missing || view.ticket >= ticket))
        };
        let mut snapshots = self.snapshots.clone();
        let looking = async {
            self.requests.send(Request::Look { backends: backends.clone(), all_counters, ticket }).await.ok()?;
            snapshots.wait_for(is_fresh).await.ok().map(|snapshot| snapshot.clone())
        };
        tokio::time::timeout(patience, looking).await.ok().flatten()
    }

    pub async fn obey(&self, order: Order) -> Result<Outcome, Rejection> {
        self.ask(|reply| Request::Obey(order, reply)).await.unwrap_or_else(|| Err(Rejection::NotNow(STOPPING.into())))
    }

    pub async fn reload(&self) -> Result<Outcome, String> {
        self.ask(Request::Reload).await.unwrap_or_else(|| Err(STOPPING.into()))
    }

    async fn ask<T>(&self, request: impl FnOnce(oneshot::Sender<T>) -> Request) -> Option<T> {
        let (reply, answer) = oneshot::channel();
        self.requests.send(request(reply)).await.ok()?;
        answer.await.ok()
    }
}
