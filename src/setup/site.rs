//! What can be learnt of an HAProxy without its socket: its files, its process and its variables.

use std::fs;
use std::path::{Path, PathBuf};

use crate::haproxy::cfg::{Extent, Launch, Variables, same_file};

/// Those of the distributions' packages, and of the official image.
const USUAL_FILES: [&str; 2] = ["/etc/haproxy/haproxy.cfg", "/usr/local/etc/haproxy/haproxy.cfg"];

pub struct Site {
    /// What HAProxy is given with `-f`. It is empty if none was named or found.
    pub paths: Vec<PathBuf>,
    /// That of the process that runs on these files.
    pub launch: Option<Launch>,
    pub variables: Variables,
}

impl Site {
    pub fn find(named: &[PathBuf]) -> Self {
        let usual = || USUAL_FILES.iter().map(PathBuf::from).find(|path| path.exists());
        let first = named.first().cloned().or_else(usual);
        let process = first.as_deref().and_then(process_that_reads);
        let variables = process.as_ref().and_then(|(pid, _)| Variables::of_process(*pid));
        let launch = process.map(|(_, launch)| launch);
        let paths = match &launch {
            _ if !named.is_empty() => named.to_vec(),
            Some(launch) => launch.configs.clone(),
            None => first.into_iter().collect(),
        };
        Self { paths, launch, variables: variables.unwrap_or_else(own_variables) }
    }
}

/// They let a person supply a value, and say nothing of what else HAProxy has.
fn own_variables() -> Variables {
    let assignment = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
        Some(format!("{}={}", name.to_str()?, value.to_str()?))
    };
    let assignments: Vec<String> = std::env::vars_os().filter_map(assignment).collect();
    Variables::new(assignments.iter().map(String::as_str), Extent::Some)
}

/// The newest one.
fn process_that_reads(file: &Path) -> Option<(u32, Launch)> {
    let pids = fs::read_dir("/proc").ok()?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    let processes = pids.filter_map(|pid| Some((pid, Launch::of(pid)?)));
    let reads_it = |launch: &Launch| launch.configs.iter().any(|path| same_file(path, file));
    processes.filter(|(pid, launch)| reads_it(launch) && is_trusted(*pid)).max_by_key(|(pid, _)| *pid)
}

/// Its files and variables are given to `haproxy -c`, and any user can start a process that is called haproxy.
fn is_trusted(pid: u32) -> bool {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
    let ids = status.lines().find_map(|line| line.strip_prefix("Uid:"));
    let user = ids.and_then(|ids| ids.split_whitespace().next()?.parse::<u32>().ok());
    user.is_some_and(|user| user == 0 || user == rustix::process::geteuid().as_raw())
}
