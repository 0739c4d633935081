//! What `init` prints is a config that works.

use std::fs;

use drainward_rig::*;

use crate::support::*;

each_haproxy!(its_config_drains_a_declared_server_and_fills_slots);
newest_haproxy!(it_names_the_lines_to_change, it_finds_the_socket_in_haproxy_cfg);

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
        .saying("no health check on a, b")
        .saying("option redispatch 1")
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
