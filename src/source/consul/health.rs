//! Reads the answer of `/v1/health/service/NAME`.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::model::{EndpointState, Label};
use crate::source::shared::hashicorp::{has_tag, no_such_tag, or_default};
use crate::source::shared::weights::weigh;
use crate::source::{Entry, Place};

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Instance {
    node: Node,
    service: Service,
    #[serde(deserialize_with = "or_default")]
    checks: Vec<Check>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Node {
    node: String,
    address: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Service {
    #[serde(rename = "ID")]
    id: String,
    #[serde(default)]
    address: String,
    /// Consul checks no range, and leaves it out for a Unix socket.
    #[serde(default)]
    port: i64,
    #[serde(default, deserialize_with = "or_default")]
    tags: Vec<String>,
    #[serde(default, deserialize_with = "or_default")]
    meta: BTreeMap<String, String>,
    weights: Option<Weights>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Weights {
    passing: u64,
    warning: u64,
}

#[derive(Deserialize)]
struct Check {
    #[serde(rename = "CheckID")]
    id: String,
    #[serde(rename = "Status")]
    status: String,
}

impl Instance {
    fn weight(&self) -> u64 {
        let warned = self.checks.iter().any(|check| check.status == "warning");
        self.service.weights.as_ref().map_or(1, |weights| if warned { weights.warning } else { weights.passing })
    }

    fn state(&self) -> EndpointState {
        let is_maintenance = |id: &str| id == "_node_maintenance" || id.starts_with("_service_maintenance:");
        let fails = |check: &Check| check.status != "passing" && check.status != "warning";
        if self.checks.iter().any(|check| is_maintenance(&check.id)) {
            EndpointState::Terminating
        } else if self.checks.iter().any(fails) || self.weight() == 0 {
            EndpointState::Unready
        } else {
            EndpointState::Ready
        }
    }
}

pub struct Selection {
    pub service: String,
    pub tag: Option<String>,
    pub version_meta: String,
    pub version_tag_prefix: Option<String>,
}

impl Selection {
    /// The entries, and a warning. One unusable registration does not void the others.
    pub fn entries(&self, instances: &[Instance]) -> (Vec<Entry>, Option<String>) {
        let mut entries = Vec::with_capacity(instances.len());
        let mut warning = None;
        for instance in instances.iter().filter(|instance| has_tag(&instance.service.tags, self.tag.as_deref())) {
            match self.entry(instance) {
                Ok(entry) => entries.push((entry, instance.weight())),
                Err(why) => {
                    warning.get_or_insert_with(|| format!("the instance `{}` is left out: {why}", self.name(instance)));
                }
            }
        }
        if let (Some(tag), true) = (&self.tag, entries.is_empty() && !instances.is_empty()) {
            let seen = instances.iter().flat_map(|instance| &instance.service.tags);
            warning.get_or_insert_with(|| no_such_tag(&self.service, tag, seen));
        }
        (weigh(entries), warning)
    }

    fn entry(&self, instance: &Instance) -> Result<Entry, String> {
        let Instance { node, service, .. } = instance;
        let host = if service.address.is_empty() { &node.address } else { &service.address };
        let port = service.port.try_into().map_err(|_| format!("{} is not a port", service.port))?;
        let entry = Entry::new(Place::new(host, port)?, instance.state());
        Ok(Entry { name: Some(self.name(instance).into()), version: self.version(service), ..entry })
    }

    /// An ID defaults to the service's name, and is then the same on every node.
    fn name<'a>(&self, instance: &'a Instance) -> &'a str {
        if instance.service.id.eq_ignore_ascii_case(&self.service) { &instance.node.node } else { &instance.service.id }
    }

    fn version(&self, service: &Service) -> Option<Label> {
        let from_tag = || service.tags.iter().find_map(|tag| tag.strip_prefix(self.version_tag_prefix.as_deref()?));
        let version = service.meta.get(&self.version_meta).map(String::as_str).or_else(from_tag);
        version.filter(|version| !version.is_empty()).map(Label::from)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::source::testing::{recorded, summary};

    fn read(answer: Value, tag: Option<&str>) -> (Vec<String>, Option<String>) {
        let selection = Selection {
            service: "web".into(),
            tag: tag.map(Into::into),
            version_meta: "version".into(),
            version_tag_prefix: Some("release-".into()),
        };
        let (entries, warning) = selection.entries(&serde_json::from_value::<Vec<Instance>>(answer).unwrap());
        (summary(&entries), warning)
    }

    #[test]
    fn a_warning_is_ready_and_an_empty_address_is_the_nodes() {
        let expected = [
            "127.0.0.11:8080 Ready web-1",
            "127.0.0.1:8082 Ready web-2",
            "127.0.0.13:8080 Ready web-3",
            "127.0.0.14:8080 Unready web-4",
        ];
        assert_eq!(read(recorded("consul-critical.json"), Some("Live")), (expected.map(String::from).into(), None));
    }

    #[test]
    fn maintenance_of_a_service_or_its_node_is_terminating() {
        let mut answer = recorded("consul-maintenance.json");
        assert_eq!(read(answer.clone(), None).0, ["127.0.0.11:8080 Terminating web-1", "127.0.0.1:8082 Ready web-2"]);
        answer[1]["Checks"][0] = json!({ "CheckID": "_node_maintenance", "Status": "critical" });
        assert_eq!(read(answer, None).0[1], "127.0.0.1:8082 Terminating web-2");
    }

    #[test]
    fn a_warning_has_its_own_weight_and_versions_come_from_meta_before_tags() {
        let mut answer = recorded("consul-critical.json");
        for instance in answer.as_array_mut().unwrap() {
            instance["Service"]["Weights"] = json!({ "Passing": 10, "Warning": 2 });
            instance["Service"]["Tags"] = json!(["live", "release-7"]);
        }
        answer[0]["Service"]["Meta"] = json!({ "version": "8" });
        answer[1]["Service"]["ID"] = json!("web");
        let expected = [
            "127.0.0.11:8080 Ready web-1 weight=10 version=8",
            "127.0.0.1:8082 Ready lab weight=10 version=7",
            "127.0.0.13:8080 Ready web-3 weight=2 version=7",
        ];
        assert_eq!(read(answer.clone(), None).0[..3], expected);
        answer[2]["Service"]["Weights"]["Warning"] = json!(0);
        assert_eq!(read(answer, None).0[2], "127.0.0.13:8080 Unready web-3 version=7");
    }

    #[test]
    fn an_unusable_instance_is_named_and_the_others_stay() {
        for (key, value) in [("Port", json!(0)), ("Port", json!(99999)), ("Address", json!("a;shutdown frontend f"))] {
            let mut answer = recorded("consul-maintenance.json");
            answer[0]["Service"][key] = value;
            let (entries, warning) = read(answer, None);
            assert_eq!(entries, ["127.0.0.1:8082 Ready web-2"]);
            assert!(warning.unwrap().starts_with("the instance `web-1` is left out"));
        }
    }

    #[test]
    fn a_misspelt_tag_is_answered_with_the_real_ones() {
        let (entries, warning) = read(recorded("consul-maintenance.json"), Some("lvie"));
        assert!(entries.is_empty());
        assert_eq!(warning.unwrap(), "no instance of `web` has the tag `lvie`; they have [live]; check `tag`");
    }
}
