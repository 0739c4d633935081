//! A pod, cut down to its version and its place at the readiness gate.

use jiff::Timestamp;
use serde::Deserialize;

use super::config::KubernetesConfig;
use super::objects::{Metadata, Object, null_as_empty};
use crate::model::Label;

/// Gates under this prefix belong to fleets of HAProxies. If each waited for the others, none would ever open.
const FLEET_GATES: &str = "drainward/";
/// With the value `live`, the gate stays shut until the pod's version has won its trial.
pub const READY_WHEN: &str = "drainward/ready-when";
/// A field selector.
pub const UNFINISHED: &str = "status.phase!=Succeeded,status.phase!=Failed";

#[derive(Clone, Debug, PartialEq)]
pub struct PodFacts {
    pub version: Option<Label>,
    pub gate: Gate,
    /// It has the gate, and asks for that to stay shut until its version is live.
    pub is_ready_when_live: bool,
    /// The Deployment or StatefulSet that replaces it when its template changes.
    pub workload: Option<Label>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gate {
    /// The pod does not carry the gate, or something else keeps it from being Ready.
    Moot,
    /// The pod waits for nothing else.
    Shut,
    /// The kubelet has yet to make the pod Ready.
    Opened,
    /// The pod is Ready, which its slices may not say yet.
    Passed,
}

#[derive(Deserialize)]
pub struct Pod {
    metadata: Metadata,
    #[serde(default)]
    spec: Spec,
    #[serde(default)]
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    #[serde(default, deserialize_with = "null_as_empty")]
    readiness_gates: Vec<ReadinessGate>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ReadinessGate {
    condition_type: String,
}

#[derive(Default, Deserialize)]
struct Status {
    #[serde(default, deserialize_with = "null_as_empty")]
    conditions: Vec<Condition>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Condition {
    r#type: String,
    status: String,
    reason: String,
    last_transition_time: Option<Timestamp>,
}

impl Object for Pod {
    const API_PATH: &str = "/api/v1";
    const API_GROUP: &str = "core";
    const PLURAL: &str = "pods";

    fn metadata(&self) -> &Metadata {
        &self.metadata
    }
}

impl Pod {
    pub fn facts(&self, config: &KubernetesConfig) -> PodFacts {
        let version = config.version_label.as_ref().and_then(|key| self.metadata.labels.get(key.as_str()));
        let has_gate =
            config.readiness_gate.as_ref().is_some_and(|ours| self.gates().any(|gate| gate == ours.as_str()));
        PodFacts {
            is_ready_when_live: has_gate
                && self.metadata.annotations.get(READY_WHEN).is_some_and(|it| it.trim() == "live"),
            workload: self.workload().map(Label::from),
            version: version.filter(|value| !value.is_empty()).map(|value| value.as_str().into()),
            gate: config.readiness_gate.as_ref().map_or(Gate::Moot, |gate| self.at_gate(gate.as_str())),
        }
    }

    fn workload(&self) -> Option<&str> {
        let owner = self.metadata.controller()?;
        match owner.kind.as_str() {
            "StatefulSet" => Some(&owner.name),
            "ReplicaSet" => owner.name.strip_suffix(self.metadata.labels.get("pod-template-hash")?)?.strip_suffix('-'),
            _ => None,
        }
    }

    fn gates(&self) -> impl Iterator<Item = &str> {
        self.spec.readiness_gates.iter().map(|gate| gate.condition_type.as_str())
    }

    fn at_gate(&self, ours: &str) -> Gate {
        let otherwise_ready = self.metadata.deletion_timestamp.is_none()
            && self.met("ContainersReady").is_some()
            && self.gates().all(|gate| gate == ours || gate.starts_with(FLEET_GATES) || self.met(gate).is_some());
        if !otherwise_ready || !self.gates().any(|gate| gate == ours) {
            return Gate::Moot;
        }
        let Some(opened) = self.met(ours) else { return Gate::Shut };
        match self.condition("Ready") {
            Some(ready) if ready.status == "True" => Gate::Passed,
            // When a node is lost, its pods turn not Ready while `ContainersReady` stays true.
            Some(ready)
                if ready.reason != "ReadinessGatesNotReady"
                    && ready.last_transition_time > opened.last_transition_time =>
            {
                Gate::Moot
            }
            _ => Gate::Opened,
        }
    }

    fn condition(&self, name: &str) -> Option<&Condition> {
        self.status.conditions.iter().find(|condition| condition.r#type == name)
    }

    fn met(&self, name: &str) -> Option<&Condition> {
        self.condition(name).filter(|condition| condition.status == "True")
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const OURS: &str = "drainward/up";

    fn condition(name: &str, status: &str, reason: &str, second: u8) -> Value {
        json!({"type": name, "status": status, "reason": reason,
               "lastTransitionTime": format!("2026-01-01T00:00:{second:02}Z")})
    }

    fn gate(gates: &[&str], conditions: &[&Value]) -> Gate {
        let gates: Vec<_> = gates.iter().map(|gate| json!({"conditionType": gate})).collect();
        let pod = json!({"metadata": {}, "spec": {"readinessGates": gates}, "status": {"conditions": conditions}});
        Pod::deserialize(pod).unwrap().at_gate(OURS)
    }

    #[test]
    fn a_pod_is_at_the_gate_only_when_nothing_else_holds_it_back() {
        let running = &condition("ContainersReady", "True", "", 1);
        let failing = &condition("ContainersReady", "False", "ContainersNotReady", 1);
        let warm = &condition("example.com/warm", "True", "", 1);
        assert_eq!(gate(&[OURS], &[running]), Gate::Shut);
        assert_eq!(gate(&[OURS], &[failing]), Gate::Moot);
        assert_eq!(gate(&[OURS], &[]), Gate::Moot);
        assert_eq!(gate(&[], &[running]), Gate::Moot);
        assert_eq!(gate(&[OURS, "example.com/warm"], &[running]), Gate::Moot);
        assert_eq!(gate(&[OURS, "example.com/warm"], &[running, warm]), Gate::Shut);
        assert_eq!(gate(&[OURS, "drainward/internal"], &[running]), Gate::Shut);
        assert_eq!(gate(&["drainward/internal"], &[running]), Gate::Moot);
    }

    #[test]
    fn a_slow_kubelet_is_told_from_a_lost_node() {
        let (running, open) = (&condition("ContainersReady", "True", "", 1), &condition(OURS, "True", "", 5));
        let with_ready =
            |status, reason, second| gate(&[OURS], &[running, open, &condition("Ready", status, reason, second)]);
        assert_eq!(with_ready("False", "", 1), Gate::Opened);
        assert_eq!(with_ready("False", "ReadinessGatesNotReady", 9), Gate::Opened, "the node's clock is ahead");
        assert_eq!(with_ready("True", "", 6), Gate::Passed);
        assert_eq!(with_ready("False", "", 30), Gate::Moot);
    }
}
