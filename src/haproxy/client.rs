//! A short-lived connection to the stats socket. One that stayed open would keep an old worker alive after a reload.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;
use std::{fmt, io};

use bytes::{Buf, Bytes, BytesMut};
use futures_util::StreamExt;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpStream, UnixStream};
use tokio::time::timeout;
use tokio_util::codec::{Encoder, FramedRead};

use super::{Command, Level, ParseError, ReplyCodec};
use crate::model::printable;

/// How long HAProxy may take to accept a connection, and over each reply.
const PATIENCE: Duration = Duration::from_secs(5);

pub(super) type Reader = Box<dyn AsyncRead + Send + Unpin>;
pub(super) type Writer = Box<dyn AsyncWrite + Send + Unpin>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Socket {
    Unix(PathBuf),
    /// `HOST:PORT`
    Tcp(String),
}

impl FromStr for Socket {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let has_port = |text: &str| text.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
        let path = text.strip_prefix("unix://").or(text.strip_prefix("unix@")).unwrap_or(text);
        match text.strip_prefix("tcp://") {
            Some(address) if has_port(address) => Ok(Self::Tcp(address.into())),
            None if !path.is_empty() && !path.contains("://") && (path.contains('/') || !has_port(path)) => {
                Ok(Self::Unix(path.into()))
            }
            _ => Err(format!("`{}` is not a socket; give a path, or tcp://HOST:PORT", printable(text))),
        }
    }
}

impl fmt::Display for Socket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unix(path) => f.write_str(&printable(&path.to_string_lossy())),
            Self::Tcp(address) => write!(f, "tcp://{}", printable(address)),
        }
    }
}

impl Socket {
    pub fn relative_to(self, dir: &Path) -> Self {
        match self {
            Self::Unix(path) => Self::Unix(dir.join(path)),
            tcp => tcp,
        }
    }

    /// As much of `first` as can be sent at once is sent, and taken off it.
    pub(super) async fn open(&self, first: &mut BytesMut) -> Result<(Reader, Writer), SocketError> {
        match self {
            Self::Unix(path) => {
                let (reader, writer) = connect_and_send(path, first)?.into_split();
                Ok((Box::new(reader), Box::new(writer)))
            }
            Self::Tcp(address) => {
                let stream =
                    timeout(PATIENCE, TcpStream::connect(address)).await.map_err(|_| SocketError::Silent)??;
                stream.set_nodelay(true)?;
                let (reader, writer) = stream.into_split();
                Ok((Box::new(reader), Box::new(writer)))
            }
        }
    }
}

/// A Unix socket connects at once or not at all. Asking the reactor whether it has would take as long as the reply.
fn connect_and_send(path: &Path, first: &mut BytesMut) -> io::Result<UnixStream> {
    let mut stream = mio::net::UnixStream::connect(path)?;
    // A fault shows again when the rest is written.
    first.advance(stream.write(first).unwrap_or(0));
    UnixStream::from_std(stream.into())
}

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
    #[error("does not answer; HAProxy is stuck, or the socket is out of connections (raise `stats maxconn`)")]
    Silent,
    #[error("closed the connection in the middle of a reply; see HAProxy's log if this goes on")]
    Closed,
    #[error("grants level {0}, too low to change servers; add `level admin` to its `stats socket` line")]
    LevelTooLow(Level),
    #[error("leads to an HAProxy worker that is stopping; waiting for the next one")]
    Stopping,
    #[error("answered something unknown ({0}); check that it is HAProxy's stats socket, and not the master socket")]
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

/// It connects at its first exchange.
pub struct Connection {
    socket: Socket,
    ends: Option<(FramedRead<Reader, ReplyCodec>, Writer)>,
}

impl Connection {
    pub fn to(socket: &Socket) -> Self {
        Self { socket: socket.clone(), ends: None }
    }

    /// Sends all of `commands` at once and returns one reply for each. After an error the connection is of no use.
    pub async fn exchange(&mut self, commands: &[Command]) -> Result<Vec<Bytes>, SocketError> {
        let greetings = usize::from(self.ends.is_none());
        let mut batch = BytesMut::from("prompt\n".repeat(greetings).as_str());
        for command in commands {
            ReplyCodec::default().encode(command, &mut batch)?;
        }
        let (incoming, writer) = match &mut self.ends {
            Some(ends) => ends,
            none => {
                let (reader, writer) = self.socket.open(&mut batch).await?;
                none.insert((FramedRead::new(reader, ReplyCodec::default()), writer))
            }
        };
        let write = async { Ok(writer.write_all(&batch).await?) };
        // HAProxy stops reading while its replies are unread, so a long batch must be written and read together.
        let read = async {
            let mut replies: Vec<Bytes> = Vec::with_capacity(greetings + commands.len());
            while replies.len() < greetings + commands.len() {
                let reply = timeout(PATIENCE, incoming.next()).await.map_err(|_| SocketError::Silent)?;
                replies.push(reply.ok_or(SocketError::Closed)??);
            }
            Ok::<_, SocketError>(replies.split_off(greetings))
        };
        tokio::try_join!(write, read).map(|((), replies)| replies)
    }
}
