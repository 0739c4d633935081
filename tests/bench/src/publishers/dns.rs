//! A nameserver for HAProxy's own discovery. Its answer is ready beforehand, and nothing caches it.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, SystemTime};

use super::Publisher;
use crate::list::Entry;

const QUESTION: &[u8] = b"\x05_http\x04_tcp\x03web\0\0\x21\0\x01";
/// Compression pointers to the whole name in the question, and to its last label.
const WHOLE_NAME: [u8; 2] = [0xc0, 12];
const DOMAIN: [u8; 2] = [0xc0, 23];

/// It speaks TCP, since a thousand records do not fit in a datagram that HAProxy accepts.
pub struct Nameserver {
    address: SocketAddr,
    /// A terminating server stays at weight 0, and is not left out.
    keeps_terminating: bool,
    answer: Arc<Mutex<Vec<u8>>>,
}

impl Nameserver {
    pub fn start(list: &[Entry], keeps_terminating: bool) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mut server = Self { address: listener.local_addr().unwrap(), keeps_terminating, answer: Arc::default() };
        server.publish(list);
        let answer = server.answer.clone();
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let answer = answer.clone();
                thread::spawn(move || serve(stream, &answer));
            }
        });
        server
    }

    /// HAProxy's `resolvers` section. Without `poll`, its timing is HAProxy's default.
    pub fn section(&self, poll: Option<Duration>) -> String {
        let timing = poll.map(|poll| format!("timeout resolve {0}ms\nhold valid {0}ms", poll.as_millis()));
        let (address, timing) = (self.address, timing.unwrap_or_default());
        format!("resolvers dns\nnameserver only tcp@{address}\naccepted_payload_size 65535\n{timing}")
    }

    pub fn backend_lines(count: usize, options: &str) -> String {
        format!("log global\nserver-template s {count} _http._tcp.web resolvers dns init-addr none {options}\n")
    }
}

impl Publisher for Nameserver {
    fn publish(&mut self, list: &[Entry]) -> SystemTime {
        let listed: Vec<&Entry> = list.iter().filter(|entry| self.keeps_terminating || !entry.terminating).collect();
        let count = u16::try_from(listed.len()).unwrap();
        let mut answer = [0, 0x8580, 1, count, 0, count].map(u16::to_be_bytes).concat();
        answer.extend(QUESTION);
        let mut additional = Vec::new();
        for entry in listed {
            let host = [&[8], format!("{:08x}", entry.address.ip().to_bits()).as_bytes(), &DOMAIN].concat();
            let place = [0, 256 * u16::from(!entry.terminating), entry.address.port()].map(u16::to_be_bytes).concat();
            answer.extend(record(&WHOLE_NAME, 33, &[place, host.clone()].concat()));
            additional.extend(record(&host, 1, &entry.address.ip().octets()));
        }
        answer.extend(additional);
        let start = SystemTime::now();
        *self.answer.lock().unwrap() = answer;
        start
    }
}

fn record(name: &[u8], kind: u16, data: &[u8]) -> Vec<u8> {
    let (class, ttl) = (1, 0);
    [name, &[kind, class, 0, ttl, data.len() as u16].map(u16::to_be_bytes).concat(), data].concat()
}

fn serve(mut stream: TcpStream, answer: &Mutex<Vec<u8>>) -> io::Result<()> {
    stream.set_nodelay(true)?;
    loop {
        let mut length = [0; 2];
        stream.read_exact(&mut length)?;
        let mut query = vec![0; u16::from_be_bytes(length).into()];
        stream.read_exact(&mut query)?;
        let answer = answer.lock().unwrap().clone();
        let length = u16::try_from(answer.len()).unwrap().to_be_bytes();
        stream.write_all(&[&length, &query[..2], &answer[2..]].concat())?;
    }
}
