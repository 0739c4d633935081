//! Reads `show info` and the backend's state, and writes the commands that the list calls for.

use std::collections::HashMap;
use std::fmt::Write;
use std::net::SocketAddrV4;
use std::path::Path;

use super::socket::Connection;
use crate::list::Entry;

const MAINT: u8 = 0x01;
const DRAIN: u8 = 0x08;

pub fn apply(socket: &Path, backend: &str, list: &[Entry]) {
    let mut haproxy = Connection::open(socket);
    let reply = haproxy.exchange(&format!("show info\nshow servers state {backend}\n"));
    let mut unplaced: HashMap<SocketAddrV4, bool> =
        list.iter().map(|entry| (entry.address, !entry.terminating)).collect();
    let mut free = Vec::new();
    let mut commands = String::new();
    let mut set = |name: &str, what: &[&str]| {
        what.iter().for_each(|what| writeln!(commands, "set server {backend}/{name} {what}").unwrap());
    };
    let rows = reply.split_once("# be_id").unwrap().1.lines().skip(1);
    for (name, address, admin) in rows.map_while(server) {
        if admin & MAINT != 0 {
            free.push(name);
            continue;
        }
        match (unplaced.remove(&address) == Some(true), admin & DRAIN != 0) {
            (false, false) => set(name, &["weight 0", "state drain"]),
            (true, true) => set(name, &["weight 1", "state ready"]),
            _ => {}
        }
    }
    for ((address, _), name) in unplaced.into_iter().filter(|(_, ready)| *ready).zip(free) {
        set(name, &[&format!("addr {} port {}", address.ip(), address.port()), "state ready"]);
    }
    haproxy.exchange(&commands);
}

fn server(row: &str) -> Option<(&str, SocketAddrV4, u8)> {
    let mut fields = row.split_ascii_whitespace();
    let (name, ip, admin, port) = (fields.nth(3)?, fields.next()?, fields.nth(1)?, fields.nth(11)?);
    Some((name, SocketAddrV4::new(ip.parse().ok()?, port.parse().ok()?), admin.parse().ok()?))
}
