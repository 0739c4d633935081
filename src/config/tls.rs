//! The `tls` key of `[agent]`.

use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Deserialize;

/// PEM files, which are read again when they change.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct AgentTls {
    /// The listener's certificate, with its chain. The listener then takes orders only over HTTPS.
    pub cert_file: Option<PathBuf>,
    /// The private key of `cert_file`. Default: the key in `cert_file`
    pub key_file: Option<PathBuf>,
    /// The certificates to trust for peers, and for an `--agent` with `https://`. If it is set, the agent asks its
    /// peers over HTTPS.
    pub ca_file: Option<PathBuf>,
}

impl AgentTls {
    pub(super) fn relative_to(self, dir: &Path) -> Self {
        let locate = |path: Option<PathBuf>| path.map(|path| dir.join(path));
        Self { cert_file: locate(self.cert_file), key_file: locate(self.key_file), ca_file: locate(self.ca_file) }
    }
}
