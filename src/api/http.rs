//! The routes that only read.

use std::time::Duration;

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};

use super::status::Status;
use super::{peers, wait};
use crate::agent::{Handle, now};

/// How long the status waits for fresh counters before it shows the ones that it has.
const STATUS_PATIENCE: Duration = Duration::from_secs(1);

pub(super) fn routes() -> Router<Handle> {
    Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(ready))
        .route("/metrics", get(metrics))
        .route("/v1/status", get(status))
        .route("/v1/wait", get(wait::route))
        .route("/v1/peer", get(peers::route))
}

pub(super) fn error(code: StatusCode, message: impl ToString) -> Response {
    (code, Json(serde_json::json!({ "error": message.to_string() }))).into_response()
}

async fn ready(State(handle): State<Handle>) -> (StatusCode, &'static str) {
    if handle.snapshot().ready {
        (StatusCode::OK, "ready\n")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "the backends are not filled yet; /v1/status says what they wait for\n")
    }
}

async fn metrics(State(handle): State<Handle>) -> impl IntoResponse {
    let text = handle.metrics.render(&handle.snapshot(), now());
    ([(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text)
}

async fn status(State(handle): State<Handle>) -> Json<Status> {
    let snapshot = handle.look(None, true, STATUS_PATIENCE).await.unwrap_or_else(|| handle.snapshot());
    Json(Status::of(&snapshot, now()))
}
