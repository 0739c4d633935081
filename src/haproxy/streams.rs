//! Single streams, as `show sess` has them: a TCP connection, a tunnel, or a request.

use std::fmt;
use std::net::SocketAddr;
use std::time::Duration;

use nom::branch::alt;
use nom::bytes::complete::tag;
use nom::character::complete::u64 as number;
use nom::combinator::{all_consuming, eof, value};
use nom::multi::fold_many1;
use nom::{IResult, Parser};

use super::command::{ServerPath, StreamId};
use super::sessions::{field, is_tunnel};
use super::table::text;
use crate::model::Label;

/// One of HAProxy's processes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Worker {
    Current,
    Old(u32),
}

impl fmt::Display for Worker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Current => f.write_str("HAProxy"),
            Self::Old(pid) => write!(f, "an old worker (pid {pid})"),
        }
    }
}

/// A server's row in one process.
pub type Row = (Worker, ServerPath);

/// HAProxy names a stream by its place in memory, which the next one takes as soon as it ends. So that is not enough.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Identity {
    pub row: Row,
    pub id: StreamId,
    pub client: Label,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stream {
    pub identity: Identity,
    pub age: Duration,
    /// What is left of its server's timeout, which starts again with every byte. From an hour up it is in minutes.
    pub time_left: Option<Duration>,
    pub is_tunnel: bool,
}

/// What only a stream's own dump tells.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Details {
    /// In both directions together.
    pub bytes: u64,
    /// Absent until it has a connection, and where that is not by IP.
    pub server_address: Option<SocketAddr>,
    /// HAProxy shows it from 2.8.
    pub timeout: Option<Duration>,
}

impl Stream {
    /// Reads one line of the list. Nothing if that stream has no server.
    pub fn parse(worker: Worker, line: &str) -> Option<Self> {
        let path =
            ServerPath { backend: field(line, "be=")?.parse().ok()?, server: field(line, "srv=")?.parse().ok()? };
        let id = StreamId(u64::from_str_radix(line.strip_prefix("0x")?.split(':').next()?, 16).ok()?);
        // The server's side comes last.
        let timer = line.rsplit([',', '[']).find_map(|word| word.strip_prefix("rex=").or(word.strip_prefix("rx=")));
        Some(Self {
            identity: Identity { row: (worker, path), id, client: field(line, "src=")?.into() },
            age: parse_time(field(line, "age=")?)?,
            time_left: timer.and_then(parse_time),
            is_tunnel: is_tunnel(line),
        })
    }

    /// Reads the dump of its id. Nothing if it has ended, or another stream has that id now.
    pub fn details(&self, dump: &[u8]) -> Option<Details> {
        let dump = text(dump);
        let line = |start: &str| dump.lines().map(str::trim_start).find(|line| line.starts_with(start));
        let Identity { row: (_, path), client, .. } = &self.identity;
        let server = line("server=")?;
        let is_same = field(line("0x")?, "source=")? == client.as_str()
            && field(line("backend=")?, "backend=")? == path.backend.as_str()
            && field(server, "server=")? == path.server.as_str()
            && parse_time(field(line("task=")?, "age=")?.trim_end_matches(')'))? >= self.age;
        let counters = [("req=", "total="), ("res=", "total="), ("scf=", "in="), ("scb=", "in=")];
        let count = |(start, key)| field(line(start)?, key)?.trim_end_matches(')').parse::<u64>().ok();
        let address = |text: &str| {
            let (ip, port) = text.rsplit_once(':')?;
            Some(SocketAddr::new(ip.parse().ok()?, port.parse().ok()?))
        };
        is_same.then(|| Details {
            bytes: counters.into_iter().filter_map(count).fold(0, u64::wrapping_add),
            server_address: field(server, "addr=").and_then(address),
            timeout: line("scb=").and_then(|line| parse_time(field(line, "ioto=")?)),
        })
    }

    pub fn idle(&self, timeout: Duration) -> Option<Duration> {
        Some(timeout.saturating_sub(self.time_left?).min(self.age))
    }
}

/// A time as HAProxy prints it, such as `29m57s`, or as haproxy.cfg has it.
pub fn parse_time(text: &str) -> Option<Duration> {
    const SECOND: u64 = 1_000_000;
    let unit = alt((
        value(1, tag("us")),
        value(1_000, alt((tag("ms"), eof))),
        value(SECOND, tag("s")),
        value(60 * SECOND, tag("m")),
        value(3_600 * SECOND, tag("h")),
        value(86_400 * SECOND, tag("d")),
    ));
    let add = |sum: u64, (count, unit): (u64, u64)| sum.saturating_add(count.saturating_mul(unit));
    let parsed: IResult<&str, u64> = all_consuming(fold_many1((number, unit), || 0, add)).parse(text);
    parsed.ok().map(|(_, micros)| Duration::from_micros(micros))
}

#[cfg(test)]
mod tests {
    use super::*;

    const LINE: &str = "0x7f10: proto=tcpv4 src=10.9.0.1:4000 fe=f be=web srv=s1 ts=00 age=1m3s calls=3 \
        rq[f=848000h,i=0,an=00h,ax=] rp[f=8000h,i=0,an=00h,ax=] scf=[8,0h,fd=15,rex=59m57s,wex=] \
        scb=[8,1h,fd=16,rex=29m57s,wex=] exp=29m57s";
    const DUMP: &str = "0x7f10: [29/Dec/2026:11:36:29.644844] id=0 proto=tcpv4 source=10.9.0.1:4000
  backend=web (id=2 mode=tcp) addr=10.0.0.9:35898
  server=s1 (id=1) addr=10.0.0.1:80
  task=0x7f20 (state=0x00 nice=0 calls=3 rate=0 exp=29m57s tid=0(1/0) age=1m4s)
  scb=0x7f30 flags=0x00000001 ioto=30m state=EST
  req=0x7f40 (f=0x848000 an=0x0 tofwd=-1 total=10)
  res=0x7f50 (f=0x80008000 an=0x0 tofwd=-1 total=5)
";

    #[test]
    fn a_stream_is_known_again_only_by_its_client_its_server_and_its_age() {
        let stream = Stream::parse(Worker::Current, LINE).unwrap();
        let details = stream.details(DUMP.as_bytes()).unwrap();
        assert_eq!((details.bytes, details.server_address), (15, "10.0.0.1:80".parse().ok()));
        assert_eq!(stream.idle(details.timeout.unwrap()), Some(Duration::from_secs(3)));

        for (own, other) in [(":4000", ":4001"), ("=web", "=api"), ("=s1", "=s2"), ("1m4s", "0s")] {
            assert_eq!(stream.details(DUMP.replace(own, other).as_bytes()), None, "{other}");
        }
        assert_eq!(stream.details(b"Session not found.\n"), None);
    }

    #[test]
    fn times_are_read_in_both_forms() {
        let millis = |text| parse_time(text).map(|time| time.as_millis());
        assert_eq!(["1h59m", "2d", "50000", "30ms"].map(millis), [7_140_000, 172_800_000, 50_000, 30].map(Some));
        assert_eq!(["", "?", "<NEVER>", "${T}"].map(millis), [None; 4]);
    }
}
