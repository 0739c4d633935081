//! docker/kubernetes, applied to the real API server and run from the pod objects that it makes of them.

use std::fs;
use std::net::SocketAddr;
use std::time::Duration;

use drainward_rig::*;
use serde_json::{Value, json};

use crate::lab::{GATE, Namespace, Pod, Sandbox, checkout};

/// The example's ports are fixed, and no other test uses them.
const APP_PORT: u16 = 8000;

/// Where a kubelet sends this probe.
fn probe(pod: &Pod, probe: &Value) -> Option<u16> {
    let port = probe["httpGet"]["port"].as_u64().expect("a port number") as u16;
    let address = SocketAddr::new(pod.app.address().ip(), port);
    http_get(address, probe["httpGet"]["path"].as_str().unwrap()).ok().map(|response| response.status)
}

#[test]
fn the_example_is_admitted_as_restricted_and_deploys_without_a_loss() {
    if require_tool("bwrap", "install bubblewrap").is_none() {
        return;
    }
    let Some(mut shop) = Namespace::shared() else { return };
    shop.name = "shop".into();
    let applied = shop.kubectl(&["apply", "--kustomize", checkout("docker/kubernetes").to_str().unwrap()]);
    assert_eq!(applied.stderr, "", "the API server has warnings");
    let namespace: Value = shop.kubectl(&["get", "namespace", "shop", "--output", "json"]).json();
    assert_eq!(namespace["metadata"]["labels"]["pod-security.kubernetes.io/enforce"], "restricted");
    until("two pods of each Deployment are admitted", || shop.list("pods").len() == 4);

    // One HAProxy pod: a second could not have the same ports here.
    let balancer = shop.next_pod("haproxy", 8080);
    let hosts = format!("{} haproxy-peers\n", balancer.app.address().ip());
    until("peers can find a pod that is not Ready", || {
        shop.slices_of("haproxy-peers").any(|slice| slice["endpoints"][0]["conditions"]["ready"] == true)
    });
    let sandbox = Sandbox::new(&shop, &balancer.object(), &hosts);
    let config = sandbox.volume("drainward-config").join("drainward.toml");
    fs::write(&config, fs::read_to_string(&config).unwrap().replace(r#"session_idle = "15m""#, "session_idle = '2s'"))
        .unwrap();
    let (sidecar, main) = (sandbox.container("drainward"), sandbox.container("haproxy"));
    assert_eq!(sidecar["restartPolicy"], "Always", "it is a native sidecar");

    let old = [(); 2].map(|()| shop.next_pod("web", APP_PORT));
    old.iter().for_each(Pod::start);
    let _agent = Process::spawn("the sidecar", &sandbox.start("drainward"));
    until("the sidecar lives", || probe(&balancer, &sidecar["livenessProbe"]) == Some(200));
    assert_eq!(probe(&balancer, &main["startupProbe"]), Some(503));
    let _haproxy = Process::spawn("HAProxy", &sandbox.start("haproxy"));
    until("HAProxy has started", || probe(&balancer, &main["startupProbe"]) == Some(200));
    let front = balancer.app.address();
    let load = Load::newcomers(front);
    assert_eq!(probe(&balancer, &main["readinessProbe"]), Some(200));
    Process::spawn("check", &sandbox.exec("drainward", &json!(["drainward", "check"]))).finish().succeeded();
    for pod in &old {
        until("the app's pod is Ready", || pod.probe(true));
        assert!(pod.has(GATE));
    }
    let regulars = Load::regulars(old.iter().map(|pod| Client::stuck_to(front, pod.name())), Duration::from_millis(40));

    shop.kubectl(&["rollout", "restart", "deployment/web"]);
    let new = [(); 2].map(|()| {
        let pod = shop.next_pod("web", APP_PORT);
        pod.start();
        until("the new pod is Ready", || pod.probe(true));
        pod
    });
    let mut hooks = old.each_ref().map(|pod| {
        let sandbox = Sandbox::new(&shop, &pod.object(), &hosts);
        Process::spawn("the init container", &sandbox.start("drainward")).finish().succeeded();
        until("the old pod is terminating", || pod.is_terminating());
        let pre_stop = &sandbox.container("web")["lifecycle"]["preStop"]["exec"]["command"];
        (Process::spawn("preStop", &sandbox.exec("web", pre_stop)), sandbox)
    });
    holds_for(Duration::from_secs(3), "preStop waits for the sessions", || {
        hooks.iter().all(|hook| hook.0.is_running())
    });
    assert_eq!(regulars.stop().assert_clean().apps().len(), 2);
    for (pod, (hook, _)) in old.iter().zip(&mut hooks) {
        hook.finish().succeeded();
        pod.finish();
    }
    let after = load.next(30);
    assert!(new.iter().all(|pod| after.by(pod.name()) > 0), "{after:?}");
    load.stop().assert_clean();

    let refused: Vec<_> = shop.audit().into_iter().filter(|call| call["responseStatus"]["code"] == 403).collect();
    assert!(refused.is_empty(), "the manifests' role is not enough: {refused:?}");
}
