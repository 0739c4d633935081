//! What the sources' unit tests share.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Notify, broadcast, watch};
use tokio_util::task::AbortOnDropHandle;

use super::{Answer, Entry, Feed, Mailbox, News, Place, SourceConfig, document};
use crate::model::{BackendName, Listing};

/// An answer of a real server.
pub fn recorded(name: &str) -> serde_json::Value {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/sources/recorded").join(name);
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}

/// `"1 2:terminating"` as a plain-text document, of 10.0.0.1:80 and 10.0.0.2:80.
pub fn plain(short: &str) -> String {
    let line = |word: &str| {
        let (number, state) = word.split_once(':').unwrap_or((word, ""));
        format!("10.0.0.{number}:80 {state}\n")
    };
    if short.is_empty() { "[]".into() } else { short.split(' ').map(line).collect() }
}

pub fn listing(short: &str) -> Listing {
    Listing::new(document::parse(plain(short).as_bytes()).unwrap().iter().map(|entry| match entry.place {
        Place::Address(address) => entry.at(address, None),
        Place::Host(..) => unreachable!(),
    }))
}

pub fn summary(entries: &[Entry]) -> Vec<String> {
    let line = |entry: &Entry| {
        let place = match &entry.place {
            Place::Address(address) => address.to_string(),
            Place::Host(host, port) => format!("{host}:{port}"),
        };
        let words = [
            Some(format!("{place} {:?}", entry.state)),
            entry.name.as_ref().map(ToString::to_string),
            entry.weight.map(|weight| format!("weight={weight}")),
            entry.version.as_ref().map(|version| format!("version={version}")),
        ];
        words.into_iter().flatten().collect::<Vec<_>>().join(" ")
    };
    entries.iter().map(line).collect()
}

/// A source that runs, and the agent's end of its feed.
pub struct Running {
    backends: watch::Sender<BTreeSet<BackendName>>,
    bell: Arc<Notify>,
    pub mailbox: Arc<Mailbox>,
    _task: AbortOnDropHandle<()>,
}

impl Running {
    /// For the backend `web`.
    pub fn start(config: &str, config_dir: &Path) -> Self {
        let (backends, following) = watch::channel(["web".parse().unwrap()].into());
        let bell = Arc::new(Notify::new());
        let mailbox = Arc::new(Mailbox::ringing(bell.clone()));
        let feed = Feed {
            config_dir: config_dir.into(),
            backends: following,
            standings: watch::channel(Default::default()).1,
            incidents: broadcast::Sender::new(1),
            placeholders: Default::default(),
            mailbox: mailbox.clone(),
            file_events: Default::default(),
        };
        let task = tokio::spawn(toml::from_str::<SourceConfig>(config).unwrap().run(feed));
        Self { backends, bell, mailbox, _task: AbortOnDropHandle::new(task) }
    }

    pub fn set_backends(&self, names: impl IntoIterator<Item: AsRef<str>>) {
        self.backends.send_replace(names.into_iter().map(|name| name.as_ref().parse().unwrap()).collect());
    }

    /// Hands each piece of news to `pick`, until that picks one.
    pub async fn until<T>(&self, mut pick: impl FnMut(BackendName, News) -> Option<T>) -> T {
        let picked = async {
            loop {
                if let Some(picked) = self.mailbox.take().into_iter().find_map(|(name, news)| pick(name, news)) {
                    return picked;
                }
                self.bell.notified().await;
            }
        };
        tokio::time::timeout(Duration::from_secs(20), picked).await.expect("the source said no such thing")
    }

    pub async fn next_listing(&self) -> Listing {
        self.until(|_, news| match news.answer? {
            (Answer::Listed(listing), _) => Some(listing),
            (Answer::Foreign, _) => None,
        })
        .await
    }

    /// Fails the test if an answer comes first.
    pub async fn next_error(&self) -> String {
        self.until(|_, news| {
            assert!(news.answer.is_none(), "{news:?}");
            news.error.map(|error| error.to_string())
        })
        .await
    }
}
