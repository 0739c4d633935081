//! From the end of a draining server's last connection until `wait --drained` has exited.

use std::net::TcpStream;
use std::thread::sleep;
use std::time::{Duration, Instant};

use drainward_rig::until;

use super::Effort;
use crate::figures::{Samples, print_table};
use crate::journal::{DRAINS, Journal};
use crate::list;
use crate::publishers::Publisher;
use crate::publishers::file::ListFile;
use crate::site::{self, RARE_CHECKS};

pub fn run(effort: Effort) {
    let row = |size: usize| {
        let mut list = list::ready(0..size);
        let (journal, mut file) = (Journal::open(), ListFile::text(&list));
        // Each connection goes to the first slot that is still in service.
        let lines = format!("mode tcp\nbalance first\n{}", site::slots(size, RARE_CHECKS));
        let haproxy = site::start_filled(
            site::setup(&journal).master_worker().state_file().backend("web", &lines),
            &[("web", &list)],
        );
        let agent = site::agent(&haproxy, &file.table("session_idle = \"0s\"\nmin_capacity = 1"), size);
        let mut times = Samples::default();
        for victim in 0..effort.pick(25, 5) {
            let address = list[victim].address.to_string();
            let connection = TcpStream::connect(haproxy.front("web")).unwrap();
            until("the connection reaches its server", || {
                haproxy.ask("show sess").contains(&format!("srv=s{} ", victim + 1))
            });
            list[victim].terminating = true;
            file.publish(&list);
            journal.next_of(&[DRAINS]);
            let mut wait = agent.spawn_cli(&["wait", "--drained", &address, "--timeout", "30s"]);
            sleep(Duration::from_millis(200 + 7 * victim as u64));
            assert!(wait.is_running(), "`wait` did not wait for the connection");

            let start = Instant::now();
            drop(connection);
            wait.finish_whenever().succeeded();
            times.add_time(start.elapsed());
        }
        [size.to_string()].into_iter().chain(times.cells()).collect()
    };
    print_table(&["servers", "samples", "median, ms", "p99, ms"], [50, 1000].map(row));
}
