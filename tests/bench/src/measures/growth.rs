//! The whole agent at one size and at ten times that.

use std::thread::sleep;
use std::time::Duration;

use drainward_rig::{HaproxySetup, replace_file};

use super::Effort;
use crate::crowd::Crowd;
use crate::figures::{Samples, figure, print_table};
use crate::journal::{DRAINS, LEAVES_DRAIN};
use crate::list::{self, Entry};
use crate::site;
use crate::usage::{CpuClock, mebibytes};

/// Lets the agent read the outcome of its commands, write its files and log.
const AFTERMATH: Duration = Duration::from_millis(200);

pub fn run(effort: Effort) {
    let pairs = [[(1, 1000), (1, 10_000)], [(50, 20), (500, 20)]];
    let rows = pairs.into_iter().flat_map(|pair| {
        let [small, large] = pair.map(|(backends, each)| costs(backends, each, effort));
        let names = pair.map(|(backends, each)| format!("{backends} of {each}"));
        let ratios = std::array::from_fn(|column| large[column] / small[column]);
        let row = |(name, costs): (String, [f64; 4])| [name].into_iter().chain(costs.map(figure)).collect();
        names.into_iter().chain(["ratio".into()]).zip([small, large, ratios]).map(row)
    });
    let header = [
        "backends",
        "CPU to drain a tenth and bring it back, ms",
        "while they drain, ms a second",
        "at rest, ms a second",
        "memory, MiB",
    ];
    print_table(&header, rows);
}

fn costs(backends: usize, each: usize, effort: Effort) -> [f64; 4] {
    let crowd = Crowd::start(backends, each, HaproxySetup::state_file_for_each_backend);
    let (pid, leaving) = (crowd.agent.process().pid(), each / 10);
    let publish = |list: &[Entry], effect: &str| {
        crowd.journal.forget();
        crowd.files.iter().for_each(|file| replace_file(file, list::to_text(list)));
        (0..backends * leaving).for_each(|_| _ = crowd.journal.next_of(&[effect]));
    };
    let draining = [list::terminating(0..leaving), list::ready(leaving..each)].concat();
    let mut changes = Samples::default();
    for _ in 0..effort.pick(7, 2) {
        let clock = CpuClock::start(pid);
        publish(&draining, DRAINS);
        publish(&list::ready(0..each), "is stopping");
        site::pass_checks(&crowd.haproxy);
        (0..backends * leaving).for_each(|_| _ = crowd.journal.next_of(&[LEAVES_DRAIN]));
        sleep(AFTERMATH);
        changes.add_time(clock.elapsed());
    }

    // Ten seconds are a whole number of the agent's cycles at either size, and of the file source's polls.
    let rate = || {
        let clock = CpuClock::start(pid);
        sleep(Duration::from_secs(10));
        clock.elapsed().as_secs_f64() * 100.0
    };
    let at_rest = rate();
    publish(&draining, DRAINS);
    sleep(AFTERMATH);
    [changes.median(), rate(), at_rest, mebibytes(pid, "RssAnon")]
}
