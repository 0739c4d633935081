//! HAProxy fills a `server-template` from DNS by itself, and the agent has no source.

use drainward_rig::*;
use hickory_resolver::proto::rr::Record;

use crate::support::nameserver::{Nameserver, address_record, srv_record};

each_haproxy!(a_drain_belongs_to_its_address, a_drain_moves_with_an_address_that_a_reload_has_moved);
newest_haproxy!(a_drain_ends_when_dns_drops_the_address);

const RESOLVERS: &str =
    "resolvers dns\nnameserver a 127.0.0.53:53\ntimeout resolve 100ms\nhold valid 100ms\nhold obsolete 100ms";
const BY_ADDRESS: &str = "app.test:8080";
const BY_SRV: &str = "_http._tcp.app.test";

struct Site {
    agent: Agent,
    haproxy: Haproxy,
}

fn apps() -> [App; 3] {
    [1, 2, 3].map(|number| App::start_at(&format!("app{number}"), format!("127.1.0.{number}:8080").parse().unwrap()))
}

fn records<'a>(apps: impl IntoIterator<Item = &'a App>) -> Vec<Record> {
    let of_app = |app: &App| {
        let (host, ip) = (format!("{}.test", app.name()), app.address().ip());
        [address_record("app.test", ip), address_record(&host, ip), srv_record(BY_SRV, 8080, &host)]
    };
    apps.into_iter().flat_map(of_app).collect()
}

impl Site {
    fn start(version: &Version, template: &str, init_addr: &str, filled: usize) -> Self {
        let line =
            format!("server-template web {template} {CHECK} resolvers dns resolve-prefer ipv4 init-addr {init_addr}");
        let haproxy = Haproxy::setup(version.clone())
            .master_worker()
            .state_file()
            .sections(RESOLVERS)
            .backend("web", &line)
            .start();
        let agent = Agent::setup(&haproxy).start("[backend.web]\nsession_idle = '200ms'\nremove_after = '3s'");
        agent.until_status("they are proven", |status| status.backend("web")["proven"] == filled);
        Self { agent, haproxy }
    }

    #[track_caller]
    fn until_only<'a>(&self, apps: impl IntoIterator<Item = &'a App>) {
        let expected: Vec<&str> = apps.into_iter().map(App::name).collect();
        let load = Load::newcomers_like(&Client::new(self.haproxy.front("web")), "/", 400);
        until(&format!("only {expected:?} answer"), || {
            let tally = load.next(20);
            tally.failures() == 0 && tally.apps() == expected
        });
    }
}

fn a_drain_belongs_to_its_address(version: Version) {
    if !in_own_network() {
        return;
    }
    let apps = apps();
    let _nameserver = Nameserver::start("127.0.0.53", records(&apps[..2]));
    for name in [BY_ADDRESS, BY_SRV] {
        let mut site = Site::start(&version, &format!("10 {name}"), "last,none", 2);
        let status = site.agent.status();
        assert_eq!((&status.backend("web")["floor"], status.servers("web").len()), (&1.into(), 2));
        let load = Load::newcomers(site.haproxy.front("web"));

        site.agent.cli(&["drain", "127.1.0.1", "--wait"]).succeeded();
        apps[0].stop();
        for _ in 0..3 {
            site.haproxy.reload();
            load.next(20);
        }
        site.agent.cli(&["drain", "127.1.0.2"]).exited(1).saying("floor");
        apps[0].listen();
        site.agent.cli(&["undrain", "127.1.0.1", "--wait"]).succeeded();

        site.until_only(&apps[..2]);
        load.stop().assert_clean();
    }
}

fn a_drain_moves_with_an_address_that_a_reload_has_moved(version: Version) {
    if !in_own_network() {
        return;
    }
    let apps = apps();
    let nameserver = Nameserver::start("127.0.0.53", records(&apps));
    for name in [BY_ADDRESS, BY_SRV] {
        nameserver.settings().records = records(&apps);
        let mut site = Site::start(&version, &format!("3 {name}"), "none", 3);
        site.agent.cli(&["drain", "127.1.0.1", "--wait"]).succeeded().saying("init-addr last");

        // Whichever address is answered first gets the first server.
        for first in [2, 0] {
            site.haproxy.stop();
            nameserver.settings().records = records([&apps[first]]);
            site.haproxy.start();
            until("it has a server", || site.haproxy.server("web", &apps[first]).is_some());
            nameserver.settings().records = records(&apps);

            site.agent.until_status("all are back", |status| {
                status.0["haproxy"]["pid"] == site.haproxy.pid() && status.backend("web")["proven"] == 2
            });
            until("it is in maint again", || site.haproxy.server("web", &apps[0]).is_some_and(|row| row.in_maint()));
            site.until_only(&apps[1..]);
        }
    }
}

fn a_drain_ends_when_dns_drops_the_address(version: Version) {
    if !in_own_network() {
        return;
    }
    let apps = apps();
    let nameserver = Nameserver::start("127.0.0.53", Vec::new());
    for name in [BY_ADDRESS, BY_SRV] {
        nameserver.settings().records = records(&apps[..2]);
        let mut site = Site::start(&version, &format!("2 {name}"), "last,none", 2);
        let sockets = [(); 2].map(|()| Client::new(site.haproxy.front("web")).websocket());
        site.agent.cli(&["drain", "127.1.0.1"]).succeeded();

        nameserver.settings().records = records(&apps[1..2]);
        site.agent.until_phase("web", &apps[..1], "retired");
        site.agent.times_out_saying(&["wait", "--drained", "127.1.0.1", "--timeout", "200ms"], "1 connection");
        drop(sockets);
        site.agent.until_phase("web", &apps[..1], "removed");

        // The emptied server takes the next address with no agent.
        until("it is open again", || site.haproxy.ask("show stat web 4 -1").contains("MAINT (resolution)"));
        until("it has its weight", || site.haproxy.servers("web").iter().all(|row| row.weight() > 0));
        site.agent.kill();
        nameserver.settings().records = records(&apps[1..]);
        site.until_only(&apps[1..]);
    }
}
