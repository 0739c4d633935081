//! The live page. Its files are in the binary, and its own document, `/page.json`, is no public contract.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, get};
use axum::{Json, Router};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::error::error;
use super::handle::Handle;
use super::sharing::Budget;
use super::status::{Backend, Server, Status};
use crate::clock::now;
use crate::engine::{BackendView, Snapshot};
use crate::model::{BackendName, Phase, Time};
use crate::plan::{Motion, ServerReport};

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";
/// Of each backend in the list of all, and of one that is shown alone.
const SERVERS_IN_LIST: usize = 4;
const SERVERS_ALONE: usize = 300;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Parameters {
    backend: Option<BackendName>,
}

#[derive(Serialize)]
struct Overview {
    #[serde(flatten)]
    status: Status<Digest>,
    now: Timestamp,
    /// Since the loop last ran.
    silent_seconds: f64,
    /// Changes whenever the history has.
    revision: Option<u64>,
}

/// A backend's servers in short.
#[derive(Default, Serialize)]
struct Digest {
    phases: BTreeMap<Phase, usize>,
    /// Those that wait for something come first.
    shown: Vec<Server>,
    left_out: usize,
    is_deploying: bool,
}

pub(super) fn routes(handle: Handle) -> Router {
    Router::new()
        .route("/", file("text/html; charset=utf-8", include_str!("index.html")))
        .route("/page.css", file("text/css; charset=utf-8", include_str!("page.css")))
        .route("/page.js", file("text/javascript; charset=utf-8", include_str!("page.js")))
        .route("/page.svg", file("image/svg+xml", include_str!("page.svg")))
        .route("/page.json", get(overview).with_state(Arc::new((handle, Budget::default()))))
}

fn file(content_type: &'static str, content: &'static str) -> MethodRouter {
    let headers = [
        (header::CONTENT_TYPE, content_type),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-cache"),
    ];
    get(move || async move { (headers, content) })
}

async fn overview(
    State(shared): State<Arc<(Handle, Budget)>>,
    parameters: Result<Query<Parameters>, QueryRejection>,
) -> Response {
    let (handle, budget) = &*shared;
    let only = match parameters {
        Ok(Query(Parameters { backend })) => backend,
        Err(why) => return error(StatusCode::BAD_REQUEST, why.body_text()),
    };
    let books = handle.journal.ask(|books| (books.revision, books.fault())).await;
    let render = || {
        let mut overview = Overview::of(&handle.snapshot(), only.as_ref(), now());
        overview.revision = books.as_ref().ok().map(|(revision, _)| *revision);
        overview.status.warnings.extend(books.map_or_else(Some, |(_, fault)| fault));
        Json(overview).into_response()
    };
    budget.spend(render).await
}

impl Overview {
    fn of(snapshot: &Snapshot, only: Option<&BackendName>, now: Time) -> Self {
        let is_alone = only.is_some() || snapshot.backends.len() == 1;
        let backends = snapshot.backends.iter().filter(|(name, _)| only.is_none_or(|only| only == *name));
        let backends = backends.map(|(name, view)| Backend::with(name, view, Digest::of(view, is_alone, now), now));
        Self {
            status: Status::with(snapshot, backends.collect()),
            now: Timestamp::now(),
            silent_seconds: now.since(snapshot.taken_at).as_secs_f64(),
            revision: None,
        }
    }
}

impl Digest {
    fn of(view: &BackendView, is_alone: bool, now: Time) -> Self {
        let Some(report) = view.report.as_deref() else { return Self::default() };
        let mut phases: BTreeMap<Phase, usize> = BTreeMap::new();
        report.servers.iter().for_each(|server| *phases.entry(server.phase).or_default() += 1);
        let waits = |server: &&ServerReport| match server.phase {
            Phase::Serving => server.managed && !server.proven,
            Phase::Retired => server.connections > Some(0),
            _ => true,
        };
        let others = report.servers.iter().filter(|server| is_alone && !waits(server));
        let mut chosen: Vec<&ServerReport> = report.servers.iter().filter(waits).chain(others).collect();
        let all = chosen.len();
        chosen.truncate(if is_alone { SERVERS_ALONE } else { SERVERS_IN_LIST });
        let shown: Vec<Server> = chosen.into_iter().map(|server| Server::of(server, now)).collect();
        Self { phases, left_out: all - shown.len(), shown, is_deploying: report.motion != Motion::Rest }
    }
}
