//! Reading what another agent answers, or whatever else is at its address, within bounds.

use reqwest::{Response, StatusCode};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::model::printable;

#[derive(Debug)]
pub struct Reply {
    pub status: StatusCode,
    body: Vec<u8>,
}

#[derive(Debug)]
pub enum ReplyError {
    Transport(reqwest::Error),
    TooLarge,
}

impl Reply {
    pub async fn read(mut response: Response, most_bytes: usize) -> Result<Self, ReplyError> {
        if response.content_length().is_some_and(|length| length > most_bytes as u64) {
            return Err(ReplyError::TooLarge);
        }
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(ReplyError::Transport)? {
            if body.len() + chunk.len() > most_bytes {
                return Err(ReplyError::TooLarge);
            }
            body.extend_from_slice(&chunk);
        }
        Ok(Self { status: response.status(), body })
    }

    /// The document of an answer that is no error. A long poll's "not yet" is none, nor is a deploy's bad verdict.
    pub fn document<T: DeserializeOwned>(&self) -> Option<T> {
        if !matches!(self.status, StatusCode::OK | StatusCode::REQUEST_TIMEOUT | StatusCode::FAILED_DEPENDENCY) {
            return None;
        }
        serde_json::from_slice(&self.body).ok()
    }

    pub fn error(&self) -> Option<String> {
        #[derive(Deserialize)]
        struct Refusal {
            error: String,
        }

        serde_json::from_slice(&self.body).ok().map(|Refusal { error }| printable(&error))
    }

    pub(super) fn body(&self) -> &[u8] {
        &self.body
    }

    pub(super) fn count(&self, byte: u8) -> usize {
        memchr::memchr_iter(byte, &self.body).count()
    }
}
