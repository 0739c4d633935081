//! Putting a question to one peer, and reading its answer within bounds.

use std::sync::Arc;
use std::time::Duration;

use reqwest::{RequestBuilder, StatusCode};
use serde::de::DeserializeOwned;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::link::Link;
use crate::api::judge::WaitAnswer;
use crate::api::reply::{Reply, ReplyError};
use crate::model::{Label, printable, root_cause};

/// A peer's `wait` takes a look at its HAProxy first.
const WAIT_PATIENCE: Duration = Duration::from_secs(3);
/// Its `why` lists its connections too.
const WHY_PATIENCE: Duration = Duration::from_secs(10);
/// This is enough for over 100,000 servers.
pub const LARGEST_ANSWER: usize = 16 << 20;
/// Short values and empty backends take many times their size in memory, so their number has limits too.
const MOST_VALUES: usize = 1_000_000;
const MOST_LISTS: usize = 100_000;
const LARGEST_VERDICT: usize = 1 << 20;
/// Of a peer's reasons and warnings, this many are passed on.
const MOST_LINES: usize = 32;
const SILENT: &str = "it does not answer";

pub async fn send(request: RequestBuilder) -> Result<reqwest::Response, String> {
    request.send().await.map_err(|error| root_cause(&error))
}

pub async fn read(response: reqwest::Response, most_bytes: usize) -> Result<Reply, String> {
    Reply::read(response, most_bytes).await.map_err(|error| match error {
        ReplyError::Transport(error) => root_cause(&error),
        ReplyError::TooLarge => format!("its answer is over the limit of {} MiB", most_bytes >> 20),
    })
}

pub async fn within<T>(patience: Duration, asking: impl Future<Output = Result<T, String>>) -> Result<T, String> {
    timeout(patience, asking).await.unwrap_or_else(|_| Err(SILENT.into()))
}

pub fn parse<T: DeserializeOwned>(reply: Reply) -> Result<T, String> {
    if reply.count(b',') > MOST_VALUES || reply.count(b'[') > MOST_LISTS {
        return Err(format!("its answer is over the limit of {MOST_VALUES} values or {MOST_LISTS} lists"));
    }
    let strange = || format!("it answers {}, and does not seem to be an agent", reply.status);
    reply.document().ok_or_else(|| reply.error().unwrap_or_else(strange))
}

/// A peer's own answer to a command that the first release lacks.
pub async fn ask_for<T: DeserializeOwned>(
    link: &Link,
    peer: &Label,
    command: &str,
    query: &[(&str, &str)],
) -> Result<T, String> {
    let asking =
        async { read(send(link.get(peer, &format!("/v1/{command}"))?.query(query)).await?, LARGEST_ANSWER).await };
    let reply = within(WHY_PATIENCE, asking).await?;
    if reply.status == StatusCode::NOT_FOUND && reply.error().is_none() {
        return Err(format!("its release has no `{command}`; upgrade it"));
    }
    parse(reply)
}

/// Puts the questions of long polls to peers, a limited number at a time.
pub struct Asker {
    link: Arc<Link>,
    turns: Semaphore,
}

impl Asker {
    pub fn new(link: Arc<Link>, at_once: usize) -> Self {
        Self { link, turns: Semaphore::new(at_once) }
    }

    /// Nothing if the peer's release does not know the question.
    pub async fn ask(&self, peer: &Label, question: &[(&str, String)]) -> Result<Option<WaitAnswer>, String> {
        let asking = async {
            let _turn = self.turns.acquire().await;
            let question = question.iter().map(|(key, value)| (*key, value.as_str()));
            let query: Vec<(&str, &str)> = question.chain([("timeout", "0s"), ("local", "true")]).collect();
            read(send(self.link.get(peer, "/v1/wait")?.query(&query)).await?, LARGEST_VERDICT).await
        };
        let reply = within(WAIT_PATIENCE, asking).await?;
        if reply.status == StatusCode::BAD_REQUEST {
            return Ok(None);
        }
        let theirs: WaitAnswer = parse(reply)?;
        let first = |lines: &[String]| lines.iter().take(MOST_LINES).map(|line| printable(line)).collect();
        Ok(Some(WaitAnswer {
            done: theirs.done,
            error: theirs.error.as_deref().map(printable),
            waiting_for: first(&theirs.waiting_for),
            warnings: first(&theirs.warnings),
            ..WaitAnswer::default()
        }))
    }
}
