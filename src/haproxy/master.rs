//! The master socket: the quickest sign of a reload, and the only view of what old workers still hold.

use std::collections::{BTreeMap, BTreeSet};

use bytes::BytesMut;
use nom::character::complete::{space1, u32 as number};
use nom::sequence::terminated;
use nom::{IResult, Parser};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::task::spawn_blocking;

use super::error::LONGEST_REPLY;
use super::sessions::{Clients, OldLoad, parse_clients, parse_sessions};
use super::table::text;
use super::{
    Level, ParseError, ServerPath, Socket, SocketError, StatRow, parse_info, parse_level, parse_servers, parse_stat,
};
use crate::model::{Address, BackendName};

const FIRST_READ: usize = 16 << 10;
pub(super) const WORKER_GONE: &[u8] = b"Can't find the target PID";

/// What an old worker has, and where it would send a request.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct OldWorker {
    pub pid: u32,
    pub loads: Vec<OldLoad>,
    /// Its servers that are not in `maint`. 2.2 does not show them.
    pub in_reach: Option<Vec<(ServerPath, Option<Address>)>>,
    /// How many of its clients may still send a request.
    pub open_clients: u64,
}

/// Its questions have no time limit: the master would keep a connection that was given up, and has room for only ten.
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

    pub async fn level(self) -> Result<Option<Level>, SocketError> {
        Ok(parse_level(&self.ask("show cli level").await?))
    }

    /// Its open clients are left to be counted apart, which costs more.
    pub async fn old_worker(self, pid: u32) -> Result<OldWorker, SocketError> {
        let rows = self.ask_worker(pid, "show stat -1 4 -1", parse_stat).await?.unwrap_or_default();
        if rows.is_empty() {
            return Ok(OldWorker { pid, loads: self.loads_by_sessions(pid).await?, ..OldWorker::default() });
        }
        let (mut loads, mut in_reach) = (Vec::new(), Vec::new());
        for StatRow { backend, server, address, connections, in_maint, .. } in rows {
            let Some(target) = server.map(|server| ServerPath { backend, server }) else { continue };
            loads.extend((connections > 0).then(|| OldLoad { target: target.clone(), address, connections }));
            in_reach.extend((!in_maint).then_some((target, address)));
        }
        Ok(OldWorker { pid, loads, in_reach: Some(in_reach), open_clients: 0 })
    }

    /// All of an old worker's clients, and those of them that have a server.
    pub async fn clients_of(self, worker: u32) -> Result<(u64, Clients), SocketError> {
        let all = self.ask_worker(worker, "show info", parse_info).await?.map_or(0, |info| info.clients);
        let tied = if all > 0 { self.ask_worker(worker, "show sess", parse_clients).await? } else { None };
        Ok((all, tied.unwrap_or_default()))
    }

    async fn loads_by_sessions(self, worker: u32) -> Result<Vec<OldLoad>, SocketError> {
        // On 2.2 a stopping worker lists no backend, and its sessions do not say where their servers are.
        let mut loads = self.ask_worker(worker, "show sess", parse_sessions).await?.unwrap_or_default();
        let backends: BTreeSet<BackendName> = loads.iter().map(|load| load.target.backend.clone()).collect();
        for backend in backends {
            let servers = self.ask_worker(worker, &format!("show servers state {backend}"), parse_servers).await?;
            let servers = servers.flatten().unwrap_or_default();
            let addresses: BTreeMap<_, _> = servers.iter().map(|server| (&server.name, server.address)).collect();
            for load in loads.iter_mut().filter(|load| load.target.backend == backend) {
                load.address = addresses.get(&load.target.server).copied().flatten();
            }
        }
        Ok(loads)
    }

    /// Nothing if the worker has gone. A long reply is parsed on another thread than the loop's.
    async fn ask_worker<T: Send + 'static>(
        self,
        worker: u32,
        command: &str,
        parse: fn(&[u8]) -> Result<T, ParseError>,
    ) -> Result<Option<T>, SocketError> {
        let reply = self.ask(&format!("@!{worker} {command}")).await?;
        if reply.starts_with(WORKER_GONE) {
            return Ok(None);
        }
        let parsed = spawn_blocking(move || parse(&reply)).await;
        Ok(Some(parsed.map_err(|error| SocketError::Other(error.to_string()))??))
    }

    pub(super) async fn ask(self, command: &str) -> Result<Vec<u8>, SocketError> {
        let (mut reader, mut writer) = self.0.open(&mut BytesMut::new()).await?;
        // The master keeps a connection open until it is told to close it.
        writer.write_all(format!("{command}\nquit\n").as_bytes()).await?;
        let mut reply: Vec<u8> = Vec::new();
        // From 3.0 the master ignores `quit` after it has refused a command.
        while !reply.starts_with(WORKER_GONE) {
            if reply.len() > LONGEST_REPLY {
                return Err(SocketError::TooLong);
            }
            if reply.len() == reply.capacity() {
                // It doubles, but only up to the one byte that shows a reply to be over the limit.
                reply.reserve_exact(reply.len().max(FIRST_READ).min(LONGEST_REPLY + 1 - reply.len()));
            }
            if reader.read_buf(&mut reply).await? > 0 {
                continue;
            }
            if reply.starts_with(b"Permission denied") {
                return Err(SocketError::LevelTooLow(Level::User));
            }
            // A reload can cut a reply anywhere, and only a whole one ends in a blank line.
            return if reply.ends_with(b"\n\n") { Ok(reply) } else { Err(SocketError::Closed) };
        }
        Ok(reply)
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

#[cfg(test)]
mod tests {
    use tokio::net::UnixListener;

    use super::*;

    async fn length_of_reply(length: usize) -> Result<usize, SocketError> {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("master.sock");
        let listener = UnixListener::bind(&path).unwrap();
        let _master = tokio::spawn(async move {
            let (mut client, _) = listener.accept().await?;
            client.read_exact(&mut [0; "show proc\nquit\n".len()]).await?;
            client.write_all(&vec![b'\n'; length]).await
        });
        Master(&Socket::Unix(path)).ask("show proc").await.map(|reply| reply.len())
    }

    #[tokio::test]
    async fn a_reply_at_the_limit_is_whole_and_a_longer_one_is_refused() {
        assert_eq!(length_of_reply(LONGEST_REPLY).await, Ok(LONGEST_REPLY));
        assert_eq!(length_of_reply(LONGEST_REPLY + 1).await, Err(SocketError::TooLong));
    }
}
