//! Requests to one API server, bounded in time and size, and what their failures mean.

use std::time::Duration;

use axum::http::Request;
use futures_util::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, TryStreamExt};
use kube::Client;
use kube::client::AuthError;
use kube::core::Status;
use serde::de::DeserializeOwned;
use tokio::time::timeout;

use crate::model::{find_cause, root_cause};
use crate::source::SourceError;
use crate::source::shared::body::{Body, check_json};

/// For the head of an answer, and again for its body.
const TIMEOUT: Duration = Duration::from_secs(10);
const LONGEST_REFUSAL: u64 = 64 << 10;

pub struct Api {
    client: Client,
    /// `HOST:PORT`.
    server: String,
}

#[derive(Debug)]
pub enum Fault {
    Refused {
        code: u16,
        message: String,
    },
    /// The API server itself says that it has no object of this name. A bare 404 may come from anything before it.
    NoSuchObject,
    /// The request named a uid, and the object of that name has another by now.
    Replaced,
    Untrusted(String),
    Unreachable(String),
    Silent,
    Garbled(String),
    Credentials(SourceError),
    OverLimit(SourceError),
}

type Built = Result<Request<Vec<u8>>, kube::core::request::Error>;

impl Api {
    pub fn new(client: Client, server: String) -> Self {
        Self { client, server }
    }

    /// The caller bounds the body's size and time.
    pub async fn open(&self, request: Built) -> Result<impl AsyncBufRead + Unpin + Send + use<>, Fault> {
        let request = request.map_err(|error| Fault::Garbled(error.to_string()))?;
        let response =
            timeout(TIMEOUT, self.client.send(request.map(Into::into))).await.map_err(|_| Fault::Silent)??;
        let status = response.status();
        let chunks = axum::body::Body::new(response.into_body()).into_data_stream();
        let body = chunks.map_err(std::io::Error::other).into_async_read();
        if !status.is_client_error() && !status.is_server_error() {
            return Ok(body);
        }
        // kube would read a refusal of any size.
        let mut text = Vec::new();
        timeout(TIMEOUT, body.take(LONGEST_REFUSAL).read_to_end(&mut text)).await.map_err(|_| Fault::Silent)??;
        let message = match serde_json::from_slice::<Status>(&text) {
            Ok(refusal) if is_about_uid(&refusal) => return Err(Fault::Replaced),
            Ok(refusal) if is_about_a_missing_object(&refusal) => return Err(Fault::NoSuchObject),
            Ok(refusal) => refusal.message,
            Err(_) => String::from_utf8_lossy(&text).trim().chars().take(300).collect(),
        };
        Err(Fault::Refused { code: status.as_u16(), message })
    }

    /// Parses the answer here, because kube logs the whole of one that it cannot parse, and a pod may hold secrets.
    pub async fn fetch<T: DeserializeOwned>(&self, request: Built) -> Result<T, Fault> {
        let mut stream = self.open(request).await?;
        let body = timeout(TIMEOUT, self.read_json(&mut stream, None)).await.map_err(|_| Fault::Silent)??;
        Ok(serde_json::from_slice(body.bytes())?)
    }

    /// Reads up to and with the byte `end`, or else to the end of the stream.
    pub async fn read_json(&self, stream: &mut (impl AsyncBufRead + Unpin), end: Option<u8>) -> Result<Body, Fault> {
        let what = format!("the answer of the Kubernetes API at {}", self.server);
        let mut body = Body::default();
        loop {
            let chunk = stream.fill_buf().await?;
            let last = end.and_then(|end| memchr::memchr(end, chunk));
            let length = last.map_or(chunk.len(), |last| last + 1);
            body.push(&chunk[..length], &what).map_err(Fault::OverLimit)?;
            stream.consume_unpin(length);
            if length == 0 || last.is_some() {
                break;
            }
        }
        check_json(body.bytes()).map_err(Fault::Garbled)?;
        Ok(body)
    }

    /// `permission` is what the request needs, in the words of a Role.
    pub fn explain(&self, fault: Fault, permission: &str) -> SourceError {
        let what = match fault {
            Fault::Credentials(error) | Fault::OverLimit(error) => return error,
            Fault::Refused { code: 401, .. } => {
                "does not accept the agent's credentials; renew its token or client certificate".into()
            }
            Fault::Refused { code: 403, message } => format!("denies permission: {message}; grant {permission}"),
            Fault::Refused { code, message } => format!("answered {code} ({message}); check that server's health"),
            Fault::NoSuchObject => "has no such object; check `namespace`".into(),
            Fault::Replaced => "has another object of that name by now".into(),
            Fault::Untrusted(cause) => {
                format!("is not trusted: {cause}; check the cluster's certificate authority and `tls-server-name`")
            }
            Fault::Unreachable(cause) => format!("cannot be reached: {cause}; check its address, and that it runs"),
            Fault::Silent => "has stopped answering; check its health and the network to it".into(),
            Fault::Garbled(cause) => format!("gave an answer that cannot be read ({cause}); check its address"),
        };
        SourceError::new(format!("the Kubernetes API at {} {what}", self.server))
    }
}

fn is_about_a_missing_object(refusal: &Status) -> bool {
    refusal.reason == "NotFound" && refusal.details.as_ref().is_some_and(|details| !details.name.is_empty())
}

fn is_about_uid(refusal: &Status) -> bool {
    refusal.details.iter().flat_map(|details| &details.causes).any(|cause| cause.field == "metadata.uid")
}

impl From<kube::Error> for Fault {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self::Refused { code: status.code, message: status.message },
            kube::Error::Auth(_) => Self::Credentials(credentials_error(&error)),
            _ => match (find_cause(&error), find_cause(&error)) {
                (Some(cause), _) => Self::Credentials(auth_error(cause)),
                (None, Some(rustls::Error::InvalidCertificate(_))) => Self::Untrusted(root_cause(&error)),
                (None, _) => Self::Unreachable(root_cause(&error)),
            },
        }
    }
}

impl From<std::io::Error> for Fault {
    fn from(error: std::io::Error) -> Self {
        Self::Unreachable(root_cause(&error))
    }
}

impl From<serde_json::Error> for Fault {
    fn from(error: serde_json::Error) -> Self {
        Self::Garbled(error.to_string())
    }
}

pub fn credentials_error(error: &kube::Error) -> SourceError {
    match error {
        kube::Error::Auth(error) => auth_error(error),
        other => SourceError::new(format!("cannot set up TLS for Kubernetes: {other}; check the certificate files")),
    }
}

fn auth_error(error: &AuthError) -> SourceError {
    // These messages would quote the program's environment or output.
    let cause = match error {
        AuthError::AuthExecRun { out, .. } => format!("the kubeconfig's `exec` program ended with {}", out.status),
        AuthError::AuthExecParse(_) | AuthError::AuthExec(_) => "the kubeconfig's program gave none".into(),
        other => other.to_string(),
    };
    SourceError::new(format!("cannot get credentials for Kubernetes: {cause}; try `kubectl` as the agent's user"))
}
