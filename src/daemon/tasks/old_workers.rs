//! Finds HAProxy's old workers, by the master socket or else by their pids.

use std::fs;

use tokio::task::spawn_blocking;

use crate::engine::OldWorkers;
use crate::engine::{Answer, Question};
use crate::haproxy::{Master, OldLoad, Socket, SocketError};

/// This lasts for as long as the master or an old worker is frozen.
pub async fn find(master: Option<Socket>, question: Question) -> Answer {
    let Some(socket) = master else {
        // Where HAProxy runs in another container or on another machine, only a reload that the agent has seen is
        // worth a warning.
        let unseen = if question.earlier.is_empty() { OldWorkers::Gone } else { OldWorkers::Unseen };
        return in_proc(question).await.unwrap_or(unseen).into();
    };
    match through_master(Master(&socket), question.current).await {
        Ok(workers) => workers.into(),
        Err(error) => Answer {
            workers: OldWorkers::Unreachable(describe(&socket, &error)),
            none_left: in_proc(question).await == Some(OldWorkers::Gone),
        },
    }
}

async fn through_master(master: Master<'_>, current: u32) -> Result<OldWorkers, SocketError> {
    let workers = master.old_workers(current).await?;
    let mut loads: Vec<OldLoad> = Vec::new();
    for worker in &workers {
        loads.append(&mut master.load_of(*worker).await?);
    }
    Ok(if workers.is_empty() { OldWorkers::Gone } else { OldWorkers::Holding(loads) })
}

/// Reading the command line of a process waits for any lock that the process holds on its own memory.
async fn in_proc(question: Question) -> Option<OldWorkers> {
    let reading = spawn_blocking(move || by_pid(question.current, &question.earlier));
    reading.await.unwrap_or_else(|error| Some(OldWorkers::Unreachable(error.to_string())))
}

pub fn describe(socket: &Socket, error: &SocketError) -> String {
    match error {
        SocketError::Stopping | SocketError::Closed => "HAProxy is reloading".into(),
        SocketError::Forbidden => {
            format!(
                "this user may not open the master socket {socket}; give HAProxy a second `-S PATH,mode,660,group,haproxy,level,operator`"
            )
        }
        SocketError::LevelTooLow(level) => format!(
            "the master socket {socket} grants level {level}, too low to see old workers; write `level,operator` after \
             its path in HAProxy's `-S` option"
        ),
        SocketError::Silent => {
            format!("the master socket {socket} does not answer; HAProxy's master is stuck, or out of connections")
        }
        SocketError::TooLong | SocketError::Unresolved(_) => format!("the master socket {socket} {error}"),
        SocketError::Garbled(why) => format!(
            "{socket} does not answer like a master socket ({why}); set `master_socket` to the path after HAProxy's `-S`"
        ),
        _ => format!(
            "the master socket {socket} cannot be reached; start HAProxy with `-W -S` and that path, or remove `master_socket`"
        ),
    }
}

/// Nothing if HAProxy's processes are not visible.
fn by_pid(current: u32, earlier: &[u32]) -> Option<OldWorkers> {
    if !is_haproxy(current) {
        return None;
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
    Some(if found.is_empty() { OldWorkers::Gone } else { OldWorkers::Running(found) })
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
