//! The HAProxies that are measured, and the origin behind them.

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;

use drainward_rig::{Agent, Haproxy, HaproxySetup, Version, find_tool, until};

use crate::journal::Journal;
use crate::list::{Entry, PORT};

/// Each server is checked at the start and then left alone, so that checks do not blur what is measured.
pub const RARE_CHECKS: &str = "check inter 1h fastinter 1s rise 2 fall 2";

/// Keeps a drained server from being retired before it is listed again.
pub const PATIENT: &str = "session_idle = \"1h\"";

pub fn version() -> Version {
    Version::newest().expect("HAProxy is installed")
}

/// Answers 200 at every address of 10.0.0.0/8.
pub fn origin() -> Haproxy {
    let ip = |arguments: &str| {
        let output = Command::new(find_tool("ip").unwrap()).args(arguments.split(' ')).output().unwrap();
        assert!(output.status.success(), "ip {arguments} failed");
        output.stdout
    };
    assert!(ip("-o address").is_empty(), "this needs a new network namespace: run scripts/bench");
    ip("link set lo up");
    ip("address add 10.0.0.1/8 dev lo");
    let answer = format!("frontend origin\nbind :{PORT} backlog 4096\nhttp-request return status 200");
    Haproxy::setup(version()).maxconn(4000).sections(&answer).start()
}

pub fn setup(journal: &Journal) -> HaproxySetup {
    Haproxy::setup(version()).global(&journal.config_line).maxconn(4000)
}

/// Backend lines for slots, with `options` for each.
pub fn slots(count: usize, options: &str) -> String {
    format!("log global\nserver-template s {count} slot.invalid:80 {options} disabled init-addr last,127.0.0.1\n")
}

/// Starts HAProxy from state files in which each backend's first slots hold its list.
pub fn start_filled(setup: HaproxySetup, backends: &[(&str, &[Entry])]) -> Haproxy {
    let mut haproxy = setup.stopped();
    let mut files: BTreeMap<String, String> = BTreeMap::new();
    for (backend, list) in backends {
        let path = haproxy.state_file().unwrap().to_str().unwrap().replace("{backend}", backend);
        let state = files.entry(path).or_insert("1\n".into());
        for (slot, entry) in (1..).zip(*list) {
            let (ip, port) = (entry.address.ip(), entry.address.port());
            *state += &format!("0 {backend} 0 s{slot} {ip} 2 4 1 1 0 1 0 0 6 0 0 0 slot.invalid {port} -\n");
        }
    }
    files.iter().for_each(|(path, state)| fs::write(path, state).unwrap());
    haproxy.start();
    haproxy
}

/// The recommended set-up, where the backend `web` serves `list` from its slots.
pub fn serving(journal: &Journal, list: &[Entry]) -> Haproxy {
    start_filled(
        setup(journal).master_worker().state_file().backend("web", &slots(list.len(), RARE_CHECKS)),
        &[("web", list)],
    )
}

/// Starts the agent, and waits until it has proven this many servers.
pub fn agent(haproxy: &Haproxy, tables: &str, servers: usize) -> Agent {
    let agent = Agent::setup(haproxy).start(tables);
    until_proven(&agent, servers);
    agent
}

pub fn until_proven(agent: &Agent, servers: usize) {
    until(&format!("{servers} servers are proven"), || {
        let status = agent.status();
        let proven = status.0["backends"].as_array().unwrap().iter().filter_map(|backend| backend["proven"].as_u64());
        proven.sum::<u64>() == servers as u64
    });
}

/// How many of a backend's servers are in service, as HAProxy has it.
pub fn in_service(haproxy: &Haproxy, backend: &str) -> usize {
    let reply = haproxy.ask(&format!("show stat {backend} 2 -1"));
    let mut lines = reply.lines().map(|line| line.split(','));
    let (Some(header), Some(row)) = (lines.next(), lines.next()) else { return 0 };
    header.zip(row).find(|(column, _)| *column == "act").map_or(0, |(_, count)| count.parse().unwrap())
}

/// Waits until this many servers have passed their first checks.
pub fn until_checked(haproxy: &Haproxy, servers: usize) {
    until("every server is checked", || {
        let rows = haproxy.ask("show stat web 4 -1");
        rows.lines().filter(|row| row.contains("L7OK,") && !row.contains(",DOWN") && !row.contains(",UP ")).count()
            >= servers
    });
}

/// A server that is listed again awaits its next check, which is an hour away. This stands in for that check.
pub fn pass_checks(haproxy: &Haproxy) {
    const STOPPING: &str = "3";
    let state = haproxy.ask("show servers state");
    let rows = state.lines().map(|row| row.split(' ').collect::<Vec<&str>>());
    for row in rows.filter(|row| row.get(5) == Some(&STOPPING)) {
        haproxy.ask(&format!("set server {}/{} health up", row[1], row[3]));
    }
}
