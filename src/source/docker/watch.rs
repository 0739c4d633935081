//! Keeps one backend's containers current. An event tells of a stop at once, and otherwise says that it is time to
//! list again; a poll covers for lost events.

use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use jiff::Timestamp;
use tokio::time::{Instant, sleep_until};

use super::config::Selection;
use super::engine::{Engine, Events, Inventory};
use super::listing::listing;
use super::stops::Stops;
use crate::model::Listing;
use crate::source::shared::follow::if_any;
use crate::source::{Follower, Interval, SourceError};

const POLL: Duration = Duration::from_secs(5);
/// Where only a poll shows a stop.
const QUICK_POLL: Duration = Duration::from_millis(500);
/// A burst of events costs the engine one list in this time.
const LEAST_PAUSE: Duration = Duration::from_millis(50);

pub struct Watcher {
    engine: Engine,
    selection: Selection,
    interval: Option<Interval>,
    stops: Stops,
    /// Absent at the start, and after the stream has ended or was refused.
    events: Option<Events>,
    why_no_events: Option<SourceError>,
    /// Absent at the start and after an error.
    inventory: Option<Inventory>,
    /// It is kept between calls, so that an engine which is slow to list holds up no news of a stop.
    asking: Option<BoxFuture<'static, Result<Inventory, SourceError>>>,
    asked_at: Instant,
    /// Something has happened since the last list was asked for.
    is_stale: bool,
}

impl Follower for Watcher {
    async fn next(&mut self) -> Result<Listing, SourceError> {
        loop {
            self.advance().await?;
            if let Some(inventory) = &self.inventory {
                let mut listing = listing(&self.selection, &inventory.containers, &self.stops, Timestamp::now())?;
                if let Some(why) = &self.why_no_events {
                    listing.warning = Some(format!("without events, a stop is seen only at its end: {why}").into());
                }
                return Ok(listing);
            }
        }
    }
}

impl Watcher {
    pub fn new(engine: Engine, selection: Selection, interval: Option<Interval>) -> Self {
        Self {
            engine,
            selection,
            interval,
            stops: Stops::default(),
            events: None,
            why_no_events: None,
            inventory: None,
            asking: None,
            asked_at: Instant::now(),
            is_stale: true,
        }
    }

    /// Returns after some events, or after a list.
    async fn advance(&mut self) -> Result<(), SourceError> {
        loop {
            let due = self.asked_at + if self.is_stale { LEAST_PAUSE } else { self.poll() };
            let is_idle = self.asking.is_none();
            tokio::select! {
                // Events go first, so that a list is read with every stop that has come before it.
                biased;
                batch = if_any(self.events.as_mut().map(Events::next)) => match batch {
                    Some(batch) => {
                        self.is_stale |= !batch.is_empty();
                        batch.into_iter().for_each(|event| self.stops.note(event));
                        return Ok(());
                    }
                    None => self.events = None,
                },
                outcome = if_any(self.asking.as_mut()) => return self.take_list(outcome),
                () = sleep_until(due), if is_idle => self.ask().await,
            }
        }
    }

    /// The stream is opened first, so that nothing can happen unseen between the two.
    async fn ask(&mut self) {
        if self.events.is_none() {
            (self.events, self.why_no_events) = match self.engine.events().await {
                Ok(events) => (Some(events), None),
                Err(why) => (None, Some(why)),
            };
            if self.events.is_some() {
                self.engine.past_events().await.into_iter().for_each(|event| self.stops.note(event));
            }
        }
        self.asked_at = Instant::now();
        self.is_stale = false;
        self.asking = Some(self.engine.clone().inventory().boxed());
    }

    fn take_list(&mut self, outcome: Result<Inventory, SourceError>) -> Result<(), SourceError> {
        self.asking = None;
        self.inventory = None;
        self.is_stale |= outcome.is_err();
        let inventory = self.inventory.insert(outcome?);
        if !self.is_stale {
            self.stops.keep_only(&inventory.containers);
        }
        Ok(())
    }

    fn poll(&self) -> Duration {
        let is_of_podman = self.inventory.as_ref().is_some_and(|inventory| inventory.is_of_podman);
        let usual = if is_of_podman || self.events.is_none() { QUICK_POLL } else { POLL };
        self.interval.map_or(usual, Interval::get)
    }
}
