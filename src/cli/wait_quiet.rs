//! `wait-quiet`: whether whatever is in front of HAProxy has stopped sending it clients. It needs no agent.

use std::time::Duration;

use clap::Args;
use tokio::time::{Instant, sleep, timeout};

use super::output::Failure;
use super::wait::{GRACE, Progress, RETRY};
use crate::api::WaitAnswer;
use crate::haproxy::{Command, Connection, Socket, SocketError, parse_frontends, parse_info};
use crate::model::{format_duration, printable};
use crate::syntax::Span;

#[derive(Debug, Args)]
pub(super) struct WaitQuiet {
    /// The `frontend` or `listen` sections that clients come to
    #[arg(value_name = "FRONTEND", required = true)]
    frontends: Vec<String>,
    /// HAProxy's stats socket: a path, or tcp://HOST:PORT
    #[arg(long, value_name = "PATH")]
    socket: Socket,
    /// How long no new connection may arrive
    #[arg(long = "for", value_name = "TIME", default_value = "5s")]
    quiet_for: Span,
    /// Give up after this long, with exit status 3
    #[arg(long, value_name = "TIME", default_value = "60s")]
    timeout: Span,
}

/// Two equal readings show that no connection arrived between them.
#[derive(PartialEq, Eq)]
struct Reading {
    /// A new worker counts from zero again.
    worker: u32,
    /// How many each frontend has had.
    connections: Vec<u64>,
}

impl WaitQuiet {
    pub async fn run(self) -> Result<(), Failure> {
        if self.quiet_for.0.is_zero() || self.quiet_for >= self.timeout {
            return Err(Failure::Usage("--for has to be longer than 0s, and shorter than --timeout".into()));
        }
        let mut progress = Progress::new(Some(self.timeout));
        let outcome = self.until_quiet(&mut progress).await.map(|()| WaitAnswer::default());
        let message = format!("no new connection to {} for {}", self.names(), format_duration(self.quiet_for.0));
        progress.finish(outcome, &message, None, false)
    }

    async fn until_quiet(&self, progress: &mut Progress) -> Result<(), Failure> {
        let mut unchanged: Option<(Reading, Instant)> = None;
        loop {
            let asked_at = Instant::now();
            let reason = match self.read(progress.left().saturating_add(GRACE)).await {
                Ok(reading) => {
                    match &unchanged {
                        Some((earlier, since)) if *earlier == reading => {
                            if asked_at.duration_since(*since) >= self.quiet_for.0 {
                                return Ok(());
                            }
                        }
                        _ => unchanged = Some((reading, Instant::now())),
                    }
                    format!("{} has not been quiet for {}", self.names(), format_duration(self.quiet_for.0))
                }
                Err(why) => {
                    // HAProxy may have restarted meanwhile, with the same process id.
                    unchanged = None;
                    why
                }
            };
            progress.waiting_for(vec![reason])?;
            sleep(RETRY).await;
        }
    }

    async fn read(&self, limit: Duration) -> Result<Reading, String> {
        let answer = timeout(limit, ask(&self.socket)).await;
        let answer = answer.map_err(|_| format!("{} does not answer", self.socket))?;
        let (worker, frontends) = answer.map_err(|error| format!("{} {error}", self.socket))?;
        let mut connections = Vec::new();
        for wanted in &self.frontends {
            let Some((_, count)) = frontends.iter().find(|(name, _)| name == wanted) else {
                let known: Vec<&str> = frontends.iter().map(|(name, _)| name.as_str()).collect();
                return Err(printable(&format!("HAProxy has no frontend `{wanted}`; it has: {}", known.join(", "))));
            };
            connections.push(*count);
        }
        Ok(Reading { worker, connections })
    }

    fn names(&self) -> String {
        self.frontends.join(", ")
    }
}

/// It connects anew each time, since an open connection would stay with the old worker after a reload.
async fn ask(socket: &Socket) -> Result<(u32, Vec<(String, u64)>), SocketError> {
    let replies = Connection::to(socket).exchange(&[Command::ShowInfo, Command::ShowFrontends]).await?;
    let [info, frontends] = replies.as_slice() else { return Err(SocketError::Closed) };
    let info = parse_info(info)?;
    if info.stopping {
        return Err(SocketError::Stopping);
    }
    Ok((info.pid, parse_frontends(frontends)?))
}
