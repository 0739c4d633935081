//! Runs the containers of a real pod object, with this machine's programs in place of their images.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use drainward_rig::{Version, drainward};
use serde_json::Value;

use super::api::items;
use super::namespace::Namespace;
use super::network::{Link, PodNetwork};

/// A pod's network, and its volumes filled as a kubelet would fill them.
pub struct Sandbox {
    pub link: Link,
    spec: Value,
    hosts: PathBuf,
    dir: tempfile::TempDir,
}

impl Sandbox {
    pub fn new(namespace: &Namespace, pod: &Value, network: &PodNetwork) -> Self {
        let (link, hosts) = (network.attach(text(&pod["status"]["podIP"])), network.hosts().to_owned());
        let sandbox = Self { link, spec: pod["spec"].clone(), hosts, dir: tempfile::tempdir().unwrap() };
        for volume in items(&sandbox.spec["volumes"]) {
            let dir = sandbox.volume(text(&volume["name"]));
            fs::create_dir(&dir).unwrap();
            for source in items(&volume["projected"]["sources"]).iter().chain([volume]) {
                for (name, content) in sandbox.files_of(source, namespace) {
                    fs::write(dir.join(name), content).unwrap();
                }
            }
        }
        sandbox
    }

    fn files_of(&self, source: &Value, namespace: &Namespace) -> Vec<(String, String)> {
        if let Some(path) = source["serviceAccountToken"]["path"].as_str() {
            vec![(path.into(), namespace.token(text(&self.spec["serviceAccountName"])))]
        } else if let Some(path) = source["downwardAPI"]["items"][0]["path"].as_str() {
            vec![(path.into(), namespace.name.clone())]
        } else if source["configMap"]["name"] == "kube-root-ca.crt" {
            vec![("ca.crt".into(), fs::read_to_string(namespace.plane.join("ca.crt")).unwrap())]
        } else if let Some(name) = source["configMap"]["name"].as_str() {
            let map = namespace.get(&format!("configmaps/{name}"));
            map["data"]
                .as_object()
                .unwrap()
                .iter()
                .map(|(name, content)| (name.clone(), text(content).into()))
                .collect()
        } else {
            Vec::new()
        }
    }

    pub fn volume(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn container(&self, name: &str) -> &Value {
        let mut all = items(&self.spec["initContainers"]).iter().chain(items(&self.spec["containers"]));
        all.find(|container| container["name"] == name).unwrap_or_else(|| panic!("no container {name}"))
    }

    /// The container's own process. drainward is the entry point of a container that names none.
    pub fn start(&self, name: &str) -> Command {
        let container = self.container(name);
        let entry = container["command"].as_array().cloned().unwrap_or_else(|| vec!["drainward".into()]);
        self.exec(name, &[&entry, items(&container["args"])].concat().into())
    }

    /// A process on a read-only root that has the container's mounts and libraries, and no shell.
    pub fn exec(&self, name: &str, words: &Value) -> Command {
        let mut command = self.link.command("bwrap");
        command.args(["--die-with-parent", "--unshare-pid", "--proc", "/proc", "--dev", "/dev", "--clearenv"]);
        for path in ["/lib", "/lib64", "/usr/lib", "/usr/lib64"] {
            command.args(["--ro-bind-try", path, path]);
        }
        let haproxy = Version::newest().unwrap().program().canonicalize().unwrap();
        let tools = haproxy.ancestors().nth(2).unwrap();
        if text(&self.container(name)["image"]).starts_with("haproxy") {
            command.arg("--ro-bind").args([tools, tools]).arg("--symlink").arg(&haproxy).arg("/image/haproxy");
        } else if text(&self.container(name)["image"]).contains("drainward") {
            command.arg("--ro-bind").arg(drainward().get_program()).arg("/image/drainward");
        }
        command.arg("--ro-bind").arg(&self.hosts).arg("/etc/hosts");
        for mount in items(&self.container(name)["volumeMounts"]) {
            command.arg(if mount["readOnly"] == true { "--ro-bind" } else { "--bind" });
            command.arg(self.volume(text(&mount["name"]))).arg(text(&mount["mountPath"]));
        }
        command.args(["--remount-ro", "/"]);
        command.args([
            "--setenv",
            "KUBERNETES_SERVICE_HOST",
            "10.244.0.1",
            "--setenv",
            "KUBERNETES_SERVICE_PORT",
            "6443",
        ]);
        // Without RESOLV_MULTI, a name in the hosts file has only its first address.
        command.args(["--setenv", "PATH", "/image", "--setenv", "RESOLV_MULTI", "on"]);
        command.args(items(words).iter().map(text));
        command
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}
