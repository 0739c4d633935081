//! An HTTP server of endpoint lists that can go wrong in every way.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use drainward_rig::*;

#[derive(Clone)]
pub enum Answer {
    /// With an ETag, and 304 for a request that has it.
    Document(String),
    /// Sent as it is, and the connection closed.
    Raw(String),
    /// Sent as it is, and the connection left open.
    Stall(String),
    /// A chunked body without end.
    Flood,
}

impl Answer {
    pub fn listing(endpoints: impl IntoIterator<Item = Endpoint>) -> Self {
        Self::Document(Endpoint::document(endpoints))
    }

    pub fn status(line: &str) -> Self {
        Self::Raw(format!("HTTP/1.1 {line}\r\nConnection: close\r\nContent-Length: 0\r\n\r\n"))
    }
}

#[derive(Default)]
struct State {
    answers: BTreeMap<String, Answer>,
    /// The head of each request.
    requests: Vec<String>,
    not_modified: usize,
}

pub struct Inventory {
    pub address: SocketAddr,
    state: Arc<Mutex<State>>,
}

impl Inventory {
    pub fn start() -> Self {
        Self::start_at(free_address())
    }

    pub fn start_at(address: SocketAddr) -> Self {
        let (listener, state) = (TcpListener::bind(address).unwrap(), Arc::<Mutex<State>>::default());
        let shared = state.clone();
        thread::spawn(move || {
            for connection in listener.incoming().flatten() {
                let state = shared.clone();
                thread::spawn(move || serve(connection, &state));
            }
        });
        Self { address, state }
    }

    pub fn set(&self, name: &str, answer: Answer) {
        self.state.lock().unwrap().answers.insert(format!("/{name}"), answer);
    }

    pub fn requests(&self) -> Vec<String> {
        self.state.lock().unwrap().requests.clone()
    }

    pub fn not_modified(&self) -> usize {
        self.state.lock().unwrap().not_modified
    }
}

fn serve(mut connection: TcpStream, state: &Mutex<State>) -> io::Result<()> {
    let lines = BufReader::new(&connection).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let head = lines.collect::<Vec<_>>().join("\n");
    let answer = state.lock().unwrap().answers.get(head.split([' ', '?']).nth(1).unwrap_or_default()).cloned();
    state.lock().unwrap().requests.push(head.clone());
    match answer.unwrap_or_else(|| Answer::status("404 Not Found")) {
        Answer::Document(body) => {
            let mut hasher = DefaultHasher::new();
            body.hash(&mut hasher);
            let etag = format!("\"{}\"", hasher.finish());
            if head.contains(&format!("if-none-match: {etag}")) {
                state.lock().unwrap().not_modified += 1;
                return connection.write_all(b"HTTP/1.1 304 Not Modified\r\nConnection: close\r\n\r\n");
            }
            let headers = format!("ETag: {etag}\r\nConnection: close\r\nContent-Length: {}", body.len());
            write!(connection, "HTTP/1.1 200 OK\r\n{headers}\r\n\r\n{body}")
        }
        Answer::Raw(text) => connection.write_all(text.as_bytes()),
        Answer::Stall(text) => {
            connection.write_all(text.as_bytes())?;
            io::copy(&mut connection, &mut io::sink()).map(drop)
        }
        Answer::Flood => {
            connection.write_all(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")?;
            let chunk = format!("100000\r\n{}\r\n", "#".repeat(0x10_0000));
            loop {
                connection.write_all(chunk.as_bytes())?;
            }
        }
    }
}
