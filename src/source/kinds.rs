//! The list of source kinds.

use schemars::JsonSchema;
use serde::Deserialize;

use super::Feed;
#[cfg(feature = "consul")]
use super::consul::ConsulConfig;
#[cfg(feature = "dns")]
use super::dns::DnsConfig;
#[cfg(feature = "docker")]
use super::docker::DockerConfig;
use super::file::FileConfig;
#[cfg(feature = "http")]
use super::http::HttpConfig;
#[cfg(feature = "kubernetes")]
use super::kubernetes::KubernetesConfig;
#[cfg(not(feature = "all-sources"))]
use super::left_out::*;
#[cfg(feature = "marathon")]
use super::marathon::{self, MarathonConfig};
#[cfg(feature = "nomad")]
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
    Docker(DockerConfig),
}

/// How to mend a haproxy.cfg that another tool writes.
struct Cures {
    admin_level: &'static str,
    disabled_server: fn() -> String,
}

const FLAG_FORMS: &[&str] = &[
    "file:PATH",
    "http:URL",
    "dns:NAME[:PORT][@NAMESERVER]",
    "consul:SERVICE[:TAG]",
    "nomad:SERVICE[:TAG]",
    "kubernetes:[NAMESPACE/]SERVICE[:PORT]",
    "marathon:URL[,URL][#APP]",
    "docker:[PROJECT/]SERVICE:PORT",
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
            Some(("docker", service)) => DockerConfig::from_flag(service).map(Self::Docker),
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
            Self::Docker(_) => "docker",
        }
    }

    /// Another tool writes the servers of this source's backends, so `servers = "auto"` means `declared`.
    pub fn implies_declared(&self) -> bool {
        self.cures_for_writer().is_some()
    }

    /// It acts on how the servers are doing.
    pub fn needs_standings(&self) -> bool {
        match self {
            #[cfg(feature = "kubernetes")]
            Self::Kubernetes(config) => config.has_readiness_gate(),
            #[cfg(feature = "nomad")]
            Self::Nomad(config) => config.follows_deployments(),
            _ => false,
        }
    }

    /// How to raise the socket's level, where another tool writes haproxy.cfg.
    pub fn admin_level_cure(&self) -> Option<&'static str> {
        self.cures_for_writer().map(|cures| cures.admin_level)
    }

    /// What to do when the tool that writes haproxy.cfg has disabled a server there.
    pub fn cure_for_disabled_server(&self) -> Option<String> {
        self.cures_for_writer().map(|cures| (cures.disabled_server)())
    }

    fn cures_for_writer(&self) -> Option<Cures> {
        match self {
            #[cfg(feature = "marathon")]
            Self::Marathon(config) if config.is_beside_marathon_lb() => {
                Some(Cures { admin_level: marathon::ADMIN_LEVEL_CURE, disabled_server: marathon::template_cure })
            }
            _ => None,
        }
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
            Self::Docker(config) => config.run(feed).await,
        }
    }
}
