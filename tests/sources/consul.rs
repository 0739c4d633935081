use std::time::Duration;

use drainward_rig::*;
use serde_json::json;

use crate::support::consul::{ADDRESS, Consul};
use crate::support::*;

newest_haproxy!(
    maintenance_and_a_failing_check_drain_an_instance_until_it_recovers,
    tags_and_weights_are_read_through_a_unix_socket,
    the_empty_answer,
    the_service_that_went_away,
    the_next_address_takes_over_and_a_restart_is_outlived,
    a_misspelt_name_is_named,
);

fn maintenance_and_a_failing_check_drain_an_instance_until_it_recovers(version: Version) {
    if !in_lab(&["consul"]) {
        return;
    }
    let (consul, [a, b]) = (Consul::start(), ["a", "b"].map(App::start));
    [&a, &b].into_iter().for_each(|app| consul.register("web", app));
    let haproxy = balancer(version, &["web"]);
    let agent = Agent::setup(&haproxy).start("[backend.web]\nsource.consul.service = 'web'");
    agent.until_phase("web", [&a, &b], "serving");
    let regulars = Load::regulars([Client::stuck_to(haproxy.front("web"), "a")], Duration::from_millis(20));
    let load = Load::newcomers(haproxy.front("web"));
    let maintenance = |on: bool| drop(consul.put(&format!("agent/service/maintenance/a?enable={on}"), &json!({})));
    let check = |fails: bool| consul.set_check(&a, if fails { "critical" } else { "warning" });

    for take_out in [&maintenance as &dyn Fn(bool), &check] {
        take_out(true);
        agent.until_phase("web", [&a], "draining");
        assert_eq!(load.next(20).apps(), ["b"]);
        take_out(false);
        agent.until_phase("web", [&a], "serving");
        assert_eq!(load.next(20).apps(), ["a", "b"]);
    }

    assert_eq!(regulars.stop().assert_clean().apps(), ["a"]);
    load.stop().assert_clean();
}

fn tags_and_weights_are_read_through_a_unix_socket(version: Version) {
    if !in_lab(&["consul"]) {
        return;
    }
    let (consul, [big, small, canary]) = (Consul::start(), ["big", "small", "canary"].map(App::start));
    for (app, tag, weight) in [(&big, "live", 30), (&small, "live", 10), (&canary, "canary", 10)] {
        let fields =
            json!({ "Tags": [tag], "Meta": { "version": "7" }, "Weights": { "Passing": weight, "Warning": 1 } });
        consul.register_with("web", app, fields);
    }
    let setup = Haproxy::setup(version).backend("web", &slots(4));
    let socket = format!("{}/consul.sock", setup.dir().display());
    let haproxy = setup.sections(&format!("listen to_consul\nbind {socket}\nserver consul {ADDRESS}")).start();
    let agent = Agent::setup(&haproxy)
        .env("CONSUL_HTTP_ADDR", format!("unix://{socket}"))
        .start("[backend.web]\nsource.consul = { service = 'web', tag = 'live' }");
    agent.until_phase("web", [&big, &small], "serving");

    let shares = Load::newcomers(haproxy.front("web")).next(100);

    assert_eq!(shares.apps(), ["big", "small"]);
    assert!((65..=85).contains(&(100 * shares.by("big") / shares.total())), "{shares:?}");
    let status = agent.status();
    assert_eq!([&status.server("web", &big)["endpoint"], &status.server("web", &big)["version"]], ["big", "7"]);
}

/// An HAProxy before Consul. While its server `consul` is disabled, it answers as Consul can in a leader change.
fn relay(version: Version) -> Haproxy {
    let empty = "http-request return status 200 content-type application/json string [] if { nbsrv(consul) eq 0 }";
    Haproxy::setup(version).backend("consul", &format!("{empty}\nserver consul {ADDRESS}")).start()
}

fn the_empty_answer(version: Version) {
    if !in_lab(&["consul"]) {
        return;
    }
    let (consul, apps, relay) = (Consul::start(), ["a", "b"].map(App::start), relay(version.clone()));
    apps.iter().for_each(|app| consul.register("web", app));
    let haproxy = balancer(version, &["web", "bare"]);
    let source = format!("source.consul = {{ service = 'web', urls = ['http://{}'] }}", relay.front("consul"));
    let agent =
        Agent::setup(&haproxy).start(&format!("[backend.web]\n{source}\n[backend.bare]\n{source}\n{NO_GUARANTEES}"));
    let [safe, bare] = ["web", "bare"].map(|backend| {
        agent.until_phase(backend, &apps, "serving");
        Load::newcomers(haproxy.front(backend))
    });

    relay.ask("disable server consul/consul; shutdown sessions server consul/consul");

    agent.until_phase("web", &apps, "held");
    assert!(agent.status().reason("web", &apps[0]).contains("answer is empty"), "{}", agent.status().0);
    agent.until_logged(&["web", "held", "answer is empty"]);
    until("requests fail without the floor", || bare.tally().failures() > 0);
    relay.ask("enable server consul/consul");
    agent.until_phase("web", &apps, "serving");
    assert_eq!(safe.stop().assert_clean().apps(), ["a", "b"]);
}

fn the_service_that_went_away(version: Version) {
    if !in_lab(&["consul"]) {
        return;
    }
    let (consul, [gone, back, one, two]) = (Consul::start(), ["gone", "back", "one", "two"].map(App::start));
    consul.register("shop", &gone);
    consul.register("api", &one);
    let haproxy = balancer(version, &["shop", "api"]);
    let agent = Agent::setup(&haproxy).start("[backend.'*']\nsource.consul.service = '{backend}'");
    agent.until_phase("shop", [&gone], "serving");
    agent.until_phase("api", [&one], "serving");
    let [shop, api] = ["shop", "api"].map(|backend| Load::newcomers(haproxy.front(backend)));

    consul.deregister(&gone);
    agent.until_warning("shop", "Consul lists no service `shop`");
    consul.register("api", &two);
    agent.until_phase("api", [&two], "serving");
    assert_eq!(api.next(20).apps(), ["one", "two"]);
    consul.register("shop", &back);
    agent.until_phase("shop", [&gone], "draining");

    assert_eq!(shop.next(20).apps(), ["back"]);
    shop.stop().assert_clean();
    api.stop().assert_clean();
}

fn the_next_address_takes_over_and_a_restart_is_outlived(version: Version) {
    if !in_lab(&["consul"]) {
        return;
    }
    let (consul, [a, b, c], mut relay) = (Consul::start(), ["a", "b", "c"].map(App::start), relay(version.clone()));
    // An index that the restarted Consul will be far behind.
    (0..30).for_each(|_| drop(consul.put("kv/key", &json!(fastrand::u64(..)))));
    consul.register("web", &a);
    let haproxy = balancer(version, &["web"]);
    let urls = [free_address(), relay.front("consul"), ADDRESS].map(|address| format!("http://{address}"));
    let agent =
        Agent::setup(&haproxy).start(&format!("[backend.web]\nsource.consul = {{ service = 'web', urls = {urls:?} }}"));
    agent.until_phase("web", [&a], "serving");
    let load = Load::newcomers(haproxy.front("web"));

    relay.stop();
    consul.register("web", &b);
    agent.until_phase("web", [&b], "serving");
    drop(consul);
    agent.until_error("web", "cannot reach http://127.0.0.1:8500: Connection refused");
    assert_eq!(load.next(20).apps(), ["a", "b"]);
    let consul = Consul::start();
    consul.register("web", &c);

    // A blocking query on the old index would hide this for its whole 30 s.
    until_within(PATIENCE * 2 / 3, "c serves", || (agent.status().phase("web", &c) == "serving").then_some(()));
    load.stop().assert_clean();
}

fn a_misspelt_name_is_named(version: Version) {
    if !in_lab(&["consul"]) {
        return;
    }
    let (consul, app) = (Consul::start(), App::start("a"));
    consul.register_with("web", &app, json!({ "Tags": ["live"] }));
    let haproxy = balancer(version, &["service", "tag", "datacenter"]);
    let agent = Agent::setup(&haproxy).start(
        "[backend]
        service.source.consul = { service = 'wbe' }
        tag.source.consul = { service = 'web', tag = 'life' }
        datacenter.source.consul = { service = 'web', datacenter = 'cd1' }",
    );

    agent.until_logged(&["no service `wbe` (did you mean `web`?)"]);
    agent.until_logged(&["the tag `life`; they have [live]"]);
    agent.until_logged(&["No path to datacenter"]);
    agent.cli(&["check"]).exited(1).saying("did you mean `web`?").saying("they have [live]").saying("No path to");
}
