//! The routes that change something. Only the control socket has them.

use std::time::Duration;

use axum::extract::State;
use axum::extract::rejection::JsonRejection;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Extension, Json, Router};
use nix::unistd::{Uid, User};
use serde::{Deserialize, Serialize};

use super::error::error;
use super::handle::Handle;
use super::holders::out_of_reach;
use crate::engine::{Drain, Order, Outcome, Rejection, Target};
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
        force: bool,
        deadline_ms: Option<u64>,
        close_over_ms: Option<u64>,
    },
    Undrain {
        targets: Vec<String>,
    },
    Pause {
        backend: Option<BackendName>,
    },
    Resume {
        backend: Option<BackendName>,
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
            || matches!(self.order, OrderBody::Rollback { now: true, .. })
    }
}

impl OrderBody {
    fn closes_connections(&self) -> bool {
        matches!(self, Self::Drain { deadline_ms, close_over_ms, .. } if deadline_ms.or(*close_over_ms).is_some())
    }
}

/// The user at the other end of the control socket, as the kernel has it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Caller(pub Option<u32>);

impl Caller {
    async fn name(self) -> Label {
        /// The users may be in a directory that does not answer.
        const PATIENCE: Duration = Duration::from_secs(1);
        let Self(Some(uid)) = self else { return "an unknown user".into() };
        let lookup = tokio::task::spawn_blocking(move || User::from_uid(Uid::from_raw(uid)));
        match tokio::time::timeout(PATIENCE, lookup).await {
            Ok(Ok(Ok(Some(user)))) => user.name.into(),
            _ => format!("uid {uid}").into(),
        }
    }
}

pub(super) fn routes() -> Router<Handle> {
    let route = async |State(handle), Extension(caller), body: Result<Json<OrderRequest>, JsonRejection>| match body {
        Ok(Json(request)) => {
            take_order(handle, caller, request).await.unwrap_or_else(|why| error(StatusCode::BAD_REQUEST, why))
        }
        Err(why) => error(why.status(), why.body_text()),
    };
    Router::new().route("/v1/order", post(route))
}

async fn take_order(handle: Handle, caller: Caller, request: OrderRequest) -> Result<Response, String> {
    let parse =
        |targets: Vec<String>| targets.iter().map(|target| target.parse()).collect::<Result<Vec<Target>, String>>();
    let given = Attribution::new(caller.name().await, request.reason);
    let closes_connections = request.order.closes_connections();
    let order = match request.order {
        OrderBody::Drain { targets, force, deadline_ms, close_over_ms } => Order::Drain(Drain {
            targets: parse(targets)?,
            force,
            deadline: deadline_ms.map(Duration::from_millis),
            close_over: close_over_ms.map(Duration::from_millis),
        }),
        OrderBody::Undrain { targets } => Order::Undrain { targets: parse(targets)? },
        OrderBody::Pause { backend } => Order::Pause(backend, true),
        OrderBody::Resume { backend } => Order::Pause(backend, false),
        OrderBody::Promote { backend } => Order::Promote(backend),
        OrderBody::Step { backend } => Order::EndStep(backend),
        OrderBody::Rollback { backend, now } => Order::RollBack { backend, moves_sessions: now },
        OrderBody::Reload => {
            tracing::info!(
                by = given.by.as_str(),
                reason = given.reason.as_ref().map(Label::as_str),
                "by command: reload"
            );
            let outcome = handle.reload(Some(&given)).await?;
            return Ok(Json(Outcome { by: Some(given.by), ..outcome }).into_response());
        }
    };
    let mut outcome = handle.take_order(order, given).await;
    if let (Ok(outcome), true) = (&mut outcome, closes_connections) {
        outcome.warnings.extend(out_of_reach(&handle.snapshot()).await);
    }
    Ok(outcome.map(Json).into_response())
}

impl IntoResponse for Rejection {
    fn into_response(self) -> Response {
        let code = match self {
            Self::Unknown(_) => StatusCode::NOT_FOUND,
            Self::NotNow(_) => StatusCode::CONFLICT,
            Self::Impossible(_) => StatusCode::UNPROCESSABLE_ENTITY,
        };
        error(code, self)
    }
}
