//! Where HAProxy's sockets are, and how one is opened.

use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;
use std::{fmt, io};

use bytes::{Buf, BytesMut};
use rustix::net::sockopt;
use socket2::{Domain, SockAddr, Type};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};
use tokio::time::timeout;

use super::error::{PATIENCE, SocketError};
use super::lookup;
use crate::model::printable;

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
                let addresses = lookup::addresses_of(address).await?;
                let connecting = timeout(PATIENCE, TcpStream::connect(addresses.as_slice()));
                let stream = connecting.await.map_err(|_| SocketError::Silent)??;
                stream.set_nodelay(true)?;
                keep_alive(&stream)?;
                let (reader, writer) = stream.into_split();
                Ok((Box::new(reader), Box::new(writer)))
            }
        }
    }
}

/// A Unix socket connects at once or not at all. Sending at once lets HAProxy work while an early drain is planned.
fn connect_and_send(path: &Path, first: &mut BytesMut) -> io::Result<UnixStream> {
    let socket = socket2::Socket::new(Domain::UNIX, Type::STREAM.nonblocking(), None)?;
    socket.connect(&SockAddr::unix(path)?)?;
    // A fault shows again when the rest is written.
    first.advance(socket.send(first).unwrap_or(0));
    UnixStream::from_std(socket.into())
}

/// A connection to the master may be quiet for long. Without this, one to a machine that has died would never end.
fn keep_alive(stream: &TcpStream) -> io::Result<()> {
    sockopt::set_socket_keepalive(stream, true)?;
    sockopt::set_tcp_keepidle(stream, PATIENCE)?;
    Ok(sockopt::set_tcp_keepintvl(stream, Duration::from_secs(1))?)
}
