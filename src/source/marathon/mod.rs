//! Marathon's tasks: those of one app, or those behind every backend that marathon-lb writes.

mod api;
mod catalog;
mod colours;
mod config;
mod connection;
mod health;
mod login;
mod network;
mod templates;
#[cfg(test)]
mod tests;
mod watch;

use tokio::sync::watch::{Receiver, channel};
use tokio::time::Instant;

use self::catalog::{Catalog, Draft};
pub use self::config::MarathonConfig;
use self::config::PortChoice;
pub use self::templates::{ADMIN_LEVEL_CURE, template_cure};
use self::watch::{Latest, POLL};
use super::{Answer, Feed, Hosts, Outlet, SourceError, each_backend};
use crate::model::{BackendName, Listing};

impl MarathonConfig {
    /// One connection to Marathon serves all backends; each resolves its own host names, so that none holds up another.
    pub async fn run(self, feed: Feed) {
        let (publish, latest) = channel(Latest::default());
        let backends = each_backend(feed.clone(), |outlet| {
            let app =
                self.app.as_ref().map(|app| (outlet.fill(app), self.port.clone().unwrap_or(PortChoice::Index(0))));
            Backend { outlet, app, hosts: Hosts::default(), resolved: None }.follow(feed.clone(), latest.clone())
        });
        tokio::join!(watch::run(&self, &feed, publish), backends);
    }
}

struct Backend {
    outlet: Outlet,
    app: Option<(String, PortChoice)>,
    hosts: Hosts,
    /// Spares DNS a round of questions from every backend whenever any app changes.
    resolved: Option<(Draft, Listing, Instant)>,
}

impl Backend {
    async fn follow(mut self, mut feed: Feed, mut latest: Receiver<Latest>) {
        let name = self.outlet.backend().clone();
        let mut answered = false;
        loop {
            feed.backends.mark_unchanged();
            let Latest { catalog, error } = latest.borrow_and_update().clone();
            if let Some(catalog) = catalog.filter(|_| error.is_none() || !answered) {
                answered = true;
                match self.draft(&catalog, &name) {
                    Some(draft) => {
                        let listing = self.resolve(draft).await;
                        self.outlet.report(listing);
                    }
                    None => feed.report(&name, Ok(Answer::Foreign)),
                }
            }
            if let Some(error) = error {
                self.outlet.report(Err(error));
            }
            // A backend that went and came back between two reloads needs its answer again.
            tokio::select! {
                Ok(()) = latest.changed() => {}
                Ok(()) = feed.backends.changed() => {}
                else => return,
            }
        }
    }

    fn draft(&self, catalog: &Catalog, name: &BackendName) -> Option<Draft> {
        if let Some((app, port)) = &self.app {
            return Some(catalog.of_app(app, port));
        }
        let gone = || Draft::empty_because("Marathon no longer lists the app of this backend");
        catalog.of_backend(name.as_str()).or_else(|| self.resolved.is_some().then(gone))
    }

    async fn resolve(&mut self, draft: Draft) -> Result<Listing, SourceError> {
        if let Some((_, listing, _)) =
            self.resolved.as_ref().filter(|(old, _, at)| *old == draft && at.elapsed() < POLL)
        {
            return Ok(listing.clone());
        }
        let mut listing = self.hosts.resolve(&draft.entries).await?;
        (listing.wanted, listing.probe) = (draft.wanted, draft.probe.clone());
        listing.warning = draft.warning.clone().or(listing.warning);
        self.resolved = Some((draft, listing.clone(), Instant::now()));
        Ok(listing)
    }
}
