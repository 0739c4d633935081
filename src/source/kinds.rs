//! The list of source kinds.

use schemars::JsonSchema;
use serde::Deserialize;

use super::Feed;

/// Where a backend's endpoints come from.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum SourceConfig {}

impl SourceConfig {
    /// Reads the `KIND:VALUE` of `--source`.
    pub fn from_flag(flag: &str) -> Result<Self, String> {
        Err(format!("unknown source `{flag}`"))
    }

    /// The kind's key in the config.
    pub fn kind(&self) -> &'static str {
        match *self {}
    }

    /// Another tool writes the servers of this source's backends, so `servers = "auto"` means `declared`.
    pub fn implies_declared(&self) -> bool {
        match *self {}
    }

    /// Follows the source for every backend of `feed`, through every error, until the future is dropped.
    pub async fn run(self, _feed: Feed) {
        match self {}
    }
}
