//! `/v1/wait`: a long poll that says yes only on a fresh look at this HAProxy and at every peer's.

use std::time::Duration;

use axum::Json;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use futures_util::future::join_all;
use serde::Deserialize;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep};

use super::http::error;
use super::{Goal, Question, Verdict, judge, peers};
use crate::agent::{Handle, Rejection};
use crate::config::Span;
use crate::model::BackendName;

pub(super) const MOST_OPEN: usize = 1024;
static OPEN: Semaphore = Semaphore::const_new(MOST_OPEN);
const MOST_TARGETS: usize = 256;
const LOOK_PATIENCE: Duration = Duration::from_secs(2);

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Parameters {
    drained: Option<String>,
    up: Option<String>,
    timeout: Option<Span>,
    #[serde(default)]
    must_exist: bool,
    /// Leave the peers out, as a peer does when it asks.
    #[serde(default)]
    local: bool,
}

impl Parameters {
    fn question(&self) -> Result<Question, String> {
        let (goal, targets) = match (&self.drained, &self.up) {
            (Some(targets), None) => (Goal::Drained, targets),
            (None, Some(targets)) => (Goal::Up, targets),
            _ => return Err("give either drained=TARGET or up=TARGET".into()),
        };
        if targets.split(',').count() > MOST_TARGETS {
            return Err(format!("give at most {MOST_TARGETS} targets"));
        }
        Ok(Question {
            goal,
            targets: targets.split(',').map(str::parse).collect::<Result<_, _>>()?,
            must_exist: self.must_exist,
        })
    }
}

pub(super) async fn route(
    State(handle): State<Handle>,
    parameters: Result<Query<Parameters>, QueryRejection>,
) -> Response {
    let parsed = parameters.map_err(|why| why.body_text()).and_then(|Query(it)| Ok((it.question()?, it)));
    let (question, parameters) = match parsed {
        Ok(parsed) => parsed,
        Err(why) => return error(StatusCode::BAD_REQUEST, why),
    };
    let Ok(_place) = OPEN.try_acquire() else {
        return error(StatusCode::SERVICE_UNAVAILABLE, format!("{MOST_OPEN} long polls are open already; try again"));
    };
    let deadline = parameters.timeout.map(|Span(timeout)| Instant::now() + timeout);
    let mut backends: Option<Vec<BackendName>> = question.targets.iter().map(|target| target.backend.clone()).collect();
    loop {
        let verdict = match ask(&handle, &question, backends.clone(), parameters.local).await {
            Ok(verdict) => verdict,
            Err(rejection) => return rejection.into_response(),
        };
        let left = deadline.map_or(Duration::MAX, |deadline| deadline.saturating_duration_since(Instant::now()));
        if verdict.done || left.is_zero() {
            return (if verdict.done { StatusCode::OK } else { StatusCode::REQUEST_TIMEOUT }, Json(verdict))
                .into_response();
        }
        // The loop spaces out its looks, so a wait that is near its end can ask again at once.
        let pause = if verdict.distant || verdict.backends.is_empty() { 200 } else { 1 };
        sleep(left.min(Duration::from_millis(pause))).await;
        if !verdict.backends.is_empty() {
            backends = Some(verdict.backends);
        }
    }
}

async fn ask(
    handle: &Handle,
    question: &Question,
    backends: Option<Vec<BackendName>>,
    local: bool,
) -> Result<Verdict, Rejection> {
    let Some(snapshot) = handle.look(backends, false, LOOK_PATIENCE).await else {
        return Ok(Verdict::not_yet("HAProxy is slow to answer".into()));
    };
    let mut verdict = judge(&snapshot, question)?;
    if !verdict.done || local || verdict.for_peers.is_empty() {
        return Ok(verdict);
    }
    if !snapshot.fleet.asked {
        return Ok(Verdict::not_yet("the peers have not been asked yet".into()));
    }
    let asking = snapshot
        .fleet
        .counted()
        .map(async |peer| (&peer.name, peers::ask_wait(peer, question.goal, &verdict.for_peers).await));
    for (peer, theirs) in join_all(asking).await {
        let theirs = theirs.unwrap_or_else(|why| Verdict::not_yet(format!("cannot be asked: {why}")));
        let named = |text: &String| crate::model::printable(&format!("peer {peer}: {text}"));
        verdict.done &= theirs.done;
        verdict.waiting_for.extend(theirs.waiting_for.iter().map(named));
        verdict.warnings.extend(theirs.warnings.iter().map(named));
    }
    let given_up = snapshot.fleet.peers.iter().filter(|peer| peer.given_up);
    verdict.warnings.extend(
        given_up
            .map(|peer| format!("peer {} has been silent for longer than peer_timeout, and is left out", peer.name)),
    );
    // The peers took time, in which the source may have listed the server again.
    let still = judge(&handle.snapshot(), question)?;
    Ok(if still.done { verdict } else { still })
}
