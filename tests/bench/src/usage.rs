//! What the kernel says of a process and of the machine.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::time::Duration;

/// The CPU time of a process from now on, to the nanosecond.
pub struct CpuClock {
    pid: u32,
    start: BTreeMap<PathBuf, u64>,
}

impl CpuClock {
    pub fn start(pid: u32) -> Self {
        Self { pid, start: thread_times(pid) }
    }

    pub fn elapsed(&self) -> Duration {
        let since = |(thread, time): (PathBuf, u64)| time - self.start.get(&thread).unwrap_or(&0);
        Duration::from_nanos(thread_times(self.pid).into_iter().map(since).sum())
    }
}

fn thread_times(pid: u32) -> BTreeMap<PathBuf, u64> {
    let time = |thread: PathBuf| {
        let nanoseconds = fs::read_to_string(thread.join("schedstat")).ok()?.split(' ').next()?.parse().ok()?;
        Some((thread, nanoseconds))
    };
    fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten().filter_map(|thread| time(thread.path())).collect()
}

/// A size from `/proc/PID/status`, such as `VmRSS`.
pub fn mebibytes(pid: u32, key: &str) -> f64 {
    value(&format!("/proc/{pid}/status"), key).trim_end_matches(" kB").parse::<f64>().unwrap() / 1024.0
}

pub fn machine() -> String {
    let cores = std::thread::available_parallelism().unwrap();
    let (processor, kernel) = (value("/proc/cpuinfo", "model name"), rustix::system::uname());
    let (kernel, haproxy) = (kernel.release().to_string_lossy(), crate::site::version());
    format!("{cores} cores of {processor}, Linux {kernel}, HAProxy {haproxy}, load average {}", load_average())
}

/// The time that a virtual machine's host has given to others while this one had work, since it booted.
pub fn stolen() -> Duration {
    let ticks = fs::read_to_string("/proc/stat").unwrap().split_whitespace().nth(8).unwrap().parse::<u64>().unwrap();
    Duration::from_millis(10 * ticks)
}

pub fn load_average() -> String {
    fs::read_to_string("/proc/loadavg").unwrap().split(' ').next().unwrap().to_owned()
}

fn value(path: &str, key: &str) -> String {
    let text = fs::read_to_string(path).unwrap();
    let found = text.lines().find_map(|line| line.strip_prefix(key)?.split_once(':'));
    found.map_or("unknown", |(_, value)| value.trim()).to_owned()
}
