//! The system's settings change under a running agent.

use std::fs;
use std::net::SocketAddr;

use drainward_rig::*;

use crate::support::inventory::{Answer, Inventory};
use crate::support::nameserver::*;
use crate::support::*;

newest_haproxy!(resolv_conf_and_hosts_are_read_again, the_systems_certificates_are_read_again);

fn resolv_conf_and_hosts_are_read_again(version: Version) {
    if !in_own_network() {
        return;
    }
    let apps = [("old", 1), ("new", 2), ("pinned", 3)];
    let [old, new, pinned] = apps.map(|(name, ip)| App::start_at(name, SocketAddr::from(([127, 0, 9, ip], 8080))));
    let first = Nameserver::start("127.0.0.1", vec![address_record("web.one.test", old.address().ip())]);
    let _second = Nameserver::start("127.0.0.2", vec![address_record("web.two.test", new.address().ip())]);
    let resolv_conf = SystemFile::over("/etc/resolv.conf", "nameserver 127.0.0.1\nsearch one.test\n");
    let hosts = SystemFile::over("/etc/hosts", "");
    let haproxy = balancer(version, &["web", "named"]);
    let list = haproxy.dir().join("list");
    replace_file(&list, "web:8080\n");
    let agent = Agent::setup(&haproxy).start(&format!(
        "[backend]
        web.source.dns = {{ host = 'web', port = 8080, interval = '50ms' }}
        named.source.file = {{ path = {list:?}, interval = '50ms' }}"
    ));
    agent.until_phase("web", [&old], "serving");
    agent.until_phase("named", [&old], "serving");
    let load = Load::newcomers(haproxy.front("web"));

    resolv_conf.write("nameserver 127.0.0.2\nsearch two.test\n");
    for backend in ["web", "named"] {
        agent.until_phase(backend, [&new], "serving");
        agent.until_count(backend, "serving", 1);
        assert_eq!(Client::new(haproxy.front(backend)).get().served_by(), "new");
    }
    agent.until_logged(&["resolv.conf has changed", "127.0.0.2:53"]);
    drop(first);

    hosts.write("127.0.9.3 web\n");
    agent.until_phase("named", [&pinned], "serving");

    resolv_conf.write("");
    agent.until_logged(&["keeps its nameservers"]);
    agent.until_answering("web");
    assert_eq!(load.next(20).apps(), ["new"]);
    load.stop().assert_clean();
}

fn the_systems_certificates_are_read_again(version: Version) {
    let Some(_) = require_tool("openssl", "install openssl") else { return };
    let app = App::start("a");
    let inventory = Inventory::start();
    inventory.set("web", Answer::listing([ready(&app)]));
    let (right, wrong) = (Pki::signing(&["localhost"]), Pki::signing(&[]));
    fs::copy(right.file("localhost.key"), right.file("localhost.pem.key")).unwrap();
    let front = free_address();
    let certificate = right.file("localhost.pem");
    let tls = format!("listen tls\nbind {front} ssl crt {}\nserver list {}", certificate.display(), inventory.address);
    let _tls = Haproxy::setup(version.clone()).sections(&tls).start();
    let haproxy = balancer(version, &["web"]);
    let store = wrong.file("ca.pem");
    let source = format!("{{ url = 'https://{front}/web', tls.server_name = 'localhost' }}");
    let agent =
        Agent::setup(&haproxy).env("SSL_CERT_FILE", &store).start(&format!("[backend.web]\nsource.http = {source}"));
    agent.until_error("web", "invalid peer certificate");

    replace_file(&store, fs::read(right.file("ca.pem")).unwrap());

    agent.until_phase("web", [&app], "serving");
    assert_eq!(Client::new(haproxy.front("web")).get().served_by(), "a");
}
