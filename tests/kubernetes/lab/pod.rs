//! What a kubelet would do, step by step.

use std::net::{IpAddr, SocketAddr};

use drainward_rig::{App, until_some};
use serde_json::{Value, json};

use super::api::items;
use super::namespace::Namespace;

pub const PORT: u16 = 3000;
pub const ADMIN_PORT: u16 = 3001;

/// A pod object, and the server that stands for its container.
pub struct Pod<'a> {
    namespace: &'a Namespace,
    pub app: App,
}

impl Namespace {
    /// A pod with the label `app`, that listens and is Ready.
    pub fn ready_pod(&self, name: &str, app: &str) -> Pod<'_> {
        let pod = self.starting_pod(name, Pod::template(app, &[]));
        pod.start();
        pod
    }

    /// A pod that has an address, and does not listen yet.
    pub fn starting_pod(&self, name: &str, mut template: Value) -> Pod<'_> {
        template["metadata"]["name"] = json!(name);
        self.call("POST", "pods", template);
        self.run(name, PORT)
    }

    /// Waits for a controller to make a pod with this label `app`, and gives it an address.
    pub fn next_pod(&self, app: &str, port: u16) -> Pod<'_> {
        let is_new = |pod: &Value| pod["metadata"]["labels"]["app"] == app && pod["status"]["podIP"].is_null();
        let pod = until_some("a new pod is made", || self.list("pods").into_iter().find(is_new));
        let name = pod["metadata"]["name"].as_str().unwrap();
        if pod["spec"]["nodeName"].is_null() {
            let binding = json!({"metadata": {"name": name}, "target": {"name": "lab"}});
            self.call("POST", &format!("pods/{name}/binding"), binding);
        }
        self.run(name, port)
    }

    fn run(&self, name: &str, port: u16) -> Pod<'_> {
        let ip = self.next_ip();
        let pod = Pod { namespace: self, app: App::stopped_at(name, (ip, port).into()) };
        pod.set_addresses(&[ip.into()]);
        pod
    }
}

impl Pod<'_> {
    pub fn template(app: &str, gates: &[&str]) -> Value {
        let gates: Vec<_> = gates.iter().map(|gate| json!({"conditionType": gate})).collect();
        json!({
            "metadata": {"labels": {"app": app}},
            "spec": {"nodeName": "lab", "containers": [{"name": "app", "image": "none"}], "readinessGates": gates},
        })
    }

    pub fn name(&self) -> &str {
        self.app.name()
    }

    pub fn object(&self) -> Value {
        self.namespace.get(&format!("pods/{}", self.name()))
    }

    /// A second server of this pod, on the port `admin`.
    pub fn admin(&self) -> App {
        App::stopped_at(self.name(), (self.app.address().ip(), ADMIN_PORT).into())
    }

    pub fn set_addresses(&self, ips: &[IpAddr]) {
        let mut all: Vec<_> = ips.iter().map(|ip| json!({"ip": ip})).collect();
        all.push(json!({"$patch": "replace"}));
        self.set_status(json!({"phase": "Running", "podIP": ips[0], "podIPs": all}));
    }

    pub fn start(&self) {
        self.app.listen();
        self.probe(true);
    }

    /// Reports the result of the readiness probe. Returns whether the pod is Ready, which also takes its gates.
    pub fn probe(&self, passes: bool) -> bool {
        let object = self.object();
        let gates = items(&object["spec"]["readinessGates"]);
        let ready = passes && gates.iter().all(|gate| is_true(&object, gate["conditionType"].as_str().unwrap()));
        let reason = [(!passes, "ContainersNotReady"), (!ready, "ReadinessGatesNotReady")].into_iter().find(|r| r.0);
        let condition = |name, holds| {
            let mut condition = json!({"type": name, "status": if holds { "True" } else { "False" }});
            condition["reason"] = json!(reason.filter(|_| !holds).map(|reason| reason.1));
            if is_true(&object, name) != holds {
                condition["lastTransitionTime"] = json!(format!("{:.0}", jiff::Timestamp::now()));
            }
            condition
        };
        self.set_status(json!({"conditions": [condition("ContainersReady", passes), condition("Ready", ready)]}));
        ready
    }

    pub fn has(&self, condition: &str) -> bool {
        is_true(&self.object(), condition)
    }

    pub fn is_terminating(&self) -> bool {
        !self.object()["metadata"]["deletionTimestamp"].is_null()
    }

    /// Begins a graceful deletion. The server runs on, as it does during a preStop hook.
    pub fn delete(&self) {
        self.namespace.call("DELETE", &format!("pods/{}", self.name()), Value::Null);
    }

    /// The server ends, and the pod goes away.
    pub fn finish(&self) {
        self.app.stop();
        self.namespace.call("DELETE", &format!("pods/{}?gracePeriodSeconds=0", self.name()), Value::Null);
    }

    fn set_status(&self, status: Value) {
        self.namespace.call("PATCH", &format!("pods/{}/status", self.name()), json!({"status": status}));
    }
}

fn is_true(pod: &Value, condition: &str) -> bool {
    items(&pod["status"]["conditions"]).iter().any(|one| one["type"] == condition && one["status"] == "True")
}

impl From<&Pod<'_>> for SocketAddr {
    fn from(pod: &Pod<'_>) -> Self {
        pod.app.address()
    }
}
