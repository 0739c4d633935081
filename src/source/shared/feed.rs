//! The line between a running source and the agent.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use tokio::sync::{Notify, broadcast, watch};

use super::error::SourceError;
use super::file_watch::FileEvents;
use super::placeholders::Placeholders;
use super::standing::{Incident, Standings};
use crate::lock::lock;
use crate::model::{BackendName, Listing};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Answer {
    Listed(Listing),
    /// A glob matched this backend, but it is none of the source's business: the agent leaves it alone.
    Foreign,
}

/// All that the agent has yet to hear about one backend. A newer answer replaces an unread one.
#[derive(Debug, Default)]
pub struct News {
    /// The newest good answer, and when it came.
    pub answer: Option<(Answer, Instant)>,
    /// Set when the latest attempt failed.
    pub error: Option<SourceError>,
    /// The latest attempt succeeded.
    pub confirmed: bool,
}

/// Where all sources leave their news.
#[derive(Debug, Default)]
pub struct Mailbox {
    unread: Mutex<BTreeMap<BackendName, News>>,
    bell: Arc<Notify>,
}

impl Mailbox {
    pub fn ringing(bell: Arc<Notify>) -> Self {
        Self { unread: Mutex::default(), bell }
    }

    pub fn take(&self) -> BTreeMap<BackendName, News> {
        std::mem::take(&mut lock(&self.unread))
    }

    fn post(&self, backend: &BackendName, write: impl FnOnce(&mut News)) {
        write(lock(&self.unread).entry(backend.clone()).or_default());
        self.bell.notify_one();
    }
}

/// What a source is given: the backends to follow, and the way to report on them.
#[derive(Clone, Debug)]
pub struct Feed {
    pub config_dir: Arc<Path>,
    /// The backends that the source's config table covers now. It changes as HAProxy gains and loses them.
    pub backends: watch::Receiver<BTreeSet<BackendName>>,
    /// Stays empty under `plan` and `check`, which change nothing.
    pub standings: watch::Receiver<Standings>,
    /// Silent under `plan` and `check`.
    pub incidents: broadcast::Sender<Incident>,
    pub placeholders: Placeholders,
    pub mailbox: Arc<Mailbox>,
    pub file_events: FileEvents,
}

impl Feed {
    /// A path from the config, which is relative to the config file.
    pub fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        self.config_dir.join(path)
    }

    /// Hands over a whole snapshot, or the reason why there is none. The last good answer outlasts an error.
    pub fn report(&self, backend: &BackendName, outcome: Result<Answer, SourceError>) {
        self.mailbox.post(backend, |news| {
            news.confirmed = outcome.is_ok();
            match outcome {
                Ok(answer) => (news.answer, news.error) = (Some((answer, Instant::now())), None),
                Err(error) => news.error = Some(error),
            }
        });
    }

    /// An answer that is good as far as it goes, and what it lacks. The agent never sees one without the other.
    pub fn report_impaired(&self, backend: &BackendName, answer: Answer, error: SourceError) {
        let answer = Some((answer, Instant::now()));
        self.mailbox.post(backend, |news| *news = News { answer, error: Some(error), confirmed: false });
    }

    /// Says that the last answer is still right, which resets the source's age and clears its error.
    pub fn confirm(&self, backend: &BackendName) {
        self.mailbox.post(backend, |news| (news.confirmed, news.error) = (true, None));
    }
}
