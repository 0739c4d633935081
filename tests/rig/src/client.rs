//! One user: an address, a cookie jar, and no second try.

use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::thread::{self, JoinHandle};

use crate::http::{Connection, Head, connect, read_line, send, websocket};
use crate::net::fresh_ip;
use crate::wait::until;

/// What became of one request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// A whole 200, from the app of this name.
    Answered(String),
    /// Another status, or no answer.
    Failed(String),
    /// An answer that began and did not end.
    Cut(String),
}

impl Outcome {
    /// The app's name; anything but an answer fails the test.
    #[track_caller]
    pub fn served_by(&self) -> &str {
        match self {
            Self::Answered(app) => app,
            other => panic!("the request was not answered: {other:?}"),
        }
    }
}

/// Opens a connection for each request, always from the same loopback address, which no other client has.
#[derive(Clone, Debug)]
pub struct Client {
    front: SocketAddr,
    ip: Option<IpAddr>,
    raw_tcp: bool,
    cookies: BTreeMap<String, String>,
    last_served_by: Option<String>,
}

impl Client {
    pub fn new(front: SocketAddr) -> Self {
        let ip = (front.is_ipv4() && front.ip().is_loopback()).then(fresh_ip);
        Self { front, ip, raw_tcp: false, cookies: BTreeMap::new(), last_served_by: None }
    }

    /// For a backend in `mode tcp`: each `get` is one raw `PING`.
    pub fn raw_tcp(front: SocketAddr) -> Self {
        Self { raw_tcp: true, ..Self::new(front) }
    }

    /// Tries new clients until one lands on this app.
    #[track_caller]
    pub fn stuck_to(front: SocketAddr, app: &str) -> Self {
        Self::new(front).or_another_until_on(app)
    }

    #[track_caller]
    pub fn or_another_until_on(mut self, app: &str) -> Self {
        // The balancer's turn is shared with any load that is running, so it may take many tries.
        for _ in 0..500 {
            if self.get().served_by() == app {
                return self;
            }
            self = self.stranger();
        }
        panic!("no new client reaches {app}");
    }

    /// A client of the same kind that nobody has seen before.
    pub fn stranger(&self) -> Self {
        Self { raw_tcp: self.raw_tcp, ..Self::new(self.front) }
    }

    /// Goes to another HAProxy from now on, with the same cookies.
    pub fn via(&mut self, front: SocketAddr) -> &mut Self {
        self.front = front;
        self
    }

    pub fn cookies(&self) -> &BTreeMap<String, String> {
        &self.cookies
    }

    pub fn last_served_by(&self) -> Option<&str> {
        self.last_served_by.as_deref()
    }

    pub fn get(&mut self) -> Outcome {
        self.get_path("/")
    }

    pub fn get_path(&mut self, path: &str) -> Outcome {
        let outcome = if self.raw_tcp {
            self.open_tcp().and_then(|mut talk| talk.ping()).map(Outcome::Answered)
        } else {
            self.request(path, "Connection: close").map(|(head, mut connection)| conclude(&head, &mut connection))
        };
        let outcome = outcome.unwrap_or_else(|error| Outcome::Failed(error.to_string()));
        if let Outcome::Answered(app) = &outcome {
            self.last_served_by = Some(app.clone());
        }
        outcome
    }

    /// Starts a download that runs until its app's `end_downloads`.
    #[track_caller]
    pub fn download(&mut self) -> Download {
        let (head, mut connection) = self.request("/download", "Connection: close").expect("the download starts");
        let app = head.header("x-app").unwrap_or_else(|| panic!("the download was refused: {head:?}")).to_owned();
        Download { app, reader: thread::spawn(move || conclude(&head, &mut connection)) }
    }

    #[track_caller]
    pub fn websocket(&mut self) -> Conversation {
        let upgrade = "Connection: upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13";
        let headers = format!("{upgrade}\r\nSec-WebSocket-Key: {}", websocket::KEY);
        let (head, connection) = self.request("/socket", &headers).expect("the WebSocket opens");
        assert_eq!(head.status(), 101, "the upgrade was refused: {head:?}");
        Conversation { connection, framed: true }
    }

    /// A connection through a backend in `mode tcp`.
    pub fn open_tcp(&self) -> io::Result<Conversation> {
        Ok(Conversation { connection: connect(self.ip, self.front)?, framed: false })
    }

    fn request(&mut self, path: &str, headers: &str) -> io::Result<(Head, Connection)> {
        let mut connection = connect(self.ip, self.front)?;
        let jar: Vec<_> = self.cookies.iter().map(|(name, value)| format!("{name}={value}")).collect();
        let cookie = if jar.is_empty() { String::new() } else { format!("Cookie: {}\r\n", jar.join("; ")) };
        send(&mut connection, format!("GET {path} HTTP/1.1\r\nHost: {}\r\n{headers}\r\n{cookie}\r\n", self.front))?;
        let head = Head::read(&mut connection)?;
        for (name, value) in head.headers("set-cookie").filter_map(|line| line.split(';').next()?.split_once('=')) {
            match value {
                "" => self.cookies.remove(name),
                _ => self.cookies.insert(name.to_owned(), value.to_owned()),
            };
        }
        Ok((head, connection))
    }
}

fn conclude(head: &Head, connection: &mut Connection) -> Outcome {
    match (head.status(), head.header("x-app"), head.read_body(connection)) {
        (200, app, Ok(body)) => Outcome::Answered(app.unwrap_or(body.trim()).to_owned()),
        (200, app, Err(error)) => Outcome::Cut(format!("{}: {error}", app.unwrap_or("an app"))),
        (status, app, _) => Outcome::Failed(format!("{status} from {}", app.unwrap_or("HAProxy"))),
    }
}

/// A client that sends every request over one connection, which it opens before it has any.
pub struct KeepAlive(Connection);

impl KeepAlive {
    #[track_caller]
    pub fn connect(front: SocketAddr) -> Self {
        Self(connect(None, front).expect("HAProxy takes the connection"))
    }

    pub fn get(&mut self) -> Outcome {
        let asked = send(&mut self.0, "GET / HTTP/1.1\r\nHost: web\r\n\r\n").and_then(|()| Head::read(&mut self.0));
        asked.map_or_else(|error| Outcome::Failed(error.to_string()), |head| conclude(&head, &mut self.0))
    }
}

pub struct Download {
    app: String,
    reader: JoinHandle<Outcome>,
}

impl Download {
    pub fn served_by(&self) -> &str {
        &self.app
    }

    pub fn is_running(&self) -> bool {
        !self.reader.is_finished()
    }

    /// Waits for its end, proper or not.
    #[track_caller]
    pub fn outcome(self) -> Outcome {
        until("the download ends", || self.reader.is_finished());
        self.reader.join().unwrap()
    }
}

/// An open WebSocket or TCP connection, closed when dropped.
pub struct Conversation {
    connection: Connection,
    framed: bool,
}

impl Conversation {
    /// As HAProxy sees this client.
    pub fn address(&self) -> SocketAddr {
        self.connection.get_ref().local_addr().unwrap()
    }

    /// Waits without a word until the other end has closed it.
    #[track_caller]
    pub fn until_closed(&mut self) {
        let ending = io::Read::read(&mut self.connection, &mut [0]).map_err(|error| error.kind());
        assert!(matches!(ending, Ok(0) | Err(io::ErrorKind::ConnectionReset)), "it was not closed: {ending:?}");
    }

    /// The name of the app at the other end, or an error if the connection was cut.
    pub fn ping(&mut self) -> io::Result<String> {
        if self.framed {
            websocket::send_as_client(&mut self.connection, "ping")?;
            websocket::receive(&mut self.connection)
        } else {
            send(&mut self.connection, "PING\n")?;
            read_line(&mut self.connection)
        }
    }
}
