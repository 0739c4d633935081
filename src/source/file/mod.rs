//! A file of endpoints.

mod read;
#[cfg(test)]
mod tests;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use tokio::time::{Instant, timeout};

use self::read::{REST, Reading, Stamp, read};
use super::shared::file_watch::{Change, FileWatch};
use super::{Entry, Feed, Hosts, Interval, Outlet, SourceError, Text, each_backend, offload};

/// A writer that keeps the file open for longer than this is reported.
const SLOW_WRITER: Duration = Duration::from_secs(2);
/// A writer that is silent for this long is taken to be done: some never close the file.
const SILENT_WRITER: Duration = Duration::from_secs(60);
const POLL_WITHOUT_EVENTS: Duration = Duration::from_secs(1);

/// A file of endpoints: YAML, JSON, TOML, a Prometheus `file_sd` list, or one `ADDRESS [STATE]` on each line.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FileConfig {
    /// The file, relative to the config file. `{backend}` stands for the backend's name.
    path: Text,
    /// How often to look for changes that the system does not report, as on NFS, and to resolve host names again.
    /// Default: 10s.
    #[serde(default = "Interval::seconds::<10>")]
    interval: Interval,
}

impl FileConfig {
    pub fn from_flag(path: &str) -> Result<Self, String> {
        Ok(Self { path: path.parse()?, interval: Interval::seconds::<10>() })
    }

    pub async fn run(self, feed: Feed) {
        each_backend(feed.clone(), |outlet| {
            let path = feed.path(outlet.fill(&self.path));
            let path = std::path::absolute(&path).unwrap_or(path);
            Reader {
                watch: FileWatch::new(feed.file_events.clone()),
                path: path.into(),
                outlet,
                hosts: Hosts::default(),
                last: None,
            }
            .follow(self.interval.get())
        })
        .await;
    }
}

struct Reader {
    path: Arc<Path>,
    watch: FileWatch,
    outlet: Outlet,
    hosts: Hosts,
    last: Option<(Stamp, Result<Vec<Entry>, SourceError>)>,
}

impl Reader {
    async fn follow(mut self, interval: Duration) {
        let mut change = None;
        loop {
            let reading = self.read_aside(change).await;
            let done = self.report(reading).await;
            // The watch is renewed last, so that it delays no change. A new watch may have missed one, so it needs a look.
            let is_new = self.watch.renew(self.path.clone()).await;
            let pause = match (done, is_new) {
                (_, Ok(true)) => Duration::ZERO,
                (false, _) => REST,
                (true, Ok(false)) => interval,
                (true, Err(_)) => interval.min(POLL_WITHOUT_EVENTS),
            };
            change = self.settled_change(pause).await;
        }
    }

    /// Waits up to `pause` for a change, and then until whoever makes it is done.
    async fn settled_change(&mut self, pause: Duration) -> Option<Change> {
        let mut change = timeout(pause, self.watch.changed()).await.ok()?;
        let (began, mut written) = (Instant::now(), Instant::now());
        while change != Change::Replaced {
            let (wait, enough) = if change == Change::Writing { (SLOW_WRITER, SILENT_WRITER) } else { (REST, REST) };
            match timeout(wait, self.watch.changed()).await {
                Ok(next) => (change, written) = (next, Instant::now()),
                Err(_) if written.elapsed() >= enough => break,
                Err(_) => {}
            }
            if change == Change::Writing && began.elapsed() >= SLOW_WRITER {
                let cure = "write a new file and rename it into place";
                let message = format!("{} is still being written; {cure}", self.path.display());
                self.outlet.report(Err(SourceError::new(message)));
            }
        }
        Some(change)
    }

    async fn read_aside(&mut self, change: Option<Change>) -> Result<Reading, SourceError> {
        let path = self.path.clone();
        let known = self.last.as_ref().filter(|_| change.is_none()).map(|(stamp, _)| *stamp);
        let mut reading = std::pin::pin!(offload(move || read(&path, known, change.is_some())));
        match timeout(Duration::from_secs(10), &mut reading).await {
            Ok(reading) => reading,
            Err(_) => {
                let message = format!("reading {} takes over 10s; check its file system", self.path.display());
                self.outlet.report(Err(SourceError::new(message)));
                reading.await
            }
        }
    }

    /// Reports what the file holds, unless it is being written.
    async fn report(&mut self, reading: Result<Reading, SourceError>) -> bool {
        match reading {
            _ if self.watch.is_being_written() => return false,
            Ok(Reading::Restless) => return false,
            Ok(Reading::Unchanged) => {}
            Ok(Reading::Whole(stamp, entries)) => self.last = Some((stamp, entries)),
            Err(error) => {
                self.last = None;
                self.outlet.report(Err(error));
            }
        }
        match &self.last {
            Some((_, Ok(entries))) => self.outlet.report(self.hosts.resolve(entries).await),
            Some((_, Err(error))) => self.outlet.report(Err(error.clone())),
            None => {}
        }
        true
    }
}
