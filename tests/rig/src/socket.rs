//! A client for HAProxy's sockets that owes nothing to the product's.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

/// Sends one line to a stats socket, and reads until HAProxy hangs up.
pub fn ask(socket: &Path, command: &str) -> io::Result<String> {
    reply(open_and_send(socket, command)?)
}

/// The master's socket hangs up only after the client has.
pub(crate) fn ask_master(socket: &Path, command: &str) -> io::Result<String> {
    let stream = open_and_send(socket, command)?;
    stream.shutdown(Shutdown::Write)?;
    reply(stream)
}

fn connect(socket: &Path) -> io::Result<UnixStream> {
    let stream = UnixStream::connect(socket)?;
    stream.set_read_timeout(Some(Duration::from_secs(10)))?;
    Ok(stream)
}

fn open_and_send(socket: &Path, command: &str) -> io::Result<UnixStream> {
    let mut stream = connect(socket)?;
    stream.write_all(format!("{command}\n").as_bytes())?;
    Ok(stream)
}

fn reply(mut stream: UnixStream) -> io::Result<String> {
    let mut reply = String::new();
    stream.read_to_string(&mut reply)?;
    Ok(reply.trim().to_owned())
}

/// A server's line of `show stat`.
#[derive(Clone, Debug)]
pub struct Row(BTreeMap<String, String>);

impl Row {
    pub(crate) fn all_of(show_stat: &str) -> Vec<Self> {
        let mut lines = show_stat.lines().map(|line| line.trim_start_matches("# ").split(',').map(str::to_owned));
        let Some(header) = lines.next() else { return Vec::new() };
        lines.map(|cells| Self(header.clone().zip(cells).collect())).filter(|row| row.get("type") == "2").collect()
    }

    /// Any column, by its header; empty if there is none.
    pub fn get(&self, column: &str) -> &str {
        self.0.get(column).map_or("", String::as_str)
    }

    pub fn number(&self, column: &str) -> u64 {
        self.get(column).parse().unwrap_or(0)
    }

    pub fn name(&self) -> &str {
        self.get("svname")
    }

    pub fn address(&self) -> Option<SocketAddr> {
        self.get("addr").parse().ok()
    }

    /// `UP`, `UP 1/3`, `DOWN`, `DRAIN`, `MAINT`, `no check` and so on.
    pub fn status(&self) -> &str {
        self.get("status")
    }

    pub fn weight(&self) -> u64 {
        self.number("weight")
    }

    pub fn takes_new_clients(&self) -> bool {
        (self.status().starts_with("UP") || self.status() == "no check") && self.weight() > 0
    }

    pub fn in_maint(&self) -> bool {
        self.status().starts_with("MAINT")
    }

    pub fn is_free_slot(&self) -> bool {
        self.in_maint() && self.get("addr") == "127.0.0.1:80"
    }

    pub fn summary(&self) -> String {
        let [backend, address, connections, total] = ["pxname", "addr", "scur", "stot"].map(|column| self.get(column));
        let (name, status, weight) = (self.name(), self.status(), self.weight());
        format!("{backend}/{name} {address} {status} weight={weight} scur={connections} stot={total}")
    }
}

/// A connection that stays open, and so stays with one worker.
pub struct Session(UnixStream);

impl Session {
    pub fn open(socket: &Path) -> io::Result<Self> {
        let mut session = Self::connect(socket)?;
        session.ask("prompt")?;
        Ok(session)
    }

    /// The first command has to be `prompt`.
    pub(crate) fn connect(socket: &Path) -> io::Result<Self> {
        connect(socket).map(Self)
    }

    /// The reply, up to and including the next prompt.
    pub fn ask(&mut self, command: &str) -> io::Result<String> {
        self.0.write_all(format!("{command}\n").as_bytes())?;
        let (mut reply, mut buffer) = (Vec::new(), [0; 4096]);
        while !reply.ends_with(b"\n> ") {
            match self.0.read(&mut buffer)? {
                0 => return Err(io::ErrorKind::UnexpectedEof.into()),
                count => reply.extend(&buffer[..count]),
            }
        }
        Ok(String::from_utf8_lossy(&reply).into_owned())
    }
}
