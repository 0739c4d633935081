use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};

/// The answer to a request that has failed.
pub(super) fn error(code: StatusCode, message: impl ToString) -> Response {
    (code, Json(serde_json::json!({ "error": message.to_string() }))).into_response()
}
