use std::cell::Cell;
use std::fs;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::process::Command;

use drainward_rig::{Agent, AgentSetup, Finished, Haproxy, Process, find_tool, replace_file, until};
use serde_json::{Value, json};

use super::api::{call, items};
use super::plane::{ControlPlane, checkout, shared_dir};
use super::pod::{ADMIN_PORT, PORT};

/// The Roles that the manual gives.
#[derive(Clone, Copy)]
pub enum Role {
    Slices,
    Pods,
    Annotations,
    Events,
    Endings,
}

/// A Kubernetes namespace with pod addresses of its own.
pub struct Namespace {
    pub name: String,
    /// The control plane's files.
    pub plane: PathBuf,
    subnet: u8,
    last_host: Cell<u8>,
}

impl Namespace {
    /// Start a test with `let Some(shop) = Namespace::shared() else { return };`.
    pub fn shared() -> Option<Self> {
        ControlPlane::join_shared().map(|seat| Self::create(&shared_dir(), seat))
    }

    pub fn create(plane: &Path, subnet: u8) -> Self {
        let name = format!("test-{subnet}");
        call("POST", "/api/v1/namespaces", &json!({"metadata": {"name": name}}));
        let namespace = Self { name, plane: plane.to_owned(), subnet, last_host: Cell::new(0) };
        until("pods have a service account to run as", || !namespace.list("serviceaccounts").is_empty());
        namespace
    }

    pub fn neighbour(&self) -> Self {
        Self::create(&self.plane, self.subnet + 100)
    }

    pub fn next_ip(&self) -> Ipv4Addr {
        self.last_host.update(|host| host + 1);
        Ipv4Addr::new(10, 244, self.subnet, self.last_host.get())
    }

    /// `resource` is such as `pods` or `pods/web-1/status`.
    #[track_caller]
    pub fn call(&self, method: &str, resource: &str, body: Value) -> Value {
        let group = match resource.split(['/', '?']).next().unwrap() {
            "deployments" | "replicasets" | "statefulsets" => "apis/apps",
            "endpointslices" => "apis/discovery.k8s.io",
            "roles" | "rolebindings" => "apis/rbac.authorization.k8s.io",
            _ => "api",
        };
        call(method, &format!("/{group}/v1/namespaces/{}/{resource}", self.name), &body)
    }

    #[track_caller]
    pub fn get(&self, resource: &str) -> Value {
        self.call("GET", resource, Value::Null)
    }

    #[track_caller]
    pub fn list(&self, resource: &str) -> Vec<Value> {
        items(&self.get(resource)["items"]).to_vec()
    }

    #[track_caller]
    pub fn kubectl(&self, arguments: &[&str]) -> Finished {
        let mut command = Command::new(find_tool("kubectl").unwrap());
        command.env("KUBECONFIG", self.plane.join("kubeconfig")).env("KUBECACHEDIR", self.plane.join("cache"));
        Process::spawn("kubectl", command.args(["--namespace", &self.name]).args(arguments)).finish().succeeded()
    }

    /// A Service with the ports `http` and `admin`, of the pods whose label `app` has this value.
    pub fn service(&self, name: &str, app: &str) {
        self.service_with(name, json!({"selector": {"app": app}}));
    }

    pub fn service_with(&self, name: &str, mut spec: Value) {
        spec["ports"] = json!([
            {"name": "http", "port": 80, "targetPort": PORT},
            {"name": "admin", "port": 81, "targetPort": ADMIN_PORT},
        ]);
        self.call("POST", "services", json!({"metadata": {"name": name}, "spec": spec}));
        until("the Service has a slice", || self.slices_of(name).next().is_some());
    }

    /// The lab runs no garbage collector, so this deletes its slices too.
    pub fn delete_service(&self, name: &str) {
        self.call("DELETE", &format!("services/{name}"), Value::Null);
        self.call("DELETE", &format!("endpointslices?labelSelector=kubernetes.io/service-name={name}"), Value::Null);
    }

    pub fn annotate(&self, service: &str, annotations: Value) {
        self.call("PATCH", &format!("services/{service}"), json!({"metadata": {"annotations": annotations}}));
    }

    /// The Deployment `web`, of one pod. A new pod has to be Ready before an old one goes.
    pub fn deployment(&self, template: Value) {
        let spec = json!({
            "selector": {"matchLabels": {"app": "web"}},
            "strategy": {"rollingUpdate": {"maxUnavailable": 0, "maxSurge": 1}},
            "template": template,
        });
        self.call("POST", "deployments", json!({"metadata": {"name": "web"}, "spec": spec}));
    }

    /// Each of the agent's Events for this reason, as `Kind/name: message`.
    pub fn events(&self, reason: &str) -> Vec<String> {
        let line = |event: &Value| {
            let (object, message) = (&event["involvedObject"], &event["message"]);
            format!("{}/{}: {message}", object["kind"], object["name"]).replace('"', "")
        };
        let all = self.list("events");
        all.iter().filter(|it| it["reason"] == reason && it["source"]["component"] == "drainward").map(line).collect()
    }

    pub fn slices_of(&self, service: &str) -> impl Iterator<Item = Value> {
        let slices = self.list("endpointslices").into_iter();
        slices.filter(move |slice| slice["metadata"]["labels"]["kubernetes.io/service-name"] == service)
    }

    /// Applies a block of the manual, word for word.
    pub fn grant(&self, role: Role) {
        let manual = fs::read_to_string(checkout("docs/sources/kubernetes.md")).unwrap();
        let blocks = manual.split("```yaml").skip(1).map(|rest| rest.split("```").next().unwrap());
        let file = self.file("role.yaml");
        fs::write(&file, blocks.filter(|block| block.contains("kind: Role")).nth(role as usize).unwrap()).unwrap();
        self.kubectl(&["apply", "--validate=false", "-f", file.to_str().unwrap()]);
    }

    /// Lets the agent of `home` do here what that Role allows, which must have been granted here.
    pub fn admit(&self, home: &Self, role: &str) {
        let account = json!({"kind": "ServiceAccount", "name": "drainward", "namespace": home.name});
        let (metadata, role) = (json!({"name": format!("guest-{role}")}), json!({"kind": "Role", "name": role}));
        self.call("POST", "rolebindings", json!({"metadata": metadata, "roleRef": role, "subjects": [account]}));
    }

    pub fn delete(&self) {
        call("DELETE", &format!("/api/v1/namespaces/{}", self.name), &Value::Null);
    }

    pub fn token(&self, account: &str) -> String {
        let request = self.call("POST", &format!("serviceaccounts/{account}/token"), json!({"spec": {}}));
        request["status"]["token"].as_str().unwrap().to_owned()
    }

    /// A path among the control plane's files that is this namespace's alone.
    pub fn file(&self, name: &str) -> PathBuf {
        self.plane.join(format!("{}.{name}", self.name))
    }

    /// A kubeconfig whose context is this namespace.
    pub fn kubeconfig(&self, user: Value) -> PathBuf {
        let config = json!({
            "current-context": "lab",
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "agent", "namespace": self.name}}],
            "clusters": [{"name": "lab", "cluster": {"server": "https://127.0.0.1:6443", "certificate-authority": "ca.crt"}}],
            "users": [{"name": "agent", "user": user}],
        });
        replace_file(&self.file("kubeconfig"), config.to_string());
        self.file("kubeconfig")
    }

    /// An agent that runs as the manual's service account, which must have been granted a role.
    pub fn agent(&self, haproxy: &Haproxy) -> AgentSetup {
        Agent::setup(haproxy).env("KUBECONFIG", self.kubeconfig(json!({"token": self.token("drainward")})))
    }

    /// The API server's record of what this namespace's service accounts have asked.
    pub fn audit(&self) -> Vec<Value> {
        let log = fs::read_to_string(self.plane.join("audit.log")).unwrap_or_default();
        let ours = log.lines().filter(|line| line.contains(&format!("system:serviceaccount:{}:", self.name)));
        ours.filter_map(|line| serde_json::from_str(line).ok()).collect()
    }

    #[track_caller]
    pub fn assert_nothing_was_forbidden(&self) {
        let (forbidden, allowed): (Vec<_>, Vec<_>) =
            self.audit().into_iter().partition(|call| call["responseStatus"]["code"] == 403);
        assert!(forbidden.is_empty() && !allowed.is_empty(), "{forbidden:#?}");
    }
}
