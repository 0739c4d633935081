//! What the agent costs to keep: CPU at rest, and memory.

use std::thread::sleep;
use std::time::{Duration, Instant};

use drainward_rig::{Agent, AgentSetup, HaproxySetup, until};

use super::Effort;
use crate::baselines::Role;
use crate::crowd::Crowd;
use crate::figures::{figure, print_table};
use crate::journal::Journal;
use crate::list;
use crate::publishers::Publisher;
use crate::publishers::file::ListFile;
use crate::site;
use crate::usage::{CpuClock, mebibytes};

pub fn rest(effort: Effort) {
    let list = list::ready(0..1000);
    let (journal, file) = (Journal::open(), ListFile::text(&list));
    let haproxies = [(); 5].map(|()| site::serving(&journal, &list));
    haproxies.iter().for_each(|haproxy| site::until_checked(haproxy, list.len()));
    let [alone, polled, with_master, without_master, with_neither] = &haproxies;
    let poller = Role::Poller { socket: polled.socket() }.start();
    let state_file = format!("server_state_file = {:?}", without_master.state_file().unwrap());
    let agents = [
        Agent::setup(with_master),
        AgentSetup::for_socket(without_master.socket()).haproxy_key(&state_file),
        AgentSetup::for_socket(with_neither.socket()),
    ]
    .map(|setup| setup.start(&file.table("")));
    agents.iter().for_each(|agent| site::until_proven(agent, list.len()));
    sleep(Duration::from_secs(1));

    let contestants = [
        ("`show stat` and the state once a second", poller.pid(), polled.pid()),
        ("drainward", agents[0].process().pid(), with_master.pid()),
        ("drainward without `master_socket`", agents[1].process().pid(), without_master.pid()),
        ("drainward with neither that nor `server_state_file`", agents[2].process().pid(), with_neither.pid()),
    ];
    let (idle, start) = (CpuClock::start(alone.pid()), Instant::now());
    let clocks = contestants.map(|(name, own, haproxy)| (name, CpuClock::start(own), CpuClock::start(haproxy)));
    sleep(Duration::from_secs(effort.pick(24, 8)));
    let percent = |clock: &CpuClock| 100.0 * clock.elapsed().div_duration_f64(start.elapsed());
    let costs = clocks.map(|(name, own, haproxy)| (name, percent(&own), percent(&haproxy) - percent(&idle)));
    let baseline = costs[0].1 + costs[0].2;
    let row = |(name, own, haproxy): (&str, f64, f64)| {
        let figures = [own, haproxy, own + haproxy, (own + haproxy) / baseline];
        [name.to_owned()].into_iter().chain(figures.map(figure)).collect()
    };
    print_table(&["% of a core", "its own", "added in HAProxy", "together", "together / first row's"], costs.map(row));
}

pub fn memory(effort: Effort) {
    let row = |name: &str, agent: &Agent| {
        let sizes = ["VmRSS", "RssAnon", "VmHWM"].map(|key| figure(mebibytes(agent.process().pid(), key)));
        [name.to_owned()].into_iter().chain(sizes).collect::<Vec<_>>()
    };
    let one_backend = |name: &str, size: usize| {
        let list = list::ready(0..size);
        let (journal, file) = (Journal::open(), ListFile::text(&list));
        let haproxy = site::serving(&journal, &list);
        row(name, &site::agent(&haproxy, &file.table(""), size))
    };
    let mut rows = vec![
        one_backend("10 servers", 10),
        one_backend("1,000 servers", 1000),
        one_backend("10,000 servers", 10_000),
        row("10,000 servers in 500 backends", &Crowd::start(500, 20, HaproxySetup::state_file).agent),
    ];

    let (size, waves) = (1000, effort.pick(100, 10));
    let (journal, mut file) = (Journal::open(), ListFile::text(&list::ready(0..size)));
    let haproxy = site::setup(&journal).master_worker().backend("web", "").start();
    let keys = "server_options = \"check inter 2s fastinter 10ms downinter 200ms rise 2 fall 2\"\n\
                session_idle = \"0s\"\nremove_after = \"0s\"\nshrink_delay = \"0s\"";
    let agent = site::agent(&haproxy, &file.table(keys), size);
    for wave in 1..=waves {
        let new = list::ready(wave * size..(wave + 1) * size);
        file.publish(&new);
        until("only the new servers are left", || {
            let state = haproxy.ask("show servers state web");
            state.lines().count() == 2 + size && state.contains(&format!(" {} ", new[0].address.ip()))
        });
        if [waves / 10, waves / 2, waves].contains(&wave) {
            rows.push(row(&format!("1,000 servers, after {} replacements", wave * size), &agent));
        }
    }
    print_table(&["MiB", "resident", "of which not the program's file", "peak"], rows);
}
