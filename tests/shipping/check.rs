//! `check` on whole set-ups: sockets, sources, peers, files, and the examples.

use std::fs;
use std::time::{Duration, SystemTime};

use drainward_rig::*;

use crate::support::*;

each_haproxy!(the_examples_pass_clean);
newest_haproxy!(
    it_changes_nothing,
    a_low_level_names_the_sockets_line,
    a_failing_source_is_an_error_and_an_empty_one_a_warning,
    names_that_match_nothing,
    the_master_socket_and_peers_are_asked,
    a_reload_has_to_find_the_state_file,
    a_reload_has_to_find_the_backend_file,
    it_says_what_it_could_not_see,
    from_another_container_it_asks_for_more,
    it_reads_the_haproxy_cfg_that_the_config_names,
    a_damaged_state_is_a_warning,
    a_shared_table_is_sound_by_address,
);

fn sound(version: Version) -> HaproxySetup {
    Haproxy::setup(version).state_file().backend("web", &format!("{REDISPATCH}{}", slots(4)))
}

fn one_endpoint() -> (EndpointsFile, String) {
    let file = EndpointsFile::listing([Endpoint::at(free_address(), "ready")]);
    let table = format!("[backend.web]\n{}", file.source());
    (file, table)
}

fn the_examples_pass_clean(version: Version) {
    for name in ["slots", "tcp", "declared", "dynamic"] {
        if name == "dynamic" && !version.at_least(2, 6) {
            continue;
        }
        let mut setup = Haproxy::setup(version.clone()).master_worker();
        let dir = setup.dir().display().to_string();
        let local = |file: &str| {
            let mut text = read(format!("haproxy/{file}")).replace("bind :8080", &format!("bind {}", free_address()));
            for remote in ["127.0.0.1:10000", "10.0.0.1:8080", "10.0.0.2:8080"] {
                text = text.replace(remote, &free_address().to_string());
            }
            let folders = ["/run/haproxy", "/var/lib/drainward"];
            folders.iter().fold(text, |text, folder| text.replace(folder, &dir))
        };
        if name == "dynamic" {
            let backend_file = setup.dir().join("web.cfg");
            fs::write(&backend_file, local("dynamic-web.cfg")).unwrap();
            setup = setup.extra_file(&backend_file);
        }
        let haproxy = setup.whole_config(&local(&format!("{name}.cfg"))).start();
        let agent = Agent::setup(&haproxy).stopped("");
        fs::write(agent.config_path(), local(&format!("{name}.toml")) + "[agent]\nstate_dir = 'state'").unwrap();
        fs::write(agent.dir().join("web.yaml"), local("web.yaml")).unwrap();

        agent.cli(&["check"]).succeeded().saying("Nothing to fix.");
    }
}

fn it_changes_nothing(version: Version) {
    let (haproxy, (_file, table)) = (sound(version).start(), one_endpoint());
    let agent = Agent::setup(&haproxy).stopped(&table);

    Findings::of(&agent, &[]).are(&[]);

    assert!(haproxy.servers("web").is_empty() && !agent.state_dir().exists());
    assert_eq!(fs::read_to_string(haproxy.state_file().unwrap()).unwrap(), "1\n");
}

fn a_low_level_names_the_sockets_line(version: Version) {
    let haproxy = sound(version).level("operator").start();
    let agent = Agent::setup(&haproxy).stopped("[backend.web]");

    Findings::of(&agent, &["--haproxy-config", haproxy.config_path().to_str().unwrap()])
        .are(&["error socket", "unseen socket"])
        .with("/fix", "add `level admin`")
        .with("/at/text", "level operator");

    agent.write_config(&format!("[backend.'*']\nsource.marathon.urls = ['http://{}']", free_address()));
    agent.cli(&["check"]).exited(1).saying("HAPROXY_HEAD");
}

fn a_failing_source_is_an_error_and_an_empty_one_a_warning(version: Version) {
    let (haproxy, file) = (sound(version).start(), EndpointsFile::missing());
    let agent = Agent::setup(&haproxy).stopped(&format!("[backend.web]\n{}", file.source()));
    Findings::of(&agent, &[]).are(&["error source"]).with("/message", "endpoints.yaml");

    file.publish([]);
    Findings::of(&agent, &[]).are(&["warning empty"]);
}

fn names_that_match_nothing(version: Version) {
    let haproxy = sound(version).start();
    let agent = Agent::setup(&haproxy).stopped("[backend.wbe]\n[backend.'shop-*']");

    Findings::of(&agent, &[]).are(&["warning backend", "error backend"]).with("/message", "shop-*");

    agent.write_config("[backend.web]\ndrain_timeuot = '1s'");
    assert_eq!(agent.cli(&["check", "--json"]).exited(2).json()["findings"][0]["code"], "config");
}

fn the_master_socket_and_peers_are_asked(version: Version) {
    let (haproxy, (_file, table)) = (sound(version).start(), one_endpoint());
    let mut peer = Agent::setup(&haproxy).stopped(&table);
    let peers = format!("peers = ['{}']", peer.address());
    let agent = Agent::setup(&haproxy).haproxy_key("master_socket = 'absent.sock'").agent_key(&peers).stopped(&table);
    Findings::of(&agent, &[]).are(&["error master-socket", "error peer", "warning peer-proof"]);

    peer.start();
    peer.until_status("the peer has filled its slot", |status| status.count("web", "joining") == 1);
    Findings::of(&agent, &[]).are(&["error master-socket", "warning peer-proof"]);
    Findings::of(&agent, &["--listen", "off"]).are(&["error master-socket", "error listen", "warning peer-proof"]);
}

fn a_reload_has_to_find_the_state_file(version: Version) {
    let (haproxy, (_file, table)) = (sound(version.clone()).start(), one_endpoint());
    let with_key = |haproxy: &Haproxy, key: &str| {
        Findings::of(&AgentSetup::for_socket(haproxy.socket()).haproxy_key(key).stopped(&table), &[])
    };
    with_key(&haproxy, "").are(&["warning reload-gap"]).with("/fix", haproxy.state_file().unwrap().to_str().unwrap());
    with_key(&haproxy, "server_state_file = 'other'").are(&["error state-file"]).with("/at/text", "server-state-file");
    with_key(&haproxy, "server_state_file = 'no/folder'").are(&["error folder", "error state-file"]);

    let link = haproxy.dir().join("link");
    std::os::unix::fs::symlink(haproxy.dir(), &link).unwrap();
    with_key(&haproxy, &format!("server_state_file = {:?}", link.join("servers.state"))).are(&[]);

    let for_each = |haproxy: &Haproxy, name: &str| format!("server_state_file = {:?}", haproxy.dir().join(name));
    with_key(&haproxy, &for_each(&haproxy, "{backend}")).are(&["error state-file"]).with("/fix", "from-file local");
    let own = sound(version.clone()).state_file_for_each_backend().start();
    with_key(&own, &for_each(&own, "{backend}")).are(&[]);
    with_key(&own, &for_each(&own, "{backend}.state")).are(&["error state-file"]).with("/fix", "/web.state");

    let stateless = Haproxy::setup(version).backend("web", &format!("{REDISPATCH}{}", slots(4))).start();
    with_key(&stateless, "server_state_file = 'kept'")
        .are(&["error state-file"])
        .with("/fix", "add `server-state-file");
}

fn a_reload_has_to_find_the_backend_file(version: Version) {
    let (haproxy, (_file, table)) = (Haproxy::setup(version).backend("web", REDISPATCH).start(), one_endpoint());
    let agent = Agent::setup(&haproxy).stopped(&table);
    Findings::of(&agent, &[]).are(&["warning reload-gap"]).with("/fix", "backend_file");

    agent.write_config(&format!("{table}backend_file = {{ template = 'in.cfg', path = 'out.cfg' }}"));
    Findings::of(&agent, &[]).are(&["error backend-file"]).with("/fix", "out.cfg`");
}

fn it_says_what_it_could_not_see(version: Version) {
    let (haproxy, (_file, table)) = (sound(version).start(), one_endpoint());
    let agent = Agent::setup(&haproxy).stopped(&table);
    let folder = agent.dir().join("conf.d");
    fs::create_dir(&folder).unwrap();
    fs::write(folder.join("other.cfg"), "global\n.if feature(QUIC)\n.endif\n").unwrap();
    let other = fs::File::open(folder.join("other.cfg")).unwrap();
    other.set_modified(SystemTime::now() - Duration::from_secs(3600)).unwrap();

    Findings::of(&agent, &["--haproxy-config", folder.to_str().unwrap()])
        .are(&["unseen haproxy-config", "unseen haproxy-config"])
        .with("/at/text", ".if");
    agent.cli(&["check", "--haproxy-config", "absent.cfg"]).exited(2).saying("cannot read absent.cfg");

    until("an edit is newer than HAProxy", || {
        replace_file(&haproxy.config_path(), fs::read(haproxy.config_path()).unwrap());
        agent.cli(&["check"]).succeeded().stdout.contains("HAProxy may run an older config")
    });
}

fn from_another_container_it_asks_for_more(version: Version) {
    let Some(bwrap) = require_tool("bwrap", "apt-get install bubblewrap") else { return };
    let (haproxy, (_file, table)) = (sound(version).start(), one_endpoint());
    let agent = AgentSetup::for_socket(haproxy.socket()).haproxy_key("server_state_file = 'mounted'").stopped(&table);
    let check = |flags: &[&str]| {
        let mut command = std::process::Command::new(&bwrap);
        command.args(["--dev-bind", "/", "/", "--unshare-pid", "--proc", "/proc"]).arg(drainward().get_program());
        Findings::in_output(run(command.args(["check", "--json", "--config"]).arg(agent.config_path()).args(flags)))
    };

    check(&[]).are(&["warning master-socket", "unseen haproxy-config"]);
    check(&["--haproxy-config", haproxy.config_path().to_str().unwrap()])
        .are(&["warning master-socket", "unseen state-file"]);
}

fn it_reads_the_haproxy_cfg_that_the_config_names(version: Version) {
    let (haproxy, (_file, table)) = (sound(version).start(), one_endpoint());
    let agent = Agent::setup(&haproxy).haproxy_key("config = ['copy.cfg']").stopped(&table);
    agent.cli(&["check"]).exited(2).saying("`config` under [haproxy]").saying("copy.cfg");

    let copy = agent.dir().join("copy.cfg");
    fs::write(&copy, fs::read_to_string(haproxy.config_path()).unwrap() + "option persist\n").unwrap();
    fs::File::open(&copy).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
    Findings::of(&agent, &[]).are(&["error persist"]).with("/at/file", "copy.cfg");
    Findings::of(&agent, &["--haproxy-config", haproxy.config_path().to_str().unwrap()]).are(&[]);
}

fn a_damaged_state_is_a_warning(version: Version) {
    let (haproxy, (_file, table)) = (sound(version).start(), one_endpoint());
    let agent = Agent::setup(&haproxy).stopped(&table);
    fs::create_dir(agent.state_dir()).unwrap();
    fs::write(agent.state_dir().join("state.jsonl"), "{ cut").unwrap();

    Findings::of(&agent, &[]).are(&["warning saved-state"]);
}

fn a_shared_table_is_sound_by_address(version: Version) {
    let lines = format!("{REDISPATCH}stick-table type ip size 9 peers two srvkey addr\nstick on src\n{}", slots(4));
    let peers = format!("peers two\npeer here {}\npeer other {}", free_address(), free_address());
    let haproxy = sound(version).global("localpeer here").backend("web", &lines).sections(&peers).start();
    let (_file, table) = one_endpoint();

    Findings::of(&Agent::setup(&haproxy).stopped(&table), &[]).are(&[]);
}

#[test]
fn haproxy_2_2_can_have_several_processes_and_cannot_add_servers() {
    let Some(version) = Version::require(2, 2).filter(|version| !version.at_least(2, 5)) else { return };
    let setup = Haproxy::setup(version).master_worker();
    let config = format!(
        "global\nnbproc 2\nstats socket {}/admin.sock level admin process 1\ndefaults\n{REDISPATCH}\
         listen web\nbind {}\n",
        setup.dir().display(),
        free_address()
    );
    let (haproxy, (_file, table)) = (setup.whole_config(&config).start(), one_endpoint());

    Findings::of(&AgentSetup::for_socket(haproxy.socket()).stopped(&table), &[])
        .are(&["error nbproc", "error no-slots", "warning reload-gap"])
        .with("/at/text", "nbproc 2");
}
