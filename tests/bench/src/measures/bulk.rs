//! Whole versions at a time: the cost of replacing one, and how sharp the switch is.

use std::fmt::Write;
use std::ops::Range;
use std::thread::sleep;
use std::time::{Duration, SystemTime};

use drainward_rig::{Agent, Client, Haproxy, Load, until};

use super::Effort;
use crate::baselines::socket::Connection;
use crate::figures::{Samples, figure, print_table};
use crate::journal::{DRAINS, ENTERS_MAINT, Journal, LEAVES_DRAIN};
use crate::list::{self, ready, terminating};
use crate::publishers::file::ListFile;
use crate::site;

const CHECKS: &str = "check inter 5s fastinter 100ms downinter 1s rise 2 fall 2";
/// The last command that puts a server in is `health down`.
const AWAITS_CHECK: &str = "changed from CLI";

/// An agent that adds and deletes servers. A cutover keeps the checks between two changes of the list, and so out of
/// the time of either.
struct Versions {
    agent: Agent,
    haproxy: Haproxy,
    journal: Journal,
    file: ListFile,
    size: usize,
    live: usize,
}

fn numbers(version: usize, size: usize) -> Range<usize> {
    version * size..(version + 1) * size
}

fn empty_haproxy(journal: &Journal) -> Haproxy {
    site::setup(journal).master_worker().backend("web", "log global").start()
}

impl Versions {
    fn start(size: usize) -> Self {
        let (journal, file) = (Journal::open(), ListFile::text(&[]));
        file.write(&list::to_versioned(&[(0, ready(0..size))]));
        let haproxy = empty_haproxy(&journal);
        let keys = format!(
            "strategy = \"cutover\"\nrollout.verify_for = \"0s\"\nserver_options = {CHECKS:?}\n\
             session_idle = \"0s\"\nremove_after = \"0s\"\nshrink_delay = \"0s\""
        );
        Self { agent: site::agent(&haproxy, &file.table(&keys), size), haproxy, journal, file, size, live: 0 }
    }

    fn list(&self, old: fn(Range<usize>) -> Vec<list::Entry>) -> SystemTime {
        let (live, next) = (self.live, self.live + 1);
        let parts = [(live, old(numbers(live, self.size))), (next, ready(numbers(next, self.size)))];
        self.journal.forget();
        self.file.write(&list::to_versioned(&parts))
    }

    /// Lists the next version, and waits until it is on standby. Returns how long it took to put in.
    fn bring_in(&self) -> Duration {
        let took = self.journal.time_until(self.list(ready), self.size, AWAITS_CHECK);
        self.agent.until_status("all are on standby", |status| status.count("web", "standby") == self.size);
        sleep(Duration::from_millis(200));
        took
    }

    fn clear_away(&mut self) {
        self.list(|_| Vec::new());
        self.agent.until_status("the old servers are gone", |status| status.servers("web").len() == self.size);
        self.live += 1;
    }
}

/// The agent's commands, sent with no reading or planning.
struct Pipeline {
    haproxy: Haproxy,
    journal: Journal,
    size: usize,
}

impl Pipeline {
    /// `{}` stands for each server of the version.
    fn commands(&self, version: usize, lines: &str) -> String {
        let own = |number| lines.replace("{}", &format!("web/dw-{}", list::address(number)));
        numbers(version, self.size).map(own).collect()
    }

    fn send(&self, commands: &str, last_effect: &str) -> Duration {
        self.journal.forget();
        let start = SystemTime::now();
        Connection::open(&self.haproxy.socket()).exchange(commands);
        self.journal.time_until(start, self.size, last_effect)
    }

    fn bring_in(&self, version: usize) -> Duration {
        let mut commands = String::new();
        for number in numbers(version, self.size) {
            let (address, id) = (list::address(number), number + 1);
            writeln!(commands, "add server web/dw-{address} {address} id {id} weight 100 {CHECKS}").unwrap();
        }
        let check = "enable health {}\nset server {} weight 0\nset server {} state drain\nset server {} health down\n";
        let took = self.send(&(commands + &self.commands(version, check)), AWAITS_CHECK);
        site::until_checked(&self.haproxy, self.size * (1 + version.min(1)));
        sleep(Duration::from_millis(200));
        took
    }

    fn admit(&self, version: usize) -> String {
        self.commands(version, "set server {} weight 100\nset server {} state ready\n")
    }

    fn switch(&self, old: usize) -> Duration {
        let drain = self.commands(old, "set server {} weight 0\nset server {} state drain\n");
        let retire = self.commands(old, "set server {} state maint\n");
        let took = self.send(&[self.admit(old + 1), drain, retire].concat(), ENTERS_MAINT);
        Connection::open(&self.haproxy.socket()).exchange(&self.commands(old, "del server {}\n"));
        until("the new version serves", || site::in_service(&self.haproxy, "web") == self.size);
        took
    }
}

pub fn replace(effort: Effort) {
    let size = 1000;
    let mut versions = Versions::start(size);
    let journal = Journal::open();
    let pipeline = Pipeline { haproxy: empty_haproxy(&journal), journal, size };
    pipeline.bring_in(0);
    pipeline.send(&pipeline.admit(0), LEAVES_DRAIN);

    let mut samples: [[Samples; 3]; 2] = Default::default();
    for old in 0..effort.pick(7, 2) {
        let ours = (versions.bring_in(), versions.journal.time_until(versions.list(terminating), size, ENTERS_MAINT));
        versions.clear_away();
        let theirs = (pipeline.bring_in(old + 1), pipeline.switch(old));
        for (samples, (put_in, switch)) in samples.iter_mut().zip([ours, theirs]) {
            samples.iter_mut().zip([put_in, switch, put_in + switch]).for_each(|(part, took)| part.add_time(took));
        }
    }
    let parts = ["add the new servers, and start their checks", "admit them; drain and retire the old", "both"];
    let row = |((part, ours), theirs): ((&str, &Samples), &Samples)| {
        let figures = [ours.median(), ours.quantile(0.99), theirs.median(), ours.median() / theirs.median()];
        [part.to_owned(), ours.count().to_string()].into_iter().chain(figures.map(figure)).collect()
    };
    let header = ["", "samples", "drainward, median, ms", "p99, ms", "pipelined, median, ms", "ratio"];
    print_table(&header, parts.into_iter().zip(&samples[0]).zip(&samples[1]).map(row));
}

pub fn cutover(effort: Effort) {
    let row = |size: usize| {
        let mut versions = Versions::start(size);
        let load = Load::newcomers_like(&Client::new(versions.haproxy.front("web")), "/", 500);
        let (mut both, mut neither) = (Samples::default(), Samples::default());
        for _ in 0..effort.pick(10, 2) {
            versions.bring_in();
            versions.list(terminating);
            let events: Vec<_> = (0..2 * size).map(|_| versions.journal.next_of(&[LEAVES_DRAIN, DRAINS])).collect();
            let times = |kind| events.iter().filter(move |(which, _)| *which == kind).map(|(_, at)| *at);
            let (first_in, last_out) = (times(0).min().unwrap(), times(1).max().unwrap());
            both.add_time(last_out.duration_since(first_in).unwrap_or_default());
            neither.add_time(first_in.duration_since(last_out).unwrap_or_default());
            versions.clear_away();
        }
        let tally = load.stop();
        let harm = [figure(neither.quantile(1.0)), format!("{} of {}", tally.failures(), tally.total())];
        [size.to_string()].into_iter().chain(both.cells()).chain(harm).collect()
    };
    let header = ["servers a side", "samples", "both, median, ms", "p99, ms", "neither, most, ms", "failed requests"];
    print_table(&header, [3, 100].map(row));
}
