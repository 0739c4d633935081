//! `show sess`, as an old worker answers it.

use std::collections::{BTreeMap, BTreeSet};

use super::table::text;
use super::{ParseError, ServerPath};
use crate::model::Address;

/// Connections that an old worker has to a server.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OldLoad {
    /// Its name in that worker, where a slot may have had another occupant than it has now.
    pub target: ServerPath,
    pub address: Option<Address>,
    pub connections: u64,
}

/// The clients' connections that have a server.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Clients {
    /// A TCP connection or a WebSocket, which ends with its server.
    pub tunnels: u64,
    /// It has a request, and may bring another one after that.
    pub requests: u64,
}

/// The reply always lists at least the session that asked.
fn lines_with_server(reply: &str) -> Result<impl Iterator<Item = (ServerPath, &str)>, ParseError> {
    if !reply.starts_with("0x") {
        return Err(ParseError::new("a list of sessions", reply));
    }
    Ok(reply.lines().filter_map(|line| {
        let target =
            ServerPath { backend: field(line, "be=")?.parse().ok()?, server: field(line, "srv=")?.parse().ok()? };
        Some((target, line))
    }))
}

pub(super) fn field<'a>(line: &'a str, key: &str) -> Option<&'a str> {
    line.split([' ', ',', ']']).find_map(|word| word.strip_prefix(key))
}

/// Nothing is left to analyse in either direction.
pub(super) fn is_tunnel(line: &str) -> bool {
    let analysers: BTreeSet<&str> = line.split([',', ']']).filter_map(|word| word.strip_prefix("an=")).collect();
    analysers.iter().eq(&["00h"])
}

pub fn parse_sessions(reply: &[u8]) -> Result<Vec<OldLoad>, ParseError> {
    let mut counts: BTreeMap<ServerPath, u64> = BTreeMap::new();
    for (target, _) in lines_with_server(&text(reply))? {
        *counts.entry(target).or_default() += 1;
    }
    Ok(counts.into_iter().map(|(target, connections)| OldLoad { target, address: None, connections }).collect())
}

pub fn parse_clients(reply: &[u8]) -> Result<Clients, ParseError> {
    let reply = text(reply);
    // An HTTP/2 connection has a line for each request. HAProxy's own sessions have no protocol.
    let mut tunnels: BTreeMap<(Option<&str>, Option<&str>), bool> = BTreeMap::new();
    for (_, line) in lines_with_server(&reply)?.filter(|(_, line)| field(line, "proto=") != Some("?")) {
        *tunnels.entry((field(line, "src="), field(line, "fd="))).or_insert(true) &= is_tunnel(line);
    }
    let count = |wanted: bool| tunnels.values().filter(|it| **it == wanted).count() as u64;
    Ok(Clients { tunnels: count(true), requests: count(false) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_connection_counts_once_whatever_its_number_of_requests() {
        let line = |proto: &str, fd: i32, server: &str, analysers: &str| {
            let channels =
                format!("rq[f=1h,an=00h,ax=] rp[f=1h,an={analysers},ax=] scf=[8,0h,fd={fd}] scb=[8,0h,fd=9]");
            format!("0x1: proto={proto} src=unix:1 fe=f be=web srv={server} ts=00 {channels}\n")
        };
        let lines = [
            line("unix_stream", 3, "a", "1400000h"),
            line("unix_stream", 3, "b", "1400000h"),
            line("unix_stream", 4, "a", "00h"),
            line("unix_stream", 5, "<none>", "00h"),
            line("?", -1, "a", "00h"),
        ];
        assert_eq!(parse_clients(lines.concat().as_bytes()).unwrap(), Clients { tunnels: 1, requests: 1 });
    }
}
