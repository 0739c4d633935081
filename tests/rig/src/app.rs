//! App servers that answer with their name, and misbehave on request.

use std::collections::HashMap;
use std::io::{self, BufReader};
use std::net::{Ipv6Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::{self, sleep};
use std::time::Duration;

use crate::http::{Connection, Head, read_line, send, websocket};
use crate::net::{bound_socket, free_address_on, fresh_ip};

/// Serves `/health`, `/slow/MILLISECONDS`, `/download`, WebSocket upgrades and raw `PING` lines; any other path gets
/// its name at once. Stops when dropped.
pub struct App {
    address: SocketAddr,
    shared: Arc<Shared>,
}

struct Shared {
    name: String,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    listener: Option<Arc<TcpListener>>,
    connections: HashMap<u64, TcpStream>,
    accepted: u64,
    requests: u64,
    checks: u64,
    unhealthy: bool,
    error_percent: u64,
    delay: Duration,
    downloads_ended: u64,
}

impl App {
    /// Listens on a loopback address of its own.
    pub fn start(name: &str) -> Self {
        Self::stopped(name).listening()
    }

    pub fn start_at(name: &str, address: SocketAddr) -> Self {
        Self::stopped_at(name, address).listening()
    }

    pub fn start_ipv6(name: &str) -> Self {
        Self::start_at(name, free_address_on(Ipv6Addr::LOCALHOST.into()))
    }

    /// Has an address, which refuses connections until [`App::listen`].
    pub fn stopped(name: &str) -> Self {
        Self::stopped_at(name, free_address_on(fresh_ip()))
    }

    pub fn stopped_at(name: &str, address: SocketAddr) -> Self {
        Self { address, shared: Arc::new(Shared { name: name.to_owned(), state: Mutex::default() }) }
    }

    fn listening(self) -> Self {
        self.listen();
        self
    }

    pub fn name(&self) -> &str {
        &self.shared.name
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn listen(&self) {
        let socket = bound_socket(self.address).unwrap_or_else(|error| panic!("bind {}: {error}", self.address));
        rustix::net::listen(&socket, 1024).unwrap();
        let listener = Arc::new(TcpListener::from(socket));
        self.shared.state().listener = Some(listener.clone());
        let shared = self.shared.clone();
        thread::spawn(move || {
            while let Ok((stream, _)) = listener.accept() {
                shared.admit(stream);
            }
        });
    }

    /// Stops as a killed process does: the port closes, and every open connection is cut.
    pub fn stop(&self) {
        let mut state = self.shared.state();
        if let Some(listener) = state.listener.take() {
            let _ = rustix::net::shutdown(&*listener, rustix::net::Shutdown::Both);
        }
        for (_, connection) in state.connections.drain() {
            let _ = connection.shutdown(Shutdown::Both);
        }
    }

    pub fn is_listening(&self) -> bool {
        self.shared.state().listener.is_some()
    }

    /// An unhealthy app answers 503 on `/health`, and serves everything else as before.
    pub fn set_healthy(&self, healthy: bool) {
        self.shared.state().unhealthy = !healthy;
    }

    /// Answers 500 to this share of requests, evenly spread. `/health` is not affected.
    pub fn set_error_percent(&self, percent: u64) {
        self.shared.state().error_percent = percent;
    }

    /// Takes this long over every answer, `/health` included.
    pub fn set_delay(&self, delay: Duration) {
        self.shared.state().delay = delay;
    }

    /// Lets the downloads that are running reach their proper end.
    pub fn end_downloads(&self) {
        self.shared.state().downloads_ended += 1;
    }

    /// Requests and raw `PING`s so far, health checks aside.
    pub fn requests(&self) -> u64 {
        self.shared.state().requests
    }

    /// Requests for `/health` so far.
    pub fn checks(&self) -> u64 {
        self.shared.state().checks
    }
}

impl Drop for App {
    fn drop(&mut self) {
        self.stop();
    }
}

impl From<&App> for SocketAddr {
    fn from(app: &App) -> Self {
        app.address
    }
}

impl Shared {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    fn admit(self: &Arc<Self>, stream: TcpStream) {
        let mut state = self.state();
        if state.listener.is_none() {
            return;
        }
        state.accepted += 1;
        let id = state.accepted;
        state.connections.insert(id, stream.try_clone().unwrap());
        let shared = self.clone();
        thread::spawn(move || {
            let _ = stream.set_nodelay(true);
            let _ = shared.serve(&mut BufReader::new(stream));
            shared.state().connections.remove(&id);
        });
    }

    fn serve(&self, connection: &mut Connection) -> io::Result<()> {
        loop {
            let line = read_line(connection)?;
            if line == "PING" {
                self.state().requests += 1;
                send(connection, format!("{}\n", self.name))?;
                continue;
            }
            let request = Head::read_after(line, connection)?;
            self.answer(&request, connection)?;
            if request.wants_close() {
                return Ok(());
            }
        }
    }

    fn answer(&self, request: &Head, connection: &mut Connection) -> io::Result<()> {
        let path = request.second_word();
        let (status, delay) = self.state().count(path);
        let asked_delay = path.strip_prefix("/slow/").and_then(|millis| millis.parse().ok()).unwrap_or(0);
        sleep(delay + Duration::from_millis(asked_delay));
        let name = &self.name;
        if request.header("upgrade").is_some() {
            self.talk_websocket(connection)
        } else if path == "/download" {
            self.stream_download(connection)
        } else {
            let length = name.len();
            send(connection, format!("HTTP/1.1 {status}\r\nX-App: {name}\r\nContent-Length: {length}\r\n\r\n{name}"))
        }
    }

    fn talk_websocket(&self, connection: &mut Connection) -> io::Result<()> {
        let upgrade =
            format!("Connection: upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Accept: {}", websocket::ACCEPT);
        send(connection, format!("HTTP/1.1 101 Switching Protocols\r\n{upgrade}\r\n\r\n"))?;
        loop {
            websocket::receive(connection)?;
            websocket::send_as_server(connection, &self.name)?;
        }
    }

    fn stream_download(&self, connection: &mut Connection) -> io::Result<()> {
        let ended_before = self.state().downloads_ended;
        send(connection, format!("HTTP/1.1 200 OK\r\nX-App: {}\r\nTransfer-Encoding: chunked\r\n\r\n", self.name))?;
        while self.state().downloads_ended == ended_before {
            send(connection, "4\r\ndata\r\n")?;
            sleep(Duration::from_millis(20));
        }
        send(connection, "0\r\n\r\n")
    }
}

impl State {
    /// Counts a request, and gives its status and delay.
    fn count(&mut self, path: &str) -> (&'static str, Duration) {
        let failure = if path == "/health" {
            self.checks += 1;
            self.unhealthy.then_some("503 Service Unavailable")
        } else {
            self.requests += 1;
            (self.requests * self.error_percent % 100 < self.error_percent).then_some("500 Internal Server Error")
        };
        (failure.unwrap_or("200 OK"), self.delay)
    }
}
