//! Keeps Marathon's list of apps current: its events say when to ask again, and a poll covers for lost ones.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::catalog::{Catalog, History};
use super::config::MarathonConfig;
use super::connection::Connection;
use super::templates::Templates;
use crate::source::shared::client::causes;
use crate::source::shared::failover::Failure;
use crate::source::{Backoff, Feed, SourceError};

pub const POLL: Duration = Duration::from_secs(30);
const POLL_WITHOUT_EVENTS: Duration = Duration::from_secs(3);
/// A burst of events costs Marathon one listing in this time, or in twice the time that a listing takes.
const LEAST_PAUSE: Duration = Duration::from_millis(50);
/// Marathon sends a blank line every 10 s.
const LONGEST_SILENCE: Duration = Duration::from_secs(15);
/// A stream that ends sooner than this did not work.
const SHORTEST_STREAM: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, Default)]
pub struct Latest {
    /// The last good answer.
    pub catalog: Option<Arc<Catalog>>,
    pub error: Option<SourceError>,
}

pub async fn run(config: &MarathonConfig, feed: &Feed, publish: watch::Sender<Latest>) {
    let connection = Connection::new(config, feed);
    let templates_dir = feed.path(config.templates_dir.as_deref().unwrap_or("/marathon-lb/templates".as_ref()));
    let changed = Notify::new();
    let (attach, mut attached) = watch::channel(false);
    let mut backends = feed.backends.clone();

    let list = async {
        let (mut history, mut backoff) = (History::default(), Backoff::default());
        loop {
            let start = Instant::now();
            let server = connection.failover().current();
            backends.mark_unchanged();
            let poll = if *attached.borrow_and_update() { POLL } else { POLL_WITHOUT_EVENTS };
            match connection.apps().await {
                Ok(apps) => {
                    let catalog = history.catalog(apps, Templates::read(&templates_dir).await, Timestamp::now());
                    publish.send_replace(Latest { catalog: Some(Arc::new(catalog)), error: None });
                    backoff.reset();
                }
                Err(error) => {
                    publish.send_modify(|latest| latest.error = Some(error));
                    backoff.wait().await;
                    continue;
                }
            }
            // The wait for a server that hung says nothing about the load on the one that answered.
            let took = if connection.failover().current() == server { start.elapsed() } else { Duration::ZERO };
            let earliest = start + LEAST_PAUSE.max(2 * took);
            tokio::select! {
                () = changed.notified() => {}
                () = sleep(poll) => {}
                // Events were missed while the stream was down.
                Ok(()) = attached.changed() => {}
                // marathon-lb has seen a new app first.
                Ok(()) = backends.changed() => {}
            }
            sleep_until(earliest).await;
        }
    };
    tokio::join!(list, listen(&connection, &changed, &attach));
}

async fn listen(connection: &Connection, changed: &Notify, attach: &watch::Sender<bool>) {
    let (mut backoff, mut complaint) = (Backoff::default(), None);
    loop {
        let start = Instant::now();
        let error = relay(connection, changed, attach).await.err();
        let was_attached = attach.send_if_modified(|attached| std::mem::replace(attached, false));
        if was_attached && start.elapsed() >= SHORTEST_STREAM {
            backoff.reset();
        }
        if let Some(error) = error.as_ref().filter(|_| error != complaint) {
            tracing::warn!(%error, "no events from Marathon; asking it every {POLL_WITHOUT_EVENTS:?} meanwhile");
        }
        complaint = error;
        backoff.wait().await;
    }
}

/// An event only says that it is time to ask again, so its text, which can run to megabytes, is not kept or parsed.
async fn relay(connection: &Connection, changed: &Notify, attach: &watch::Sender<bool>) -> Result<(), SourceError> {
    let (server, mut stream) = connection.events().await?;
    attach.send_replace(true);
    loop {
        let chunk = tokio::select! {
            chunk = timeout(LONGEST_SILENCE, stream.chunk()) => chunk,
            // The list has moved to another server, and the stream goes with it.
            () = connection.failover().until_left(server) => return Ok(()),
        };
        match chunk {
            Ok(Ok(Some(bytes))) if bytes.trim_ascii().is_empty() => {}
            Ok(Ok(Some(_))) => changed.notify_one(),
            Ok(Ok(None)) => return Ok(()),
            Ok(Err(error)) => {
                tracing::debug!(error = causes(error), "Marathon's event stream broke off");
                return Ok(());
            }
            Err(_) => {
                let error = SourceError::new(format!(
                    "the event stream was silent for {LONGEST_SILENCE:?}; check Marathon's health, and that no proxy \
                     holds the stream back"
                ));
                connection.failover().leave(server, Failure::Silent, &error);
                return Err(error);
            }
        }
    }
}
