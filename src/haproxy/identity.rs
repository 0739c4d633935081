//! Replies that are read only to learn whether a backend is still the same one, with the same servers.

use std::collections::BTreeSet;
use std::hash::{DefaultHasher, Hash, Hasher};

use super::ParseError;
use super::command::message;
use super::table::{Rows, count, text};
use crate::model::BackendName;

const COLUMNS: [&str; 4] = ["srv_id", "srv_name", "srv_addr", "srv_port"];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ServersDigest {
    pub servers: usize,
    /// Of their ids, names and addresses.
    digest: u64,
}

/// Reads `show servers state`. A backend that HAProxy does not have has no servers.
pub fn parse_servers_digest(reply: &[u8]) -> Result<ServersDigest, ParseError> {
    let reply = text(reply);
    if message(&reply).starts_with("Can't find backend") {
        return Ok(ServersDigest::default());
    }
    let table = reply.strip_prefix("1\n").ok_or_else(|| ParseError::new("a server state of version 1", &reply))?;
    let mut hasher = DefaultHasher::new();
    let mut servers = 0;
    for row in Rows::new(table, b' ', COLUMNS, COLUMNS.len())? {
        row?.hash(&mut hasher);
        servers += 1;
    }
    Ok(ServersDigest { servers, digest: hasher.finish() })
}

/// Reads the backends' rows of `show stat`, for those that have a usable server or have had one.
pub fn parse_once_up(reply: &[u8]) -> Result<BTreeSet<BackendName>, ParseError> {
    let reply = text(reply);
    let columns = ["pxname", "act", "bck", "chkdown"];
    let mut found = BTreeSet::new();
    for row in Rows::new(&reply, b',', columns, columns.len())? {
        let [name, active, backups, times_down] = row?;
        if count(active)? > 0 || count(backups)? > 0 || count(times_down)? > 0 {
            found.extend(name.parse().ok());
        }
    }
    Ok(found)
}
