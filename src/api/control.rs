//! The routes that change something. Only the control socket has them.

use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Json, Router};
use serde::{Deserialize, Serialize};

use super::error::error;
use super::handle::Handle;
use crate::engine::{Order, Rejection, Target};
use crate::model::BackendName;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "command", rename_all = "lowercase")]
pub enum OrderBody {
    Drain { targets: Vec<String>, force: bool },
    Undrain { targets: Vec<String> },
    Pause { backend: Option<BackendName> },
    Resume { backend: Option<BackendName> },
    Promote { backend: BackendName },
    Rollback { backend: BackendName },
    Reload,
}

pub(super) fn routes() -> Router<Handle> {
    Router::new().route(
        "/v1/order",
        post(async |State(handle), Json(body)| {
            take_order(handle, body).await.unwrap_or_else(|why| error(StatusCode::BAD_REQUEST, why))
        }),
    )
}

async fn take_order(handle: Handle, body: OrderBody) -> Result<Response, String> {
    let parse =
        |targets: Vec<String>| targets.iter().map(|target| target.parse()).collect::<Result<Vec<Target>, String>>();
    let order = match body {
        OrderBody::Drain { targets, force } => Order::Drain { targets: parse(targets)?, force },
        OrderBody::Undrain { targets } => Order::Undrain { targets: parse(targets)? },
        OrderBody::Pause { backend } => Order::Pause(backend, true),
        OrderBody::Resume { backend } => Order::Pause(backend, false),
        OrderBody::Promote { backend } => Order::Promote(backend),
        OrderBody::Rollback { backend } => Order::RollBack(backend),
        OrderBody::Reload => return Ok(Json(handle.reload().await?).into_response()),
    };
    Ok(handle.take_order(order).await.map(Json).into_response())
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
