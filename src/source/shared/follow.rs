//! One follower for each backend, and the retry loop that all of them share.

use std::collections::BTreeMap;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use futures_util::{Stream, StreamExt, stream};
use tokio_util::task::AbortOnDropHandle;

use super::burst::merge_bursts;
use crate::model::{BackendName, Listing};
use crate::source::{Answer, Feed, SourceError};

/// Runs `follow` as a task of its own for each backend of `feed`, for as long as the feed has that backend.
pub async fn each_backend<F>(feed: Feed, follow: impl Fn(Outlet) -> F)
where
    F: Future<Output = ()> + Send + 'static,
{
    let mut backends = feed.backends.clone();
    let mut tasks = BTreeMap::new();
    loop {
        let current = backends.borrow_and_update().clone();
        tasks.retain(|backend, _| current.contains(backend));
        for backend in current {
            tasks.entry(backend).or_insert_with_key(|backend| {
                AbortOnDropHandle::new(tokio::spawn(follow(Outlet::new(feed.clone(), backend.clone()))))
            });
        }
        if backends.changed().await.is_err() {
            return std::future::pending().await;
        }
    }
}

/// Asks a source about one backend, again and again.
pub trait Follower: Send {
    /// The next whole answer. The first call, and the first after an error, asks at once; the others wait for a
    /// change or for the next poll, a minute at most.
    fn next(&mut self) -> impl Future<Output = Result<Listing, SourceError>> + Send;
}

/// A follower that could not be set up says why, for ever.
impl<F: Follower> Follower for Result<F, SourceError> {
    async fn next(&mut self) -> Result<Listing, SourceError> {
        self.as_mut().map_err(|error| error.clone())?.next().await
    }
}

/// The way to report on one backend.
pub struct Outlet {
    feed: Feed,
    backend: BackendName,
    last: Option<Listing>,
}

impl Outlet {
    pub fn new(feed: Feed, backend: BackendName) -> Self {
        Self { feed, backend, last: None }
    }

    pub fn backend(&self) -> &BackendName {
        &self.backend
    }

    /// `template` with its placeholders filled in for this backend.
    pub fn fill(&self, template: &str) -> String {
        self.feed.placeholders.fill(template, &self.backend)
    }

    /// Hands over `outcome`; an answer equal to the last one is only confirmed.
    pub fn report(&mut self, outcome: Result<Listing, SourceError>) {
        // The backend may have gone and come back unseen, and then the agent no longer has its answer.
        if self.feed.backends.borrow_and_update().has_changed() {
            self.last = None;
        }
        match outcome {
            Ok(listing) if self.last.as_ref() == Some(&listing) => self.feed.confirm(&self.backend),
            Ok(listing) => {
                self.last = Some(listing.clone());
                self.feed.report(&self.backend, Ok(Answer::Listed(listing)));
            }
            Err(error) => self.feed.report(&self.backend, Err(error)),
        }
    }

    /// Reports each of `follower`'s answers for ever, and backs off after errors.
    pub async fn follow(self, follower: impl Follower) {
        self.report_all(answers(follower)).await;
    }

    /// Like `follow`, for a source that pushes the steps of a switch one by one.
    pub async fn follow_merging(self, follower: impl Follower) {
        self.report_all(merge_bursts(answers(follower))).await;
    }

    async fn report_all(mut self, answers: impl Stream<Item = Result<Listing, SourceError>>) {
        let mut answers = std::pin::pin!(answers);
        while let Some(outcome) = answers.next().await {
            self.report(outcome);
        }
    }
}

fn answers(follower: impl Follower) -> impl Stream<Item = Result<Listing, SourceError>> {
    stream::unfold((follower, Backoff::default(), false), |(mut follower, mut backoff, failed)| async move {
        if failed {
            backoff.wait().await
        } else {
            backoff.reset()
        }
        let outcome = follower.next().await;
        let failed = outcome.is_err();
        Some((outcome, (follower, backoff, failed)))
    })
}

/// Waits for `future`, or for ever.
pub async fn if_any<F: Future>(future: Option<F>) -> F::Output {
    match future {
        Some(future) => future.await,
        None => std::future::pending().await,
    }
}

/// Pauses that double from 0.1 s to 2.5 s, each stretched at random by up to as much again.
pub struct Backoff(ExponentialBackoff);

impl Backoff {
    /// Short, because a deploy may be under way by the time a source comes back.
    const LONGEST: Duration = Duration::from_millis(2500);

    pub async fn wait(&mut self) {
        tokio::time::sleep(self.0.next().unwrap_or(Self::LONGEST)).await;
    }

    pub fn reset(&mut self) {
        *self = Self::default();
    }
}

impl Default for Backoff {
    fn default() -> Self {
        let pauses = ExponentialBuilder::new().with_min_delay(Duration::from_millis(100)).with_max_delay(Self::LONGEST);
        Self(pauses.with_jitter().without_max_times().build())
    }
}
