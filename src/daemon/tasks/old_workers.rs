//! Finds HAProxy's old workers, by the master socket or else by their pids.

use std::time::Duration;

use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep};

use super::processes;
use crate::engine::{Answer, OldWorkers, Question};
use crate::haproxy::{Clients, Master, OldWorker, Socket, SocketError};

/// This lasts for as long as the master or an old worker is frozen.
pub async fn find(master: Option<Socket>, question: Question) -> Answer {
    let Some(socket) = master else {
        let unseen = OldWorkers::Unseen { after_reload: !question.earlier.is_empty() };
        return in_proc(question).await.unwrap_or(unseen).into();
    };
    match through_master(Master(&socket), &question).await {
        Ok(workers) => workers.into(),
        Err(error) => Answer {
            workers: OldWorkers::Unreachable(describe(&socket, &error)),
            none_left: in_proc(question).await == Some(OldWorkers::Gone),
        },
    }
}

async fn through_master(master: Master<'_>, question: &Question) -> Result<OldWorkers, SocketError> {
    let mut workers: Vec<OldWorker> = Vec::new();
    let mut counting = Duration::ZERO;
    for pid in master.old_workers(question.current).await? {
        // The clients come first, so that one that sends its request in between is seen twice and not never.
        let mut open_clients = 0;
        if !question.without_open_clients.contains(&pid) {
            let began = Instant::now();
            let (all, Clients { tunnels, requests }) = master.clients_of(pid).await?;
            open_clients = all.saturating_sub(tunnels + if question.closes_after_response { requests } else { 0 });
            counting += began.elapsed();
        }
        workers.push(OldWorker { open_clients, ..master.old_worker(pid).await? });
    }
    rest_after(counting).await;
    Ok(if workers.is_empty() { OldWorkers::Gone } else { OldWorkers::Holding(workers.into()) })
}

/// Reading the command line of a process waits for any lock that the process holds on its own memory.
async fn in_proc(question: Question) -> Option<OldWorkers> {
    let began = Instant::now();
    let found = spawn_blocking(move || processes::beside(question.current, &question.earlier)).await;
    rest_after(began.elapsed()).await;
    found.unwrap_or_else(|error| Some(OldWorkers::Unreachable(error.to_string())))
}

/// One question follows another for as long as somebody waits, so work that grows with the machine is spaced out.
async fn rest_after(work: Duration) {
    const LONGEST_REST: Duration = Duration::from_millis(300);
    if !work.is_zero() {
        sleep((10 * work).min(LONGEST_REST)).await;
    }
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
