//! A file of endpoints.

#[cfg(test)]
mod tests;
mod watch;

use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use schemars::JsonSchema;
use serde::Deserialize;
use tokio::time::{Instant, timeout};

use self::watch::{Change, Watch};
use super::limits::{MOST_BYTES, too_large};
use super::{Entry, Feed, Hosts, Interval, Outlet, SourceError, Text, document, each_backend, offload};

/// How long a file that was written in place must rest: a script may close it and append to it again.
const REST: Duration = Duration::from_millis(100);
/// A writer that keeps the file open for longer than this is reported.
const SLOW_WRITER: Duration = Duration::from_secs(2);
/// A writer that is silent for this long is taken to be done: some never close the file.
const SILENT_WRITER: Duration = Duration::from_secs(60);
const POLL_WITHOUT_EVENTS: Duration = Duration::from_secs(1);

/// A file of endpoints: YAML, JSON, TOML, a Prometheus `file_sd` list, or one `ADDRESS [STATE]` a line.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FileConfig {
    /// The file, relative to the config file. `{backend}` stands for the backend's name.
    path: Text,
    /// How often to look for changes that raise no event, as on NFS, and to resolve host names again. Default: 10s.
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
            Reader { watch: Watch::new(), path: path.into(), outlet, hosts: Hosts::default(), last: None }
                .follow(self.interval.get())
        })
        .await;
    }
}

/// Tells one content of a file from another without reading it.
#[derive(Clone, Copy, PartialEq)]
struct Stamp {
    inode: (u64, u64),
    size: u64,
    modified: Option<SystemTime>,
    changed: (i64, i64),
}

impl From<Metadata> for Stamp {
    fn from(file: Metadata) -> Self {
        let (inode, changed) = ((file.dev(), file.ino()), (file.ctime(), file.ctime_nsec()));
        Self { inode, size: file.len(), modified: file.modified().ok(), changed }
    }
}

impl Stamp {
    fn has_rested(self) -> bool {
        self.modified.and_then(|time| time.elapsed().ok()).is_none_or(|age| age >= REST)
    }
}

enum Reading {
    Unchanged,
    /// It is being written.
    Restless,
    Whole(Stamp, Result<Vec<Entry>, SourceError>),
}

struct Reader {
    path: Arc<Path>,
    watch: Watch,
    outlet: Outlet,
    hosts: Hosts,
    last: Option<(Stamp, Result<Vec<Entry>, SourceError>)>,
}

impl Reader {
    async fn follow(mut self, interval: Duration) {
        let mut change = None;
        loop {
            let done = self.look(change).await;
            // After the look, to keep this out of a change's way. What happened before a new watch began needs another.
            let moved = self.watch.aim(self.path.clone()).await;
            let pause = match (done, moved) {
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

    /// Reports what the file holds now, unless it is being written.
    async fn look(&mut self, change: Option<Change>) -> bool {
        let path = self.path.clone();
        let known = self.last.as_ref().filter(|_| change.is_none()).map(|(stamp, _)| *stamp);
        let mut reading = std::pin::pin!(offload(move || read(&path, known, change.is_some())));
        let reading = match timeout(Duration::from_secs(10), &mut reading).await {
            Ok(reading) => reading,
            Err(_) => {
                let message = format!("reading {} takes over 10s; check its file system", self.path.display());
                self.outlet.report(Err(SourceError::new(message)));
                reading.await
            }
        };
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

/// `settled`: events have shown that the writer is done, so the file's age need not.
fn read(path: &Path, known: Option<Stamp>, settled: bool) -> Result<Reading, SourceError> {
    let unreadable = |error: io::Error| {
        let cure = match error.kind() {
            io::ErrorKind::NotFound => "create it, or correct the source's `path`",
            io::ErrorKind::PermissionDenied => "let the agent's user read it",
            _ => "check the source's `path`",
        };
        SourceError::new(format!("cannot read {}: {error}; {cure}", path.display()))
    };
    let metadata = fs::metadata(path).map_err(unreadable)?;
    // Opening a pipe would block, and a device may never end.
    if !metadata.is_file() {
        return Err(unreadable(io::Error::other("it is not a regular file")));
    }
    let stamp = Stamp::from(metadata);
    if known == Some(stamp) {
        return Ok(Reading::Unchanged);
    }
    if stamp.size > MOST_BYTES as u64 {
        return Err(too_large(path.display()));
    }
    let file = File::open(path).map_err(unreadable)?;
    let mut bytes = Vec::with_capacity(stamp.size as usize + 1);
    (&file).take(MOST_BYTES as u64 + 1).read_to_end(&mut bytes).map_err(unreadable)?;
    if Stamp::from(file.metadata().map_err(unreadable)?) != stamp || !(settled || stamp.has_rested()) {
        return Ok(Reading::Restless);
    }
    let entries = document::parse(&bytes).map_err(|error| SourceError::new(format!("{}: {error}", path.display())));
    Ok(Reading::Whole(stamp, entries))
}

/// The places where a change can change what `path` holds: each symbolic link on the way, and where the way ends.
fn waypoints(path: &Path) -> Vec<PathBuf> {
    const MOST_LINKS: usize = 40;
    let mut found = Vec::new();
    let mut reached = PathBuf::new();
    let mut ahead: Vec<_> = path.iter().rev().map(ToOwned::to_owned).collect();
    while let Some(part) = ahead.pop().filter(|_| found.len() < MOST_LINKS) {
        if part == ".." {
            reached.pop();
        } else if part != "." {
            reached.push(part);
        }
        match fs::read_link(&reached) {
            Ok(target) => {
                found.push(reached.clone());
                reached.pop();
                ahead.extend(target.iter().rev().map(ToOwned::to_owned));
            }
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => {}
            Err(_) => break,
        }
    }
    found.push(reached);
    found
}
