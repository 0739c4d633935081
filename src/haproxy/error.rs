//! What can go wrong with a socket of HAProxy, and the limits past which it has.

use std::io;
use std::time::Duration;

use super::info::Level;
use super::table::ParseError;
use crate::model::printable;

/// How long HAProxy may take to accept a connection, and over each reply.
pub(super) const PATIENCE: Duration = Duration::from_secs(5);
/// `show stat` takes about 400 bytes a server, so this is room for over 300,000. Reading such a reply takes four
/// times its size in memory.
pub(super) const LONGEST_REPLY: usize = 128 << 20;
/// `show sess` takes about 270 bytes a stream, so this is room for some 120,000.
pub(super) const LONGEST_LIST: u64 = 32 << 20;

/// Each message follows the socket's name, and says what to do.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SocketError {
    #[error("does not exist; start HAProxy, or set `socket` to the path on a `stats socket` line of haproxy.cfg")]
    Missing,
    #[error(
        "refuses connections; start HAProxy, or set `socket` to the address on a `stats socket` line of haproxy.cfg"
    )]
    Refused,
    #[error("may not be opened by this user; join the socket's group, or set `mode 660 group …` where it is declared")]
    Forbidden,
    #[error(
        "does not answer within {} seconds; HAProxy is stuck, or the socket is out of connections (raise \
         `stats maxconn`)",
        PATIENCE.as_secs()
    )]
    Silent,
    #[error(
        "sends a reply of over {} MiB, which is the limit; give this HAProxy fewer servers and slots",
        LONGEST_REPLY >> 20
    )]
    TooLong,
    #[error("lists over {} MiB of connections, and the rest is not read", LONGEST_LIST >> 20)]
    TooManyStreams,
    #[error(
        "may not be told to close a connection by the master socket; write `level,admin` after that socket's path in \
         HAProxy's `-S` option, or set `hard-stop-after`"
    )]
    MayNotClose,
    #[error("has a host name that cannot be resolved ({0}); correct the name, or give an IP address")]
    Unresolved(String),
    #[error("closed the connection in the middle of a reply; see HAProxy's log if this goes on")]
    Closed,
    #[error("grants level {0}, too low to change servers; add `level admin` to its `stats socket` line")]
    LevelTooLow(Level),
    #[error(
        "is a master socket that grants level {0}, too low to change servers; write `level,admin` after its path in \
         HAProxy's `-S` option, or set `socket` to a `stats socket` with `level admin`"
    )]
    MasterLevelTooLow(Level),
    #[error("is a master socket whose master has no worker yet; see HAProxy's log if this goes on")]
    NoWorker,
    #[error("leads to an HAProxy worker that is stopping; waiting for the next one")]
    Stopping,
    #[error("answered something unknown ({0}); check that it is HAProxy's stats socket or master socket")]
    Garbled(#[from] ParseError),
    #[error("failed: {0}")]
    Other(String),
}

impl From<io::Error> for SocketError {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::NotFound => Self::Missing,
            io::ErrorKind::ConnectionRefused => Self::Refused,
            io::ErrorKind::PermissionDenied => Self::Forbidden,
            io::ErrorKind::WouldBlock | io::ErrorKind::TimedOut => Self::Silent,
            io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset | io::ErrorKind::UnexpectedEof => Self::Closed,
            _ => Self::Other(printable(&error.to_string())),
        }
    }
}
