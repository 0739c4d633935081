//! One of two servers hangs with its connections open.

use std::net::SocketAddr;

use drainward_rig::*;

use crate::support::consul::Consul;
use crate::support::inventory::{Answer, Inventory};
use crate::support::nameserver::*;
use crate::support::*;

newest_haproxy!(
    consul_is_left_for_its_api_and_for_its_dns,
    an_http_server_is_left,
    host_names_are_followed_past_a_silent_nameserver,
);

fn consul_is_left_for_its_api_and_for_its_dns(version: Version) {
    if !in_lab(&["consul"]) {
        return;
    }
    let consul = Consul::start();
    let [old, new] = ["old", "new"].map(App::start);
    consul.register("web", &old);
    let relays = ["127.0.0.1:8500", "127.0.0.1:8600"].map(Relay::to);
    let [api, dns] = [relays[0].address, relays[1].address];
    let haproxy = balancer(version, &["api", "dns"]);
    let agent = Agent::setup(&haproxy).start(&format!(
        "[backend]
        api.source.consul = {{ service = 'web', urls = ['http://{api}', 'http://127.0.0.1:8500'] }}
        dns.source.dns = {{ srv = 'web.service.consul', nameservers = ['{dns}', '127.0.0.1:8600'] }}"
    ));
    let loads = ["api", "dns"].map(|backend| {
        agent.until_phase(backend, [&old], "serving");
        Load::newcomers(haproxy.front(backend))
    });

    relays.iter().for_each(Relay::hang);
    consul.register("web", &new);

    agent.until_logged(&["WARN", &format!("moves from {dns} to 127.0.0.1:8600")]);
    agent.until_logged(&["WARN", &format!("moves from http://{api} to http://127.0.0.1:8500")]);
    for (backend, load) in ["api", "dns"].into_iter().zip(loads) {
        agent.until_phase(backend, [&new], "serving");
        assert_eq!(load.next(20).apps(), ["new", "old"]);
        load.stop().assert_clean();
    }
}

fn an_http_server_is_left(version: Version) {
    let [old, new] = ["old", "new"].map(App::start);
    let inventory = Inventory::start();
    inventory.set("web", Answer::listing([ready(&old)]));
    let relay = Relay::to(&inventory.address.to_string());
    let urls = [relay.address, inventory.address].map(|address| format!("http://{address}/web"));
    let haproxy = balancer(version, &["web"]);
    let source = format!("{{ urls = {urls:?}, interval = '50ms', timeout = '3s' }}");
    let agent = Agent::setup(&haproxy).start(&format!("[backend.web]\nsource.http = {source}"));
    agent.until_phase("web", [&old], "serving");

    relay.hang();
    inventory.set("web", Answer::listing([ready(&new)]));

    agent.until_logged(&["WARN", &format!("moves from {} to {}", urls[0], urls[1]), "no whole answer"]);
    agent.until_phase("web", [&new], "serving");
    Client::stuck_to(haproxy.front("web"), "new");
}

/// The C library asks the silent one first every time, and waits longer for it than the agent waits for a lookup.
fn host_names_are_followed_past_a_silent_nameserver(version: Version) {
    if !in_own_network() {
        return;
    }
    let apps = [("old", 1), ("new", 2)];
    let [old, new] = apps.map(|(name, ip)| App::start_at(name, SocketAddr::from(([127, 0, 9, ip], 8080))));
    let inventory = Inventory::start();
    inventory.set("web", Answer::Document("web.lab.test:8080".into()));
    let records = |app: &App| {
        let list = address_record("list.lab.test", inventory.address.ip());
        vec![list, address_record("web.lab.test", app.address().ip())]
    };
    let [first, second] = ["127.0.0.1", "127.0.0.2"].map(|ip| Nameserver::start(ip, records(&old)));
    let _resolv_conf =
        SystemFile::over("/etc/resolv.conf", "nameserver 127.0.0.1\nnameserver 127.0.0.2\noptions timeout:4\n");
    let haproxy = balancer(version, &["web"]);
    let source = format!("{{ url = 'http://list.lab.test:{}/web', interval = '50ms' }}", inventory.address.port());
    let agent = Agent::setup(&haproxy).start(&format!("[backend.web]\nsource.http = {source}"));
    agent.until_phase("web", [&old], "serving");

    first.settings().silent = true;
    first.until_asked(1);
    second.settings().records = records(&new);

    agent.until_phase("web", [&new], "serving");
    Client::stuck_to(haproxy.front("web"), "new");
    agent.until_logged(&["`web.lab.test`", "did not answer in time"]);
}
