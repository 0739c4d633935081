//! The open connections that hold a server, as `why` shows them.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::sharing::Turnstile;
use crate::engine::{OldWorkers, Snapshot};
use crate::haproxy::{Row, SocketError, Stream, Worker, Workers};
use crate::model::Label;

const MOST_SHOWN: usize = 20;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Connection {
    /// Only the control socket tells it.
    pub client: Option<Label>,
    pub age_seconds: u64,
    pub idle_seconds: Option<u64>,
    /// The server as that process knows it, which may be one that tracks this one.
    pub server: Label,
    /// The pid of the process that has it, unless that is the current one.
    pub old_worker: Option<u32>,
}

/// Those of each server, given its rows; and warnings of what could not be listed.
pub(super) async fn oldest_connections(
    snapshot: &Snapshot,
    servers: &[BTreeSet<Row>],
    listings: &Turnstile,
) -> (Vec<Vec<Connection>>, Vec<String>) {
    let rows: BTreeSet<Row> = servers.iter().flatten().cloned().collect();
    if rows.is_empty() {
        return Default::default();
    }
    let Some(listed) = listings.pass(snapshot.routes.list(&rows)).await else {
        return (Vec::new(), vec!["too many clients ask at once, so the connections are not listed; try again".into()]);
    };
    let (by_row, mut workers) = (listed.by_row(), Workers::by(snapshot.routes.clone()));
    let mut all: Vec<Vec<Connection>> = Vec::new();
    for rows in servers {
        let mut streams: Vec<&Stream> = rows.iter().filter_map(|row| by_row.get(row)).flatten().copied().collect();
        streams.sort_by_key(|stream| Reverse(stream.age));
        streams.truncate(MOST_SHOWN);
        all.push(describe(&streams, &mut workers, snapshot).await);
    }
    let gap = |(worker, error): &(Worker, SocketError)| format!("not every connection is listed: {worker} {error}");
    (all, listed.gaps.iter().map(gap).collect())
}

async fn describe(streams: &[&Stream], workers: &mut Workers, snapshot: &Snapshot) -> Vec<Connection> {
    // Looking at a stream halts HAProxy for a moment, so one speaks for all of its kind.
    let mut timeouts: BTreeMap<(&Row, bool), Option<Duration>> = BTreeMap::new();
    let mut connections: Vec<Connection> = Vec::new();
    for stream in streams {
        let row @ (worker, path) = &stream.identity.row;
        let kind = (row, stream.is_tunnel);
        let timeout = match timeouts.get(&kind) {
            Some(known) => *known,
            None => {
                let shown = workers.inspect(stream).await.ok().flatten().and_then(|details| details.timeout);
                let declared = snapshot.declarations.backends.get(&path.backend).map(|backend| backend.timeouts);
                let declared = declared.and_then(|it| if stream.is_tunnel { it.tunnel } else { it.request });
                *timeouts.entry(kind).or_insert(shown.or(declared))
            }
        };
        connections.push(Connection {
            client: Some(stream.identity.client.clone()),
            age_seconds: stream.age.as_secs(),
            idle_seconds: timeout.and_then(|timeout| stream.idle(timeout)).map(|idle| idle.as_secs()),
            server: path.to_string().into(),
            old_worker: if let Worker::Old(pid) = worker { Some(*pid) } else { None },
        });
    }
    connections
}

/// Why no deadline can close what the old workers hold, if there are any.
pub(super) async fn out_of_reach(snapshot: &Snapshot) -> Option<String> {
    let cure = match snapshot.old_workers {
        OldWorkers::Holding(_) if snapshot.routes.master_forbids_closing().await => {
            "the master socket's level is too low; write `level,admin` after its path in HAProxy's `-S` option"
        }
        OldWorkers::Running(_) | OldWorkers::Unseen { after_reload: true } => {
            "there is no master socket; set `master_socket` to one at level admin"
        }
        _ => return None,
    };
    Some(format!("a deadline cannot close the connections of an old worker, since {cure}, or set `hard-stop-after`"))
}
