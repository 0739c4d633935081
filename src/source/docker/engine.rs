//! What the source asks of the engine.

use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use reqwest::{Response, StatusCode};
use serde::Deserialize;
use serde_json::json;

use super::container::Container;
use super::stops::Event;
use crate::source::SourceError;
use crate::source::shared::client::{Client, Request};

/// Each costs a request for every list.
const MOST_CONTAINERS: usize = 1000;
const INSPECTED_AT_ONCE: usize = 4;
const LONGEST_EVENT: usize = 1 << 20;
/// A stop may have begun before the agent did. The engine replays what it still has of this time.
const REPLAY_SECONDS: i64 = 3600;
const REPLAY_PATIENCE: Duration = Duration::from_secs(3);
/// Without this filter, every health check of every container would be three events.
const ACTIONS: [&str; 7] = ["start", "kill", "die", "health_status", "rename", "pause", "unpause"];
const ACCESS_CURE: &str = "the source needs GET on /containers/json, /containers/ID/json and /events";

#[derive(Clone)]
pub struct Engine {
    client: Client,
    labels: Vec<String>,
}

pub struct Inventory {
    pub containers: Vec<Container>,
    pub is_of_podman: bool,
}

impl Engine {
    pub fn new(client: Client, labels: &[String]) -> Self {
        Self { client, labels: labels.to_vec() }
    }

    /// The list has neither a container's start nor its stop signal, so each is inspected.
    pub async fn inventory(self) -> Result<Inventory, SourceError> {
        #[derive(Deserialize)]
        #[serde(rename_all = "PascalCase")]
        struct Summary {
            id: String,
            state: String,
        }

        // Podman lists a container that is stopping only with `all`.
        let request = Request::new(&["containers", "json"]).query("all", "1");
        let reply = self.client.get(&request.query("filters", json!({ "label": self.labels }).to_string())).await?;
        if reply.status != StatusCode::OK {
            return Err(reply.refusal(ACCESS_CURE));
        }
        let is_of_podman = reply.header("libpod-api-version").is_some();
        let mut listed: Vec<Summary> = reply.json().await?;
        listed.retain(|it| !["created", "exited", "dead"].contains(&it.state.as_str()));
        if listed.len() > MOST_CONTAINERS {
            return Err(SourceError::new(format!(
                "more than {MOST_CONTAINERS} running containers match, which is the limit; choose fewer with `label`"
            )));
        }
        let inspected = stream::iter(listed).map(|it| self.inspect(it.id)).buffered(INSPECTED_AT_ONCE);
        let containers: Vec<Option<Container>> = inspected.try_collect().await?;
        Ok(Inventory { containers: containers.into_iter().flatten().collect(), is_of_podman })
    }

    /// Nothing if it has been removed since the list.
    async fn inspect(&self, id: String) -> Result<Option<Container>, SourceError> {
        let reply = self.client.get(&Request::new(&["containers", &id, "json"])).await?;
        // A proxy may answer 404 to what it does not pass on, and that must not read as an empty list.
        let is_removed = || String::from_utf8_lossy(reply.body.bytes()).to_lowercase().contains("no such container");
        match reply.status {
            StatusCode::OK => reply.json().await.map(Some),
            StatusCode::NOT_FOUND if is_removed() => Ok(None),
            _ => Err(reply.refusal(ACCESS_CURE)),
        }
    }

    /// Those of the recent past, and then each new one.
    pub async fn events(&self) -> Result<Events, SourceError> {
        let (_, response) = self.client.open(&self.events_request()).await?;
        match response.status() {
            StatusCode::OK => Ok(Events { response, unread: Vec::new() }),
            status => Err(SourceError::new(format!("/events is answered with {status}; {ACCESS_CURE}"))),
        }
    }

    /// The stream has these too, but does not say when it has come to the present. Nothing if the engine's clock is
    /// far behind, since it then waits for that moment.
    pub async fn past_events(&self) -> Vec<Event> {
        let now = Timestamp::now();
        let request =
            self.events_request().query("until", format!("{}.{:09}", now.as_second(), now.subsec_nanosecond()));
        let reply = self.client.get(&Request { timeout: REPLAY_PATIENCE, ..request }).await;
        reply.map(|reply| parse_events(reply.body.bytes())).unwrap_or_default()
    }

    fn events_request(&self) -> Request {
        let filters = json!({ "type": ["container"], "label": self.labels, "event": ACTIONS });
        let since = Timestamp::now().as_second() - REPLAY_SECONDS;
        Request::new(&["events"]).query("since", since.to_string()).query("filters", filters.to_string())
    }
}

/// One JSON object on each line.
fn parse_events(lines: &[u8]) -> Vec<Event> {
    lines.split(|byte| *byte == b'\n').filter_map(|line| serde_json::from_slice(line).ok()).collect()
}

pub struct Events {
    response: Response,
    unread: Vec<u8>,
}

impl Events {
    /// Those that came together, or nothing once the stream has ended. Dropping the future loses none.
    pub async fn next(&mut self) -> Option<Vec<Event>> {
        loop {
            if let Some(end) = memchr::memrchr(b'\n', &self.unread) {
                let lines: Vec<u8> = self.unread.drain(..=end).collect();
                return Some(parse_events(&lines));
            }
            if self.unread.len() > LONGEST_EVENT {
                return None;
            }
            self.unread.extend(self.response.chunk().await.ok()??);
        }
    }
}
