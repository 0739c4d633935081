//! Decides whose order a request on the listener is, before its body is read.

use std::net::IpAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};

use super::attempts::Attempts;
use super::token::Token;
use crate::api::error::error;
use crate::clock::now;
use crate::config::{Access, Config};
use crate::lock::lock;
use crate::model::Time;

const READ_PATIENCE: Duration = Duration::from_secs(5);
/// The metric counts every refusal. The log has one line in this time.
const LOG_SPACING: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("this listener takes no orders; use the control socket, or add an [access.NAME] table to the config")]
    Closed,
    #[error("an order from a web page is not allowed")]
    Browser,
    #[error(
        "this listener takes orders only over TLS; use an https:// URL, and replace any token that was sent \
         without TLS"
    )]
    Plain,
    #[error("too many failed attempts from this address; try again in a second")]
    Throttled,
    #[error("an order needs a token; give --token-file FILE, or set DRAINWARD_TOKEN")]
    NoToken,
    #[error("the agent knows no such token; compare it with the `token_file` of its [access.NAME] table")]
    WrongToken,
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        match self {
            Self::Closed => error(StatusCode::NOT_FOUND, self),
            Self::Browser | Self::Plain => error(StatusCode::FORBIDDEN, self),
            Self::Throttled => {
                ([(header::RETRY_AFTER, "1")], error(StatusCode::TOO_MANY_REQUESTS, self)).into_response()
            }
            Self::NoToken | Self::WrongToken => {
                ([(header::WWW_AUTHENTICATE, "Bearer")], error(StatusCode::UNAUTHORIZED, self)).into_response()
            }
        }
    }
}

#[derive(Default)]
pub struct Gate {
    attempts: Mutex<Attempts>,
    logged_at: Mutex<Time>,
    /// One reading at a time, so that a crowd takes no crowd of threads.
    reading: tokio::sync::Mutex<()>,
}

impl Gate {
    pub async fn admit(
        &self,
        config: &Arc<Config>,
        from: IpAddr,
        is_encrypted: bool,
        headers: &HeaderMap,
    ) -> Result<Access, Refusal> {
        if config.access.is_empty() {
            return Err(Refusal::Closed);
        } else if headers.contains_key(header::ORIGIN) {
            return Err(Refusal::Browser);
        } else if config.tls.cert_file.is_some() && !is_encrypted {
            return Err(Refusal::Plain);
        }
        let _turn = self.reading.lock().await;
        if !lock(&self.attempts).may_try(from, now()) {
            return Err(Refusal::Throttled);
        }
        let found = match bearer(headers) {
            Some(offered) => owner_of(offered, config.clone()).await.ok_or(Refusal::WrongToken),
            None => Err(Refusal::NoToken),
        };
        found.inspect_err(|_| lock(&self.attempts).note_failure(from, now()))
    }

    pub fn log_refusal(&self, from: IpAddr, why: &dyn std::fmt::Display) {
        let mut logged_at = lock(&self.logged_at);
        if now().since(*logged_at) >= LOG_SPACING {
            *logged_at = now();
            tracing::warn!(%from, "an order is refused: {why}");
        }
    }
}

fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(token)
}

/// The files are read for each order, so a token that has been replaced is void at once.
async fn owner_of(offered: &str, config: Arc<Config>) -> Option<Access> {
    let offered = Token::parse(offered.as_bytes(), "the request").ok()?;
    let reading = tokio::task::spawn_blocking(move || {
        let is_owner = |access: &&Access| match Token::read(&access.token_file) {
            Ok(token) => token.is(&offered),
            Err(why) => {
                tracing::warn!("[access.{}] lets nobody in: {why}", access.name);
                false
            }
        };
        config.access.iter().filter(is_owner).min_by_key(|access| &access.name).cloned()
    });
    tokio::time::timeout(READ_PATIENCE, reading).await.ok()?.ok()?
}
