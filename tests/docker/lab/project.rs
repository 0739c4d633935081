use std::fs;
use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use super::engine::{Lab, run};

/// Keys of a service. The app may take as long as it likes to pass.
pub const HEALTH_CHECK: &str = "healthcheck: { test: [CMD, busybox, wget, -qO-, 'http://127.0.0.1:8000/health'], \
    interval: 500ms, timeout: 20s, retries: 500 }";

/// A Compose project with the service `web`. It is taken down when dropped.
pub struct Project {
    pub lab: Lab,
    pub name: String,
    dir: TempDir,
}

/// A container of the service.
#[derive(Clone, Debug, PartialEq)]
pub struct Replica {
    pub id: String,
    pub name: String,
    /// What its app answers with.
    pub app: String,
    /// On its first network. Absent unless it runs.
    pub address: Option<SocketAddr>,
}

impl Project {
    pub fn new(lab: Lab, name: &str) -> Self {
        Self { lab, name: name.into(), dir: tempfile::tempdir().unwrap() }
    }

    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// `variables` are those of the app, as in `VERSION: v1`. Each of `keys` is one of the service, on one line.
    pub fn define(&self, variables: &str, keys: &[&str]) {
        let keys: String = keys.iter().map(|key| format!("    {key}\n")).collect();
        let service = format!("    image: ${{IMAGE:-app}}\n    environment: {{ {variables} }}\n{keys}");
        let file = format!("name: {}\nnetworks: {{ back: }}\nservices:\n  web:\n{service}", self.name);
        fs::write(self.dir().join("compose.yaml"), file).unwrap();
    }

    pub fn compose_command(&self, arguments: &[&str]) -> Command {
        let mut command = self.lab.command(Lab::program("docker"));
        command.arg("compose").args(arguments).current_dir(self.dir());
        command
    }

    #[track_caller]
    pub fn compose(&self, arguments: &[&str]) {
        run(&self.compose_command(arguments)).succeeded();
    }

    /// The line of the agent's config that follows the service, with `more` keys.
    pub fn source(&self, more: &str) -> String {
        let (name, url) = (&self.name, self.lab.url());
        format!("source.docker = {{ project = '{name}', service = 'web', port = 8000, url = '{url}'{more} }}\n")
    }

    /// Stopped ones too, by name.
    #[track_caller]
    pub fn replicas(&self) -> Vec<Replica> {
        let project = format!("--filter=label=com.docker.compose.project={}", self.name);
        let ids = self.lab.docker(&["ps", "-aq", &project, "--filter=label=com.docker.compose.service=web"]);
        if ids.is_empty() {
            return Vec::new();
        }
        let inspected = self.lab.docker(&["inspect"].into_iter().chain(ids.lines()).collect::<Vec<_>>());
        let mut all: Vec<Replica> =
            serde_json::from_str::<Vec<Value>>(&inspected).unwrap().iter().map(replica).collect();
        all.sort_by(|a, b| a.name.cmp(&b.name));
        all
    }
}

fn replica(json: &Value) -> Replica {
    let text = |pointer| json.pointer(pointer).and_then(Value::as_str).unwrap();
    let mut variables = json["Config"]["Env"].as_array().unwrap().iter().filter_map(Value::as_str);
    let version = variables.find_map(|it| it.strip_prefix("VERSION=")).unwrap_or_default();
    let network = json["NetworkSettings"]["Networks"].as_object().and_then(|networks| networks.values().next());
    Replica {
        id: text("/Id").into(),
        name: text("/Name").trim_start_matches('/').into(),
        app: format!("{version}-{}", text("/Config/Hostname")),
        address: network.and_then(|it| format!("{}:8000", it["IPAddress"].as_str()?).parse().ok()),
    }
}

impl Drop for Project {
    fn drop(&mut self) {
        let _ = self.compose_command(&["down", "--timeout=0"]).output();
    }
}
