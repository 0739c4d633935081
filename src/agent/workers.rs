//! Finds HAProxy's old workers, by the master socket or else by their pids.

use std::fs;

use super::OldWorkers;
use crate::haproxy::{Master, OldLoad, Socket, SocketError};

pub async fn through_master(socket: &Socket, current: u32) -> OldWorkers {
    let master = Master(socket);
    let asking = async {
        let workers = master.old_workers(current).await?;
        let mut loads: Vec<OldLoad> = Vec::new();
        for worker in &workers {
            loads.append(&mut master.load_of(*worker).await?);
        }
        Ok(if workers.is_empty() { OldWorkers::Gone } else { OldWorkers::Holding(loads) })
    };
    asking.await.unwrap_or_else(|error: SocketError| OldWorkers::Unreachable(describe(socket, &error)))
}

pub fn describe(socket: &Socket, error: &SocketError) -> String {
    match error {
        SocketError::Stopping | SocketError::Closed => "HAProxy is reloading".into(),
        SocketError::Forbidden => {
            format!(
                "this user may not open the master socket {socket}; give HAProxy a second `-S PATH,mode,660,group,haproxy,level,operator`"
            )
        }
        SocketError::Garbled(why) => format!(
            "{socket} does not answer like a master socket ({why}); set `master_socket` to the path after HAProxy's `-S`"
        ),
        _ => format!(
            "the master socket {socket} cannot be reached; start HAProxy with `-W -S` and that path, or remove `master_socket`"
        ),
    }
}

pub fn by_pid(current: u32, earlier: &[u32]) -> OldWorkers {
    if !is_haproxy(current) {
        // Another container or machine. Only a reload that the agent has seen is worth a warning.
        return if earlier.is_empty() { OldWorkers::Gone } else { OldWorkers::Unseen };
    }
    // Each process names those that it replaced, which covers reloads that came and went between two looks.
    let mut found: Vec<u32> = vec![current];
    let mut candidates: Vec<u32> = earlier.iter().copied().chain(replaced_by(current)).collect();
    while let Some(pid) = candidates.pop() {
        if !found.contains(&pid) && is_haproxy(pid) && Some(pid) != parent_of(current) {
            found.push(pid);
            candidates.extend(replaced_by(pid));
        }
    }
    found.remove(0);
    found.sort_unstable();
    if found.is_empty() { OldWorkers::Gone } else { OldWorkers::Running(found) }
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
