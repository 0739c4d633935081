//! What the agent knows, as the API reads it. The loop publishes a new snapshot after each pass.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use super::fleet::{Fleet, ToldOrders};
use crate::config::Config;
use crate::engine::old_workers::OldWorkers;
use crate::haproxy::{Info, Routes, Row, ServerPath, Worker};
use crate::model::{BackendName, Declarations, Destination, Listing, OrderBook, Time};
use crate::plan::{Report, ServerReport};

#[derive(Clone, Debug)]
pub struct Snapshot {
    pub taken_at: Time,
    /// The HAProxy process that answered last.
    pub process: Option<Info>,
    /// Why it cannot be asked now.
    pub socket_error: Option<String>,
    pub old_workers: OldWorkers,
    pub routes: Routes,
    pub backends: Arc<BTreeMap<BackendName, Arc<BackendView>>>,
    /// The servers of the backends that the config leaves out, as fresh as any view's ticket.
    pub unmanaged: Arc<Vec<(ServerPath, Destination)>>,
    pub declarations: Arc<Declarations>,
    /// The first fill is over.
    pub ready: bool,
    pub keeps_reload_files: bool,
    /// Why a reload would not find the servers as they are.
    pub files_error: Option<String>,
    pub state_error: Option<String>,
    pub fleet: Arc<Fleet>,
    pub orders: Arc<OrderBook>,
    pub is_newcomer: bool,
    pub config: Arc<Config>,
}

impl Snapshot {
    pub fn is_connected(&self) -> bool {
        self.process.is_some() && self.socket_error.is_none()
    }

    pub fn told_orders(&self, now: Time) -> ToldOrders {
        ToldOrders { book: self.orders.clone(), now, is_newcomer: self.is_newcomer }
    }

    /// The rows on which a server may have connections: its own and its trackers', in each process.
    pub fn rows_of(&self, backend: &BackendName, view: &BackendView, server: &ServerReport) -> BTreeSet<Row> {
        let name = server.name.as_ref();
        let old = self.old_workers.loads_of(backend, name, server.address, &view.trackers);
        let mut rows: BTreeSet<Row> = old.map(|(pid, load)| (Worker::Old(pid), load.target.clone())).collect();
        if let Some(name) = name.filter(|_| server.connections > Some(0) && self.is_connected()) {
            let trackers = view.trackers.iter().filter(|(_, tracked)| tracked.server == *name);
            rows.extend(trackers.map(|(tracker, _)| (Worker::Current, tracker.clone())));
            rows.insert((Worker::Current, ServerPath { backend: backend.clone(), server: name.clone() }));
        }
        rows
    }
}

#[derive(Clone, Debug)]
pub struct BackendView {
    /// Absent until HAProxy has been asked, and while it has no such backend.
    pub report: Option<Arc<Report>>,
    pub missing: bool,
    pub source: Option<SourceView>,
    pub listing: Option<Arc<Listing>>,
    pub warnings: Vec<String>,
    /// One of the warnings is of a wait that only a person can end.
    pub blocked: bool,
    /// The servers that were removed last, whose names a `wait` may still use.
    pub removed: Arc<VecDeque<ServerReport>>,
    /// Each server that tracks one of this backend, with the one that it tracks.
    pub trackers: Arc<Vec<(ServerPath, ServerPath)>>,
    pub looked_at: Time,
    /// The report, and what the snapshot says of old workers and other backends, are newer than this ticket.
    pub ticket: u64,
}

#[derive(Clone, Debug)]
pub struct SourceView {
    pub kind: &'static str,
    pub error: Option<String>,
    /// The error is that the service does not exist.
    pub knows_no_service: bool,
    /// When it last answered in this run.
    pub answered_at: Option<Time>,
}

impl SourceView {
    pub fn is_ok(&self) -> bool {
        self.error.is_none() && self.answered_at.is_some()
    }
}
