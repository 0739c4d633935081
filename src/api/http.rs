//! The routes that only read.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::{MethodRouter, get};

use super::clients::Clients;
use super::error::error;
use super::handle::Handle;
use super::records::Records;
use super::sharing::{Freshness, Page};
use super::status::Status;
use super::wait::Waits;
use super::why::{Audience, Inquirer};
use super::{peers, records, wait, why};
use crate::clock::now;
use crate::memory::room_for_long_text;

const JSON: &str = "application/json";
const OPENMETRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
/// The loop publishes a snapshot about once a second, whether or not HAProxy answers.
const LONGEST_SILENCE: Duration = Duration::from_secs(60);

/// The tasks behind the routes run on the calling thread.
pub(super) fn routes(handle: &Handle, clients: &Arc<Clients>, audience: Audience) -> Router {
    let page = |content_type, freshness, render| page(content_type, Page::start(handle.clone(), freshness, render));
    let records = Records::new(handle.clone());
    super::page::routes(handle.clone())
        .route("/healthz", get(alive).with_state(handle.clone()))
        .route("/readyz", get(ready).with_state(handle.clone()))
        .route("/metrics", page(OPENMETRICS, Freshness::AsKnown, metrics))
        .route("/v1/status", page(JSON, Freshness::FreshCounters, status))
        .route("/v1/wait", get(wait::route).with_state(Waits::start(handle.clone(), clients.clone())))
        .route("/v1/why", get(why::route).with_state(Inquirer::new(handle.clone(), audience)))
        .route("/v1/report", get(records::report).with_state(records.clone()))
        .route("/v1/history", get(records::history).with_state(records))
        .route("/v1/peer", peers::route::route(handle))
}

fn page(content_type: &'static str, page: Page) -> MethodRouter {
    let route = move |State(page): State<Arc<Page>>| async move {
        match page.get().await {
            Some(body) => ([(header::CONTENT_TYPE, content_type)], body).into_response(),
            None => error(StatusCode::SERVICE_UNAVAILABLE, "the agent is stopping"),
        }
    };
    get(route).with_state(Arc::new(page))
}

async fn alive(State(handle): State<Handle>) -> (StatusCode, &'static str) {
    health(now().since(handle.snapshot().taken_at))
}

fn health(loop_silent_for: Duration) -> (StatusCode, &'static str) {
    if loop_silent_for < LONGEST_SILENCE {
        (StatusCode::OK, "ok\n")
    } else {
        (
            StatusCode::SERVICE_UNAVAILABLE,
            "the agent's loop has not run for a minute; look at its disks, or restart it\n",
        )
    }
}

async fn ready(State(handle): State<Handle>) -> (StatusCode, &'static str) {
    if handle.snapshot().ready {
        (StatusCode::OK, "ready\n")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "the backends are not filled yet; /v1/status says what they wait for\n")
    }
}

fn metrics(handle: &Handle) -> Vec<u8> {
    handle.metrics.render(&handle.snapshot(), now()).into_bytes()
}

fn status(handle: &Handle) -> Vec<u8> {
    const BYTES_PER_SERVER: usize = 220;
    let snapshot = handle.snapshot();
    let reports = snapshot.backends.values().filter_map(|view| view.report.as_ref());
    let servers: usize = reports.map(|report| report.servers.len()).sum();
    let mut json = Vec::with_capacity(room_for_long_text(servers * BYTES_PER_SERVER).unwrap_or(0));
    // Writing to memory cannot fail.
    let _ = serde_json::to_writer(&mut json, &Status::of(&snapshot, now()));
    // Slow clients may keep several answers alive.
    json.shrink_to_fit();
    json
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_loop_that_is_stuck_is_not_healthy() {
        assert_eq!(health(Duration::from_secs(6)).0, StatusCode::OK);
        assert_eq!(health(Duration::from_secs(60)).0, StatusCode::SERVICE_UNAVAILABLE);
    }
}
