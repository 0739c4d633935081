//! What /proc shows of HAProxy's processes.

use std::fs;

use crate::engine::OldWorkers;

/// The processes that came before the current one, or are to come after it. Nothing if HAProxy is not visible.
pub fn beside(current: u32, earlier: &[u32]) -> Option<OldWorkers> {
    let master = parent_of(current).filter(|parent| is_haproxy(*parent));
    let successor = successor_of(current, master);
    // This comes second: a successor that has taken over in between may have let the current one go.
    if !is_haproxy(current) {
        return None;
    }
    if let Some(pid) = successor {
        return Some(OldWorkers::Starting(pid));
    }
    // Each process names those that it replaced, which covers reloads that came and went between two looks.
    let mut found: Vec<u32> = vec![current];
    let mut candidates: Vec<u32> = earlier.iter().copied().chain(replaced_by(current)).collect();
    while let Some(pid) = candidates.pop() {
        if !found.contains(&pid) && is_haproxy(pid) && Some(pid) != master {
            found.push(pid);
            candidates.extend(replaced_by(pid));
        }
    }
    found.remove(0);
    found.sort_unstable();
    Some(if found.is_empty() { OldWorkers::Gone } else { OldWorkers::Running(found) })
}

fn successor_of(current: u32, master: Option<u32>) -> Option<u32> {
    // A master names the current worker even after a reload that has failed, so it is judged by its signals.
    if let Some(master) = master.filter(|master| !takes_signals(*master)) {
        return Some(master);
    }
    let pids = fs::read_dir("/proc").ok()?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    let replaces_it = |pid: u32| replaced_by(pid).into_iter().any(|old| old == current || Some(old) == master);
    pids.filter(|pid| *pid != current && Some(*pid) != master).find(|pid| is_haproxy(*pid) && replaces_it(*pid))
}

/// From the start of a reload to its end, a master blocks the signal that would stop it.
fn takes_signals(master: u32) -> bool {
    let status = fs::read_to_string(format!("/proc/{master}/status")).unwrap_or_default();
    let blocked = status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigBlk:")?.trim(), 16).ok());
    blocked.is_none_or(|mask| mask >> (rustix::process::Signal::USR1.as_raw() - 1) & 1 == 0)
}

/// The command's name, and the fields after it.
fn stat(pid: u32) -> Option<(String, String)> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let (name, fields) = stat.rsplit_once(") ")?;
    Some((name.into(), fields.into()))
}

fn is_haproxy(pid: u32) -> bool {
    stat(pid).is_some_and(|(name, fields)| {
        (name.contains("haproxy") || name.contains("hapee")) && !fields.starts_with(['Z', 'X'])
    })
}

fn parent_of(pid: u32) -> Option<u32> {
    stat(pid)?.1.split(' ').nth(1)?.parse().ok()
}

/// The pids after `-sf` or `-st` on a process's command line.
fn replaced_by(pid: u32) -> Vec<u32> {
    let command_line = fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    let after_flag = command_line.split('\0').skip_while(|word| !matches!(*word, "-sf" | "-st")).skip(1);
    after_flag.map_while(|word| word.parse().ok()).collect()
}
