//! A service as `docker compose config` gives it, and whether two generations of it can run side by side.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

#[derive(Debug)]
pub struct Service {
    pub project: String,
    pub name: String,
    /// Absent if the file does not say.
    pub replicas: Option<usize>,
}

#[derive(Deserialize)]
struct Project {
    name: String,
    services: BTreeMap<String, Definition>,
}

#[derive(Deserialize)]
struct Definition {
    container_name: Option<String>,
    network_mode: Option<String>,
    #[serde(default)]
    networks: BTreeMap<String, Option<Attachment>>,
    #[serde(default)]
    ports: Vec<Port>,
    scale: Option<usize>,
    deploy: Option<Deploy>,
}

#[derive(Deserialize)]
struct Attachment {
    ipv4_address: Option<String>,
    ipv6_address: Option<String>,
}

#[derive(Deserialize)]
struct Port {
    /// A port or a range. Older releases of Compose give a number.
    published: Option<Value>,
}

#[derive(Deserialize)]
struct Deploy {
    replicas: Option<usize>,
}

impl Service {
    pub fn read(config: &[u8], name: &str) -> Result<Self, String> {
        let project: Project = serde_json::from_slice(config).map_err(|error| {
            format!("cannot read the output of `docker compose config`: {error}; use Compose 2.20 or later")
        })?;
        let definition = project.services.get(name).ok_or_else(|| format!("the project has no service `{name}`"))?;
        if let Some(obstacle) = definition.obstacle() {
            return Err(format!("new containers of {name} cannot run beside the old ones, since {obstacle}"));
        }
        let replicas = definition.scale.or(definition.deploy.as_ref().and_then(|deploy| deploy.replicas));
        if replicas == Some(0) {
            return Err(format!("{name} has 0 replicas, so nothing would take over its clients; give it at least 1"));
        }
        Ok(Self { project: project.name, name: name.to_owned(), replicas })
    }
}

impl Definition {
    fn obstacle(&self) -> Option<String> {
        if self.container_name.is_some() {
            return Some("it has a `container_name`; remove that".into());
        }
        if let Some(port) = self.ports.iter().find_map(Port::fixed) {
            return Some(format!(
                "it takes port {port} of the host; give that port to HAProxy, or let Docker choose one"
            ));
        }
        let is_shared = |mode: &&str| *mode == "host" || mode.starts_with("service:") || mode.starts_with("container:");
        if let Some(mode) = self.network_mode.as_deref().filter(is_shared) {
            return Some(format!("with `network_mode: {mode}` they would take the same port; remove that"));
        }
        let fixed =
            self.networks.values().flatten().find_map(|it| it.ipv4_address.as_ref().or(it.ipv6_address.as_ref()));
        fixed.map(|address| format!("it has the fixed address {address}; remove that"))
    }
}

impl Port {
    fn fixed(&self) -> Option<u64> {
        let published = self.published.as_ref()?;
        published.as_u64().or_else(|| published.as_str()?.parse().ok()).filter(|port| *port != 0)
    }
}
