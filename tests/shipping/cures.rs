//! Findings with their cures, on a real HAProxy: it loads both forms, and only the flawed one has the finding.

use std::fs;
use std::ops::Range;
use std::time::SystemTime;

use drainward_rig::*;
use serde_json::Value;

use crate::support::*;

each_haproxy!(each_cure_ends_its_finding, grace_is_an_error, zero_warning_needs_a_quiet_state_file);
each_haproxy!(since 2.6: options_that_added_servers_cannot_have);

type Release = (u32, u32);

const ALL: Range<Release> = (0, 0)..(u32::MAX, 0);

const fn since(major: u32, minor: u32) -> Range<Release> {
    (major, minor)..ALL.end
}

const fn before(major: u32, minor: u32) -> Range<Release> {
    ALL.start..(major, minor)
}

/// `SLOTS` stands for a sound line of slots, `TWO` for two declared servers, and `SOURCE` for a source.
struct Case {
    releases: Range<Release>,
    /// The lines of the backend, and the keys of the agent's table.
    flawed: (&'static str, &'static str),
    finding: &'static str,
    /// A part of the line that the finding names.
    at: &'static str,
    /// A part of its `fix`.
    advice: &'static str,
    /// The same set-up, with that advice taken.
    cured: (&'static str, &'static str),
}

const ROLES: &str = "check_means = \"role\"";
const IGNORE_ALL: &str = "ignore = [\"*\"]";

const CASES: &[Case] = &[
    Case {
        releases: since(3, 0),
        flawed: ("balance uri\nhash-type consistent\nSLOTS", "SOURCE"),
        finding: "warning hash-key",
        at: "server-template",
        advice: "add `hash-key addr-port` to the slots' line",
        cured: ("balance uri\nhash-type consistent\nSLOTS hash-key addr-port", "SOURCE"),
    },
    Case {
        releases: since(3, 0),
        flawed: ("balance uri\nhash-type consistent\nSLOTS hash-key addr", "SOURCE"),
        finding: "warning hash-key",
        at: "hash-key addr",
        advice: "`hash-key addr-port`",
        cured: ("balance uri\nhash-type consistent\ndefault-server hash-key addr-port\nSLOTS", "SOURCE"),
    },
    Case {
        releases: since(3, 0),
        flawed: ("balance source\nSLOTS hash-key addr-port", "SOURCE"),
        finding: "warning hash-key",
        at: "balance source",
        advice: "write `hash-type consistent`",
        cured: ("balance source\nhash-type consistent\nSLOTS hash-key addr-port", "SOURCE"),
    },
    Case {
        releases: since(3, 0),
        flawed: ("balance hash path\nhash-type consistent", "SOURCE"),
        finding: "warning hash-key",
        at: "balance hash",
        advice: "add `hash-key addr-port` to `server_options`",
        cured: ("balance hash path\nhash-type consistent", "SOURCE\nserver_options = 'check hash-key addr-port'"),
    },
    Case {
        releases: before(3, 0),
        flawed: ("balance uri\nhash-type consistent\nSLOTS", "SOURCE"),
        finding: "warning hash-key",
        at: "server-template",
        advice: "declare the servers in the same order",
        cured: ("balance uri\nhash-type consistent\nTWO", ""),
    },
    Case {
        releases: before(3, 0),
        flawed: ("balance source\nSLOTS", "SOURCE"),
        finding: "warning hash-key",
        at: "server-template",
        advice: "`cookie` line",
        cured: ("balance source\ncookie S insert dynamic\ndynamic-cookie-key k\nSLOTS", "SOURCE"),
    },
    Case {
        releases: since(3, 0),
        flawed: ("balance sticky\nSLOTS", "SOURCE\nstrategy = 'canary'"),
        finding: "error canary-balance",
        at: "balance sticky",
        advice: "`strategy = \"cutover\"`",
        cured: ("balance sticky\nSLOTS", "SOURCE\nstrategy = 'cutover'"),
    },
    Case {
        releases: since(3, 0),
        flawed: ("balance sticky", "SOURCE"),
        finding: "error static-balance",
        at: "balance sticky",
        advice: "give the backend slots",
        cured: ("balance sticky\nSLOTS", "SOURCE"),
    },
    Case {
        releases: since(2, 6),
        flawed: ("option external-check\nexternal-check command /bin/true", "SOURCE"),
        finding: "error external-check",
        at: "option external-check",
        advice: "slots",
        cured: ("option external-check\nexternal-check command /bin/true\nSLOTS", "SOURCE"),
    },
    Case {
        releases: ALL,
        flawed: ("option tcp-check\ntcp-check connect addr 127.0.0.1\nSLOTS", "SOURCE"),
        finding: "error check-address",
        at: "connect addr",
        advice: "add a `connect` rule without `addr`",
        cured: ("option tcp-check\ntcp-check connect addr 127.0.0.1\ntcp-check connect\nSLOTS", "SOURCE"),
    },
    Case {
        releases: since(3, 4),
        flawed: ("SLOTS healthcheck elsewhere", "SOURCE"),
        finding: "error check-address",
        at: "connect addr",
        advice: "add a `connect` rule without `addr`",
        cured: ("SLOTS healthcheck both", "SOURCE"),
    },
    Case {
        releases: ALL,
        flawed: ("option tcp-check\ntcp-check connect port OTHER_PORT\nSLOTS", "SOURCE"),
        finding: "warning check-port",
        at: "connect port",
        advice: "a `connect` that has no `port`",
        cured: ("option tcp-check\ntcp-check connect port OTHER_PORT\ntcp-check connect\nSLOTS", "SOURCE"),
    },
    Case {
        releases: ALL,
        flawed: ("SLOTS\nserver mirror OTHER track s1", "SOURCE"),
        finding: "error tracked-slot",
        at: "track s1",
        advice: "replace its `track` with `check`",
        cured: ("SLOTS\nserver mirror OTHER check", "SOURCE"),
    },
    Case {
        releases: ALL,
        flawed: ("SLOTS socks4 OTHER", "SOURCE\ndrain_checks = 'connect'"),
        finding: "warning probe-route",
        at: "socks4",
        advice: "`drain_checks = \"haproxy\"`",
        cured: ("SLOTS socks4 OTHER", "SOURCE\ndrain_checks = 'haproxy'"),
    },
    Case {
        releases: before(3, 3),
        flawed: ("TWO\nserver a OTHER check id 7", ""),
        finding: "error duplicate-name",
        at: "id 7",
        advice: "a name of its own",
        cured: ("TWO\nserver c OTHER check id 7", ""),
    },
    Case {
        releases: ALL,
        flawed: ("TWO\nserver dw-mine OTHER check", ""),
        finding: "error reserved-name",
        at: "dw-mine",
        advice: "does not start with `dw-`",
        cured: ("TWO\nserver mine OTHER check", ""),
    },
    Case {
        releases: ALL,
        flawed: ("server-template web 4 app.invalid:80 check resolvers dns init-addr none", ""),
        finding: "warning dns-template",
        at: "app.invalid",
        advice: "put `last,` before",
        cured: ("server-template web 4 app.invalid:80 check resolvers dns init-addr last,none", ""),
    },
    Case {
        releases: ALL,
        flawed: ("option httpchk GET /primary\nTWO", ""),
        finding: "warning role-check",
        at: "/primary",
        advice: ROLES,
        cured: ("option httpchk GET /primary\ndefault-server port 8008 on-marked-down shutdown-sessions\nTWO", ROLES),
    },
    Case {
        releases: ALL,
        flawed: ("option tcp-check\ntcp-check expect string role:master\nTWO", ""),
        finding: "warning role-check",
        at: "role:master",
        advice: ROLES,
        cured: ("option tcp-check\ntcp-check expect string role:master\nTWO", ROLES),
    },
    Case {
        releases: before(3, 5),
        flawed: ("dispatch OTHER\nTWO", ""),
        finding: "error dispatch",
        at: "dispatch",
        advice: IGNORE_ALL,
        cured: ("dispatch OTHER\nTWO", IGNORE_ALL),
    },
    Case {
        releases: before(3, 5),
        flawed: ("option transparent\nTWO", ""),
        finding: "error dispatch",
        at: "option transparent",
        advice: IGNORE_ALL,
        cured: ("option transparent\nTWO", IGNORE_ALL),
    },
    Case {
        releases: since(3, 0),
        flawed: ("mode log\nbalance roundrobin\nTWO", ""),
        finding: "warning log-backend",
        at: "mode log",
        advice: IGNORE_ALL,
        cured: ("mode log\nbalance roundrobin\nTWO", IGNORE_ALL),
    },
    Case {
        releases: ALL,
        flawed: ("TWO\nserver c OTHER check redir http://static.invalid", ""),
        finding: "warning redir",
        at: "redir",
        advice: "name the server in `ignore`",
        cured: ("TWO\nserver c OTHER check redir http://static.invalid", "ignore = ['c']"),
    },
    Case {
        releases: before(3, 0),
        flawed: ("http-reuse never\nSLOTS", "SOURCE"),
        finding: "warning private-connections",
        at: "http-reuse never",
        advice: "add `option http-server-close`",
        cured: ("http-reuse never\noption http-server-close\nSLOTS", "SOURCE"),
    },
    Case {
        releases: before(2, 4),
        flawed: ("option http-server-close\noption http-keep-alive\nSLOTS send-proxy", "SOURCE"),
        finding: "warning private-connections",
        at: "send-proxy",
        advice: "add `option http-server-close`",
        cured: ("option http-keep-alive\noption http-server-close\nSLOTS send-proxy", "SOURCE"),
    },
    Case {
        releases: ALL,
        flawed: ("TWO on-marked-up shutdown-backup-sessions\nserver spare OTHER check backup", ""),
        finding: "warning on-marked-up",
        at: "on-marked-up",
        advice: "name the server in `ignore`",
        cured: (
            "TWO on-marked-up shutdown-backup-sessions\nserver spare OTHER check backup",
            "ignore = ['b']\ncount_backups = true",
        ),
    },
    Case {
        releases: ALL,
        flawed: ("balance static-rr\ndefault-server slowstart 10s\nSLOTS maxconn 10", "SOURCE"),
        finding: "warning slowstart",
        at: "slowstart 10s",
        advice: "remove `slowstart`",
        cured: ("balance static-rr\nSLOTS maxconn 10", "SOURCE"),
    },
    Case {
        releases: ALL,
        flawed: ("mode tcp\npersist rdp-cookie\nTWO", ""),
        finding: "warning session-idle",
        at: "persist rdp-cookie",
        advice: "set `session_idle`",
        cured: ("mode tcp\npersist rdp-cookie\nTWO", "session_idle = '1h'"),
    },
    Case {
        releases: since(2, 6),
        flawed: ("default-server tcp-ut 5s", "SOURCE"),
        finding: "warning server-options",
        at: "tcp-ut",
        advice: "give the backend slots",
        cured: ("default-server tcp-ut 5s\nSLOTS", "SOURCE"),
    },
    Case {
        releases: since(3, 4),
        flawed: (
            "server-template s 4 slot.invalid:80 sni-auto rise 1 check disabled init-addr last,127.0.0.1",
            "SOURCE",
        ),
        finding: "warning rise",
        at: "rise 1",
        advice: "`rise 2`",
        cured: (
            "server-template s 4 slot.invalid:80 sni-auto rise 2 check disabled init-addr last,127.0.0.1",
            "SOURCE",
        ),
    },
    Case {
        releases: ALL,
        flawed: ("TWO\nserver spare OTHER check disabled", ""),
        finding: "warning floor",
        at: "disabled",
        advice: "name spare in `ignore`",
        cured: ("TWO\nserver spare OTHER check disabled", "ignore = ['spare']"),
    },
    Case {
        releases: since(3, 1),
        flawed: ("SLOTS init-state down rise 1", "SOURCE"),
        finding: "error rise",
        at: "rise 1",
        advice: "`rise 2`",
        cured: ("SLOTS init-state down rise 2", "SOURCE"),
    },
    Case {
        releases: ALL,
        flawed: ("server-template s 4 slot.invalid check port 80 disabled init-addr last,127.0.0.1", "SOURCE"),
        finding: "error slot-address",
        at: "slot.invalid check",
        advice: "`slot.invalid:80`",
        cured: ("server-template s 4 slot.invalid:80 check port 80 disabled init-addr last,127.0.0.1", "SOURCE"),
    },
    Case {
        releases: ALL,
        flawed: ("server-template s 4 slot.invalid:+1 check port 80 disabled init-addr last,127.0.0.1", "SOURCE"),
        finding: "error slot-address",
        at: "slot.invalid:+1",
        advice: "`slot.invalid:80`",
        cured: ("server-template s 4 slot.invalid:80 check port 80 disabled init-addr last,127.0.0.1", "SOURCE"),
    },
    Case {
        releases: ALL,
        flawed: ("SLOTS\nserver local unix@/nonexistent/app.sock check", "SOURCE"),
        finding: "warning unlistable",
        at: "unix@",
        advice: "name it in `ignore`",
        cured: ("SLOTS\nserver local unix@/nonexistent/app.sock check", "SOURCE\nignore = ['local']"),
    },
    Case {
        releases: ALL,
        flawed: ("option persist\nTWO", ""),
        finding: "error persist",
        at: "option persist",
        advice: IGNORE_ALL,
        cured: ("option persist\nTWO", IGNORE_ALL),
    },
    Case {
        releases: ALL,
        flawed: ("use-server a if TRUE\nTWO\nserver c OTHER check", ""),
        finding: "warning use-server",
        at: "use-server",
        advice: "name the server in `ignore`",
        cured: ("use-server a if TRUE\nTWO\nserver c OTHER check", "ignore = ['a']"),
    },
    Case {
        releases: ALL,
        flawed: ("TWO inter 1m", ""),
        finding: "warning slow-check",
        at: "inter 1m",
        advice: "`inter 2s` in this line, and add `timeout check 1m`",
        cured: ("timeout check 1m\nTWO inter 2s", ""),
    },
    Case {
        releases: ALL,
        flawed: ("option httpchk\ndefault-server port 8008\nTWO", ""),
        finding: "warning role-check",
        at: "option httpchk",
        advice: ROLES,
        cured: ("option httpchk\ndefault-server port 8008\nTWO", ROLES),
    },
    Case {
        releases: ALL,
        flawed: ("TWO on-marked-down shutdown-sessions", ""),
        finding: "warning on-marked-down",
        at: "on-marked-down",
        advice: ROLES,
        cured: ("TWO on-marked-down shutdown-sessions", ROLES),
    },
    Case {
        releases: ALL,
        flawed: ("stick-table type ip size 9\nstick on src\nTWO", ""),
        finding: "warning table-peers",
        at: "stick-table",
        advice: "add `peers local` here",
        cured: ("stick-table type ip size 9 peers local\nstick on src\nTWO", ""),
    },
    Case {
        releases: ALL,
        flawed: ("balance source\nTWO", ""),
        finding: "warning hash-affinity",
        at: "balance source",
        advice: "a `stick-table` with `peers`",
        cured: ("balance source\nstick-table type ip size 9 peers local\nstick on src\nTWO", ""),
    },
    Case {
        releases: ALL,
        flawed: ("default-server ssl verify none\nTWO\ndefault-server no-ssl\nSLOTS", "SOURCE"),
        finding: "error server-options",
        at: "ssl",
        advice: "add `ssl` to",
        cured: ("default-server ssl verify none\nTWO\ndefault-server no-ssl\nSLOTS ssl", "SOURCE"),
    },
    Case {
        releases: ALL,
        flawed: ("TWO ssl verify none\nSLOTS", "SOURCE"),
        finding: "error server-options",
        at: "ssl",
        advice: "add `ssl verify none` to",
        cured: ("TWO ssl verify none\nSLOTS ssl verify none", "SOURCE"),
    },
    Case {
        releases: ALL,
        flawed: ("server a OTHER check port 9\nSLOTS", "SOURCE"),
        finding: "error server-options",
        at: "port 9",
        advice: "add `port 9` to the slots' line",
        cured: ("server a OTHER check port 9\nSLOTS port 9", "SOURCE"),
    },
];

const HEALTHCHECKS: &str = "healthcheck elsewhere\ntype tcp-check\ntcp-check connect addr 127.0.0.1\n\
    healthcheck both\ntype tcp-check\ntcp-check connect addr 127.0.0.1\ntcp-check connect\n";

fn is_among(version: &Version, releases: &Range<Release>) -> bool {
    let Range { start, end } = releases;
    version.at_least(start.0, start.1) && !version.at_least(end.0, end.1)
}

fn short(finding: &Value) -> String {
    format!("{} {}", finding["level"].as_str().unwrap(), finding["code"].as_str().unwrap())
}

fn each_cure_ends_its_finding(version: Version) {
    let cases = CASES.iter().filter(|case| is_among(&version, &case.releases));
    // One stick table makes every backend of its HAProxy count as sticky.
    let (with_tables, others): (Vec<&Case>, Vec<&Case>) = cases.partition(|case| case.cured.0.contains("stick-table"));
    try_cures(version.clone(), &with_tables);
    try_cures(version, &others);
}

fn try_cures(version: Version, cases: &[&Case]) {
    let [first, second, other] = [(); 3].map(|()| free_address());
    let file = EndpointsFile::listing([first, second].map(|address| Endpoint::at(address, "ready")));
    // The rig's own `defaults` has a `balance` and a check, which some of these backends cannot have.
    let mut sections = format!("resolvers dns\nnameserver local {other}\npeers local\npeer here {}\n", free_address());
    if version.at_least(3, 4) {
        sections += HEALTHCHECKS;
    }
    sections += &format!("defaults\nmode http\nload-server-state-from-file global\n{REDISPATCH}");
    let mut tables = String::new();
    for (index, case) in cases.iter().enumerate() {
        for (form, (lines, keys)) in [("flawed", case.flawed), ("cured", case.cured)] {
            let lines = lines
                .replace("SLOTS", slots(4).trim())
                .replace("TWO", &format!("server a {first} check\nserver b {second} check"))
                .replace("OTHER_PORT", &other.port().to_string())
                .replace("OTHER", &other.to_string());
            sections += &format!("backend {form}{index}\n{lines}\n");
            tables += &format!("[backend.{form}{index}]\n{}\n", keys.replace("SOURCE", &file.source()));
        }
    }
    let setup = Haproxy::setup(version).state_file().global("external-check\ninsecure-fork-wanted\nlocalpeer here");
    let haproxy = setup.sections(&sections).start();

    let findings = Findings::of(&Agent::setup(&haproxy).stopped(&tables), &[]).0;

    let of = |backend: String| -> Vec<&Value> { findings.iter().filter(|it| concerns(it, &backend)).collect() };
    let mut wrong: Vec<String> = Vec::new();
    for (index, case) in cases.iter().enumerate() {
        let (flawed, cured) = (of(format!("flawed{index}")), of(format!("cured{index}")));
        let is_expected = |finding: &&Value| {
            let says = |field: &Value, part: &str| field.as_str().is_some_and(|text| text.contains(part));
            short(finding) == case.finding
                && places(finding).iter().any(|text| text.contains(case.at))
                && says(&finding["fix"], case.advice)
        };
        if !flawed.iter().any(is_expected) {
            wrong.push(format!("{:?} gave {flawed:?}", case.flawed));
        }
        let is_old = |finding: &&Value| flawed.iter().any(|old| short(old) == short(finding));
        if cured.iter().any(|finding| short(finding) == case.finding || !is_old(finding)) {
            wrong.push(format!("its cure {:?} gave {cured:?}", case.cured));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n\n"));
}

fn grace_is_an_error(version: Version) {
    let file = EndpointsFile::listing([Endpoint::at(free_address(), "ready")]);
    let findings_with = |line: &str| {
        let setup = Haproxy::setup(version.clone()).state_file().backend("web", &format!("{REDISPATCH}{}", slots(4)));
        let haproxy = if version.at_least(2, 5) {
            setup.global(line).start()
        } else {
            setup.sections(&format!("frontend other\nbind {}\n{line}", free_address())).start()
        };
        Findings::of(&Agent::setup(&haproxy).stopped(&format!("[backend.web]\n{}", file.source())), &[])
    };

    findings_with("grace 5s").are(&["error grace"]).with("/at/text", "grace 5s").with("/fix", "remove `grace`");
    findings_with("").are(&[]);
}

fn zero_warning_needs_a_quiet_state_file(version: Version) {
    let [first, second] = [(); 2].map(|()| free_address());
    let file = EndpointsFile::listing([first, second].map(|address| Endpoint::at(address, "ready")));
    let findings = |setup: HaproxySetup, servers: &str, zero_warning: bool| {
        let haproxy = setup.backend("web", &format!("{REDISPATCH}{servers}")).start();
        // As root, 3.4 warns of that at each start. So the line is only in the copy that `check` reads.
        let copy = haproxy.dir().join("copy.cfg");
        let line = if zero_warning { "global\nzero-warning\n" } else { "" };
        fs::write(&copy, line.to_owned() + &fs::read_to_string(haproxy.config_path()).unwrap()).unwrap();
        fs::File::open(&copy).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
        let agent = Agent::setup(&haproxy).stopped(&format!("[backend.web]\n{}servers = 'auto'", file.source()));
        let mut findings = Findings::of(&agent, &["--haproxy-config", copy.to_str().unwrap()]);
        findings.0.retain(|finding| finding["code"] == "zero-warning");
        findings
    };
    let shared = || Haproxy::setup(version.clone()).state_file();
    let for_each = || Haproxy::setup(version.clone()).state_file_for_each_backend();
    let declared = format!("server a {first} check\nserver b {second} check");

    findings(shared(), &slots(4), true).are(&["error zero-warning"]).with("/fix", "remove `zero-warning`");
    findings(shared(), &slots(4), false).are(&[]);
    findings(for_each(), &declared, true).are(&["error zero-warning"]).with("/fix", "one state file");
    findings(shared(), &declared, true).are(&[]);
    if version.at_least(3, 1) {
        let down = format!("{declared} init-state down");
        findings(shared(), &down, true).are(&["error zero-warning"]).with("/fix", "remove `init-state`");
        findings(shared(), &down, false).are(&[]);
    }
}

/// HAProxy is asked about each of its keywords, and `check` has to give the same answer.
fn options_that_added_servers_cannot_have(version: Version) {
    // The config refuses these before `check` can look at them.
    const NOT_FOR_ALL: [&str; 7] = ["backup", "cookie", "disabled", "enabled", "guid", "id", "weight"];
    let mut keywords = crate::keywords::server_keywords(&version);
    keywords.retain(|keyword| !NOT_FOR_ALL.contains(&keyword.as_str()));
    let backends: String = keywords.iter().map(|keyword| format!("backend {keyword}\n")).collect();
    let haproxy = Haproxy::setup(version).sections(&backends).start();
    let file = EndpointsFile::listing([Endpoint::at(free_address(), "ready")]);
    let table = |keyword: &String| format!("[backend.{keyword}]\nserver_options = '{keyword} 1'\n{}", file.source());
    let agent = Agent::setup(&haproxy).stopped(&keywords.iter().map(table).collect::<String>());

    let findings = Findings::of(&agent, &[]).0;

    let is_named = |keyword: &&String| {
        findings.iter().any(|finding| concerns(finding, keyword) && short(finding) == "error server-options")
    };
    let is_refused = |keyword: &&String| {
        // The unknown word at the end keeps HAProxy from adding anything.
        let reply = haproxy.ask(&format!("add server {keyword}/x {} {keyword} 1 nonsense", free_address()));
        reply.contains(&format!("'{keyword}' option is not accepted"))
    };
    let refused: Vec<&String> = keywords.iter().filter(is_refused).collect();
    assert!(refused.len() > 10, "{refused:?}");
    assert_eq!(keywords.iter().filter(is_named).collect::<Vec<_>>(), refused);
}
