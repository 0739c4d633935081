//! From the start of `drainward drain` on one of three replicas at rest until the last HAProxy has drained the server.

use std::thread::sleep;
use std::time::{Duration, SystemTime};

use drainward_rig::{Agent, free_address, replace_file};

use super::Effort;
use crate::figures::{Samples, print_table};
use crate::journal::{DRAINS, Journal};
use crate::list;
use crate::publishers::file::ListFile;
use crate::site::{self, PATIENT};

pub fn run(effort: Effort) {
    let row =
        |size: usize| [size.to_string()].into_iter().chain(time_orders(size, effort.pick(25, 5)).cells()).collect();
    print_table(&["servers", "samples", "median, ms", "p99, ms"], [10, 1000].map(row));
}

fn time_orders(size: usize, samples: u64) -> Samples {
    let list = list::ready(0..size);
    let (file, journals) = (ListFile::text(&list), [(); 3].map(|()| Journal::open()));
    let haproxies = journals.each_ref().map(|journal| site::serving(journal, &list));
    let addresses = [(); 3].map(|()| free_address());
    let keys = format!("peers = {:?}\npeer_token_file = 'peer.token'", addresses.map(|address| address.to_string()));
    let agents = [0, 1, 2].map(|index| {
        let setup = Agent::setup(&haproxies[index]).listen_on(addresses[index]).agent_key(&keys);
        let mut agent = setup.stopped(&file.table(PATIENT));
        replace_file(&agent.dir().join("peer.token"), "a-token-for-the-benchmark");
        agent.start();
        agent
    });
    let target = list[0].address.to_string();
    let mut times = Samples::default();
    for sample in 0..samples {
        agents.iter().for_each(|agent| site::until_proven(agent, size));
        // The agents go back to asking each other once a second, and each order comes at another point of that second.
        sleep(Duration::from_millis(1200 + 41 * sample));
        let agent = &agents[sample as usize % 3];
        let start = SystemTime::now();
        agent.cli(&["drain", &target]).succeeded();
        let last = journals.iter().map(|journal| journal.next_of(&[DRAINS]).1).max().unwrap();
        times.add_time(last.duration_since(start).unwrap());
        agent.cli(&["undrain", &target]).succeeded();
    }
    times
}
