//! The parts of Marathon's `GET /v2/apps?embed=apps.tasks` that matter here, before and after Marathon 1.5.

use std::collections::BTreeMap;
use std::str::FromStr;

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;
use serde::{Deserialize, Deserializer};

#[derive(Debug, Deserialize)]
pub struct Apps {
    pub apps: Vec<App>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct App {
    pub id: String,
    pub instances: usize,
    #[serde(default, deserialize_with = "or_default")]
    pub labels: BTreeMap<String, Option<String>>,
    #[serde(default, deserialize_with = "or_default")]
    pub tasks: Vec<Task>,
    #[serde(default, deserialize_with = "or_default")]
    pub health_checks: Vec<HealthCheck>,
    #[serde(default, deserialize_with = "or_default")]
    pub version_info: VersionInfo,
    #[serde(default, deserialize_with = "or_default")]
    pub networks: Vec<Network>,
    #[serde(default, deserialize_with = "or_default")]
    pub container: Container,
    pub ip_address: Option<IpPerTask>,
    pub port_definitions: Option<Vec<Port>>,
    #[serde(default, deserialize_with = "or_default")]
    pub ports: Vec<u16>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Task {
    pub id: String,
    #[serde(default, deserialize_with = "or_default")]
    pub host: String,
    #[serde(default, deserialize_with = "or_default")]
    pub state: TaskState,
    pub started_at: Option<String>,
    #[serde(default, deserialize_with = "or_default")]
    pub ports: Vec<u16>,
    #[serde(default, deserialize_with = "or_default")]
    pub ip_addresses: Vec<TaskIp>,
    #[serde(default, deserialize_with = "or_default")]
    pub health_check_results: Vec<Option<HealthResult>>,
}

/// Mesos's task states, by what they mean for traffic.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
pub enum TaskState {
    #[serde(rename = "TASK_STAGING", alias = "TASK_STARTING")]
    Starting,
    /// The oldest Marathons send no state.
    #[default]
    #[serde(rename = "TASK_RUNNING")]
    Running,
    /// Mesos has lost touch with the task's machine, which HAProxy may still reach.
    #[serde(rename = "TASK_UNREACHABLE", alias = "TASK_LOST")]
    Unreachable,
    #[serde(rename = "TASK_KILLING")]
    Killing,
    #[serde(other)]
    Ended,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TaskIp {
    pub ip_address: Option<String>,
}

#[derive(Debug, Deserialize)]
pub struct HealthResult {
    pub alive: bool,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HealthCheck {
    pub protocol: Option<String>,
    pub path: Option<String>,
    pub port: Option<u16>,
    pub port_index: Option<usize>,
    pub grace_period_seconds: Option<u32>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct VersionInfo {
    pub last_scaling_at: Option<String>,
}

#[derive(Debug, Deserialize)]
pub struct Network {
    pub mode: Option<String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Container {
    #[serde(default, deserialize_with = "or_default")]
    pub port_mappings: Vec<Port>,
    #[serde(default, deserialize_with = "or_default")]
    pub docker: Docker,
}

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Docker {
    pub network: Option<String>,
    #[serde(default, deserialize_with = "or_default")]
    pub port_mappings: Vec<Port>,
}

#[derive(Debug, Deserialize)]
pub struct IpPerTask {
    #[serde(default, deserialize_with = "or_default")]
    pub discovery: Discovery,
}

#[derive(Debug, Default, Deserialize)]
pub struct Discovery {
    #[serde(default, deserialize_with = "or_default")]
    pub ports: Vec<Port>,
}

/// A port definition, a port mapping or a discovery port. Each kind fills some of the fields.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Port {
    pub name: Option<String>,
    #[serde(alias = "port")]
    pub service_port: Option<u16>,
    #[serde(alias = "number")]
    pub container_port: Option<u16>,
}

impl App {
    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels.get(key)?.as_deref()
    }

    /// A label that people type by hand, and so may not be a number at all.
    pub fn number<T: FromStr>(&self, key: &str) -> Option<T> {
        self.label(key)?.trim().parse().ok()
    }

    pub fn last_scaled(&self) -> Option<Timestamp> {
        time(self.version_info.last_scaling_at.as_deref()?)
    }
}

/// Marathon writes its times in UTC; `zdd.py` writes its own with no zone, and they are only compared with each other.
pub fn time(text: &str) -> Option<Timestamp> {
    text.parse().ok().or_else(|| Offset::UTC.to_timestamp(text.parse::<DateTime>().ok()?).ok())
}

/// Marathon writes an absent value as `null` in some versions and leaves it out in others.
fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(deserializer: D) -> Result<T, D::Error> {
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}
