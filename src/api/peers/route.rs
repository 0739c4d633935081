//! `/v1/peer`

use std::sync::Arc;

use axum::extract::{RawQuery, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{AppendHeaders, IntoResponse, Response};
use axum::routing::{MethodRouter, get};

use super::answer::{Answer, NEWS};
use super::link::Link;
use super::proof::{CHALLENGE, Challenge, PROOF};
use crate::api::error::error;
use crate::api::handle::Handle;
use crate::api::sharing::{Freshness, Page};
use crate::clock::now;

pub fn route(handle: &Handle) -> MethodRouter {
    let render = |handle: &Handle| {
        serde_json::to_vec(&Answer::of(&handle.snapshot(), handle.instance, now())).unwrap_or_default()
    };
    let page = Arc::new(Page::start(handle.clone(), Freshness::AsKnown, render));
    get(answer).with_state((page, handle.peers.clone()))
}

async fn answer(
    State((page, link)): State<(Arc<Page>, Arc<Link>)>,
    RawQuery(query): RawQuery,
    headers: HeaderMap,
) -> Response {
    if query.as_deref() == Some(NEWS) {
        link.bell.notify_one();
    }
    let Some(body) = page.get().await else { return error(StatusCode::SERVICE_UNAVAILABLE, "the agent is stopping") };
    let challenge = headers.get(CHALLENGE).and_then(|value| Challenge::from_header(value.as_bytes()));
    let proof = challenge.zip(link.token()).map(|(challenge, token)| (PROOF, challenge.proof(&token, &body)));
    ([(header::CONTENT_TYPE, "application/json")], AppendHeaders(proof), body).into_response()
}
