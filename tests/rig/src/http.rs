//! Just enough HTTP/1.1 to see exactly what a client sees. No retry, redirect or pool can hide a failure.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{IpAddr, SocketAddr, TcpStream};

use crate::net::bound_socket;
use crate::wait::PATIENCE;

pub(crate) type Connection = BufReader<TcpStream>;

/// The first line and the headers of a request or a response.
#[derive(Clone, Debug)]
pub(crate) struct Head {
    first_line: String,
    headers: Vec<(String, String)>,
}

impl Head {
    pub(crate) fn read(connection: &mut Connection) -> io::Result<Self> {
        let first_line = read_line(connection)?;
        Self::read_after(first_line, connection)
    }

    pub(crate) fn read_after(first_line: String, connection: &mut Connection) -> io::Result<Self> {
        let mut headers = Vec::new();
        while let Some((name, value)) = read_line(connection)?.split_once(':') {
            headers.push((name.to_ascii_lowercase(), value.trim().to_owned()));
        }
        Ok(Self { first_line, headers })
    }

    /// A request's path, or a response's status.
    pub(crate) fn second_word(&self) -> &str {
        self.first_line.split(' ').nth(1).unwrap_or_default()
    }

    pub(crate) fn status(&self) -> u16 {
        self.second_word().parse().unwrap_or(0)
    }

    pub(crate) fn headers(&self, name: &str) -> impl Iterator<Item = &str> {
        self.headers.iter().filter(move |(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    pub(crate) fn header(&self, name: &str) -> Option<&str> {
        self.headers(name).next()
    }

    pub(crate) fn wants_close(&self) -> bool {
        self.first_line.ends_with("HTTP/1.0") || self.header("connection") == Some("close")
    }

    /// Reads the body of this response, and fails if it is cut short.
    pub(crate) fn read_body(&self, connection: &mut Connection) -> io::Result<String> {
        let mut body = Vec::new();
        if self.header("transfer-encoding").is_some() {
            loop {
                let size = usize::from_str_radix(&read_line(connection)?, 16).map_err(io::Error::other)?;
                body.extend(read_bytes(connection, size)?);
                read_line(connection)?;
                if size == 0 {
                    break;
                }
            }
        } else if let Some(length) = self.header("content-length") {
            body = read_bytes(connection, length.parse().map_err(io::Error::other)?)?;
        } else {
            connection.read_to_end(&mut body)?;
        }
        Ok(String::from_utf8_lossy(&body).into_owned())
    }
}

#[derive(Clone, Debug)]
pub struct Response {
    pub status: u16,
    pub body: String,
    head: Head,
}

impl Response {
    /// `name` is in lower case.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.head.header(name)
    }

    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.body).unwrap_or_else(|error| panic!("not JSON ({error}): {self:?}"))
    }
}

pub fn http_get(address: SocketAddr, path: &str) -> io::Result<Response> {
    http_request(address, "GET", path, &[], "")
}

/// Each of `headers` is a whole `Name: value`.
pub fn http_request(to: SocketAddr, method: &str, path: &str, headers: &[&str], body: &str) -> io::Result<Response> {
    let mut connection = connect(None, to)?;
    let headers: String = headers.iter().map(|header| format!("{header}\r\n")).collect();
    let framing = format!("Host: {to}\r\nConnection: close\r\nContent-Length: {}", body.len());
    send(&mut connection, format!("{method} {path} HTTP/1.1\r\n{framing}\r\n{headers}\r\n{body}"))?;
    let head = Head::read(&mut connection)?;
    Ok(Response { status: head.status(), body: head.read_body(&mut connection)?, head })
}

pub(crate) fn connect(from: Option<IpAddr>, to: SocketAddr) -> io::Result<Connection> {
    let stream = match from {
        Some(ip) => {
            let socket = bound_socket(SocketAddr::new(ip, 0))?;
            rustix::net::connect(&socket, &to)?;
            TcpStream::from(socket)
        }
        None => TcpStream::connect_timeout(&to, PATIENCE)?,
    };
    stream.set_nodelay(true)?;
    stream.set_read_timeout(Some(PATIENCE))?;
    Ok(BufReader::new(stream))
}

pub(crate) fn send(connection: &mut Connection, bytes: impl AsRef<[u8]>) -> io::Result<()> {
    connection.get_mut().write_all(bytes.as_ref())
}

pub(crate) fn read_line(connection: &mut Connection) -> io::Result<String> {
    let mut line = String::new();
    connection.read_line(&mut line)?;
    if line.ends_with('\n') { Ok(line.trim_end().to_owned()) } else { Err(ErrorKind::UnexpectedEof.into()) }
}

fn read_bytes(connection: &mut Connection, count: usize) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; count];
    connection.read_exact(&mut bytes).map(|()| bytes)
}

/// WebSocket text frames of under 126 bytes. A client's mask is all zeroes, which leaves the text as it is.
pub(crate) mod websocket {
    use super::{Connection, io, read_bytes, send};

    /// The worked example of RFC 6455, which spares the rig a SHA-1.
    pub(crate) const KEY: &str = "dGhlIHNhbXBsZSBub25jZQ==";
    pub(crate) const ACCEPT: &str = "s3pPLMBiTxaQ9kYGzzhZRbK+xOo=";

    const WHOLE_TEXT: u8 = 0x81;
    const MASKED: u8 = 0x80;

    pub(crate) fn send_as_client(connection: &mut Connection, text: &str) -> io::Result<()> {
        send(connection, [&[WHOLE_TEXT, MASKED | text.len() as u8, 0, 0, 0, 0], text.as_bytes()].concat())
    }

    pub(crate) fn send_as_server(connection: &mut Connection, text: &str) -> io::Result<()> {
        send(connection, [&[WHOLE_TEXT, text.len() as u8], text.as_bytes()].concat())
    }

    pub(crate) fn receive(connection: &mut Connection) -> io::Result<String> {
        let length = read_bytes(connection, 2)?[1];
        if length & MASKED != 0 {
            read_bytes(connection, 4)?;
        }
        String::from_utf8(read_bytes(connection, usize::from(length & !MASKED))?).map_err(io::Error::other)
    }
}
