//! The list of source kinds.

use schemars::JsonSchema;
use serde::Deserialize;

use super::Feed;
use super::consul::ConsulConfig;
use super::dns::DnsConfig;
use super::file::FileConfig;
use super::http::HttpConfig;
use super::kubernetes::KubernetesConfig;
use super::marathon::{self, MarathonConfig};
use super::nomad::NomadConfig;

/// Where a backend's endpoints come from.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum SourceConfig {
    File(FileConfig),
    Http(HttpConfig),
    Dns(DnsConfig),
    Consul(ConsulConfig),
    Nomad(NomadConfig),
    Kubernetes(KubernetesConfig),
    Marathon(MarathonConfig),
}

const FLAG_FORMS: &[&str] = &[
    "file:PATH",
    "http:URL",
    "dns:NAME[:PORT][@NAMESERVER]",
    "consul:SERVICE[:TAG]",
    "nomad:SERVICE[:TAG]",
    "kubernetes:[NAMESPACE/]SERVICE[:PORT]",
    "marathon:URL[,URL][#APP]",
];

impl SourceConfig {
    /// Reads the `KIND:VALUE` of `--source`.
    pub fn from_flag(flag: &str) -> Result<Self, String> {
        match flag.split_once(':') {
            Some(("file", path)) => FileConfig::from_flag(path).map(Self::File),
            Some(("http" | "https", rest)) if rest.starts_with("//") => HttpConfig::from_flag(flag).map(Self::Http),
            Some(("http", url)) => HttpConfig::from_flag(url).map(Self::Http),
            Some(("dns", value)) => DnsConfig::from_flag(value).map(Self::Dns),
            Some(("consul", value)) => ConsulConfig::from_flag(value).map(Self::Consul),
            Some(("nomad", value)) => NomadConfig::from_flag(value).map(Self::Nomad),
            Some(("kubernetes", service)) => KubernetesConfig::from_flag(service).map(Self::Kubernetes),
            Some(("marathon", urls)) => MarathonConfig::from_flag(urls).map(Self::Marathon),
            _ => Err(format!("unknown kind of source; write one of {}", FLAG_FORMS.join(", "))),
        }
    }

    /// The kind's key in the config.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::File(_) => "file",
            Self::Http(_) => "http",
            Self::Dns(_) => "dns",
            Self::Consul(_) => "consul",
            Self::Nomad(_) => "nomad",
            Self::Kubernetes(_) => "kubernetes",
            Self::Marathon(_) => "marathon",
        }
    }

    /// Another tool writes the servers of this source's backends, so `servers = "auto"` means `declared`.
    pub fn implies_declared(&self) -> bool {
        matches!(self, Self::Marathon(config) if config.is_beside_marathon_lb())
    }

    /// It acts on how the servers are doing.
    pub fn needs_standings(&self) -> bool {
        match self {
            Self::Kubernetes(config) => config.has_readiness_gate(),
            Self::Nomad(config) => config.follows_deployments(),
            _ => false,
        }
    }

    /// How to raise the socket's level, where another tool writes haproxy.cfg.
    pub fn admin_level_cure(&self) -> Option<&'static str> {
        self.implies_declared().then_some(marathon::ADMIN_LEVEL_CURE)
    }

    /// What to do when the tool that writes haproxy.cfg has disabled a server there.
    pub fn cure_for_disabled_server(&self) -> Option<String> {
        self.implies_declared().then(marathon::template_cure)
    }

    /// Follows the source for every backend of `feed`, through every error, until the future is dropped.
    pub async fn run(self, feed: Feed) {
        match self {
            Self::File(config) => config.run(feed).await,
            Self::Http(config) => config.run(feed).await,
            Self::Dns(config) => config.run(feed).await,
            Self::Consul(config) => config.run(feed).await,
            Self::Nomad(config) => config.run(feed).await,
            Self::Kubernetes(config) => config.run(feed).await,
            Self::Marathon(config) => config.run(feed).await,
        }
    }
}
