//! Advice is taken as it is printed. Then HAProxy loads, the finding is gone, and traffic goes where it went.

use std::fs;
use std::net::SocketAddr;
use std::process::Command;

use drainward_rig::*;

use crate::adoption::*;
use crate::support::*;

each_haproxy!(variables_come_from_the_running_haproxy);
newest_haproxy!(
    a_role_check_is_kept_by_every_fix_and_by_the_slots,
    a_check_is_advised_only_where_it_works,
    each_fix_of_the_floor_admits_the_drain,
    one_cause_is_one_finding,
    an_ordinary_config_has_no_error_and_two_warnings,
    a_missing_socket_is_not_blamed_on_a_running_haproxy,
    a_branch_that_is_off_has_no_findings,
    a_stick_table_elsewhere_does_not_slow_a_drain,
);

fn apps_behind(front: SocketAddr) -> Vec<String> {
    let load = Load::newcomers(front);
    let tally = load.next(12);
    tally.assert_clean().apps().into_iter().map(Into::into).collect()
}

fn a_role_check_is_kept_by_every_fix_and_by_the_slots(version: Version) {
    // The default names of slots would clash with these.
    let nodes = ["s1", "s2"].map(App::start);
    let primary = App::start_at("role", free_address_on(nodes[0].address().ip()));
    let options = format!("port {} on-marked-down shutdown-sessions", primary.address().port());
    let front = free_address();
    let servers = declared(&nodes).replace('\n', &format!(" {options}\n"));
    let listen = format!("listen db\nbind {front}\n{REDISPATCH}option httpchk GET /primary\n{servers}");
    let mut site = Adoption::complete(version, &format!("{DEFAULTS}{listen}"));
    until("the replica is DOWN", || site.haproxy.server("db", &nodes[1]).unwrap().status() == "DOWN");
    site.findings().are(&[]);

    site.edit_config("check_means = \"role\"", "");
    site.findings().are(&["warning role-check"]).with("/fix", "set `check_means = \"role\"`");

    let config = site.take_config();
    let slots = offered_slots(&config);
    assert!(slots.contains(&options), "{slots}");
    site.edit(&servers, &format!("{servers}{slots}\n"));
    site.edit(&servers, "");
    site.edit_config("# source.file", "source.file");
    fs::write(site.agent.dir().join("db.yaml"), Endpoint::document(nodes.iter().map(ready))).unwrap();
    site.agent.start();
    site.agent.until_phase("db", &nodes, "serving");
    until("the primary is UP", || site.haproxy.server("db", &nodes[0]).unwrap().takes_new_clients());
    assert_eq!(apps_behind(front), ["s1"]);
}

fn a_check_is_advised_only_where_it_works(version: Version) {
    let [plain, mapped, forward] = [(); 3].map(|()| free_address());
    let apps =
        ["a", "b"].map(|name| App::start_at(name, SocketAddr::new(App::stopped(name).address().ip(), mapped.port())));
    let [a, b] = apps.each_ref().map(App::address);
    let text = format!(
        "{DEFAULTS}    balance roundrobin\n\
         listen plain\nbind {plain}\nserver a {a} #1\nserver b {b} #1\n\
         listen mapped\nbind {mapped}\nserver a {} #2\nserver b {} #2\n\
         listen forward\nbind {forward}\nhttp-request set-dst ipv4({})\nserver anywhere 0.0.0.0:{}\n",
        a.ip(),
        b.ip(),
        a.ip(),
        a.port(),
    );
    let mut site = Adoption::complete(version, &text);
    let traffic = || [plain, mapped, forward].map(apps_behind);
    let before = traffic();
    site.edit_config("ignore = [\"*\"]", "");

    let findings = site.findings().are(&["warning floor", "warning no-check", "warning no-check"]).0;

    assert!(findings[1]["backend"] == "mapped" && findings[1]["fix"].as_str().unwrap().contains("`check port PORT`"));
    assert!(findings[2]["backend"] == "plain" && findings[2]["fix"] == "add `check` to their lines");
    site.write(&site.text().replace("#2", &format!("check port {}", mapped.port())));
    site.edit("#1", "check");
    site.findings().are(&["warning floor"]);
    assert_eq!(traffic(), before);
}

fn each_fix_of_the_floor_admits_the_drain(version: Version) {
    let [a, b] = ["a", "b"].map(App::start);
    let front = free_address();
    let (lone, both) = (declared([&a]), declared([&a, &b]));
    let text =
        format!("{DEFAULTS}backend lone\n{lone}backend all\n{both}listen pair\nbind {front}\n{} backup\n", both.trim());
    let mut site = Adoption::complete(version, &text);
    site.findings().are(&["warning floor"]).with("/backend", "lone").with("/fix", "`drain --force`");
    site.edit_config("count_backups = true", "");
    site.edit_config("[backend.all]", "[backend.all]\nmin_capacity = '100%'");

    let findings = site.findings().are(&["warning floor"; 3]).0;

    site.edit_config("min_capacity = '100%'", "");
    for finding in [&findings[0], &findings[2]] {
        let table = format!("[backend.{}]", finding["backend"].as_str().unwrap());
        let key = code_spans(finding["fix"].as_str().unwrap()).next().unwrap();
        site.edit_config(&table, &format!("{table}\n{key}"));
    }
    site.findings().are(&["warning floor"]).with("/backend", "lone");
    site.agent.start();
    assert_eq!(apps_behind(front), ["a"]);
    site.agent.cli(&["drain", "all/a", "--wait"]).succeeded();
    site.agent.cli(&["drain", "pair/a", "--wait"]).succeeded();
    site.agent.cli(&["drain", "lone/a", "--force", "--wait"]).succeeded();
    assert_eq!(apps_behind(front), ["b"]);
}

fn one_cause_is_one_finding(version: Version) {
    let backends =
        |names: [&str; 2]| names.map(|name| format!("backend {name}\nserver a 127.0.0.1:1 check\n")).concat();
    let text = format!(
        "global\nstats socket RUN/admin.sock level admin\ndefaults one\n{}defaults two\n{}frontend f\nbind {}\n",
        backends(["a", "b"]),
        backends(["c", "d"]),
        free_address()
    );
    let mut site = Adoption::of(version, &text);
    site.haproxy.start();
    site.take_config();

    let findings = site.findings().are(&["error state-file", "warning floor"]).0;

    assert!(
        findings.iter().all(|it| it["backends"] == serde_json::json!(["a", "b", "c", "d"]) && it["backend"].is_null())
    );
    assert_eq!(places(&findings[0]), ["defaults one", "defaults two"]);
    site.agent.cli(&["check"]).exited(1).saying("a, b, c, d: a reload would not").saying("1 error, 1 warning");
    let lines: Vec<&str> = code_spans(findings[0]["fix"].as_str().unwrap()).collect();
    for (below, line) in [("global\n", lines[0]), ("defaults one\n", lines[2]), ("defaults two\n", lines[2])] {
        site.write(&site.text().replacen(below, &format!("{below}{line}\n"), 1));
    }
    site.haproxy.restart();
    site.findings().are(&["warning floor"]);
}

fn an_ordinary_config_has_no_error_and_two_warnings(version: Version) {
    let (one, two) = ("server a 127.0.0.1:1 check\n", "server a 127.0.0.1:1 check\nserver b 127.0.0.1:2 check");
    let text = format!(
        "{DEFAULTS}frontend www\nbind {}\nstick-table type ip size 9 store http_req_rate(1s)\n\
         backend shop\ncookie S insert\n{two} cookie b\nbackend api\n{two}\nbackend stats\nstats enable\n\
         backend images\nbalance uri\n{two}\nbackend dashboard\nbalance source\n{two}\n\
         backend admin\n{one}backend letsencrypt\nserver certbot 127.0.0.1:3\n\
         backend galera\nmode tcp\nbalance source\noption httpchk\n\
         default-server port 9 on-marked-down shutdown-sessions\n{two} backup\n",
        free_address()
    );

    let mut findings = Adoption::complete(version, &text).findings();

    findings.0.retain(|finding| finding["code"] != "check-port" || finding["level"] != "unseen");
    let findings = findings.are(&["warning floor", "warning hash-affinity"]).0;
    assert_eq!(findings[0]["backends"], serde_json::json!(["admin", "letsencrypt"]));
    assert_eq!(places(&findings[1]), ["balance source", "balance uri"]);
}

fn a_missing_socket_is_not_blamed_on_a_running_haproxy(version: Version) {
    let front = free_address();
    let mut site = Adoption::of(version, &format!("{DEFAULTS}listen web\nbind {front}\nserver a 127.0.0.1:1\n"));
    let path = site.haproxy.config_path();
    let _running =
        Process::spawn("HAProxy", Command::new(site.haproxy.version().program()).args(["-db", "-f"]).arg(&path));
    until("HAProxy listens", || std::net::TcpStream::connect(front).is_ok());
    site.agent.write_config("[backend.web]");
    let findings = |site: &Adoption| Findings::of(&site.agent, &["--haproxy-config", path.to_str().unwrap()]);

    findings(&site).with("/fix", "haproxy.cfg has no `stats socket`");

    site.patch();
    findings(&site).with("/fix", "reload HAProxy").with("/at/text", "level admin");
}

fn a_branch_that_is_off_has_no_findings(version: Version) {
    let apps = ["a", "b"].map(App::start);
    let listen = format!("listen web\nbind {}\n{}", free_address(), declared(&apps));
    let mut site =
        Adoption::complete(version, &format!("{DEFAULTS}{listen}.if defined(NEVER_SET)\noption persist\n.endif\n"));
    site.findings().are(&[]);

    site.edit("defined(NEVER_SET)", "version_atleast(2.4) && !defined(NEVER_SET)");
    site.findings().are(&["error persist"]);

    site.edit("version_atleast(2.4)", "feature(NO_SUCH)");
    site.findings().are(&["unseen haproxy-config", "unseen persist"]);
}

fn a_stick_table_elsewhere_does_not_slow_a_drain(version: Version) {
    let apps = ["a", "b"].map(App::start);
    let servers = declared(&apps);
    let sticky = format!("backend shop\nstick-table type ip size 9\nstick on src\n{servers}");
    let front = free_address();
    let mut site = Adoption::complete(version, &format!("{DEFAULTS}{sticky}listen api\nbind {front}\n{servers}"));
    site.agent.start();
    assert_eq!(apps_behind(front), ["a", "b"]);

    site.agent.cli(&["drain", "api/a", "--wait", "--timeout", "1m"]).succeeded();
}

fn variables_come_from_the_running_haproxy(version: Version) {
    let app = App::start("a");
    let limit = if version.at_least(2, 6) { "\"${LIMIT-100}\"" } else { "100" };
    let options = format!(r#"maxconn {limit} agent-send "${{SECRET}} it's\n" sni 'str(a#b)' weight 5"#);
    let text = format!(
        "global\nstats socket \"${{SOCKET}}\" level admin\nserver-state-file \"$FOLDER/state\"\n{DEFAULTS}\
         load-server-state-from-file global\nlisten \"web:$NAME\"\nbind {}\n\
         server \"a\" \"{ip}:${{PORT}}\" check port {port} {options}\nserver 'b' \"{ip}:${{PORT}}\" check weight 5 redir /\n",
        free_address(),
        ip = app.address().ip(),
        port = app.address().port(),
    );
    let mut site = Adoption::of(version, &text);
    run(&mut site.init(&[])).exited(1).saying("\"${SOCKET}\"").saying("--socket");
    let (program, path) = (site.haproxy.version().program().to_owned(), site.haproxy.config_path());
    let (socket, folder) = (site.haproxy.socket(), site.haproxy.dir().to_owned());
    let haproxy = |flag: &str| {
        let mut command = Command::new(&program);
        command.args([flag, "-f"]).arg(&path).env("SOCKET", &socket).env("FOLDER", &folder);
        command.env("PORT", app.address().port().to_string()).env("NAME", "shop").env("SECRET", "hunter2");
        command
    };
    let _running = Process::spawn("HAProxy", &haproxy("-db"));
    until("HAProxy answers", || ask(&socket, "show info").is_ok());

    let config = site.take_config();

    assert!(config.contains("[backend.\"web:shop\"]") && !config.contains("hunter2"), "{config}");
    site.findings().are(&["warning redir"]).with("/at/text", "server 'b' \"127.");
    site.agent.start();
    site.agent.cli(&["drain", "a", "--wait"]).succeeded();
    // The agent knows of `redir` only if it has found its socket in haproxy.cfg, and the backend's name.
    until("the agent has read haproxy.cfg", || {
        site.agent.cli(&["wait", "--drained", "a"]).to_string().contains("redir")
    });
    let slots = offered_slots(&config);
    assert!(slots.contains(&format!(":80 check {options} disabled")), "{slots}");
    site.write(&format!("{}{slots}\n", site.text()));
    run(&mut haproxy("-c")).succeeded();
}
