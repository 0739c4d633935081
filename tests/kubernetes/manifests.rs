//! docker/kubernetes, applied to the real API server and run from the pod objects that it makes of them.

use std::fs;
use std::time::Duration;

use drainward_rig::*;
use serde_json::{Value, json};

use crate::lab::{GATE, Namespace, Pod, PodNetwork, Sandbox, checkout};

const HAPROXY_PORT: u16 = 8080;
const APP_PORT: u16 = 8000;

/// An HAProxy pod that has started, and its containers.
struct Replica {
    _containers: [Process; 2],
    sandbox: Sandbox,
}

impl Replica {
    fn start(shop: &Namespace, network: &PodNetwork) -> Self {
        let pod = shop.next_pod("haproxy", HAPROXY_PORT);
        let sandbox = Sandbox::new(shop, &pod.object(), network);
        until("cluster DNS would list the pod before it is Ready", || {
            let slice = shop.slices_of("haproxy-peers").next().unwrap_or_default();
            let mut endpoints = slice["endpoints"].as_array().into_iter().flatten();
            endpoints.any(|one| one["targetRef"]["name"] == pod.name() && one["conditions"]["ready"] == true)
        });
        network.publish("haproxy-peers", &sandbox.link);
        // The one change to the manifests.
        let config = sandbox.volume("drainward-config").join("drainward.toml");
        fs::write(&config, fs::read_to_string(&config).unwrap().replace(r#"idle = "15m""#, "idle = '2s'")).unwrap();

        let probe = |container, kind: &str| {
            let get = &sandbox.container(container)[kind]["httpGet"];
            let address = (sandbox.link.ip, get["port"].as_u64().unwrap() as u16).into();
            http_get(address, get["path"].as_str().unwrap()).ok().map(|response| response.status)
        };
        assert_eq!(sandbox.container("drainward")["restartPolicy"], "Always", "it is a native sidecar");
        let sidecar = Process::spawn("the sidecar", &sandbox.start("drainward"));
        until("the sidecar lives", || probe("drainward", "livenessProbe") == Some(200));
        assert_eq!(probe("haproxy", "startupProbe"), Some(503));
        let haproxy = Process::spawn("HAProxy", &sandbox.start("haproxy"));
        until("HAProxy has started", || probe("haproxy", "startupProbe") == Some(200));
        assert_eq!(probe("haproxy", "readinessProbe"), Some(200));
        Self { _containers: [sidecar, haproxy], sandbox }
    }

    /// Puts it behind the stand-in for the Service `haproxy`.
    fn join(&self, service: &Haproxy, slot: &str) {
        service.ask(&format!("set server haproxy/{slot} addr {}", self.sandbox.link.ip));
        until("the address is set", || service.server("haproxy", (self.sandbox.link.ip, HAPROXY_PORT)).is_some());
        service.ask(&format!("enable server haproxy/{slot}"));
    }
}

fn apply(shop: &mut Namespace) {
    shop.name = "shop".into();
    let applied = shop.kubectl(&["apply", "--kustomize", checkout("docker/kubernetes").to_str().unwrap()]);
    assert_eq!(applied.stderr, "", "the API server has warnings");
    let namespace: Value = shop.kubectl(&["get", "namespace", "shop", "--output", "json"]).json();
    assert_eq!(namespace["metadata"]["labels"]["pod-security.kubernetes.io/enforce"], "restricted");
    until("two pods of each Deployment are admitted", || shop.list("pods").len() == 4);
}

fn until_ready(pod: &Pod) {
    until("the app's pod is Ready", || pod.probe(true));
    assert!(pod.has(GATE));
}

fn pre_stop(shop: &Namespace, network: &PodNetwork, pod: &Pod) -> (Process, Sandbox) {
    let sandbox = Sandbox::new(shop, &pod.object(), network);
    Process::spawn("the init container", &sandbox.start("drainward")).finish().succeeded();
    until("the old pod is terminating", || pod.is_terminating());
    let hook = &sandbox.container("web")["lifecycle"]["preStop"]["exec"]["command"];
    (Process::spawn("preStop", &sandbox.exec("web", hook)), sandbox)
}

#[test]
fn the_example_is_admitted_as_restricted_and_deploys_without_a_loss() {
    if require_tool("bwrap", "install bubblewrap").is_none() {
        return;
    }
    let Some(mut shop) = Namespace::shared() else { return };
    apply(&mut shop);
    let network = PodNetwork::create();
    let replicas = format!("mode tcp\nserver-template replica 2 127.0.0.1:{HAPROXY_PORT} disabled");
    let service = Haproxy::setup(Version::newest().unwrap()).backend("haproxy", &replicas).start();
    let front = service.front("haproxy");
    let next_app = || {
        let pod = shop.next_pod("web", APP_PORT);
        pod.start();
        pod
    };

    let old = [next_app(), next_app()];
    let first = Replica::start(&shop, &network);
    first.join(&service, "replica1");
    let load = Load::newcomers(front);
    old.iter().for_each(until_ready);
    Process::spawn("check", &first.sandbox.exec("drainward", &json!(["drainward", "check"]))).finish().succeeded();
    let regulars = Load::regulars(old.iter().map(|pod| Client::stuck_to(front, pod.name())), Duration::from_millis(40));

    shop.kubectl(&["rollout", "restart", "deployment/web"]);
    let early = next_app();
    until_ready(&early);
    // The Deployment makes its next pod once an old one is terminating.
    let late = shop.next_pod("web", APP_PORT);
    let second = Replica::start(&shop, &network);
    second.join(&service, "replica2");
    late.start();
    until_ready(&late);
    let mut hooks = old.each_ref().map(|pod| pre_stop(&shop, &network, pod));

    service.ask("disable server haproxy/replica1");
    holds_for(Duration::from_secs(3), "preStop waits for the sessions on the second replica", || {
        hooks.iter().all(|(hook, _)| hook.is_running())
    });
    assert_eq!(regulars.stop().assert_clean().apps().len(), 2);
    for (pod, (hook, _)) in old.iter().zip(&mut hooks) {
        hook.finish().succeeded();
        pod.finish();
    }
    let after = load.next(30);
    assert!(after.by(early.name()) > 0 && after.by(late.name()) > 0, "{after:?}");
    load.stop().assert_clean();
    shop.assert_nothing_was_forbidden();
}
