use std::net::IpAddr;

use schemars::JsonSchema;
use serde::Deserialize;

use super::container::{PROJECT_LABEL, SERVICE_LABEL};
use crate::source::shared::client::{Client, ServerUrl, Tls};
use crate::source::{Feed, Interval, Outlet, SourceError, Text};

const DEFAULT_URL: &str = "unix:///var/run/docker.sock";

/// Containers on one Docker engine: those of a Compose `service`, or those with a `label`.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "Keys")]
pub struct DockerConfig(Keys);

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(inline)]
struct Keys {
    /// A Compose service. `{backend}` stands for the backend's name.
    service: Option<Text>,
    /// Its Compose project. Default: whichever has that service.
    project: Option<Text>,
    /// Only the containers with this label: `KEY` or `KEY=VALUE`.
    label: Option<Text>,
    /// The port on which the app listens, inside its container.
    port: u16,
    /// The network on which HAProxy reaches the containers. Default: the only one that they have.
    network: Option<Text>,
    /// The IP address of Docker's host. With it, HAProxy reaches each container where `port` is published.
    published_on: Option<IpAddr>,
    /// Docker's socket, or a proxy for it. Default: DOCKER_HOST, or unix:///var/run/docker.sock.
    url: Option<ServerUrl>,
    /// The time between two lists, if no event comes. Default: 5s, and 500ms for Podman or without events.
    interval: Option<Interval>,
    #[serde(default, deserialize_with = "Tls::checked")]
    tls: Tls,
}

/// Which containers one backend has, and how HAProxy reaches them.
#[derive(Debug)]
pub struct Selection {
    /// A container has all of these. Each is `KEY` or `KEY=VALUE`.
    pub labels: Vec<String>,
    /// A service is named, so containers of several projects are different apps.
    pub is_one_service: bool,
    pub port: u16,
    pub route: Route,
}

#[derive(Debug)]
pub enum Route {
    OnlyNetwork,
    Network(String),
    PublishedOn(IpAddr),
}

impl TryFrom<Keys> for DockerConfig {
    type Error = &'static str;

    fn try_from(keys: Keys) -> Result<Self, Self::Error> {
        if keys.service.is_none() && keys.label.is_none() {
            Err("give `service` or `label`")
        } else if keys.port == 0 {
            Err("give a `port` from 1 to 65535")
        } else if keys.network.is_some() && keys.published_on.is_some() {
            Err("give `network` or `published_on`, not both")
        } else if keys.published_on.is_some_and(|ip| ip.is_unspecified()) {
            Err("`published_on` is the address to which HAProxy connects; give one such as 127.0.0.1")
        } else {
            Ok(Self(keys))
        }
    }
}

impl DockerConfig {
    /// Reads `[PROJECT/]SERVICE:PORT`.
    pub fn from_flag(value: &str) -> Result<Self, String> {
        let parts = value.split_once(':').and_then(|(name, port)| Some((name, port.parse::<u16>().ok()?)));
        let (name, port) = parts.ok_or("write docker:[PROJECT/]SERVICE:PORT, with a port from 1 to 65535")?;
        let (project, service) = name.split_once('/').map_or((None, name), |(project, it)| (Some(project), it));
        let keys = serde_json::json!({ "project": project, "service": service, "port": port });
        Self::deserialize(keys).map_err(|error| error.to_string())
    }

    pub(super) fn interval(&self) -> Option<Interval> {
        self.0.interval
    }

    pub(super) fn selection(&self, outlet: &Outlet) -> Selection {
        let Keys { service, project, label, port, network, published_on, .. } = &self.0;
        let fill = |key: &Option<Text>| key.as_ref().map(|text| outlet.fill(text));
        let labels = [
            fill(project).map(|name| format!("{PROJECT_LABEL}={name}")),
            fill(service).map(|name| format!("{SERVICE_LABEL}={name}")),
            fill(label),
        ];
        let route = match (fill(network), published_on) {
            (Some(name), _) => Route::Network(name),
            (None, Some(host)) => Route::PublishedOn(*host),
            (None, None) => Route::OnlyNetwork,
        };
        let labels = labels.into_iter().flatten().collect();
        Selection { labels, is_one_service: service.is_some(), port: *port, route }
    }

    pub(super) fn client(&self, feed: &Feed) -> Result<Client, SourceError> {
        let tls = self.0.tls.located(feed);
        let url = match &self.0.url {
            Some(url) => url.clone(),
            None => {
                let host = std::env::var("DOCKER_HOST").ok().filter(|host| !host.is_empty());
                url_of_docker_host(host.as_deref().unwrap_or(DEFAULT_URL), tls != Tls::default())?
            }
        };
        Ok(Client::new(vec![url], tls, None))
    }
}

pub(super) fn url_of_docker_host(host: &str, has_tls: bool) -> Result<ServerUrl, SourceError> {
    let address = host.strip_prefix("tcp://").unwrap_or(host);
    ServerUrl::with_default_scheme(address, if has_tls { "https" } else { "http" })
        .map_err(|_| SourceError::new("DOCKER_HOST is neither a unix:// nor a tcp:// address; set `url`"))
}
