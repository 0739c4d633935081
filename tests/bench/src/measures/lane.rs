//! One contestant with an HAProxy of its own, and the race in which they take turns at the same changes.

use std::any::Any;
use std::thread::sleep;
use std::time::Duration;

use drainward_rig::{Haproxy, Signal, until};
use rustix::process::{Pid, kill_process};

use crate::figures::{Samples, figure, print_table};
use crate::journal::{DRAINS, Journal};
use crate::list::Entry;
use crate::publishers::Publisher;
use crate::site::{in_service, pass_checks};
use crate::usage::CpuClock;

/// Lets whatever follows a change die down before the next.
const CALM: Duration = Duration::from_millis(10);

/// What a lane's HAProxy logs when the server gets no more new clients, and how the lane is paced.
#[derive(Clone, Copy)]
pub enum Way {
    Socket,
    Reload,
    Dns { poll: Duration },
}

pub struct Lane {
    name: &'static str,
    way: Way,
    _contestant: Box<dyn Any>,
    haproxy: Haproxy,
    journal: Journal,
    publisher: Box<dyn Publisher>,
    /// The process whose CPU time for each change is measured too.
    charged: Option<u32>,
    times: Samples,
    cpu: Samples,
}

impl Lane {
    pub fn new(
        name: &'static str,
        way: Way,
        (haproxy, journal): (Haproxy, Journal),
        publisher: impl Publisher + 'static,
        contestant: impl Any,
    ) -> Self {
        let (publisher, _contestant) = (Box::new(publisher), Box::new(contestant));
        let (times, cpu) = Default::default();
        Self { name, way, _contestant, haproxy, journal, publisher, charged: None, times, cpu }
    }

    pub fn charging(self, pid: u32) -> Self {
        Self { charged: Some(pid), ..self }
    }

    /// The slow lanes sit out most rounds.
    fn stride(&self) -> usize {
        match self.way {
            Way::Socket => 1,
            Way::Reload => 4,
            Way::Dns { poll } if poll < Duration::from_secs(1) => 4,
            Way::Dns { .. } => 12,
        }
    }

    fn take_turn(&mut self, list: &[Entry], victim: usize) {
        let (effect, poll) = match self.way {
            Way::Socket => (DRAINS, Duration::ZERO),
            Way::Reload => ("Proxy web stopped", Duration::ZERO),
            Way::Dns { poll } => ("for maintenance", poll),
        };
        self.until_in_service(list.len());
        // Steps of the golden ratio spread few changes evenly over the time between two polls.
        sleep(CALM + poll.mul_f64((0.618_034 * self.times.count() as f64 + 0.5).fract()));
        let mut changed = list.to_vec();
        changed[victim].terminating = true;

        self.journal.forget();
        let clock = self.charged.map(CpuClock::start);
        let start = self.publisher.publish(&changed);
        self.times.add_time(self.journal.time_until(start, 1, effect));
        sleep(CALM);
        if let Some(clock) = clock {
            sleep(2 * CALM);
            self.cpu.add_time(clock.elapsed());
        }
        self.until_in_service(list.len() - 1);

        self.publisher.publish(list);
        match self.way {
            Way::Socket => until(&format!("{} has its server back", self.name), || {
                pass_checks(&self.haproxy);
                in_service(&self.haproxy, "web") == list.len()
            }),
            Way::Reload => drop(self.journal.next_of(&[effect])),
            Way::Dns { .. } => {}
        }
    }

    fn until_in_service(&self, count: usize) {
        until(&format!("{} has {count} servers in service", self.name), || in_service(&self.haproxy, "web") == count);
    }
}

/// Each round drains another server. The first lane is the one that the others are compared with.
pub fn race(heading: &str, lanes: &mut [Lane], list: &[Entry], rounds: usize) {
    // An HAProxy that polls would take a core from the others, so it is frozen between its turns.
    let polling = |lane: &Lane| {
        lane.until_in_service(list.len());
        matches!(lane.way, Way::Dns { .. }).then(|| Pid::from_raw(lane.haproxy.pid() as i32).unwrap())
    };
    let pollers: Vec<Option<Pid>> = lanes.iter().map(polling).collect();
    let signal = |poller: &Option<Pid>, signal| poller.iter().for_each(|pid| kill_process(*pid, signal).unwrap());
    pollers.iter().for_each(|poller| signal(poller, Signal::STOP));
    for round in 0..rounds {
        // No lane always follows the same one.
        let mut turns: Vec<_> = lanes.iter_mut().zip(&pollers).collect();
        if round % 2 == 1 {
            turns.reverse();
        }
        for (lane, poller) in turns.into_iter().filter(|(lane, _)| round % lane.stride() == 0) {
            signal(poller, Signal::CONT);
            lane.take_turn(list, round * 37 % list.len());
            signal(poller, Signal::STOP);
        }
    }

    let mut header = vec![heading, "samples", "median, ms", "p99, ms", "median / first row's"];
    header.extend(lanes[0].charged.iter().flat_map(|_| ["its CPU, median, ms", "CPU / first row's"]));
    let row = |lane: &Lane| {
        let ratio = figure(lane.times.median() / lanes[0].times.median());
        let cpu =
            lane.charged.iter().flat_map(|_| [1.0, lanes[0].cpu.median()].map(|unit| figure(lane.cpu.median() / unit)));
        [lane.name.to_owned()].into_iter().chain(lane.times.cells()).chain([ratio]).chain(cpu).collect()
    };
    print_table(&header, lanes.iter().map(row));
}
