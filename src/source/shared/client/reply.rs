use reqwest::header::{HeaderMap, HeaderValue};
use reqwest::{Response, StatusCode};
use serde::de::DeserializeOwned;

use super::fault::causes;
use crate::source::shared::body::{Body, check_json};
use crate::source::shared::limits::{MOST_BYTES, too_large};
use crate::source::{SourceError, offload};

/// Up to this size, parsing takes less time than a change of thread is worth.
const SMALL_BODY: usize = 64 << 10;

/// A whole answer.
pub struct Reply {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Body,
    /// Who answered, in a form that is safe to show.
    pub server: String,
    authorization: Option<HeaderValue>,
}

impl Reply {
    pub(super) async fn read(
        mut response: Response,
        server: String,
        authorization: Option<HeaderValue>,
    ) -> Result<Self, SourceError> {
        let what = format!("the answer of {server}");
        if response.content_length().is_some_and(|length| length > MOST_BYTES as u64) {
            return Err(too_large(what));
        }
        let broke_off = |error| SourceError::new(format!("{what} broke off: {}", causes(error)));
        let mut body = Body::default();
        while let Some(chunk) = response.chunk().await.map_err(broke_off)? {
            body.push(&chunk, &what)?;
        }
        let headers = std::mem::take(response.headers_mut());
        Ok(Self { status: response.status(), headers, body, server, authorization })
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// The error for an unwanted status, with the server's own words where they are short, plain and hold no token.
    pub fn refusal(&self, cure: &str) -> SourceError {
        let token = self
            .authorization
            .as_ref()
            .and_then(|header| header.to_str().ok()?.rsplit([' ', '=']).find(|part| !part.is_empty()));
        let words = str::from_utf8(self.body.bytes()).unwrap_or_default().trim();
        let fit = (1..=300).contains(&words.len()) && !words.starts_with('<');
        let words = match token {
            _ if !fit => String::new(),
            Some(token) => format!(" ({})", words.replace(token, "…")),
            None => format!(" ({words})"),
        };
        SourceError::new(format!("{} answered {}{words}; {cure}", self.server, self.status))
    }

    /// Reads the body with `parse`, on another thread if it is large.
    pub async fn parse<T: Send + 'static>(
        self,
        parse: impl FnOnce(&[u8]) -> Result<T, String> + Send + 'static,
    ) -> Result<T, SourceError> {
        let small = self.body.bytes().len() <= SMALL_BODY;
        let work = move || {
            parse(self.body.bytes()).map_err(|why| SourceError::new(format!("the answer of {}: {why}", self.server)))
        };
        if small { work() } else { offload(work).await }
    }

    pub async fn json<T: DeserializeOwned + Send + 'static>(self) -> Result<T, SourceError> {
        let cure = "check that the address is that of the right API";
        self.parse(move |body| {
            check_json(body).map_err(|why| format!("{why}; {cure}"))?;
            serde_json::from_slice(body).map_err(|error| format!("{error}; {cure}"))
        })
        .await
    }
}
