//! Blocking queries: a request that the server answers once its data has changed.

use std::time::Duration;

use reqwest::StatusCode;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep_until};

use super::Product;
use crate::source::SourceError;
use crate::source::shared::client::{Client, Reply, Request};

const WAIT: Duration = Duration::from_secs(30);
/// A server that hangs looks like one with no news until the wait is over. With another to turn to, that is sooner.
const WAIT_AMONG_SEVERAL: Duration = Duration::from_secs(10);
/// The server adds up to a sixteenth of the wait to it.
const SERVERS_JITTER: Duration = Duration::from_secs(2);
/// Under constant churn, one request in this time; a burst may use what the last second left over.
const SPACING: Duration = Duration::from_millis(20);
const CREDIT: Duration = Duration::from_secs(1);
/// The pace for a server, or a proxy before it, that does not block.
const POLL: Duration = Duration::from_secs(1);

pub struct BlockingQuery {
    client: Client,
    product: &'static Product,
    request: Request,
    index: Option<u64>,
    not_before: Option<Instant>,
}

impl BlockingQuery {
    pub fn new(client: Client, product: &'static Product, request: Request) -> Self {
        Self { client, product, request, index: None, not_before: None }
    }

    /// Has the next call ask at once.
    pub fn reset(&mut self) {
        self.index = None;
    }

    /// The next 200: at once at first and after an error, else after a change or the wait.
    pub async fn next(&mut self) -> Result<Reply, SourceError> {
        if let Some(time) = self.not_before.filter(|time| *time > Instant::now()) {
            sleep_until(time).await;
        }
        let (asked_at, known) = (Instant::now(), self.index.take());
        let wait = if self.client.has_several_servers() { WAIT_AMONG_SEVERAL } else { WAIT };
        self.request.long_poll = known.map(|index| {
            (vec![("index", index.to_string()), ("wait", format!("{}s", wait.as_secs()))], wait + SERVERS_JITTER)
        });
        let reply = self.client.get(&self.request).await?;
        match reply.status {
            StatusCode::OK => {}
            StatusCode::FORBIDDEN | StatusCode::UNAUTHORIZED => return Err(reply.refusal(self.product.permission_cure)),
            _ => return Err(reply.refusal("check the source's address, its http:// or https://, and its other keys")),
        }
        // An index that went backwards is taken as it is: it came with whole, current data. 0 would never block.
        self.index =
            reply.header(self.product.index_header).and_then(|index| index.parse().ok()).map(|i: u64| i.max(1));
        let earliest = asked_at.checked_sub(CREDIT).unwrap_or(asked_at);
        let paced = self.not_before.map_or(earliest, |time| time.max(earliest)) + SPACING;
        self.not_before = Some(if self.index.is_none() || self.index == known { asked_at + POLL } else { paced });
        Ok(reply)
    }

    /// A side question, whose failure is not worth an error.
    pub async fn aside<T: DeserializeOwned + Send + 'static>(&self, path: &[&str]) -> Option<T> {
        let query = self.request.query.clone();
        let request = Request { query, timeout: Duration::from_secs(2), ..Request::new(path) };
        self.client.get(&request).await.ok().filter(|reply| reply.status == StatusCode::OK)?.json().await.ok()
    }
}
