//! The endpoints file, through which a test plays the orchestrator.

use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::app::App;

#[derive(Clone, Debug)]
pub struct Endpoint(Value);

pub fn ready(app: &App) -> Endpoint {
    Endpoint::at(app.address(), "ready").with("name", app.name())
}

pub fn unready(app: &App) -> Endpoint {
    ready(app).with("state", "unready")
}

pub fn terminating(app: &App) -> Endpoint {
    ready(app).with("state", "terminating")
}

impl Endpoint {
    pub fn at(address: SocketAddr, state: &str) -> Self {
        Self(json!({ "address": address.to_string(), "state": state }))
    }

    /// Sets a field, such as `weight` or `version`.
    pub fn with(mut self, field: &str, value: impl Into<Value>) -> Self {
        self.0[field] = value.into();
        self
    }

    /// A YAML document that lists these.
    pub fn document(endpoints: impl IntoIterator<Item = Self>) -> String {
        let lines: String = endpoints.into_iter().map(|endpoint| format!("\n  - {}", endpoint.0)).collect();
        if lines.is_empty() { "endpoints: []\n".to_owned() } else { format!("endpoints:{lines}\n") }
    }
}

pub struct EndpointsFile(TempDir);

impl EndpointsFile {
    /// A path with no file at it yet.
    pub fn missing() -> Self {
        Self(tempfile::Builder::new().prefix("endpoints").tempdir().unwrap())
    }

    pub fn listing(endpoints: impl IntoIterator<Item = Endpoint>) -> Self {
        let file = Self::missing();
        file.publish(endpoints);
        file
    }

    pub fn path(&self) -> PathBuf {
        self.0.path().join("endpoints.yaml")
    }

    /// The line for the agent's `[backend.NAME]` table.
    pub fn source(&self) -> String {
        format!("source.file.path = {:?}\n", self.path())
    }

    pub fn publish(&self, endpoints: impl IntoIterator<Item = Endpoint>) {
        replace_file(&self.path(), Endpoint::document(endpoints));
    }
}

/// Writes beside the file and renames, so that no reader sees half of it.
pub fn replace_file(path: &Path, content: impl AsRef<[u8]>) {
    let draft = path.with_extension("draft");
    fs::write(&draft, content).unwrap();
    fs::rename(draft, path).unwrap();
}
