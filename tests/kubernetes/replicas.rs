//! When a new replica is ready, on a platform where some team's app is always broken.

use std::time::Duration;

use drainward_rig::*;

use crate::lab::{Namespace, Role, haproxy};

const TABLE: &str = "[backend.'*']\nsource.kubernetes.port = 'http'\nsession_idle = '100ms'\n";

fn replica(shop: &Namespace, haproxy: &Haproxy, peer: Option<&Agent>, tables: &str) -> Agent {
    let peers = peer.map(|peer| format!("peers = ['{}']", peer.address())).unwrap_or_default();
    shop.agent(haproxy).agent_key("startup_timeout = '24h'").agent_key(&peers).start(tables)
}

fn is_ready(agent: &Agent) -> bool {
    agent.get("/readyz").status == 200
}

#[test]
fn a_service_that_does_not_exist_holds_up_neither_a_replica_nor_another_apps_drain() {
    let Some(shop) = Namespace::shared() else { return };
    shop.grant(Role::Slices);
    shop.service("web", "web");
    let [old, new] = ["old", "new"].map(|name| shop.ready_pod(name, "web"));
    let haproxy = haproxy(&["web", "deleted"]);
    let agent = replica(&shop, &haproxy, None, TABLE);

    until("it is ready", || is_ready(&agent));
    agent.until_phase("web", [&old, &new], "serving");
    old.delete();
    agent.cli(&["wait", "--drained", &old.app.address().ip().to_string(), "--timeout", "20s"]).succeeded();
    assert_eq!(Load::newcomers(haproxy.front("web")).next(10).assert_clean().apps(), ["new"]);
}

#[test]
fn a_replica_is_ready_once_it_serves_all_that_its_peer_serves() {
    let Some(shop) = Namespace::shared() else { return };
    shop.grant(Role::Slices);
    let backends = ["web", "sick", "portless"];
    backends.iter().for_each(|name| shop.service(name, name));
    let web = shop.ready_pod("web", "web");
    let first_haproxy = haproxy(&backends);
    let tables = format!("{TABLE}[backend.portless]\nsource.kubernetes.port = 'htp'\n");
    let first = replica(&shop, &first_haproxy, None, &tables);
    until("the first is ready", || is_ready(&first));
    first.until_phase("web", [&web], "serving");

    let sick = shop.starting_pod("sick", crate::lab::Pod::template("sick", &[]));
    sick.probe(true);
    let _portless = shop.ready_pod("portless", "portless");
    first.until_phase("sick", [&sick], "joining");
    first.until_logged(&["has no port `htp`"]);

    let second_haproxy = haproxy(&backends);
    let second = replica(&shop, &second_haproxy, Some(&first), &tables);
    until("the second is ready", || is_ready(&second));
    assert_eq!(Client::new(second_haproxy.front("web")).get().served_by(), "web");

    for (source, complaint) in [
        ("{ service = 'wbe' }", "there is no Service `wbe`"),
        ("{ port = 'http', urls = ['https://127.0.0.1:1'] }", "cannot be reached"),
        ("{ port = 'admin' }", "is joining"),
    ] {
        let haproxy = haproxy(&backends);
        let lacking =
            replica(&shop, &haproxy, Some(&first), &format!("{tables}[backend.web]\nsource.kubernetes = {source}"));
        lacking.until_logged(&["web", complaint]);
        holds_for(Duration::from_secs(2), complaint, || !is_ready(&lacking));
    }
}
