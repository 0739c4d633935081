//! The master socket: the quickest sign of a reload, and the only view of what old workers still hold.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::BytesMut;
use nom::character::complete::{space1, u32 as number};
use nom::sequence::terminated;
use nom::{IResult, Parser};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

use super::table::text;
use super::{ParseError, Socket, SocketError, Target, parse_stat};
use crate::model::Address;

/// The agent's loop waits for these answers, and the master gives none while it reloads.
const PATIENCE: Duration = Duration::from_secs(1);
const LONGEST_REPLY: u64 = 256 << 20;
const WORKER_GONE: &[u8] = b"Can't find the target PID";

/// Connections that an old worker has to a server.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OldLoad {
    /// Its name in that worker, where a slot may have had another occupant than it has now.
    pub target: Target,
    pub address: Option<Address>,
    pub connections: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct Master<'a>(pub &'a Socket);

impl Master<'_> {
    /// Returns when the master closes an idle connection, which it does as a reload begins.
    pub async fn until_closed(self, connected: impl FnOnce()) -> Result<(), SocketError> {
        let (mut reader, _writer) = self.0.open(&mut BytesMut::new()).await?;
        connected();
        // Closed is closed, be it by an end of file or a reset.
        let _ = tokio::io::copy(&mut reader, &mut tokio::io::sink()).await;
        Ok(())
    }

    /// The pids of all workers but `current`.
    pub async fn old_workers(self, current: u32) -> Result<Vec<u32>, SocketError> {
        match parse_workers(&self.ask("show proc").await?)?.split_first() {
            Some((newest, older)) if *newest == current => Ok(older.to_vec()),
            _ => Err(SocketError::Stopping),
        }
    }

    pub async fn load_of(self, worker: u32) -> Result<Vec<OldLoad>, SocketError> {
        let stats = self.ask(&format!("@!{worker} show stat -1 4 -1")).await?;
        if stats.starts_with(WORKER_GONE) {
            return Ok(Vec::new());
        }
        let rows = parse_stat(&stats)?;
        if rows.is_empty() {
            // On 2.2 a stopping worker lists no backend.
            let sessions = self.ask(&format!("@!{worker} show sess")).await?;
            return Ok(if sessions.starts_with(WORKER_GONE) { Vec::new() } else { parse_sessions(&sessions)? });
        }
        let busy = rows.into_iter().filter(|row| row.connections > 0);
        let load = busy.filter_map(|row| {
            let target = Target { backend: row.backend, server: row.server? };
            Some(OldLoad { target, address: row.address, connections: row.connections })
        });
        Ok(load.collect())
    }

    async fn ask(self, command: &str) -> Result<Vec<u8>, SocketError> {
        let (reader, mut writer) = self.0.open(&mut BytesMut::new()).await?;
        let asking = async {
            // The master keeps a connection open until it is told to close it.
            writer.write_all(format!("{command}\nquit\n").as_bytes()).await?;
            let mut reply: Vec<u8> = Vec::new();
            let mut reader = reader.take(LONGEST_REPLY);
            // From 3.0 the master ignores `quit` after it has refused a command.
            while !reply.starts_with(WORKER_GONE) && reader.read_buf(&mut reply).await? > 0 {}
            // A reload can cut a reply anywhere, and only a whole one ends in a blank line.
            if reply.ends_with(b"\n\n") || reply.starts_with(WORKER_GONE) {
                Ok(reply)
            } else {
                Err(SocketError::Closed)
            }
        };
        timeout(PATIENCE, asking).await.map_err(|_| SocketError::Silent)?
    }
}

/// Reads `show proc`: the pids of all workers, the current one first.
pub fn parse_workers(reply: &[u8]) -> Result<Vec<u32>, ParseError> {
    fn worker(line: &str) -> Option<u32> {
        let parsed: IResult<&str, u32> = terminated(number, space1).parse(line);
        parsed.ok().filter(|(rest, _)| rest.starts_with("worker")).map(|(_, pid)| pid)
    }
    let reply = text(reply);
    if !reply.starts_with("#<PID>") {
        return Err(ParseError::new("the master's list of processes", &reply));
    }
    Ok(reply.lines().filter_map(worker).collect())
}

/// Reads `show sess`, which always lists at least the session that asked.
pub fn parse_sessions(reply: &[u8]) -> Result<Vec<OldLoad>, ParseError> {
    let reply = text(reply);
    if !reply.starts_with("0x") {
        return Err(ParseError::new("a list of sessions", &reply));
    }
    let target = |line: &str| {
        let field = |key: &str| line.split(' ').find_map(|word| word.strip_prefix(key));
        Some(Target { backend: field("be=")?.parse().ok()?, server: field("srv=")?.parse().ok()? })
    };
    let mut counts: BTreeMap<Target, u64> = BTreeMap::new();
    for target in reply.lines().filter_map(target) {
        *counts.entry(target).or_default() += 1;
    }
    Ok(counts.into_iter().map(|(target, connections)| OldLoad { target, address: None, connections }).collect())
}
