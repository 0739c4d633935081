//! A container as the engine's API and `docker inspect` describe it.

use std::collections::BTreeMap;
use std::net::IpAddr;

use jiff::Timestamp;
use serde::Deserialize;

use crate::model::Label;

pub const PROJECT_LABEL: &str = "com.docker.compose.project";
pub const SERVICE_LABEL: &str = "com.docker.compose.service";
const CONFIG_HASH_LABEL: &str = "com.docker.compose.config-hash";
const ONE_OFF_LABEL: &str = "com.docker.compose.oneoff";

/// A container whose name ends with this is terminating. Its name is all that can be changed while it runs.
pub const LEAVING_MARK: &str = "-drainward-leaving";

/// Go writes an empty list or map as `null`, hence the many `Option`s.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Container {
    pub id: String,
    pub created: Timestamp,
    name: String,
    image: String,
    state: State,
    config: Config,
    #[serde(default)]
    host_config: HostConfig,
    network_settings: NetworkSettings,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct State {
    status: String,
    started_at: Timestamp,
    health: Option<Health>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Health {
    status: String,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Config {
    labels: Option<BTreeMap<String, String>>,
    stop_signal: Option<String>,
    stop_timeout: Option<i64>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct HostConfig {
    network_mode: Option<String>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct NetworkSettings {
    networks: Option<BTreeMap<String, Attachment>>,
    ports: Option<BTreeMap<String, Option<Vec<Binding>>>>,
}

#[derive(Clone, Debug, Deserialize)]
struct Attachment {
    #[serde(rename = "IPAddress", default)]
    ipv4: String,
    #[serde(rename = "GlobalIPv6Address", default)]
    ipv6: String,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Binding {
    host_ip: String,
    host_port: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Condition {
    /// It runs, and its health check has yet to pass or fail.
    Starting,
    /// It runs, and is healthy or has no health check.
    Ready,
    Unhealthy,
    Paused,
    /// Only Podman says so.
    Stopping,
    /// It has ended, and its restart policy will start it again.
    Restarting,
    /// It has ended, or was never started.
    Stopped,
}

impl Container {
    /// Without the mark, so that it stays the same workload to the agent.
    pub fn name(&self) -> &str {
        let name = self.name.trim_start_matches('/');
        name.strip_suffix(LEAVING_MARK).unwrap_or(name)
    }

    pub fn is_marked(&self) -> bool {
        self.name.ends_with(LEAVING_MARK)
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.config.labels.as_ref()?.get(key).map(String::as_str)
    }

    /// It is of `docker compose run`, and has its service's labels without being one of its servers.
    pub fn is_one_off(&self) -> bool {
        self.label(ONE_OFF_LABEL) == Some("True")
    }

    /// Compose's hash stays the same when a tag is pulled or built again, so the image is always a part of it.
    pub fn version(&self) -> Label {
        let image = self.image.strip_prefix("sha256:").unwrap_or(&self.image);
        match self.label(CONFIG_HASH_LABEL) {
            Some(hash) => format!("{hash:.8}-{image:.8}").into(),
            None => format!("{image:.12}").into(),
        }
    }

    pub fn condition(&self) -> Condition {
        let health = self.state.health.as_ref().map_or("", |health| health.status.as_str());
        match (self.state.status.as_str(), health) {
            ("running", "" | "none" | "healthy") => Condition::Ready,
            ("running", "unhealthy") => Condition::Unhealthy,
            ("running", _) => Condition::Starting,
            ("paused", _) => Condition::Paused,
            ("stopping", _) => Condition::Stopping,
            ("restarting", _) => Condition::Restarting,
            _ => Condition::Stopped,
        }
    }

    pub(super) fn started_at(&self) -> Timestamp {
        self.state.started_at
    }

    pub(super) fn stop_signal(&self) -> Option<&str> {
        self.config.stop_signal.as_deref()
    }

    pub(super) fn stop_timeout_seconds(&self) -> Option<i64> {
        self.config.stop_timeout
    }

    /// Its address on each network where it has one.
    pub fn addresses(&self) -> impl Iterator<Item = (&str, IpAddr)> {
        let networks = self.network_settings.networks.iter().flatten();
        networks.filter_map(|(name, it)| Some((name.as_str(), it.ipv4.parse().or_else(|_| it.ipv6.parse()).ok()?)))
    }

    pub(super) fn is_on_host_network(&self) -> bool {
        self.host_config.network_mode.as_deref() == Some("host")
    }

    /// The port at which this address of the host leads to its TCP port `port`.
    pub(super) fn published_port(&self, port: u16, host: IpAddr) -> Option<u16> {
        let bindings = self.network_settings.ports.as_ref()?.get(&format!("{port}/tcp"))?.as_ref()?;
        let covers_host = |binding: &&Binding| match binding.host_ip.parse::<IpAddr>() {
            Ok(ip) => ip == host || (ip.is_unspecified() && ip.is_ipv4() == host.is_ipv4()),
            Err(_) => binding.host_ip.is_empty(),
        };
        bindings.iter().find(covers_host)?.host_port.parse().ok()
    }
}
