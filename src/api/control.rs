//! The one route that changes something. On the listener it takes a token.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{FromRequest, Request, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Extension, Json, Router};
use nix::unistd::{Uid, User};
use serde::{Deserialize, Serialize};

use super::access::gate::Gate;
use super::caller::Caller;
use super::error::error;
use super::handle::Handle;
use super::holders::out_of_reach;
use super::spread;
use crate::config::Reach;
use crate::engine::{Drain, Order, Outcome, Pause, Rejection, Target};
use crate::model::{Attribution, BackendName, Label, Remark};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OrderRequest {
    #[serde(flatten)]
    pub order: OrderBody,
    pub reason: Option<Remark>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "command", rename_all = "lowercase")]
pub enum OrderBody {
    Drain {
        targets: Vec<String>,
        #[serde(default)]
        force: bool,
        deadline_ms: Option<u64>,
        close_over_ms: Option<u64>,
    },
    Undrain {
        targets: Vec<String>,
    },
    Pause {
        backend: Option<BackendName>,
        #[serde(default)]
        fleet: bool,
    },
    Resume {
        backend: Option<BackendName>,
        #[serde(default)]
        fleet: bool,
    },
    Promote {
        backend: BackendName,
    },
    /// `promote --step` has a name of its own, since the first release would take it for a whole `promote`.
    Step {
        backend: BackendName,
    },
    Rollback {
        backend: BackendName,
        #[serde(default)]
        now: bool,
    },
    Reload,
}

impl OrderRequest {
    /// It has something that an agent of the first release would pass over.
    pub fn has_terms(&self) -> bool {
        self.reason.is_some()
            || self.order.closes_connections()
            || matches!(
                self.order,
                OrderBody::Rollback { now: true, .. }
                    | OrderBody::Pause { fleet: true, .. }
                    | OrderBody::Resume { fleet: true, .. }
            )
    }
}

impl OrderBody {
    fn closes_connections(&self) -> bool {
        matches!(self, Self::Drain { deadline_ms, close_over_ms, .. } if deadline_ms.or(*close_over_ms).is_some())
    }
}

pub(super) fn routes(handle: Handle) -> Router {
    Router::new().route("/v1/order", post(route)).with_state((handle, Arc::default()))
}

async fn route(
    State((handle, gate)): State<(Handle, Arc<Gate>)>,
    Extension(caller): Extension<Caller>,
    request: Request,
) -> Response {
    let note_refusal = |why: &dyn Display| {
        if let Caller::Remote { from, .. } = caller {
            handle.metrics.count_refused_order();
            gate.log_refusal(from, why);
        }
    };
    let (by, reach) = match caller {
        Caller::Local { uid } => (name_of_user(uid).await, Reach::Everywhere),
        Caller::Remote { from, is_encrypted } => {
            let config = handle.snapshot().config.clone();
            match gate.admit(&config, from, is_encrypted, request.headers()).await.inspect_err(|why| note_refusal(why))
            {
                Ok(access) => (format!("{} (token, from {from})", access.name).into(), access.reach),
                Err(refusal) => return refusal.into_response(),
            }
        }
    };
    let OrderRequest { order, reason } = match Json::from_request(request, &()).await {
        Ok(Json(request)) => request,
        Err(why) => return error(why.status(), why.body_text()),
    };
    match take_order(&handle, order, Attribution::new(by, reason), reach).await {
        Ok(Err(rejection @ Rejection::Forbidden(_))) => {
            note_refusal(&rejection);
            rejection.into_response()
        }
        Ok(outcome) => outcome.map(Json).into_response(),
        Err(why) => error(StatusCode::BAD_REQUEST, why),
    }
}

async fn name_of_user(uid: Option<u32>) -> Label {
    /// The users may be in a directory that does not answer.
    const PATIENCE: Duration = Duration::from_secs(1);
    let Some(uid) = uid else { return "an unknown user".into() };
    let lookup = tokio::task::spawn_blocking(move || User::from_uid(Uid::from_raw(uid)));
    match tokio::time::timeout(PATIENCE, lookup).await {
        Ok(Ok(Ok(Some(user)))) => user.name.into(),
        _ => format!("uid {uid}").into(),
    }
}

/// The outer error is for a target or a config that cannot be understood.
async fn take_order(
    handle: &Handle,
    body: OrderBody,
    given: Attribution,
    reach: Reach,
) -> Result<Result<Outcome, Rejection>, String> {
    let parse =
        |targets: Vec<String>| targets.iter().map(|target| target.parse()).collect::<Result<Vec<Target>, String>>();
    let closes_connections = body.closes_connections();
    let order = match body {
        OrderBody::Drain { targets, force, deadline_ms, close_over_ms } => Order::Drain(Drain {
            targets: parse(targets)?,
            force,
            deadline: deadline_ms.map(Duration::from_millis),
            close_over: close_over_ms.map(Duration::from_millis),
        }),
        OrderBody::Undrain { targets } => Order::Undrain { targets: parse(targets)? },
        OrderBody::Pause { backend, fleet } => Order::Pause(Pause { backend, paused: true, is_for_fleet: fleet }),
        OrderBody::Resume { backend, fleet } => Order::Pause(Pause { backend, paused: false, is_for_fleet: fleet }),
        OrderBody::Promote { backend } => Order::Promote(backend),
        OrderBody::Step { backend } => Order::EndStep(backend),
        OrderBody::Rollback { backend, now } => Order::RollBack { backend, moves_sessions: now },
        OrderBody::Reload => {
            return match reach.admit(None) {
                Ok(()) => reload(handle, given).await.map(Ok),
                Err(why) => Ok(Err(Rejection::Forbidden(why))),
            };
        }
    };
    let mut outcome = carry_out(handle, order, given, reach).await;
    if let (Ok(outcome), true) = (&mut outcome, closes_connections) {
        outcome.warnings.extend(out_of_reach(&handle.snapshot()).await);
    }
    Ok(outcome)
}

async fn carry_out(handle: &Handle, order: Order, given: Attribution, reach: Reach) -> Result<Outcome, Rejection> {
    let mut has_changed = false;
    match &order {
        Order::Pause(Pause { is_for_fleet: false, .. }) => return handle.take_order(order, given, reach).await,
        // This replica does not wait for its peers before it stands still.
        Order::Pause(pause) if pause.paused => {
            let own = Order::Pause(Pause { is_for_fleet: false, ..pause.clone() });
            has_changed = handle.take_order(own, given.clone(), reach.clone()).await?.changed;
        }
        _ => {}
    }
    let is_in_book = matches!(order, Order::Drain(_) | Order::Undrain { .. } | Order::Pause(_));
    spread::catch_up(handle).await;
    let mut outcome = handle.take_order(order, given, reach).await?;
    outcome.changed |= has_changed;
    if is_in_book {
        outcome.warnings.extend(spread::spread(handle).await);
    } else {
        handle.peers.announce();
    }
    Ok(outcome)
}

async fn reload(handle: &Handle, given: Attribution) -> Result<Outcome, String> {
    tracing::info!(by = given.by.as_str(), reason = given.reason.as_ref().map(Label::as_str), "by command: reload");
    let outcome = handle.reload(Some(&given)).await?;
    Ok(Outcome { by: Some(given.by), ..outcome })
}

impl IntoResponse for Rejection {
    fn into_response(self) -> Response {
        let code = match self {
            Self::Unknown(_) => StatusCode::NOT_FOUND,
            Self::Forbidden(_) => StatusCode::FORBIDDEN,
            Self::NotNow(_) => StatusCode::CONFLICT,
            Self::Impossible(_) => StatusCode::UNPROCESSABLE_ENTITY,
        };
        error(code, self)
    }
}
