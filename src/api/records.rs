//! `/v1/report` and `/v1/history`: what the journal has kept.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::sync::Arc;

use axum::Json;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use futures_util::future::join_all;
use jiff::Timestamp;
use serde::Deserialize;

use super::error::error;
use super::handle::Handle;
use super::peers;
use super::sharing::Turnstile;
use crate::engine::Rejection;
use crate::journal::{Books, Receipt, add_replica};
use crate::model::{BackendName, printable};
use crate::syntax::Span;

pub const MOST_RECEIPTS: u8 = 50;
/// A peer may have split into several deploys what was one here.
const SPARE_RECEIPTS: usize = 4;

/// `--since`: a length of time before now, or a moment.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "String")]
pub enum Since {
    Ago(Span),
    At(Timestamp),
}

impl FromStr for Since {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.parse().map(Self::Ago).or_else(|_| text.trim().parse().map(Self::At)).map_err(|_| {
            format!("`{}` is not a time; write 90m, or 2026-05-01T09:30:00Z with its zone", printable(text))
        })
    }
}

impl TryFrom<String> for Since {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ReportParameters {
    backend: Option<BackendName>,
    last: Option<usize>,
    /// Leave the peers out, as a peer does when it asks.
    #[serde(default)]
    local: bool,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct HistoryParameters {
    backend: Option<BackendName>,
    since: Option<Since>,
    last: Option<usize>,
}

pub(super) struct Records {
    handle: Handle,
    readings: Turnstile,
}

pub(super) async fn report(
    State(records): State<Arc<Records>>,
    parameters: Result<Query<ReportParameters>, QueryRejection>,
) -> Result<Response, Response> {
    let Query(ReportParameters { backend, last, local }) = parameters.map_err(bad_query)?;
    let count = last.unwrap_or(1);
    if !(1..=usize::from(MOST_RECEIPTS) + SPARE_RECEIPTS).contains(&count) {
        return Err(error(StatusCode::BAD_REQUEST, format!("`last` has to be a number from 1 to {MOST_RECEIPTS}")));
    }
    let mut receipts = records.receipts(backend.as_ref(), count, local).await.map_err(IntoResponse::into_response)?;
    if let Some(backend) = backend.as_ref().filter(|_| receipts.is_empty()) {
        records.handle.snapshot().require(backend).map_err(IntoResponse::into_response)?;
    }
    if last.is_some() {
        return Ok(Json(receipts).into_response());
    }
    let none =
        || error(StatusCode::NOT_FOUND, "this agent has no receipt yet; one is made when a server joins or leaves");
    Ok(Json(receipts.pop().ok_or_else(none)?).into_response())
}

pub(super) async fn history(
    State(records): State<Arc<Records>>,
    parameters: Result<Query<HistoryParameters>, QueryRejection>,
) -> Result<Response, Response> {
    let Query(HistoryParameters { backend, since, last }) = parameters.map_err(bad_query)?;
    let since = since.map(|since| match since {
        Since::Ago(Span(span)) => Timestamp::now().checked_sub(span).unwrap_or(Timestamp::MIN),
        Since::At(moment) => moment,
    });
    let only = backend.clone();
    let reading = records.read(move |books| books.history(only.as_ref(), since, last.unwrap_or(usize::MAX)));
    let mut history = reading.await.map_err(IntoResponse::into_response)?;
    // A backend that is gone still has its past, so a name that the agent does not know is no error.
    if let Some(backend) = backend.filter(|_| history.events.iter().all(|event| event.backend.is_none())) {
        history.warnings.extend(records.handle.snapshot().require(&backend).err().map(|why| why.to_string().into()));
    }
    Ok(Json(history).into_response())
}

fn bad_query(why: QueryRejection) -> Response {
    error(StatusCode::BAD_REQUEST, why.body_text())
}

impl Records {
    pub fn new(handle: Handle) -> Arc<Self> {
        Arc::new(Self { handle, readings: Turnstile::default() })
    }

    async fn read<T: Send + 'static>(
        &self,
        question: impl FnOnce(&mut Books) -> T + Send + 'static,
    ) -> Result<T, Rejection> {
        let answer = self.readings.pass(self.handle.journal.ask(question)).await;
        answer
            .unwrap_or_else(|| Err("too many clients are reading the history; try again".into()))
            .map_err(Rejection::NotNow)
    }

    /// Newest first, and summed over the replicas unless `local`.
    pub async fn receipts(
        &self,
        backend: Option<&BackendName>,
        count: usize,
        local: bool,
    ) -> Result<Vec<Receipt>, Rejection> {
        let fleet = self.handle.snapshot().fleet.clone();
        let is_alone = local || (fleet.asked && fleet.peers.is_empty());
        // One more of our own keeps a peer's earlier deploy from being taken for part of the oldest.
        let (only, wanted) = (backend.cloned(), count + usize::from(!is_alone));
        let own = self.read(move |books| books.receipts(only.as_ref(), wanted)).await?;
        if is_alone {
            return Ok(own);
        }
        let order: Vec<BackendName> = own.iter().map(|receipt| receipt.backend.clone()).collect();
        let mut by_backend: BTreeMap<BackendName, Vec<Receipt>> = BTreeMap::new();
        own.into_iter().for_each(|receipt| by_backend.entry(receipt.backend.clone()).or_default().push(receipt));
        for (backend, ours) in &mut by_backend {
            if !fleet.asked {
                ours.iter_mut().for_each(|receipt| receipt.note_gap("the peers have not been asked yet"));
            }
            let last = (ours.len() + SPARE_RECEIPTS - 1).to_string();
            let query = [("backend", backend.as_str()), ("last", &last), ("local", "true")];
            let having =
                fleet.peers.iter().filter(|peer| peer.answer.as_ref().map_or(true, |it| it.contains_key(backend)));
            let asking = having.map(async |peer| match &peer.answer {
                Ok(_) => {
                    (&peer.name, peers::questions::ask_for(&self.handle.peers, &peer.name, "report", &query).await)
                }
                Err(fault) => (&peer.name, Err(fault.clone())),
            });
            for (name, theirs) in join_all(asking).await {
                add_replica(ours, &format!("peer {name}"), theirs);
            }
        }
        by_backend.values_mut().for_each(|receipts| receipts.reverse());
        Ok(order.iter().filter_map(|backend| by_backend.get_mut(backend)?.pop()).take(count).collect())
    }
}
