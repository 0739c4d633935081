//! Which pods belong to a backend.

use std::net::{Ipv6Addr, SocketAddr};

use drainward_rig::*;
use serde_json::json;

use crate::lab::{GATE, Namespace, PORT, Pod, Role, haproxy, ip};

#[test]
fn thirty_services_take_one_table_and_one_watch() {
    let Some(shop) = Namespace::shared() else { return };
    shop.grant(Role::Slices);
    let names: Vec<String> = (1..=30).map(|n| format!("shop-{n}")).collect();
    let names: Vec<&str> = names.iter().map(String::as_str).collect();
    let haproxy = haproxy(&names);
    let agent =
        shop.agent(&haproxy).start("[backend.'shop-*']\nsource.kubernetes = { service = '{backend}', port = 3000 }");

    let pods: Vec<_> = names.iter().map(|name| shop.ready_pod(name, name)).collect();
    names.iter().for_each(|name| shop.service(name, name));
    for (name, pod) in names.iter().zip(&pods) {
        agent.until_phase(name, [pod], "serving");
        assert_eq!(Client::new(haproxy.front(name)).get().served_by(), *name);
    }

    let audit = shop.audit();
    let count = |verb, stage| audit.iter().filter(|call| call["verb"] == verb && call["stage"] == stage).count();
    assert_eq!(count("list", "ResponseComplete"), 1, "{audit:#?}");
    assert!(count("watch", "ResponseStarted") <= 1 + count("watch", "ResponseComplete"), "{audit:#?}");
    assert!(audit.iter().all(|call| call["objectRef"]["resource"] == "endpointslices"), "{audit:#?}");
}

#[test]
fn one_table_follows_services_of_one_name_in_several_namespaces() {
    let Some(shop) = Namespace::shared() else { return };
    let blog = shop.neighbour();
    let pods = [&shop, &blog].map(|namespace| {
        namespace.grant(Role::Slices);
        namespace.service("web", "web");
        namespace.ready_pod(&format!("of-{}", namespace.name), "web")
    });
    let backends = [&shop, &blog].map(|namespace| format!("{}_web", namespace.name));
    let haproxy = haproxy(&[&backends[0], &backends[1], "Odd_one"]);
    let source = "source.kubernetes = { namespace = '{1}', service = '{2}', port = 'http' }";
    let agent = shop.agent(&haproxy).start(&format!("[backend.'*_*']\n{source}"));

    agent.until_logged(&["Odd_one", "`Odd` is not the name of a namespace"]);
    agent.until_logged(&[&backends[1], "grant `list` and `watch`"]);
    agent.until_phase(&backends[0], [&pods[0]], "serving");
    blog.admit(&shop, "drainward");
    for (backend, pod) in backends.iter().zip(&pods) {
        agent.until_phase(backend, [pod], "serving");
        assert_eq!(Load::newcomers(haproxy.front(backend)).next(10).assert_clean().apps(), [pod.name()]);
    }
}

#[test]
fn a_twin_in_another_namespace_is_never_touched() {
    let Some(shop) = Namespace::shared() else { return };
    let other = shop.neighbour();
    let [pod, twin] = [&shop, &other].map(|namespace| {
        namespace.service("web", "web");
        let pod = namespace.starting_pod("web-1", Pod::template("web", &[GATE]));
        pod.start();
        pod
    });
    let haproxy = haproxy(&["web"]);
    // As the administrator, so that it is not RBAC that keeps the agent out.
    let source = format!(
        "namespace = '{}', port = 'http', readiness_gate = 'drainward/up', kubeconfig = {:?}",
        shop.name,
        shop.plane.join("kubeconfig")
    );
    let untouched = twin.object();
    let agent = Agent::setup(&haproxy).start(&format!("[backend.web]\nsource.kubernetes = {{ {source} }}"));
    until("the pod is Ready", || pod.probe(true));
    let load = Load::newcomers(haproxy.front("web"));
    load.next(20);
    assert_eq!(twin.object(), untouched);

    twin.delete();
    let marker = shop.ready_pod("web-2", "web");
    agent.until_phase("web", [&pod, &marker], "serving");
    assert_eq!(haproxy.servers("web").len(), 2);
    assert_eq!((twin.app.requests(), twin.app.checks()), (0, 0));
    load.stop().assert_clean();
}

#[test]
fn a_dual_stack_pod_is_one_server_of_the_chosen_family() {
    let Some(shop) = Namespace::shared() else { return };
    shop.grant(Role::Slices);
    shop.service_with("web", json!({"selector": {"app": "web"}, "ipFamilyPolicy": "RequireDualStack"}));
    let pod = shop.ready_pod("by-ipv4", "web");
    let ipv6: Ipv6Addr = "fd00:244::1".parse().unwrap();
    ip(&format!("address add {ipv6} dev lo nodad"));
    let by_ipv6 = App::start_at("by-ipv6", SocketAddr::new(ipv6.into(), PORT));
    pod.set_addresses(&[pod.app.address().ip(), ipv6.into()]);

    let haproxy = haproxy(&["four", "six"]);
    let agent = shop.agent(&haproxy).start(
        "[backend.four]\nsource.kubernetes = { service = 'web', port = 'http' }\n\
         [backend.six]\nsource.kubernetes = { service = 'web', port = 'http', ip_family = 'ipv6' }",
    );
    for (backend, app) in [("six", &by_ipv6), ("four", &pod.app)] {
        agent.until_phase(backend, [app], "serving");
        assert_eq!(haproxy.servers(backend).len(), 1);
        assert_eq!(Client::new(haproxy.front(backend)).get().served_by(), app.name());
    }
}

#[test]
fn a_deleted_service_keeps_its_working_pods_and_gives_up_dead_ones() {
    let Some(shop) = Namespace::shared() else { return };
    shop.grant(Role::Slices);
    shop.service("web", "web");
    let pods = ["web-1", "web-2"].map(|name| shop.ready_pod(name, "web"));
    let haproxy = haproxy(&["web"]);
    let agent = shop.agent(&haproxy).start("[backend.web]\nsource.kubernetes.port = 'http'");
    agent.until_phase("web", &pods, "serving");
    let load = Load::newcomers(haproxy.front("web"));

    shop.delete_service("web");
    agent.until_phase("web", &pods, "held");
    agent.until_logged(&["web has been deleted"]);
    load.next(20);
    load.stop().assert_clean();

    pods[0].finish();
    agent.until_phase("web", [&pods[0]], "retired");
    shop.service("web", "web");
    agent.until_phase("web", [&pods[1]], "serving");
}
