use std::fs;

use drainward_rig::*;

use crate::support::consul::Consul;
use crate::support::*;

newest_haproxy!(each_fault_of_a_token_is_told_from_an_empty_service, tls_with_a_private_ca_and_a_client_certificate);

const READ_SERVICE: &str = r#"service "web" { policy = "read" }"#;
const READ_NODES: &str = r#"node_prefix "" { policy = "read" }"#;

fn each_fault_of_a_token_is_told_from_an_empty_service(version: Version) {
    if !in_lab(&["consul"]) {
        return;
    }
    let (consul, app) = (Consul::with_acls(""), App::start("a"));
    consul.register("web", &app);
    let haproxy = balancer(version, &["web", "nodes_only"]);
    let agent = Agent::setup(&haproxy).env("CONSUL_HTTP_TOKEN", consul.token("nodes", READ_NODES)).start(
        "[backend]
        web.source.consul = { service = 'web', token_file = 'token' }
        nodes_only.source.consul.service = 'web'",
    );
    let use_token = |secret: &str| replace_file(&agent.dir().join("token"), format!("{secret}\n"));
    let unknown = "0badc0de-0000-4000-8000-000000000000";

    agent.until_warning("nodes_only", "Consul shows this token no service at all");
    use_token(unknown);
    agent.until_error("web", "403 Forbidden (ACL not found)");
    use_token(&consul.token("service", READ_SERVICE));
    agent.until_error("web", "ACLs hide instances of `web`");
    let least = consul.token("least", &format!("{READ_SERVICE}\n{READ_NODES}"));
    use_token(&least);

    agent.until_phase("web", [&app], "serving");
    assert_eq!(Client::new(haproxy.front("web")).get().served_by(), "a");
    assert!(!agent.log().contains(unknown) && !agent.log().contains(&least));
}

fn tls_with_a_private_ca_and_a_client_certificate(version: Version) {
    if require_tool("openssl", "install openssl").is_none() || !in_lab(&["consul"]) {
        return;
    }
    let (pki, stranger) = (Pki::signing(&["consul.test", "agent"]), Pki::signing(&["agent"]));
    let [ca, cert, key] = ["ca.pem", "consul.test.pem", "consul.test.key"].map(|name| pki.file(name));
    let consul = Consul::with_acls(&format!(
        "ports {{ https = 8501 }}\nverify_incoming_https = true\nca_file = {ca:?}\ncert_file = {cert:?}\nkey_file = {key:?}"
    ));
    let app = App::start("a");
    consul.register("web", &app);
    let haproxy = balancer(version, &["by_variables", "rotated", "other_ca", "other_name", "plain"]);
    let agent = Agent::setup(&haproxy)
        .env("CONSUL_HTTP_ADDR", "127.0.0.1:8501")
        .env("CONSUL_HTTP_SSL", "true")
        .env("CONSUL_HTTP_TOKEN", consul.token("least", &format!("{READ_SERVICE}\n{READ_NODES}")))
        .env("CONSUL_CACERT", ca)
        .env("CONSUL_CLIENT_CERT", pki.file("agent.pem"))
        .env("CONSUL_CLIENT_KEY", pki.file("agent.key"))
        .env("CONSUL_TLS_SERVER_NAME", "consul.test")
        .start(&format!(
            "[backend]
            by_variables.source.consul = {{ service = 'web' }}
            rotated.source.consul = {{ service = 'web', tls.cert_file = 'identity.pem' }}
            other_ca.source.consul = {{ service = 'web', tls.ca_file = {:?} }}
            other_name.source.consul = {{ service = 'web', tls.server_name = 'other.test' }}
            plain.source.consul = {{ service = 'web', urls = ['https://127.0.0.1:8500'] }}",
            stranger.file("ca.pem")
        ));
    let identify_by = |pki: &Pki| {
        let both = ["agent.pem", "agent.key"].map(|name| fs::read(pki.file(name)).unwrap()).concat();
        replace_file(&agent.dir().join("identity.pem"), both);
    };

    agent.until_phase("by_variables", [&app], "serving");
    agent.until_error("other_ca", "set `tls.ca_file`");
    agent.until_error("other_name", "set `tls.server_name`");
    agent.until_error("plain", "try http://");
    identify_by(&stranger);
    agent.until_error("rotated", "it may want a client certificate");
    identify_by(&pki);

    agent.until_phase("rotated", [&app], "serving");
    assert_eq!(Client::new(haproxy.front("rotated")).get().served_by(), "a");
}
