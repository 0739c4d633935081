//! What a person does with kubectl, and what the API says of pods.

use std::net::{IpAddr, SocketAddr};
use std::path::Path;
use std::process::Command;

use drainward_rig::{Finished, Process, find_tool, http_get};
use serde_json::Value;

use super::cluster::work_dir;
use super::eventually;

/// Starts it. `arguments` are split at spaces.
pub fn kubectl(arguments: &str) -> Process {
    Process::spawn("kubectl", kubectl_command().args(arguments.split(' ')))
}

fn kubectl_command() -> Command {
    let mut command = Command::new(find_tool("kubectl").unwrap());
    command.env("KUBECONFIG", work_dir().join("kubeconfig")).env("KUBECACHEDIR", work_dir().join("cache"));
    command
}

#[track_caller]
pub fn apply(kustomization: &Path) {
    let applied =
        Process::spawn("kubectl", kubectl_command().args(["apply", "-k"]).arg(kustomization)).finish_whenever();
    assert_eq!(applied.succeeded().stderr, "", "the API server has warnings");
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pod {
    pub name: String,
    pub node: String,
    pub ip: Option<IpAddr>,
    pub is_ready: bool,
    pub is_terminating: bool,
}

impl Pod {
    fn of(object: &Value) -> Self {
        let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
        Self {
            name: object["metadata"]["name"].as_str().unwrap().into(),
            node: object["spec"]["nodeName"].as_str().unwrap_or_default().into(),
            ip: object["status"]["podIP"].as_str().map(|ip| ip.parse().unwrap()),
            is_ready: conditions.any(|condition| condition["type"] == "Ready" && condition["status"] == "True"),
            is_terminating: !object["metadata"]["deletionTimestamp"].is_null(),
        }
    }

    /// The status of its answer, if it gives one.
    pub fn probe(&self, port: u16, path: &str) -> Option<u16> {
        http_get((self.ip?, port).into(), path).ok().map(|response| response.status)
    }
}

/// Each app in it is a Deployment whose pods have its name as their label `app`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Namespace(pub &'static str);

impl Namespace {
    #[track_caller]
    pub fn kubectl(self, arguments: &str) -> Finished {
        self.spawn_kubectl(arguments).finish_whenever().succeeded()
    }

    pub fn spawn_kubectl(self, arguments: &str) -> Process {
        kubectl(&format!("--namespace {} {arguments}", self.0))
    }

    pub fn pods(self, app: &str) -> Vec<Pod> {
        let list = self.get("api", &format!("pods?labelSelector=app={app}"));
        list["items"].as_array().unwrap().iter().map(Pod::of).collect()
    }

    pub fn pod_names(self, app: &str) -> Vec<String> {
        self.pods(app).into_iter().map(|pod| pod.name).collect()
    }

    pub fn has_pod(self, app: &str, name: &str) -> bool {
        self.pods(app).iter().any(|pod| pod.name == name)
    }

    /// The reason of each Event on an object of this name.
    pub fn event_reasons(self, name: &str) -> Vec<String> {
        let list = self.get("api", &format!("events?fieldSelector=involvedObject.name={name}"));
        list["items"].as_array().unwrap().iter().filter_map(|event| event["reason"].as_str()).map(Into::into).collect()
    }

    /// Where clients come in.
    pub fn front(self) -> SocketAddr {
        let service = self.get("api", "services/haproxy");
        SocketAddr::new(service["spec"]["clusterIP"].as_str().unwrap().parse().unwrap(), 80)
    }

    /// Until it has just the pods that it wants, all Ready. Unlike `kubectl rollout status`, this waits for the old
    /// ones to be gone.
    #[track_caller]
    pub fn until_settled(self, app: &str) {
        eventually(&format!("{}/{app} has settled", self.0), || {
            let deployment = self.get("apis/apps", &format!("deployments/{app}"));
            let (wanted, status, pods) = (&deployment["spec"]["replicas"], &deployment["status"], self.pods(app));
            status["observedGeneration"] == deployment["metadata"]["generation"]
                && status["updatedReplicas"] == *wanted
                && *wanted == pods.len()
                && pods.iter().all(|pod| pod.is_ready && !pod.is_terminating)
        });
    }

    /// Replaces every pod of these apps, by a rolling update.
    #[track_caller]
    pub fn roll(self, apps: &[&str]) {
        let old: Vec<String> = apps.iter().flat_map(|app| self.pod_names(app)).collect();
        self.kubectl(&format!("rollout restart deployment {}", apps.join(" ")));
        for app in apps {
            self.until_settled(app);
            assert!(self.pod_names(app).iter().all(|name| !old.contains(name)), "an old pod of {app} is left");
        }
    }

    /// Runs drainward in the sidecar of an HAProxy pod in this namespace.
    #[track_caller]
    pub fn drainward(self, arguments: &str) -> Finished {
        self.kubectl(&format!("exec deployment/haproxy --container drainward -- drainward {arguments}"))
    }

    /// Through `kubectl proxy`, which costs far less than a `kubectl` for each look.
    #[track_caller]
    fn get(self, group: &str, resource: &str) -> Value {
        let path = format!("/{group}/v1/namespaces/{}/{resource}", self.0);
        let response = http_get(([127, 0, 0, 1], 8001).into(), &path).unwrap();
        assert_eq!(response.status, 200, "{path}: {}", response.body);
        response.json()
    }
}
