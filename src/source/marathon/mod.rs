//! Marathon's tasks: those of one app, or those behind every backend that marathon-lb writes.

mod api;
mod catalog;
mod colours;
mod connection;
mod health;
mod login;
mod network;
mod templates;
#[cfg(test)]
mod tests;
mod watch;

use std::fmt;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, de};
use tokio::sync::watch::{Receiver, channel};
use tokio::time::Instant;

use self::catalog::{Catalog, Draft};
pub use self::templates::{ADMIN_LEVEL_CURE, template_cure};
use self::watch::{Latest, POLL};
use super::client::{ServerUrl, Tls};
use super::{Answer, Feed, Hosts, Outlet, SourceError, Text, each_backend};
use crate::model::{BackendName, Listing};

/// Follows Marathon. Without `app`, each backend follows the app that marathon-lb names it after.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, remote = "Self")]
pub struct MarathonConfig {
    /// The Marathon servers of one cluster. The agent stays with one until it fails.
    #[schemars(length(min = 1))]
    urls: Vec<ServerUrl>,
    /// An app's id or a deployment group, for a backend that marathon-lb does not write. `{backend}` stands for the
    /// backend's name.
    app: Option<Text>,
    /// Which port of `app`: its name, or its place counted from 0. The default is the first.
    port: Option<PortChoice>,
    /// A file that holds `USER:PASSWORD`, for basic authentication.
    credentials_file: Option<PathBuf>,
    /// A file that holds a DC/OS authentication token.
    token_file: Option<PathBuf>,
    /// A DC/OS service account's secret: JSON with `uid`, `private_key` and `login_endpoint`. The agent logs in with
    /// it, and again when its token expires.
    service_account_file: Option<PathBuf>,
    #[serde(default, deserialize_with = "Tls::checked")]
    #[schemars(with = "Option<Tls>")]
    tls: Tls,
    /// marathon-lb's folder of templates, which tells the agent how HAProxy checks servers. The default is
    /// `/marathon-lb/templates`.
    templates_dir: Option<PathBuf>,
}

/// A port's name, or its place among the app's ports, counted from 0.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "give a port's name in quotes, or its place among the app's ports, counted from 0")]
#[schemars(inline)]
enum PortChoice {
    Index(usize),
    Name(String),
}

impl fmt::Display for PortChoice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Index(index) => write!(f, "at place {index}"),
            Self::Name(name) => write!(f, "named `{name}`"),
        }
    }
}

impl<'de> Deserialize<'de> for MarathonConfig {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let config = Self::deserialize(deserializer)?;
        let secrets = [&config.credentials_file, &config.token_file, &config.service_account_file];
        let fault = if config.urls.is_empty() {
            "`urls` is empty; list Marathon's servers, such as [\"http://marathon.mesos:8080\"]"
        } else if config.port.is_some() && config.app.is_none() {
            "`port` needs `app`; without `app`, the backend's name says which port it is"
        } else if secrets.into_iter().flatten().count() > 1 {
            "give only one of `credentials_file`, `token_file` and `service_account_file`"
        } else {
            return Ok(config);
        };
        Err(de::Error::custom(fault))
    }
}

impl MarathonConfig {
    /// Reads `URL[,URL…][#APP]`.
    pub fn from_flag(value: &str) -> Result<Self, String> {
        let (urls, app) = value.split_once('#').map_or((value, None), |(urls, app)| (urls, Some(app)));
        Ok(Self {
            urls: urls.split(',').map(|url| ServerUrl::with_default_scheme(url, "http")).collect::<Result<_, _>>()?,
            app: app.map(str::parse).transpose()?,
            port: None,
            credentials_file: None,
            token_file: None,
            service_account_file: None,
            tls: Tls::default(),
            templates_dir: None,
        })
    }

    pub fn is_beside_marathon_lb(&self) -> bool {
        self.app.is_none()
    }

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
        let Ok(name) = self.outlet.fill("{backend}").parse::<BackendName>() else { return };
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
