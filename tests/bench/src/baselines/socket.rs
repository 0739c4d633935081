//! The stats socket with nothing added: no timeout, and no look at a reply.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::thread;

/// A batch up to this size fits in the socket's buffer, so it can be written before any reply is read.
const SMALL_BATCH: usize = 16 << 10;

pub struct Connection {
    stream: UnixStream,
    greeting: &'static str,
}

impl Connection {
    pub fn open(socket: &Path) -> Self {
        Self { stream: UnixStream::connect(socket).unwrap(), greeting: "prompt\n" }
    }

    /// Sends all the lines at once, and returns all the replies.
    pub fn exchange(&mut self, lines: &str) -> String {
        let batch = format!("{}{lines}", std::mem::take(&mut self.greeting));
        let write = || (&self.stream).write_all(batch.as_bytes()).unwrap();
        let read = || {
            let (mut reader, mut replies) = (BufReader::with_capacity(64 << 10, &self.stream), Vec::new());
            let mut awaited = batch.lines().count();
            while awaited > 0 {
                assert!(reader.read_until(b'>', &mut replies).unwrap() > 0, "HAProxy hung up");
                if replies.ends_with(b"\n>") {
                    reader.read_until(b' ', &mut replies).unwrap();
                    awaited -= 1;
                }
            }
            String::from_utf8(replies).unwrap()
        };
        if batch.len() <= SMALL_BATCH {
            write();
            return read();
        }
        thread::scope(|scope| {
            scope.spawn(write);
            read()
        })
    }
}
