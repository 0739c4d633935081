//! Each flaw of a backend, on a real HAProxy: `check` gives that finding and no other, at the right line.

use std::fs;

use drainward_rig::*;

use crate::support::*;

each_haproxy!(flaws_of_slots_and_declared_servers, what_the_socket_alone_shows);
each_haproxy!(since 2.6: flaws_of_added_servers);

/// A backend's lines, its keys, the one finding to expect, and a part of the line to name.
type Case = (&'static str, &'static str, &'static str, &'static str);

const CANARY: &str = "SOURCE\nstrategy = 'canary'";

/// `SLOTS` and `APP` stand for sound lines, and `SOURCE` for a source that lists the app and one more.
const FLAWS: &[Case] = &[
    ("SLOTS", "SOURCE", "", ""),
    ("APP\nserver b 127.0.0.1:2 check\nserver c 127.0.0.1:3 backup agent-check agent-port 3", "", "", ""),
    ("", "SOURCE\nservers = 'slots'", "error no-slots", "backend "),
    ("server-template s 1 slot.invalid:80 check PARKED", "SOURCE", "error few-slots", "s 1"),
    ("server-template s 3 slot.invalid:80 check PARKED", "SOURCE", "warning few-slots", "s 3"),
    ("SLOTS init-addr last,none", "SOURCE", "error slot-address", "last,none"),
    ("SLOTS init-addr 127.0.0.1", "SOURCE", "error slot-address", "init-addr 127"),
    ("default-server resolvers dns\nSLOTS", "SOURCE", "error slot-resolvers", "default-server"),
    ("SLOTS\ndefault-server resolvers dns", "SOURCE", "", ""),
    ("server-template s 4 slot.invalid:80 check init-addr last,127.0.0.1", "SOURCE", "error slot-enabled", "s 4"),
    ("SLOTS\nserver-template t 4 127.0.0.1:1 check disabled", "SOURCE", "warning unmarked-slots", "t 4"),
    ("APP send-proxy disabled\nSLOTS", "SOURCE", "error server-options", "send-proxy"),
    (
        "option tcp-check\ntcp-check connect port 2\nserver a 127.0.0.2:2 check port 9\nserver b 127.0.0.1:2 check",
        "",
        "",
        "",
    ),
    ("APP\nSLOTS", "SOURCE", "warning server-lines", "server app"),
    ("default-server port 9\nAPP\nserver b 127.0.0.1:2 check", "", "unseen check-port", "port 9"),
    ("no option redispatch\nAPP\nserver b 127.0.0.1:2 check", "", "", ""),
    ("server-template s 4 slot.invalid:80 PARKED", "SOURCE", "warning no-check", "s 4"),
    ("SLOTS rise 1", "SOURCE", "warning rise", "rise 1"),
    ("SLOTS addr 127.0.0.1", "SOURCE", "error check-address", "addr 127"),
    ("default-server port 9\nSLOTS", "SOURCE", "warning check-port", "port 9"),
    ("SLOTS inter 1m", "SOURCE", "warning slow-check", "inter 1m"),
    ("SLOTS agent-check agent-port 9 slowstart 10s maxconn 10", "SOURCE", "", ""),
    ("SLOTS on-marked-down shutdown-sessions", "SOURCE", "warning on-marked-down", "on-marked-down"),
    ("option persist\nSLOTS", "SOURCE", "error persist", "option persist"),
    ("force-persist if TRUE\nSLOTS", "SOURCE", "error persist", "force-persist"),
    ("use-server app if TRUE\nAPP\nserver b 127.0.0.1:2 check", "", "warning use-server", "use-server"),
    ("cookie S insert\nSLOTS", "SOURCE", "error no-cookie", "cookie S"),
    ("cookie S insert dynamic\nSLOTS", "SOURCE", "error no-cookie", "cookie S"),
    ("cookie S insert\nSLOTS cookie fixed", "SOURCE", "error slot-cookie", "cookie fixed"),
    ("cookie S insert maxidle 1h dynamic\ndynamic-cookie-key k\nSLOTS", "SOURCE", "warning session-idle", "maxidle"),
    ("stick-table type ip size 9\nstick on src\nSLOTS", "SOURCE", "warning table-peers", "stick-table"),
    ("stick-table type ip size 9 peers two\nstick on src\nSLOTS", "SOURCE", "error table-key", "stick-table"),
    ("stick-table type ip size 9 expire 2h peers one\nstick on src\nSLOTS", "SOURCE", "warning session-idle", "2h"),
    ("stick on src table common\nSLOTS", "SOURCE", "error shared-table", "stick on"),
    ("stick on src table one/sessions\nSLOTS", "SOURCE", "error shared-table", "stick on"),
    ("balance source\nAPP\nserver b 127.0.0.1:2 check", "", "warning hash-affinity", "balance source"),
    ("balance static-rr\nSLOTS", "SOURCE", "", ""),
    ("balance static-rr\nSLOTS", CANARY, "error static-balance", "static-rr"),
    ("balance leastconn\nSLOTS", CANARY, "warning canary-balance", "leastconn"),
    ("balance first\nSLOTS maxconn 9", CANARY, "error canary-balance", "first"),
    ("no option redispatch\nSLOTS", "SOURCE", "warning redispatch", "backend "),
    ("retries 0\nSLOTS", "SOURCE", "warning redispatch", "retries 0"),
    ("load-server-state-from-file none\nSLOTS", "SOURCE", "error state-file", "none"),
    ("server old 127.0.0.1:2 check\nSLOTS", "SOURCE", "warning vanished", "server old"),
    ("server old 127.0.0.1:2\nSLOTS", "SOURCE\nignore = ['o*']", "", ""),
    ("APP", "SOURCE\nservers = 'declared'", "warning undeclared", "backend "),
    ("APP", "", "warning floor", ""),
];

const FLAWS_OF_ADDED: &[Case] = &[
    ("", "SOURCE", "", ""),
    ("default-server inter 5s maxconn 9", "SOURCE", "warning server-options", "maxconn 9"),
    ("default-server maxconn 9", "SOURCE\nserver_options = 'check maxconn 9'", "", ""),
    ("default-server send-proxy-v2", "SOURCE", "error server-options", "send-proxy-v2"),
    ("APP ssl verify none disabled", "SOURCE", "error server-options", "ssl"),
    ("", "SOURCE\nserver_options = 'maxconn 9'", "warning no-check", ""),
    ("", "SOURCE\nserver_options = 'check port 9'", "warning check-port", ""),
    ("cookie S insert", "SOURCE", "error no-cookie", "cookie S"),
    ("balance static-rr", "SOURCE", "error static-balance", "static-rr"),
    ("balance uri\nSTICKY", "SOURCE", "error static-balance", "balance uri"),
    ("balance uri\nhash-type consistent\nSTICKY", "SOURCE", "", ""),
];

const WITHOUT_HAPROXY_CFG: &[Case] = &[
    ("STICKY\nSLOTS", "SOURCE", "", ""),
    ("server-template s 4 slot.invalid:80 PARKED", "SOURCE", "warning no-check", ""),
    ("SLOTS init-addr last,none", "SOURCE", "error slot-address", ""),
    ("cookie S insert\nSLOTS", "SOURCE", "error no-cookie", ""),
    ("cookie S insert\nSLOTS cookie fixed", "SOURCE", "error slot-cookie", ""),
    ("balance uri\nSTICKY\nSLOTS", CANARY, "unseen static-balance", ""),
];

/// One HAProxy with a backend for each case.
struct Bench {
    agent: Agent,
    haproxy: Haproxy,
    cases: &'static [Case],
    _keep: (App, EndpointsFile),
}

impl Bench {
    fn start(version: Version, cases: &'static [Case]) -> Self {
        let app = App::start("app");
        let file = EndpointsFile::listing([ready(&app), Endpoint::at(free_address(), "ready")]);
        let [one, two, other, dns] = [(); 4].map(|()| free_address());
        let mut setup = Haproxy::setup(version).state_file().global("localpeer here").sections(&format!(
            "peers one\npeer here {one}\ntable sessions type ip size 9\npeers two\npeer here {two}\npeer other {other}\n\
             resolvers dns\nnameserver local {dns}\nbackend common\nstick-table type ip size 9 peers one"
        ));
        let mut tables = String::new();
        for (index, (lines, keys, ..)) in cases.iter().enumerate() {
            let lines = (lines.replace("SLOTS", slots(4).trim()).replace("APP", declared([&app]).trim()))
                .replace("PARKED", "disabled init-addr last,127.0.0.1")
                .replace("STICKY", STICKY);
            setup = setup.backend(&format!("case{index}"), &format!("{REDISPATCH}{lines}"));
            tables += &format!("[backend.case{index}]\n{}\n", keys.replace("SOURCE", &file.source()));
        }
        let haproxy = setup.start();
        Self { agent: Agent::setup(&haproxy).stopped(&tables), haproxy, cases, _keep: (app, file) }
    }

    fn assert_findings(&self, of_every_backend: &str) {
        let findings = Findings::of(&self.agent, &[]).0;
        let cfg = fs::read_to_string(self.haproxy.config_path()).unwrap_or_default();
        let mut wrong: Vec<String> = Vec::new();
        for (index, case @ (.., expected, line)) in self.cases.iter().enumerate() {
            let own =
                findings.iter().filter(|it| concerns(it, &format!("case{index}")) && it["code"] != of_every_backend);
            let own: Vec<_> = own.collect();
            let short = own.iter().map(|it| format!("{} {}", it["level"], it["code"]).replace('"', ""));
            let numbers = own.iter().flat_map(|it| it["places"].as_array().unwrap()).map(|at| at["line"].as_u64());
            let named: String = numbers.map(|number| cfg.lines().nth(number.unwrap() as usize - 1).unwrap()).collect();
            let has_cure = own.iter().all(|finding| finding["fix"].is_string());
            if short.collect::<String>() != *expected || !named.contains(line) || !has_cure {
                wrong.push(format!("{case:?} gave {own:?}"));
            }
        }
        assert!(wrong.is_empty(), "{}", wrong.join("\n\n"));
    }
}

fn flaws_of_slots_and_declared_servers(version: Version) {
    Bench::start(version, FLAWS).assert_findings("");
}

fn flaws_of_added_servers(version: Version) {
    Bench::start(version, FLAWS_OF_ADDED).assert_findings("reload-gap");
}

fn what_the_socket_alone_shows(version: Version) {
    let bench = Bench::start(version, WITHOUT_HAPROXY_CFG);
    fs::remove_file(bench.haproxy.config_path()).unwrap();

    bench.assert_findings("");
    bench.agent.cli(&["check"]).saying("haproxy.cfg was not read").saying("--haproxy-config");
}
