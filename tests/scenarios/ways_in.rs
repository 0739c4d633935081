//! How servers get into HAProxy, and the kinds of backend that they get into.

use std::collections::BTreeSet;

use drainward_rig::*;

use crate::lab::*;

each_way!(a_tcp_backend_drains_its_connections, servers_on_ipv6, the_weights_of_the_source_set_the_shares);
each_haproxy!(
    two_hundred_replacements_through_eight_slots,
    a_shortage_of_slots_is_reported_and_a_drained_server_makes_room,
    declared_servers_are_managed_and_none_is_added_or_deleted,
    auto_takes_what_each_backend_offers,
);
each_haproxy!(since 2.6: an_added_server_gets_its_options_and_the_weight_of_its_neighbours, no_plain_server_joins_tls_ones);
newest_haproxy!(a_glob_manages_backends_while_haproxy_has_them, a_declared_server_can_make_way_for_a_slot);

fn a_tcp_backend_drains_its_connections(plan: Plan) {
    let (old, new) = (App::start("old"), App::stopped("new"));
    let lab = plan.lines("mode tcp").serving([&old]);
    let client = Client::raw_tcp(lab.front());
    let mut connection = client.open_tcp().unwrap();
    assert_eq!(connection.ping().unwrap(), "old");
    let load = Load::newcomers_like(&client, "", 100);

    lab.publish([terminating(&old), ready(&new)]);
    lab.until([&old], "held");
    new.listen();
    lab.settle([&old], "draining");
    assert_eq!(load.next(20).apps(), ["new"]);
    assert_eq!(connection.ping().unwrap(), "old");

    drop(connection);
    lab.until([&old], "retired");
    load.stop().assert_clean();
}

fn servers_on_ipv6(plan: Plan) {
    if std::net::TcpListener::bind("[::1]:0").is_err() {
        return skip("this machine has no IPv6 loopback", "sysctl net.ipv6.conf.lo.disable_ipv6=0");
    }
    let (old, new, four) = (App::start_ipv6("old"), App::start_ipv6("new"), App::start("four"));
    let mut lab = plan.sticky().no_gap().key("session_idle", "1500ms").serving([&old]);
    let (regulars, newcomers) = (lab.regulars_of([&old]), lab.newcomers());

    lab.publish([terminating(&old), ready(&new)]);
    lab.settle([&old], "draining");
    lab.haproxy.reload();
    lab.assert_newcomers_reach([&new]);
    regulars.next(3);
    regulars.stop().assert_clean();
    lab.agent.cli(&["wait", "--drained", &old.address().to_string()]).succeeded();

    lab.publish([ready(&new)]);
    lab.until([&old], "removed");
    lab.publish([ready(&new), ready(&four)]);
    lab.until([&four], "serving");
    lab.assert_newcomers_reach([&new, &four]);
    newcomers.stop().assert_clean();
}

fn the_weights_of_the_source_set_the_shares(plan: Plan) {
    let [light, heavy] = ["light", "heavy"].map(App::start);
    let lab = plan.serving([&light, &heavy]);

    lab.publish([ready(&light).with("weight", 10), ready(&heavy).with("weight", 30)]);
    until("the weights are set", || (lab.row(&light).weight(), lab.row(&heavy).weight()) == (10, 30));

    let to_heavy = (0..200).filter(|_| Client::new(lab.front()).get().served_by() == "heavy").count();
    assert!((135..=165).contains(&to_heavy), "{to_heavy} of 200");
}

fn two_hundred_replacements_through_eight_slots(version: Version) {
    let mut current = started::<4>("first");
    let lab = Plan::slots(version).sticky().key("session_idle", "20ms").key("remove_after", "1s").serving(&current);
    let load = Load::newcomers_like(&Client::new(lab.front()), "/", 50);
    let mut left_behind = Vec::new();

    for round in 0..50 {
        left_behind.extend(current.iter().map(|app| lab.regular_of(app)));
        let next = started::<4>(&format!("round{round}-"));
        lab.publish(next.iter().map(ready));
        lab.until(&next, "serving");
        lab.agent.until_status("the last round has left", |status| {
            current.iter().all(|app| ["retired", "removed"].contains(&status.phase("web", app)))
        });
        current = next;
    }

    let cookies: BTreeSet<_> = left_behind.iter().map(Client::cookies).collect();
    assert_eq!(cookies.len(), 200, "two servers had the same cookie");
    for mut client in left_behind {
        let stale = client.cookies().clone();
        client.get().served_by();
        assert_ne!(client.cookies(), &stale, "HAProxy honoured the cookie of a server that has gone");
    }
    until("four slots are free again", || lab.settings().len() == 4);
    load.stop().assert_clean();
    lab.assert_never_reloaded();
}

fn a_shortage_of_slots_is_reported_and_a_drained_server_makes_room(version: Version) {
    let [a, b, c] = ["a", "b", "c"].map(App::start);
    let lab = Plan::with_servers(version, &slots(2)).key("remove_after", "1h").serving([&a, &b]);
    let load = lab.newcomers();

    lab.publish([&a, &b, &c].map(ready));
    lab.until([&c], "joining");
    let status = lab.agent.status();
    assert!(status.server("web", &c)["name"].is_null() && status.reason("web", &c).contains("slot"));
    lab.agent.until_logged(&["WARN", "web", "slot"]);

    lab.publish([terminating(&a), ready(&b), ready(&c)]);
    lab.until([&c], "serving");
    lab.assert_newcomers_reach([&b, &c]);
    load.stop().assert_clean();
}

fn declared_servers_are_managed_and_none_is_added_or_deleted(version: Version) {
    let (old, new, stranger) = (App::start("old"), App::stopped("new"), App::start("stranger"));
    let servers = format!("{}server new {} {CHECK} weight 7\n", declared([&old]), new.address());
    let lab = Plan::with_servers(version, &servers).key("servers", "declared").key("dead_after", "1s").serving([&old]);
    lab.until([&new], "retired");
    let load = lab.newcomers();

    lab.publish([ready(&new), ready(&stranger)]);
    lab.until([&new], "joining");
    lab.settle([&old], "held");
    lab.publish([ready(&new)]);
    new.listen();

    lab.settle([&old], "retired");
    assert_eq!((lab.settings().len(), lab.row(&new).weight(), stranger.checks()), (2, 7, 0));
    lab.assert_newcomers_reach([&new]);
    load.stop().assert_clean();
}

fn auto_takes_what_each_backend_offers(version: Version) {
    let app = App::start("app");
    let can_add = version.at_least(2, 6);
    let setup = Haproxy::setup(version).backend("roomy", &slots(2)).backend("bare", "");
    let haproxy = setup.backend("fixed", &declared([&app])).start();
    let file = EndpointsFile::listing([ready(&app)]);
    let agent =
        Agent::setup(&haproxy).start(&format!("[backend.roomy]\n{0}[backend.bare]\n{0}[backend.fixed]", file.source()));

    for (backend, mode) in
        [("roomy", "slots"), ("fixed", "declared")].into_iter().chain(can_add.then_some(("bare", "dynamic")))
    {
        agent.until_phase(backend, [&app], "serving");
        assert_eq!(agent.status().backend(backend)["mode"], mode);
        assert_eq!(Client::new(haproxy.front(backend)).get().served_by(), "app");
    }
    if !can_add {
        agent.until_logged(&["bare", "server-template"]);
    }
}

fn an_added_server_gets_its_options_and_the_weight_of_its_neighbours(version: Version) {
    let [fixed, added] = ["fixed", "added"].map(App::start);
    let lab = Plan::dynamic(version)
        .lines(&format!("default-server weight 20\n{}", declared([&fixed])))
        .key("server_options", &format!("{CHECK} maxconn 17"))
        .serving([&fixed, &added]);

    let row = lab.row(&added);
    assert_eq!((row.weight(), row.number("slim"), row.get("check_rise")), (20, 17, "2"));
    added.set_healthy(false);
    until("its check takes it DOWN", || lab.row(&added).status().starts_with("DOWN"));
    lab.assert_newcomers_reach([&fixed]);
}

fn no_plain_server_joins_tls_ones(version: Version) {
    let (secure, plain) = (App::stopped("secure"), App::start("plain"));
    let mut lab =
        Plan::dynamic(version).lines(&format!("server secure {} ssl verify none", secure.address())).before_the_agent();
    lab.publish([ready(&secure), ready(&plain)]);
    lab.agent.start();

    lab.agent.until_logged(&["web", "ssl", "server_options"]);
    holds_for(A_WHILE, "the plain server stays out", || lab.haproxy.server("web", &plain).is_none());
}

fn a_glob_manages_backends_while_haproxy_has_them(version: Version) {
    let apps = ["shop-a", "shop-b", "other"].map(App::start);
    let mut haproxy = Haproxy::setup(version).backend("shop-a", &slots(2)).backend("other", &slots(2)).start();
    let mut agent = Agent::setup(&haproxy).stopped("[backend.\"shop-*\"]\nsource.file.path = \"{backend}.yaml\"");
    for app in &apps {
        replace_file(&agent.dir().join(format!("{}.yaml", app.name())), Endpoint::document([ready(app)]));
    }
    agent.start();
    agent.until_phase("shop-a", &apps[..1], "serving");

    haproxy.set_backend("shop-b", &slots(2));
    haproxy.remove_backend("shop-a");
    haproxy.reload();

    agent.until_phase("shop-b", &apps[1..2], "serving");
    assert_eq!(Client::new(haproxy.front("shop-b")).get().served_by(), "shop-b");
    agent.until_status("shop-a is let go", |status| status.backend("shop-a").is_null());
    assert!(haproxy.servers("other").is_empty());
}

fn a_declared_server_can_make_way_for_a_slot(version: Version) {
    let [fixed, new] = ["fixed", "new"].map(App::start);
    let lab = Plan::slots(version).lines(&declared([&fixed])).serving([&fixed]);
    assert_eq!(lab.settings().len(), 1);
    let load = lab.newcomers();

    lab.publish([ready(&new)]);

    lab.settle([&fixed], "retired");
    assert_eq!(lab.row(&fixed).name(), "fixed");
    load.stop().assert_clean();
}
