//! Credentials, permissions and mistakes in the config.

use std::process::Command;

use drainward_rig::*;
use serde_json::json;

use crate::lab::{GATE, Namespace, Pod, Role, haproxy};

fn table(keys: &str) -> String {
    format!("[backend.web]\nsource.kubernetes = {{ {keys} }}")
}

#[test]
fn check_tells_each_mistake_from_an_empty_service() {
    let Some(shop) = Namespace::shared() else { return };
    shop.grant(Role::Slices);
    shop.service("web", "web");
    shop.service("idle", "idle");
    let _pod = shop.ready_pod("web-1", "web");
    until("the slice has the pod", || shop.slices_of("web").any(|slice| slice["endpoints"][0].is_object()));
    let haproxy = haproxy(&["web"]);
    let agent = shop.agent(&haproxy).stopped("");
    for (keys, code, words) in [
        ("port = 'http'", 0, "web"),
        ("service = 'idle'", 0, "has no pods"),
        ("service = 'wbe'", 1, "there is no Service `wbe`"),
        ("service = '{backend}s'", 1, "did you mean `web`?"),
        ("port = 'htp'", 1, "`http` (3000)"),
        ("port = 80", 1, "`targetPort`"),
        ("namespace = 'default'", 1, "grant `list` and `watch` on `endpointslices`"),
        ("port = 'http', version_label = 'v'", 1, "grant `list` and `watch` on `pods`"),
        ("port = 'http', readiness_gate = 'drainward/up'", 1, "grant `list` and `watch` on `pods`"),
        ("context = 'prod'", 1, "no context `prod`"),
        ("kubeconfig = 'absent'", 1, "cannot read the kubeconfig"),
        ("urls = ['https://127.0.0.1:1']", 1, "cannot be reached"),
    ] {
        agent.write_config(&table(keys));
        agent.cli(&["check"]).saying(words).exited(code);
    }
    assert!(haproxy.servers("web").is_empty());
}

#[test]
fn each_missing_permission_is_named_and_granting_it_needs_no_restart() {
    let Some(shop) = Namespace::shared() else { return };
    shop.call("POST", "serviceaccounts", json!({"metadata": {"name": "drainward"}}));
    let allow = |name: &str, group: &str, resource: &str, verbs: &[&str]| {
        let rule = json!({"apiGroups": [group], "resources": [resource], "verbs": verbs});
        shop.call("POST", "roles", json!({"metadata": {"name": name}, "rules": [rule]}));
        let (role, account) =
            (json!({"kind": "Role", "name": name}), json!({"kind": "ServiceAccount", "name": "drainward"}));
        shop.call("POST", "rolebindings", json!({"metadata": {"name": name}, "roleRef": role, "subjects": [account]}));
    };
    shop.service("web", "web");
    let plain = shop.ready_pod("plain", "web");
    let gated = shop.starting_pod("gated", Pod::template("web", &[GATE]));
    gated.start();
    let haproxy = haproxy(&["web"]);
    let agent = shop.agent(&haproxy).start(&table("port = 'http', readiness_gate = 'drainward/up'"));
    let until_error = |words: &str| {
        let error = |status: &Status| status.backend("web")["source"]["error"].to_string().replace('\\', "");
        agent.until_status(words, |status| error(status).contains(words));
    };

    agent.until_logged(&["grant `list` and `watch` on `endpointslices`"]);
    allow("a", "discovery.k8s.io", "endpointslices", &["list"]);
    until_error(r#"cannot watch resource "endpointslices""#);
    allow("b", "discovery.k8s.io", "endpointslices", &["watch"]);
    until_error(r#"cannot list resource "pods""#);
    agent.until_phase("web", [&plain], "serving");

    allow("c", "", "pods", &["list", "watch"]);
    agent.until_phase("web", [&gated], "serving");
    agent.until_logged(&["grant `patch` on `pods/status`"]);
    agent.cli(&["check"]).saying("grant `patch` on `pods/status`");
    allow("d", "", "pods/status", &["patch"]);
    until("the gate opens", || gated.has(GATE));
    agent.until_status("all is well", |status| {
        status.backend("web")["source"]["ok"] == true && status.backend("web")["warnings"] == json!([])
    });
}

#[test]
fn a_token_file_is_read_again_and_a_dead_server_is_passed_over() {
    let Some(shop) = Namespace::shared() else { return };
    shop.grant(Role::Slices);
    shop.service("web", "web");
    let pod = shop.ready_pod("web-1", "web");
    let (haproxy, token_file) = (haproxy(&["web"]), shop.file("token"));
    replace_file(&token_file, "expired-s3cret");
    let agent = Agent::setup(&haproxy).env("KUBECONFIG", shop.kubeconfig(json!({"tokenFile": token_file})));
    let agent = agent.start(&table("port = 'http', urls = ['https://127.0.0.1:1', 'https://localhost:6443']"));
    agent.until_logged(&["localhost:6443 does not accept the agent's credentials"]);

    let token = shop.token("drainward");
    replace_file(&token_file, &token);
    agent.until_phase("web", [&pod], "serving");
    assert!(!agent.log().contains("s3cret") && !agent.log().contains(&token));
}

#[test]
fn the_flag_form_runs_with_a_client_certificate() {
    let Some(shop) = Namespace::shared() else { return };
    shop.grant(Role::Slices);
    shop.service("front", "web");
    let _pod = shop.ready_pod("web-1", "web");
    let mut sign = Command::new("openssl");
    sign.current_dir(&shop.plane).args("req -x509 -newkey rsa:2048 -nodes -CA ca.crt -CAkey ca.key".split(' '));
    sign.args(["-subj", &format!("/CN=system:serviceaccount:{}:drainward", shop.name)]);
    sign.args(["-addext", "basicConstraints=CA:FALSE", "-keyout"])
        .arg(shop.file("key"))
        .arg("-out")
        .arg(shop.file("crt"));
    Process::spawn("openssl", &sign).finish().succeeded();

    let haproxy = haproxy(&["web"]);
    let mut run = drainward();
    run.env(
        "KUBECONFIG",
        shop.kubeconfig(json!({"client-certificate": shop.file("crt"), "client-key": shop.file("key")})),
    );
    run.args([
        "run",
        "--backend",
        "web",
        "--listen",
        "off",
        "--source",
        &format!("kubernetes:{}/front:http", shop.name),
    ]);
    run.arg("--socket").arg(haproxy.socket()).arg("--state-dir").arg(shop.file("state"));
    let _agent = Process::spawn("the agent", &run);
    until("the pod takes clients", || haproxy.servers("web").iter().any(Row::takes_new_clients));
    assert_eq!(Client::new(haproxy.front("web")).get().served_by(), "web-1");
}

#[test]
fn a_server_that_hangs_is_left() {
    let Some(shop) = Namespace::shared() else { return };
    shop.grant(Role::Slices);
    shop.service("web", "web");
    let old = shop.ready_pod("old", "web");
    let haproxy = haproxy(&["web"]);
    let relay = Relay::to("127.0.0.1:6443");
    let urls = [format!("https://{}", relay.address), "https://127.0.0.1:6443".into()];
    let agent = shop.agent(&haproxy).start(&table(&format!("port = 'http', urls = {urls:?}")));
    agent.until_phase("web", [&old], "serving");

    relay.hang();
    let new = shop.ready_pod("new", "web");

    agent.until_logged(&["WARN", &format!("moves from {} to {}", urls[0], urls[1])]);
    agent.until_phase("web", [&new], "serving");
    Client::stuck_to(haproxy.front("web"), "new");
}

#[test]
fn a_kubeconfig_is_read_again_while_its_watch_works() {
    let Some(shop) = Namespace::shared() else { return };
    let other = shop.neighbour();
    let [old, new] = [(&shop, "old"), (&other, "new")].map(|(namespace, name)| {
        namespace.grant(Role::Slices);
        namespace.service("web", "web");
        namespace.ready_pod(name, "web")
    });
    let haproxy = haproxy(&["web"]);
    let agent = shop.agent(&haproxy).start(&table("port = 'http'"));
    agent.until_phase("web", [&old], "serving");

    shop.kubeconfig(json!({"token": "wrong"}));
    agent.until_logged(&["does not accept the agent's credentials"]);
    let moved = other.kubeconfig(json!({"token": other.token("drainward")}));
    std::fs::rename(moved, shop.file("kubeconfig")).unwrap();

    agent.until_phase("web", [&new], "serving");
    Client::stuck_to(haproxy.front("web"), "new");
}
