//! The files in `haproxy/` work as they are, once their paths and addresses are a test's.

use std::fs;
use std::net::SocketAddr;
use std::path::Path;

use drainward_rig::*;

use crate::lab::*;

each_haproxy!(the_slots_example, the_tcp_example, the_declared_example);
each_haproxy!(since 2.6: the_dynamic_example);

struct Example {
    agent: Agent,
    haproxy: Haproxy,
    apps: [App; 2],
    front: SocketAddr,
}

impl Example {
    fn start(name: &str, version: Version) -> Self {
        let (apps, front) = (started::<2>("app"), free_address());
        let mut setup = Haproxy::setup(version).master_worker();
        let dir = setup.dir().display().to_string();
        let read = |file: &str| {
            let text = fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("haproxy").join(file)).unwrap();
            text.replace("/run/haproxy", &dir)
                .replace("/var/lib/drainward", &dir)
                .replace("bind :8080", &format!("bind {front}"))
                .replace("127.0.0.1:10000", &free_address().to_string())
                .replace("10.0.0.1:8080", &apps[0].address().to_string())
                .replace("10.0.0.2:8080", &apps[1].address().to_string())
        };
        if name == "dynamic" {
            let backend_file = setup.dir().join("web.cfg");
            fs::write(&backend_file, read("dynamic-web.cfg")).unwrap();
            setup = setup.extra_file(&backend_file);
        }
        let haproxy = setup.whole_config(&read(&format!("{name}.cfg"))).start();

        let mut agent = Agent::setup(&haproxy).stopped("");
        let own_paths = format!("[agent]\nstate_dir = \"state\"\nlisten = \"{}\"", agent.address());
        fs::write(agent.config_path(), read(&format!("{name}.toml")) + &own_paths).unwrap();
        ["web.yaml", "dynamic-web.cfg"].iter().for_each(|file| fs::write(agent.dir().join(file), read(file)).unwrap());
        agent.start();
        agent.until_phase("web", &apps, "serving");
        assert!(!agent.log().contains("WARN") && !agent.log().contains("ERROR"));
        Self { agent, haproxy, apps, front }
    }

    fn drain_app1(&self) {
        let list = Endpoint::document(replacing(&self.apps[..1], &self.apps[1..]));
        replace_file(&self.agent.dir().join("web.yaml"), list);
        self.agent.until_phase("web", &self.apps[..1], "draining");
    }

    fn keeps_a_session_through_a_drain_and_a_reload(mut self) {
        let regular = Load::regulars([Client::stuck_to(self.front, "app1")], PAUSE);
        self.drain_app1();
        let newcomers = Load::newcomers(self.front);

        self.haproxy.reload();

        regular.next(5);
        regular.stop().assert_clean();
        assert_eq!(newcomers.stop().assert_clean().apps(), ["app2"]);
    }
}

fn the_slots_example(version: Version) {
    Example::start("slots", version).keeps_a_session_through_a_drain_and_a_reload();
}

fn the_dynamic_example(version: Version) {
    Example::start("dynamic", version).keeps_a_session_through_a_drain_and_a_reload();
}

fn the_tcp_example(version: Version) {
    let mut example = Example::start("tcp", version);
    let mut regular = Client::raw_tcp(example.front).or_another_until_on("app1");
    example.drain_app1();
    assert_eq!(regular.get().served_by(), "app1");
    let entry = format!("={}", example.haproxy.server("web", &example.apps[0]).unwrap().name());
    // A worker hands its table over only once it has given up on learning one itself, which can take ten seconds.
    until("HAProxy's table is in sync", || {
        let peers = example.haproxy.ask("show peers");
        let flags = peers.split_whitespace().find_map(|word| word.strip_prefix("flags=0x"));
        flags.is_some_and(|flags| u32::from_str_radix(flags, 16).unwrap() & 3 == 3)
    });
    let newcomers = Load::newcomers_like(&regular, "", 100);

    example.haproxy.reload();

    // The old worker hands its table over only once the new one is running.
    until("the table has arrived", || example.haproxy.ask("show table web").contains(&entry));
    assert_eq!(regular.get().served_by(), "app1");
    newcomers.next(5);
    assert_eq!(newcomers.stop().assert_clean().apps(), ["app2"]);
}

fn the_declared_example(version: Version) {
    let mut example = Example::start("declared", version);
    let load = Load::newcomers(example.front);

    example.agent.cli(&["drain", "web/app1", "--wait"]).succeeded();
    example.apps[0].stop();
    example.haproxy.reload();
    assert_eq!(load.next(20).apps(), ["app2"]);
    example.apps[0].listen();
    example.agent.cli(&["undrain", "web/app1", "--wait"]).succeeded();

    assert_eq!(load.next(20).apps(), ["app1", "app2"]);
    load.stop().assert_clean();
}
