//! The list of source kinds.

use schemars::JsonSchema;
use serde::Deserialize;

use super::Feed;
use super::file::FileConfig;
use super::kubernetes::KubernetesConfig;

/// Where a backend's endpoints come from.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum SourceConfig {
    File(FileConfig),
    Kubernetes(KubernetesConfig),
}

const FLAG_FORMS: &[&str] = &["file:PATH", "kubernetes:[NAMESPACE/]SERVICE[:PORT]"];

impl SourceConfig {
    /// Reads the `KIND:VALUE` of `--source`.
    pub fn from_flag(flag: &str) -> Result<Self, String> {
        match flag.split_once(':') {
            Some(("file", path)) => FileConfig::from_flag(path).map(Self::File),
            Some(("kubernetes", service)) => KubernetesConfig::from_flag(service).map(Self::Kubernetes),
            _ => Err(format!("unknown kind of source; write one of {}", FLAG_FORMS.join(", "))),
        }
    }

    /// The kind's key in the config.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::File(_) => "file",
            Self::Kubernetes(_) => "kubernetes",
        }
    }

    /// Another tool writes the servers of this source's backends, so `servers = "auto"` means `declared`.
    pub fn implies_declared(&self) -> bool {
        false
    }

    /// Follows the source for every backend of `feed`, through every error, until the future is dropped.
    pub async fn run(self, feed: Feed) {
        match self {
            Self::File(config) => config.run(feed).await,
            Self::Kubernetes(config) => config.run(feed).await,
        }
    }
}
