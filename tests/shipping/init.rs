//! What `init` prints is a config that works.

use std::fs;

use drainward_rig::*;

use crate::support::*;

each_haproxy!(its_config_drains_a_declared_server_and_fills_slots);
newest_haproxy!(
    it_names_the_lines_to_change,
    it_finds_the_socket_in_haproxy_cfg,
    it_tells_each_kind_and_offers_the_peers
);

fn init(haproxy: &Haproxy, flags: &[&str]) -> Finished {
    run(drainward().arg("init").arg("--socket").arg(haproxy.socket()).args(flags))
}

fn its_config_drains_a_declared_server_and_fills_slots(version: Version) {
    let apps = ["a", "b", "c"].map(App::start);
    let haproxy = (Haproxy::setup(version).state_file())
        .backend("shop.v1", &format!("{REDISPATCH}{}", declared(&apps[..2])))
        .backend("web", &format!("{REDISPATCH}{STICKY}{}", slots(4)))
        .backend("stats", "stats enable")
        .start();

    let config = init(&haproxy, &[]).succeeded().saying("haproxy.cfg needs no change").stdout;

    assert!(!config.contains("backend.stats"), "{config}");
    let mut agent = Agent::setup(&haproxy).stopped("");
    let own = format!("[agent]\nstate_dir = 'state'\nlisten = '{}'", agent.address());
    fs::write(agent.config_path(), config + &own).unwrap();
    fs::write(agent.dir().join("web.yaml"), Endpoint::document([ready(&apps[2])])).unwrap();
    Findings::of(&agent, &[]).are(&[]);
    agent.start();
    agent.until_phase("web", [&apps[2]], "serving");
    assert_eq!(Client::new(haproxy.front("web")).get().served_by(), "c");

    let load = Load::newcomers(haproxy.front("shop.v1"));
    agent.cli(&["drain", "shop.v1/a", "--wait"]).succeeded();
    assert_eq!(load.next(20).apps(), ["b"]);
    load.stop().assert_clean();
}

fn it_names_the_lines_to_change(version: Version) {
    let servers = "server a 127.0.0.1:1 ssl verify none weight 5\nserver b 127.0.0.1:2";
    let haproxy = Haproxy::setup(version).backend("web", servers).backend("api", servers).start();

    let config = init(&haproxy, &[])
        .succeeded()
        .saying("server-template s 64 slot.invalid:80 ssl verify none check inter 1s")
        .saying("Its servers differ in `ssl`, `verify`.")
        .saying("Its servers differ in `weight`")
        .saying("api, web: no health check")
        .stdout;

    assert_eq!(config.matches("add `server-state-file ").count(), 1, "{config}");
    assert!(!init(&haproxy, &["--backend", "w*"]).succeeded().stdout.contains("api"));
    assert_eq!(init(&haproxy, &["--backend", "absent"]).exited(1).saying("no backend").stdout, "");
}

fn it_finds_the_socket_in_haproxy_cfg(version: Version) {
    let haproxy = Haproxy::setup(version).backend("web", &slots(4)).start();

    run(drainward().args(["init", "--haproxy-config"]).arg(haproxy.config_path()))
        .succeeded()
        .saying(&format!("socket = {:?}", haproxy.socket()));
}

fn it_tells_each_kind_and_offers_the_peers(version: Version) {
    /// The lines of a backend, its kind, and all the keys of its table.
    const KINDS: &[(&str, &str, &[&str])] = &[
        ("TWO", "stateless", &["session_idle = \"1s\""]),
        ("cookie S insert\nTWO", "sticky", &["session_idle = \"30m\""]),
        ("stick-table type ip size 9 expire 2h peers two\nstick on src\nTWO", "sticky", &["session_idle = \"2h\""]),
        ("balance uri\nTWO", "balanced by a hash", &["session_idle = \"1s\""]),
        ("ONE", "a lone server", &["session_idle = \"1s\""]),
        ("TWO backup", "a primary with backups", &["count_backups = true", "session_idle = \"1s\""]),
        ("option httpchk GET /replica\nTWO", "by role", &["check_means = \"role\"", "session_idle = \"1s\""]),
        (
            "server-template w 4 w.invalid:80 check resolvers dns init-addr last,none",
            "filled by DNS",
            &["session_idle = \"1s\""],
        ),
        ("TWO\nserver c 127.0.0.1:3 check disabled", "stateless", &["ignore = [\"c\"]", "session_idle = \"1s\""]),
        ("option persist\nTWO", "left alone", &["ignore = [\"*\"]"]),
        ("server anywhere 0.0.0.0:0", "left alone", &["ignore = [\"*\"]"]),
    ];
    let [dns, here, there] = [(); 3].map(|()| free_address());
    let sections = format!("resolvers dns\nnameserver local {dns}\npeers two\npeer lb1 {here}\npeer lb2 {there}");
    let mut setup = Haproxy::setup(version).state_file().global("localpeer lb1").sections(&sections);
    for (index, (lines, ..)) in KINDS.iter().enumerate() {
        let lines =
            lines.replace("TWO", "ONE\nserver b 127.0.0.1:2 check").replace("ONE", "server a 127.0.0.1:1 check");
        setup = setup.backend(&format!("case{index}"), &lines);
    }
    let haproxy = setup.start();
    let agent = Agent::setup(&haproxy).stopped("");

    let config = init(&haproxy, &["--state-dir", agent.state_dir().to_str().unwrap()]).succeeded().stdout;

    for (index, (lines, kind, keys)) in KINDS.iter().enumerate() {
        let table = config.split_once(&format!("[backend.case{index}]\n")).unwrap().1.split("\n\n").next().unwrap();
        let written: Vec<&str> = table.lines().filter_map(|line| line.split('#').next()).map(str::trim).collect();
        assert!(table.starts_with(&format!("# Kind: {kind}")), "{lines}\n{table}");
        assert_eq!(written.into_iter().filter(|key| !key.is_empty()).collect::<Vec<_>>(), *keys, "{lines}");
    }
    assert!(config.contains(&format!("state_dir = {:?}", agent.state_dir())), "{config}");
    fs::write(agent.config_path(), &config).unwrap();
    Findings::of(&agent, &[]).are(&["warning hash-affinity", "warning floor"]);
    assert!(config.contains("# peers = [\"lb1:9180\", \"lb2:9180\"]"), "{config}");
}
