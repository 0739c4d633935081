//! Every command that the agent sends. Each is built from validated types only, so no text can become a command.

use std::fmt;
use std::net::SocketAddr;
use std::str::FromStr;

use nom::branch::alt;
use nom::bytes::complete::tag;
use nom::character::complete::digit1;
use nom::combinator::opt;
use nom::sequence::delimited;
use nom::{IResult, Parser};

use super::entries::TableKey;
use super::table::first_line;
use crate::model::{Address, Admin, BackendName, Health, Label, ServerName, Weight};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ServerPath {
    pub backend: BackendName,
    pub server: ServerName,
}

impl fmt::Display for ServerPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.backend, self.server)
    }
}

/// The words after the address in `add server`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ServerOptions {
    words: String,
    /// Kept apart from the rest, since a source's weight takes its place.
    pub weight: Option<Weight>,
}

impl ServerOptions {
    /// HAProxy reads at most 64 words a command, and `add server` has 8 of its own.
    const MOST_WORDS: usize = 56;

    pub fn words(&self) -> impl Iterator<Item = &str> {
        self.words.split_whitespace()
    }

    pub fn has(&self, keyword: &str) -> bool {
        self.words().any(|word| word == keyword)
    }
}

impl Default for ServerOptions {
    fn default() -> Self {
        Self { words: "check inter 2s fastinter 100ms downinter 250ms rise 2 fall 3".into(), weight: None }
    }
}

impl FromStr for ServerOptions {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let special = |c: &char| !(c.is_ascii_graphic() || matches!(c, ' ' | '\t')) || ";\\#<\"'$".contains(*c);
        if let Some(c) = text.chars().find(special) {
            return Err(format!(
                "`{}` cannot be passed on to HAProxy; give plain words on one line",
                c.escape_default()
            ));
        }
        let mut kept: Vec<&str> = Vec::new();
        let mut weight: Option<Weight> = None;
        let mut words = text.split_whitespace();
        while let Some(word) = words.next() {
            match word {
                "weight" => {
                    let number = words.next().and_then(|number| number.parse().ok()).and_then(Weight::new);
                    weight = Some(number.ok_or("`weight` needs a number from 1 to 256")?);
                }
                "id" | "guid" | "cookie" | "disabled" | "enabled" | "backup" => {
                    return Err(format!("`{word}` cannot be the same for every added server; remove it"));
                }
                _ => kept.push(word),
            }
        }
        if kept.len() > Self::MOST_WORDS {
            return Err(format!("HAProxy takes at most {} words here", Self::MOST_WORDS));
        }
        Ok(Self { words: kept.join(" "), weight })
    }
}

impl fmt::Display for ServerOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.words)
    }
}

/// The name of a stick table, which is a backend's name or `PEERS/NAME`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TableName(String);

impl TableName {
    pub fn new(text: &str) -> Option<Self> {
        let named = |part: &str| part.parse::<BackendName>().is_ok();
        text.strip_prefix('/').unwrap_or(text).split('/').all(named).then(|| Self(text.into()))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct StreamId(pub u64);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Command {
    ShowInfo,
    ShowLevel,
    /// Cut short on purpose, for 1.8, which cannot show its level: below `admin` the error is another one.
    AskLevel,
    ShowServers(BackendName),
    ShowFrontends,
    /// The rows of every backend and server.
    ShowAllStats,
    /// The row of every backend, without its servers.
    ShowBackends,
    /// The rows of a backend's servers, or of one. It goes by ids, since a name would find a frontend of that name.
    ShowStats {
        backend: u32,
        server: Option<u32>,
    },
    /// The row of one server, and then that of its backend.
    ShowSpotCheck {
        backend: u32,
        server: u32,
    },
    /// A backend's own row.
    ShowBackendStats(u32),
    ShowStream(StreamId),
    ShowTables,
    /// The entries of a stick table that have this server id.
    ShowClients(TableName, u32),
    /// Cut short on purpose: which error comes back tells whether the table stores server ids, without a scan.
    AskTable(TableName),
    SetWeight(ServerPath, u16),
    SetState(ServerPath, Admin),
    SetHealth(ServerPath, Health),
    SetAddress(ServerPath, SocketAddr),
    SetMaxconn(ServerPath, u32),
    SwitchCheck(ServerPath, bool),
    SwitchAgentCheck(ServerPath, bool),
    Add {
        target: ServerPath,
        address: Address,
        id: u32,
        weight: Weight,
        options: ServerOptions,
    },
    Delete(ServerPath),
    CloseSessions(ServerPath),
    CloseStream(StreamId),
    ComputeCookies(BackendName),
    ForgetClients(TableName, u32),
    ForgetClient(TableName, TableKey),
}

impl fmt::Display for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let switch = |on: &bool| if *on { "enable" } else { "disable" };
        match self {
            Self::ShowInfo => write!(f, "show info"),
            Self::AskLevel => write!(f, "enable health"),
            Self::ShowLevel => write!(f, "show cli level"),
            Self::ShowServers(backend) => write!(f, "show servers state {backend}"),
            Self::ShowAllStats => write!(f, "show stat -1 6 -1"),
            Self::ShowBackends => write!(f, "show stat -1 2 -1"),
            Self::ShowFrontends => f.write_str("show stat -1 1 -1"),
            Self::ShowStats { backend, server } => {
                write!(f, "show stat {} 4 {}", backend.cast_signed(), server.map_or(-1, u32::cast_signed))
            }
            Self::ShowSpotCheck { backend, server } => {
                write!(f, "show stat {} 6 {}", backend.cast_signed(), server.cast_signed())
            }
            Self::ShowBackendStats(backend) => write!(f, "show stat {} 2 -1", backend.cast_signed()),
            Self::ShowClients(table, id) => write!(f, "show table {} data.server_id eq {id}", table.0),
            Self::SetMaxconn(target, limit) => write!(f, "set maxconn server {target} {limit}"),
            Self::ForgetClient(table, key) => write!(f, "clear table {} key {key}", table.0),
            Self::ShowTables => write!(f, "show table"),
            Self::AskTable(table) => write!(f, "show table {} data.server_id", table.0),
            Self::SetWeight(target, weight) => write!(f, "set server {target} weight {weight}"),
            Self::SetState(target, admin) => write!(f, "set server {target} state {admin}"),
            Self::SetHealth(target, health) => write!(f, "set server {target} health {health}"),
            Self::SetAddress(target, to) => write!(f, "set server {target} addr {} port {}", to.ip(), to.port()),
            Self::SwitchCheck(target, on) => write!(f, "{} health {target}", switch(on)),
            Self::SwitchAgentCheck(target, on) => write!(f, "{} agent {target}", switch(on)),
            Self::Add { target, address, id, weight, options } => {
                write!(f, "add server {target} {address} id {id} weight {weight} {options}")
            }
            Self::Delete(target) => write!(f, "del server {target}"),
            Self::CloseSessions(target) => write!(f, "shutdown sessions server {target}"),
            Self::ShowStream(StreamId(id)) => write!(f, "show sess {id:#x}"),
            Self::CloseStream(StreamId(id)) => write!(f, "shutdown session {id:#x}"),
            Self::ComputeCookies(backend) => write!(f, "enable dynamic-cookie backend {backend}"),
            Self::ForgetClients(table, id) => write!(f, "clear table {} data.server_id eq {id}", table.0),
        }
    }
}

/// A reply that is not the command's known sign of success. The next read of the state shows what really happened.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// The balance algorithm takes no weight but 0 and the configured one.
    FixedWeights,
    /// The server still has a connection.
    Busy,
    Other(Label),
}

impl Command {
    /// Judges the reply to a command that changes something. Severity numbers say nothing of success.
    pub fn judge(&self, reply: &[u8]) -> Result<(), Refusal> {
        let reply = String::from_utf8_lossy(reply);
        let text = message(&reply);
        let succeeded = match self {
            Self::SetAddress(..) => address_reply(text).is_ok() || text.is_empty(),
            // Warnings about the options may come first.
            Self::Add { .. } => text.contains("New server registered"),
            Self::Delete(_) => text.contains("Server deleted"),
            Self::CloseStream(_) => text.is_empty() || text.starts_with("No such session"),
            _ => text.is_empty(),
        };
        match self {
            _ if succeeded => Ok(()),
            Self::SetWeight(..) if text.contains("static LB algorithm") => Err(Refusal::FixedWeights),
            Self::Delete(_) if text.contains("still has connections") => Err(Refusal::Busy),
            _ => Err(Refusal::Other(format!("HAProxy answered `{self}` with: {}", first_line(text)).into())),
        }
    }
}

/// A reply without the `[N]: ` that `severity-output` puts before it.
pub(super) fn message(reply: &str) -> &str {
    let severity: IResult<&str, _> =
        opt(delimited(tag("["), alt((digit1, nom::character::complete::alpha1)), tag("]: "))).parse(reply);
    severity.map_or(reply, |(rest, _)| rest).trim()
}

fn address_reply(text: &str) -> IResult<&str, &str> {
    alt((tag("IP changed"), tag("port changed"), tag("no need to change"), tag("nothing changed"))).parse(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn target() -> ServerPath {
        ServerPath { backend: "web".parse().unwrap(), server: "s1".parse().unwrap() }
    }

    #[test]
    fn a_reply_is_judged_by_its_words_not_its_severity() {
        let address = Command::SetAddress(target(), "10.0.0.1:80".parse().unwrap());
        assert_eq!(
            address.judge(b"[4]: IP changed from '127.0.0.1' to '10.0.0.1' by 'stats socket command'\n"),
            Ok(())
        );
        assert!(address.judge(b"[4]: Invalid addr '10.0.0'\n").is_err());
        assert_eq!(Command::SetState(target(), Admin::Drain).judge(b""), Ok(()));
        assert_eq!(
            Command::SetState(target(), Admin::Drain).judge(b"[6]: Unknown command\x1b[2J\n  help\n"),
            Err(Refusal::Other(
                "HAProxy answered `set server web/s1 state drain` with: Unknown command\\u{1b}[2J".into()
            ))
        );
    }

    #[test]
    fn server_options_cannot_carry_a_command() {
        for text in ["check; shutdown frontend f", "check\ndel server a/b", "check <<", "check # x", "id 4", "weight 0"]
        {
            assert!(text.parse::<ServerOptions>().is_err(), "{text}");
        }
        let options: ServerOptions = " check\tweight 7 ssl ".parse().unwrap();
        assert_eq!((options.to_string().as_str(), options.weight), ("check ssl", Weight::new(7)));
    }
}
