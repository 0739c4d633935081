//! Servers whose address is not a plain IP and port.

use std::net::SocketAddr;

use drainward_rig::*;

use crate::lab::*;

each_haproxy!(
    a_server_with_no_port,
    a_server_with_a_positive_offset,
    a_server_with_a_negative_offset,
    a_source_lists_a_server_with_no_port_by_its_ip,
    a_relative_port_in_another_backend_is_no_yes,
    servers_on_unix_and_abstract_sockets,
    a_source_leaves_a_unix_socket_alone,
    a_server_that_connects_anywhere_is_never_overlooked,
    a_dispatch_address_is_no_yes,
    a_yes_warns_of_option_persist,
    slots_with_no_port_work_and_are_loud,
    a_slot_that_is_parked_at_port_0_is_used,
);
// From 3.3 HAProxy refuses such a config.
each_haproxy!(@on servers_of_one_name_are_left_alone: v2_2 2 2, v2_6 2 6, v3_0 3 0, v3_2 3 2);
each_haproxy!(since 2.6: no_server_is_added_under_an_external_check);
each_haproxy!(since 3.4: an_id_above_31_bits_is_read);
newest_haproxy!(a_server_with_no_address_keeps_its_sessions_on_a_peer);

const QUICK: &str = "[backend.web]\nsession_idle = \"200ms\"\n";

/// Two apps on machines of their own, at the port of the frontend plus `offset`, as servers `a` and `b`.
fn behind_relative_ports(version: Version, offset: i32, lines: &str) -> (Haproxy, [App; 2]) {
    let mut haproxy = Haproxy::setup(version).state_file().backend("web", "").stopped();
    let port = (i32::from(haproxy.front("web").port()) + offset) as u16;
    let apps = ["a", "b"].map(|name| App::start_at(name, SocketAddr::new(App::stopped(name).address().ip(), port)));
    let written = if offset == 0 { String::new() } else { format!(":{offset:+}") };
    let line = |app: &App| format!("server {} {}{written} {CHECK} port {port}\n", app.name(), app.address().ip());
    haproxy.set_backend("web", &format!("{lines}{}", apps.each_ref().map(line).concat()));
    haproxy.start();
    (haproxy, apps)
}

fn until_proven(agent: &Agent, count: usize) {
    agent.until_status("the servers are proven", |status| status.backend("web")["proven"] == count);
}

fn a_server_with_no_port(version: Version) {
    cycle_a_server_with_a_relative_port(version, 0);
}

fn a_server_with_a_positive_offset(version: Version) {
    cycle_a_server_with_a_relative_port(version, 1000);
}

fn a_server_with_a_negative_offset(version: Version) {
    cycle_a_server_with_a_relative_port(version, -1000);
}

fn cycle_a_server_with_a_relative_port(version: Version, offset: i32) {
    let (mut haproxy, [a, _b]) = behind_relative_ports(version, offset, "");
    let agent = Agent::setup(&haproxy).start(QUICK);
    until_proven(&agent, 2);
    let load = Load::newcomers(haproxy.front("web"));
    let [ip, address] = [a.address().ip().to_string(), a.address().to_string()];
    for target in [&ip, &address] {
        agent.times_out_saying(&["wait", "--drained", target, "--timeout", "100ms"], "web/a is serving");
    }

    agent.cli(&["drain", &ip]).succeeded();
    agent.cli(&["wait", "--drained", &address, "--timeout", "20s"]).succeeded();
    a.stop();
    haproxy.reload();
    assert_eq!(load.next(20).apps(), ["b"]);
    a.listen();
    agent.cli(&["undrain", &address, "--wait"]).succeeded();

    assert_eq!(load.next(20).apps(), ["a", "b"]);
    load.stop().assert_clean();
}

fn a_relative_port_in_another_backend_is_no_yes(version: Version) {
    for offset in [0, 1000] {
        let (haproxy, [a, _b]) = behind_relative_ports(version.clone(), offset, "");
        let agent = Agent::setup(&haproxy).start("[backend.'other-*']");

        let answer = agent.cli(&["wait", "--drained", &a.address().to_string(), "--timeout", "20s"]);

        assert!(answer.exited(1).to_string().contains("web/a in HAProxy, but the agent does not manage"));
        Client::stuck_to(haproxy.front("web"), "a");
    }
}

fn a_source_lists_a_server_with_no_port_by_its_ip(version: Version) {
    let (haproxy, [a, b]) = behind_relative_ports(version, 0, "");
    let file = EndpointsFile::listing([ready(&a), ready(&b)]);
    let agent = Agent::setup(&haproxy).start(&format!("{QUICK}{}", file.source()));
    until_proven(&agent, 2);
    let load = Load::newcomers(haproxy.front("web"));
    assert_eq!(haproxy.servers("web").iter().map(Row::name).collect::<Vec<_>>(), ["a", "b"]);
    assert_eq!(load.next(20).apps(), ["a", "b"]);

    file.publish([terminating(&a), ready(&b)]);
    agent.cli(&["wait", "--drained", &a.address().to_string(), "--timeout", "20s"]).succeeded();
    a.stop();

    assert_eq!(load.next(20).apps(), ["b"]);
    load.stop().assert_clean();
}

fn a_server_with_no_address_keeps_its_sessions_on_a_peer(version: Version) {
    let [a, b] = ["a", "b"].map(App::start);
    let replicas = [(); 2].map(|()| through_sockets(&version, [&a, &b], CHECK).start());
    let setups = replicas.each_ref().map(Agent::setup);
    let peers = format!("peers = {:?}", setups.each_ref().map(|setup| setup.address().to_string()));
    let agents = setups.map(|setup| setup.agent_key(&peers).start("[backend.web]\nsession_idle = \"1s\""));
    agents.iter().for_each(|agent| until_proven(agent, 2));
    let mut client = Client::stuck_to(replicas[1].front("web"), "a");
    let clicking = Load::regulars([client.clone()], PAUSE);

    agents.iter().for_each(|agent| drop(agent.cli(&["drain", "web/a"]).succeeded()));
    agents[0].until_status("it waits for the peer", |status| {
        status.servers("web")[0]["reason"].as_str().is_some_and(|reason| reason.contains("on peer"))
    });

    assert_eq!(client.via(replicas[0].front("web")).get().served_by(), "a");
    clicking.stop().assert_clean();
    agents[0].cli(&["wait", "--drained", "web/a", "--timeout", "20s"]).succeeded();
}

/// The first app as a server on a Unix socket, and the second on an abstract one. HAProxy itself bridges to each.
fn through_sockets(version: &Version, apps: [&App; 2], options: &str) -> HaproxySetup {
    let mut setup = Haproxy::setup(version.clone()).state_file();
    let path = setup.dir().join("app.sock").display().to_string();
    let mut servers = String::from("cookie SRV insert indirect\n");
    for (app, socket) in apps.into_iter().zip([format!("unix@{path}"), format!("abns@{path}")]) {
        let name = app.name();
        setup = setup.sections(&format!("listen bridge-{name}\nbind {socket}\nserver app {}", app.address()));
        servers += &format!("server {name} {socket} cookie {name} {options}\n");
    }
    setup.backend("web", &servers)
}

fn servers_on_unix_and_abstract_sockets(version: Version) {
    let [a, b] = ["a", "b"].map(App::start);
    let haproxy = through_sockets(&version, [&a, &b], CHECK).start();
    let agent = Agent::setup(&haproxy).start(QUICK);
    until_proven(&agent, 2);
    let load = Load::newcomers(haproxy.front("web"));

    for app in [&a, &b] {
        let target = format!("web/{}", app.name());
        agent.cli(&["drain", &target, "--wait"]).succeeded();
        app.stop();
        agent.cli(&["undrain", &target]).succeeded();
        agent.times_out_saying(&["wait", "--up", &target, "--timeout", "500ms"], "joining");
        app.listen();
        agent.cli(&["wait", "--up", &target, "--timeout", "20s"]).succeeded();
    }

    assert_eq!(load.next(20).apps(), ["a", "b"]);
    load.stop().assert_clean();
}

fn a_source_leaves_a_unix_socket_alone(version: Version) {
    let [a, b, listed] = ["a", "b", "listed"].map(App::start);
    let mut haproxy = through_sockets(&version, [&a, &b], "").stopped();
    let path = haproxy.dir().join("app.sock");
    haproxy.set_backend("web", &format!("server a {}\n{}", path.display(), slots(2)));
    haproxy.start();
    let file = EndpointsFile::listing([ready(&listed)]);
    let agent = Agent::setup(&haproxy).start(&format!("{QUICK}{}", file.source()));
    agent.until_phase("web", [&listed], "serving");
    let load = Load::newcomers(haproxy.front("web"));
    holds_for(A_WHILE, "both answer", || load.next(10).apps() == ["a", "listed"]);

    agent.cli(&["drain", "web/a", "--wait"]).succeeded();
    assert_eq!(load.next(10).apps(), ["listed"]);
    agent.cli(&["undrain", "web/a"]).succeeded();
    until("it answers again", || load.next(10).by("a") > 0);

    let answer = agent.cli(&["wait", "--up", "web/a"]).exited(1).to_string();
    assert!(answer.contains("web/a has no check"), "{answer}");
    load.stop().assert_clean();
}

fn a_server_that_connects_anywhere_is_never_overlooked(version: Version) {
    let app = App::start("app");
    let (ip, port) = (app.address().ip().to_string(), app.address().port());
    let lines = format!("http-request set-dst str({ip})\nserver clear 0.0.0.0:{port}");
    let haproxy = Haproxy::setup(version).backend("web", &lines).start();
    let agent = Agent::setup(&haproxy).start(QUICK);
    until_proven(&agent, 1);
    assert_eq!(Client::new(haproxy.front("web")).get().served_by(), "app");

    let answer = agent.cli(&["wait", "--drained", &ip, "--timeout", "5s"]).exited(1).to_string();
    assert!(answer.contains("web/clear"), "{answer}");

    agent.cli(&["drain", "web/clear", "--force", "--wait"]).succeeded();
    agent.cli(&["wait", "--drained", &ip, "--timeout", "5s"]).succeeded();
    Client::new(haproxy.front("web")).get();
    assert_eq!(app.requests(), 1);
}

fn a_dispatch_address_is_no_yes(version: Version) {
    let app = App::start("app");
    let haproxy = Haproxy::setup(version).frontend_for("web");
    let defaults = "defaults\nmode http\ntimeout connect 1s\ntimeout client 1m\ntimeout server 1m";
    let haproxy = haproxy.sections(&format!("{defaults}\nbackend web\ndispatch {}", app.address())).start();
    let agent = Agent::setup(&haproxy).start(QUICK);

    let answer = agent.cli(&["wait", "--drained", &app.address().to_string(), "--timeout", "20s"]);

    assert!(answer.exited(1).to_string().contains("`dispatch` sends new clients"));
    assert_eq!(Client::new(haproxy.front("web")).get().served_by(), "app");
}

fn a_yes_warns_of_option_persist(version: Version) {
    let [old, other] = ["old", "other"].map(App::start);
    let plan = Plan::with_servers(version, &declared([&old, &other])).lines(STICKY).lines("option persist");
    let lab = plan.without_a_source([&old, &other]);
    let mut regular = lab.regular_of(&old);
    lab.agent.cli(&["drain", "old"]).succeeded();

    let answer = lab.agent.cli(&["wait", "--drained", "old", "--timeout", "20s"]);

    assert!(answer.succeeded().to_string().contains("`option persist`"));
    assert_eq!(regular.get().served_by(), "old", "the warning is not needed");
}

fn slots_with_no_port_work_and_are_loud(version: Version) {
    let app = App::start("app");
    let slots = "server-template s 2 slot.invalid disabled init-addr last,127.0.0.1";
    let mut lab = Plan::with_servers(version, slots).no_gap().serving([&app]);
    lab.assert_newcomers_reach([&app]);
    lab.agent.until_logged(&["web", "slot.invalid:80"]);

    lab.haproxy.reload();

    until("it is back", || lab.haproxy.server("web", &app).is_some_and(|row| row.takes_new_clients()));
    lab.assert_newcomers_reach([&app]);
}

/// 3.5 parks a slot so if a `default-server` line comes before it. Here a line of the state file does.
fn a_slot_that_is_parked_at_port_0_is_used(version: Version) {
    let app = App::start("app");
    let mut lab = Plan::with_servers(version, &slots(1)).no_gap().before_the_agent();
    let parked = "1\n3 web 1 s1 127.0.0.1 0 5 1 1 0 1 0 0 14 0 0 0 slot.invalid 0 -\n";
    replace_file(&lab.haproxy.state_file().unwrap(), parked);
    lab.haproxy.restart();
    assert_eq!(lab.haproxy.servers("web")[0].get("addr"), "127.0.0.1:0");

    lab.publish([ready(&app)]);
    lab.agent.start();
    lab.until([&app], "serving");
    let load = lab.newcomers();
    lab.haproxy.reload();

    assert_eq!(load.next(10).apps(), ["app"]);
    load.stop().assert_clean();
    assert_eq!(lab.agent.status().backend("web")["warnings"].to_string(), "[]");
}

fn servers_of_one_name_are_left_alone(version: Version) {
    let [first, second, other] = ["first", "second", "other"].map(App::start);
    let twins = format!("server x {} {CHECK} id 11\nserver x {} {CHECK} id 12\n", first.address(), second.address());
    let lab = Plan::with_servers(version, &(twins + &declared([&other]))).without_a_source([&other]);

    let refusal = lab.agent.cli(&["drain", &second.address().to_string()]).exited(1).to_string();

    assert!(refusal.contains("several servers"), "{refusal}");
    lab.agent.until_logged(&["several servers are called x"]);
    lab.assert_newcomers_reach([&first, &second, &other]);
}

fn no_server_is_added_under_an_external_check(version: Version) {
    let [old, new] = ["old", "new"].map(App::start);
    let servers = format!("option external-check\nexternal-check command /bin/true\n{}", declared([&old]));
    let plan = Plan::with_servers(version, &servers).haproxy(|it| it.global("external-check\ninsecure-fork-wanted"));
    let lab = plan.serving([&old]);

    lab.publish([terminating(&old), ready(&new)]);

    lab.agent.until_logged(&["web", "external-check", "slots"]);
    lab.settle([&old], "held");
    lab.assert_newcomers_reach([&old]);
}

fn an_id_above_31_bits_is_read(version: Version) {
    let [high, other] = ["high", "other"].map(App::start);
    let servers = format!("server high {} {CHECK} id 4000000000\n{}", high.address(), declared([&other]));
    let lab = Plan::with_servers(version, &servers).without_a_source([&high, &other]);

    lab.agent.cli(&["drain", "high", "--wait"]).succeeded();

    lab.assert_newcomers_reach([&other]);
}
