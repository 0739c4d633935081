//! `/v1/why`: all that holds a server, on this replica and on its peers. Its fields are a public contract.

use std::collections::BTreeSet;
use std::sync::Arc;

use axum::Json;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};

use super::error::error;
use super::handle::{Handle, Scope};
pub use super::holders::Connection;
use super::holders::{oldest_connections, out_of_reach};
use super::judge::{Goal, Question, comma_separated, judge, parse_targets};
use super::sharing::{LOOK_PATIENCE, Turnstile};
use super::{peers, status};
use crate::clock::now;
use crate::engine::{Rejection, Selection, Snapshot, Target};
use crate::haproxy::Row;
use crate::model::{BackendName, Label, Phase, Time};
use crate::plan::ServerReport;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Why {
    #[serde(flatten)]
    pub own: OnReplica,
    pub peers: Vec<OnPeer>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct OnReplica {
    pub servers: Vec<Server>,
    /// What else stands between the machine and a yes.
    pub waiting_for: Vec<Label>,
    pub warnings: Vec<Label>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OnPeer {
    pub address: Label,
    pub error: Option<Label>,
    #[serde(flatten)]
    pub answer: OnReplica,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Server {
    pub backend: BackendName,
    #[serde(flatten)]
    pub status: status::Server,
    pub floor: usize,
    pub proven: usize,
    pub requests: Option<Requests>,
    pub ends_in_seconds: Option<f64>,
    pub oldest_connections: Vec<Connection>,
    /// The command that ends its drain at once.
    pub sooner: Option<Label>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Requests {
    pub count: u64,
    pub in_seconds: f64,
    pub last_seconds_ago: Option<f64>,
    pub every_seconds: Option<f64>,
}

/// Who can ask on a socket.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Audience {
    Anyone,
    Operators,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Parameters {
    target: String,
    /// Leave the peers out, as a peer does when it asks.
    #[serde(default)]
    local: bool,
}

pub(super) struct Inquirer {
    handle: Handle,
    audience: Audience,
    /// For the looks at every counter.
    looks: Turnstile,
    listings: Turnstile,
}

pub(super) async fn route(
    State(inquirer): State<Arc<Inquirer>>,
    parameters: Result<Query<Parameters>, QueryRejection>,
) -> Response {
    match parameters.map_err(|why| why.body_text()).and_then(|Query(it)| Ok((parse_targets(&it.target)?, it.local))) {
        Ok((targets, local)) => inquirer.ask(targets, local).await.map(Json).into_response(),
        Err(why) => error(StatusCode::BAD_REQUEST, why),
    }
}

impl Inquirer {
    pub fn new(handle: Handle, audience: Audience) -> Arc<Self> {
        Arc::new(Self { handle, audience, looks: Turnstile::default(), listings: Turnstile::default() })
    }

    async fn ask(&self, targets: Vec<Target>, local: bool) -> Result<Why, Rejection> {
        let snapshot = self.look(&targets).await?;
        let question = Question { goal: Goal::Drained, targets, must_exist: false };
        let verdict = judge(&snapshot, &question)?;
        let selections = snapshot.select(&question.targets)?;
        let mut own = self.on_this_replica(&snapshot, &selections).await;
        let servers = || selections.iter().flat_map(|selection| &selection.servers);
        let is_news = |line: &String| !servers().any(|server| line.ends_with(&format!(": {}", server.reason)));
        own.waiting_for = verdict.waiting_for.into_iter().filter(is_news).map(Label::from).collect();
        own.warnings.extend(verdict.warnings.into_iter().map(Label::from));

        let asked = snapshot.fleet.peers.iter().filter(|_| !local && !verdict.for_peers.is_empty());
        let targets = comma_separated(&verdict.for_peers);
        let asking = asked.map(async |peer| {
            let answer = match &peer.answer {
                Ok(_) => {
                    peers::questions::ask_for(
                        &self.handle.peers,
                        &peer.name,
                        "why",
                        &[("target", &targets), ("local", "true")],
                    )
                    .await
                }
                Err(fault) => Err(fault.clone()),
            };
            let error = answer.as_ref().err().map(|why| why.as_str().into());
            OnPeer { address: peer.name.clone(), error, answer: answer.unwrap_or_default() }
        });
        Ok(Why { own, peers: join_all(asking).await })
    }

    async fn look(&self, targets: &[Target]) -> Result<Arc<Snapshot>, Rejection> {
        let snapshot = self.handle.snapshot();
        let selections = snapshot.select(targets)?;
        let backends = selections.iter().filter(|it| !it.is_empty()).map(|it| it.backend.clone()).collect();
        // In a crowd, the counters that the last look has found will do.
        self.looks.pass(self.handle.look(&Scope::Only(backends), true, LOOK_PATIENCE)).await;
        Ok(self.handle.snapshot())
    }

    async fn on_this_replica(&self, snapshot: &Snapshot, selections: &[Selection<'_>]) -> OnReplica {
        let all = || selections.iter().flat_map(|selection| selection.servers.iter().map(move |it| (selection, *it)));
        let rows: Vec<BTreeSet<Row>> =
            all().map(|(at, server)| snapshot.rows_of(at.backend, at.view, server)).collect();
        let mut servers: Vec<Server> = all().map(|(selection, server)| Server::of(selection, server, now())).collect();
        let (oldest, mut warnings) = oldest_connections(snapshot, &rows, &self.listings).await;
        for (server, mut connections) in servers.iter_mut().zip(oldest) {
            if self.audience == Audience::Anyone {
                connections.iter_mut().for_each(|connection| connection.client = None);
            }
            server.oldest_connections = connections;
        }
        warnings.extend(out_of_reach(snapshot).await);
        OnReplica { servers, waiting_for: Vec::new(), warnings: warnings.into_iter().map(Label::from).collect() }
    }
}

impl Server {
    fn of(selection: &Selection<'_>, server: &ServerReport, now: Time) -> Self {
        let report = selection.view.report.as_deref();
        let capacity = report.map(|report| report.capacity).unwrap_or_default();
        let ago = |at: Time| now.since(at).as_secs_f64();
        let drain = server.drain.as_deref();
        let ends_at = drain.and_then(|drain| drain.ends_at.or(drain.closing.map(|closing| closing.until)));
        let is_over = server.phase == Phase::Retired && server.emptied;
        let needs_force = server.is_kept_by_floor() || report.is_some_and(|it| it.can_spare(&[server]).is_err());
        let sooner = server.name.as_ref().filter(|_| !is_over && !server.ignored).map(|name| {
            let force = if needs_force { " --force" } else { "" };
            format!("drainward drain {}/{name} --now{force}", selection.backend).into()
        });
        Self {
            backend: selection.backend.clone(),
            status: status::Server::of(server, now),
            floor: capacity.floor,
            proven: capacity.proven,
            requests: drain.and_then(|drain| drain.visits.as_ref()).map(|visits| Requests {
                count: visits.count,
                in_seconds: ago(visits.counted_since),
                last_seconds_ago: visits.last().map(ago),
                every_seconds: visits.rhythm(now).map(|gap| gap.as_secs_f64()),
            }),
            ends_in_seconds: ends_at.filter(|_| !is_over).map(|at| at.since(now).as_secs_f64()),
            oldest_connections: Vec::new(),
            sooner,
        }
    }
}
