//! `show info`, `show cli level` and `show table`

use std::fmt;
use std::time::Duration;

use nom::bytes::complete::{tag, take_till1};
use nom::character::complete::{char, u32 as number};
use nom::sequence::{preceded, separated_pair};
use nom::{IResult, Parser};

use super::ParseError;
use super::command::{TableName, message};
use super::table::{text, value};
use crate::model::Label;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Version {
    /// Major and minor number.
    pub release: (u32, u32),
    /// Without the builder's suffix: `3.2.4`.
    pub text: Label,
}

impl Version {
    /// 2.4 and 2.5 have `add server` too, but without health checks or only as an experiment.
    pub fn can_add_servers(&self) -> bool {
        self.release >= (2, 6)
    }

    /// Before `add backend`, a process kept the backends that it started with.
    pub fn can_add_backends(&self) -> bool {
        self.release >= (3, 4)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Info {
    pub version: Version,
    pub pid: u32,
    pub uptime: Duration,
    /// This is an old worker, where commands succeed to no effect.
    pub stopping: bool,
    /// `nbproc`: each process has its own servers.
    pub processes: u32,
    /// The connections of its frontends.
    pub clients: u64,
}

impl Info {
    /// It has run for this long at the least. Old releases count how often the clock's second has changed, so they
    /// show 1 a moment after their start.
    pub fn least_uptime(&self) -> Duration {
        let excess = if self.version.release < (2, 6) { Duration::from_secs(1) } else { Duration::ZERO };
        self.uptime.saturating_sub(excess)
    }
}

pub fn parse_info(reply: &[u8]) -> Result<Info, ParseError> {
    let reply = text(reply);
    let find = |key: &str| {
        let starts_line = |at: &usize| *at == 0 || reply.as_bytes().get(at - 1) == Some(&b'\n');
        let mut places = memchr::memmem::find_iter(reply.as_bytes(), key).filter(starts_line);
        places.find_map(|at| reply.get(at + key.len()..)?.strip_prefix(": ")?.lines().next())
    };
    let need = |key: &str| find(key).ok_or_else(|| ParseError::new(&format!("`{key}` in `show info`"), &reply));
    let version = need("Version")?;
    Ok(Info {
        version: Version {
            release: parse_release(version).ok_or_else(|| ParseError::new("a version", version))?,
            text: version.split('-').next().unwrap_or(version).into(),
        },
        pid: value(need("Pid")?, "a pid")?,
        uptime: Duration::from_secs(value(need("Uptime_sec")?, "an uptime")?),
        stopping: find("Stopping").is_some_and(|flag| flag != "0"),
        processes: find("Nbproc").map_or(Ok(1), |count| value(count, "a number of processes"))?,
        clients: find("CurrConns").map_or(Ok(0), |count| value(count, "a number of connections"))?,
    })
}

/// The major and minor number at the start of a version.
fn parse_release(version: &str) -> Option<(u32, u32)> {
    let release: IResult<&str, (u32, u32)> = separated_pair(number, char('.'), number).parse(version);
    release.ok().map(|(_, release)| release)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    User,
    Operator,
    Admin,
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::User => "user",
            Self::Operator => "operator",
            Self::Admin => "admin",
        })
    }
}

/// Nothing where HAProxy is too old to tell.
pub fn parse_level(reply: &[u8]) -> Option<Level> {
    match message(&text(reply)) {
        "user" => Some(Level::User),
        "operator" | "Permission denied" => Some(Level::Operator),
        "admin" => Some(Level::Admin),
        _ => None,
    }
}

pub fn parse_tables(reply: &[u8]) -> Vec<TableName> {
    fn name(line: &str) -> IResult<&str, &str> {
        preceded(tag("# table: "), take_till1(|c| c == ',')).parse(line)
    }
    text(reply).lines().filter_map(|line| TableName::new(name(line).ok()?.1)).collect()
}

/// Reads the reply to [`Command::AskTable`](super::Command::AskTable). In doubt a table may keep clients on a server.
pub fn stores_server_ids(reply: &[u8]) -> bool {
    !text(reply).contains("not stored in this table")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_old_release_that_shows_an_uptime_of_one_second_may_have_just_started() {
        let least = |release| {
            let version = Version { release, text: "".into() };
            Info { version, pid: 1, uptime: Duration::from_secs(1), stopping: false, processes: 1, clients: 0 }
                .least_uptime()
        };
        assert_eq!([least((2, 2)), least((2, 6))], [Duration::ZERO, Duration::from_secs(1)]);
    }
}
