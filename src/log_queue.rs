//! The agent's standard error. A thread of its own does the writing, so that nothing else waits for the log's reader.

use std::cell::Cell;
use std::collections::VecDeque;
use std::io::{self, ErrorKind, Write};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use crate::lock::lock;

/// This holds the lines of a change to 10,000 servers, which come faster than any reader takes them.
const MOST_BYTES: usize = 4 << 20;
const FLUSH_PATIENCE: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_millis(10);

struct Backlog {
    lines: VecDeque<Vec<u8>>,
    /// The size of `lines`, and of the line that is being written.
    bytes: usize,
}

static BACKLOG: Mutex<Backlog> = Mutex::new(Backlog { lines: VecDeque::new(), bytes: 0 });
static FILLED: Condvar = Condvar::new();
static EMPTIED: Condvar = Condvar::new();
static STARTED: AtomicBool = AtomicBool::new(false);
static DROPPED: AtomicU64 = AtomicU64::new(0);

thread_local! {
    /// The writing thread's own line, which tells of dropped ones, always has room.
    static IS_WRITER: Cell<bool> = const { Cell::new(false) };
}

/// Takes one whole line with each write, and never blocks or fails.
pub struct LogQueue;

impl Write for LogQueue {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let mut backlog = backlog();
        if backlog.bytes + line.len() > MOST_BYTES && !IS_WRITER.get() {
            DROPPED.fetch_add(1, Ordering::Relaxed);
        } else {
            backlog.bytes += line.len();
            backlog.lines.push_back(line.to_vec());
            drop(backlog);
            FILLED.notify_one();
        }
        Ok(line.len())
    }

    /// Waits a short time for the lines to be written.
    fn flush(&mut self) -> io::Result<()> {
        drop(EMPTIED.wait_timeout_while(backlog(), FLUSH_PATIENCE, |backlog| backlog.bytes > 0));
        Ok(())
    }
}

impl LogQueue {
    pub fn start() -> io::Result<()> {
        thread::Builder::new().name("log".into()).spawn(write_lines)?;
        STARTED.store(true, Ordering::Relaxed);
        Ok(())
    }

    pub fn is_started() -> bool {
        STARTED.load(Ordering::Relaxed)
    }

    /// How many lines found the queue full, or could not be written.
    pub fn dropped() -> u64 {
        DROPPED.load(Ordering::Relaxed)
    }
}

fn backlog() -> MutexGuard<'static, Backlog> {
    lock(&BACKLOG)
}

fn next_line() -> Vec<u8> {
    let mut backlog = backlog();
    loop {
        if let Some(line) = backlog.lines.pop_front() {
            return line;
        }
        backlog = FILLED.wait(backlog).unwrap_or_else(PoisonError::into_inner);
    }
}

fn write_lines() {
    IS_WRITER.set(true);
    let mut output = Output { mid_line: false };
    let mut reported = 0;
    loop {
        let line = next_line();
        let written = output.write_line(&line);
        if written.is_err() {
            DROPPED.fetch_add(1, Ordering::Relaxed);
        }
        // Waiting until the reader has caught up gives one report for each gap.
        let caught_up = backlog().bytes < MOST_BYTES / 2;
        let in_all = LogQueue::dropped();
        if written.is_ok() && caught_up && in_all > reported {
            let lines = in_all - reported;
            tracing::error!(lines, in_all, "lines of this log were dropped; look at its reader, or at its disk");
            reported = in_all;
        }
        let mut backlog = backlog();
        backlog.bytes -= line.len();
        if backlog.bytes == 0 {
            EMPTIED.notify_all();
        }
    }
}

struct Output {
    /// A full disk has cut the last line short.
    mid_line: bool,
}

impl Output {
    fn write_line(&mut self, line: &[u8]) -> io::Result<()> {
        if self.mid_line {
            self.write_all(b"\n")?;
        }
        self.write_all(line)
    }

    fn write_all(&mut self, mut rest: &[u8]) -> io::Result<()> {
        while !rest.is_empty() {
            match io::stderr().write(rest) {
                Ok(0) => return Err(ErrorKind::WriteZero.into()),
                Ok(count) => {
                    rest = &rest[count..];
                    self.mid_line = !rest.is_empty();
                }
                // Another process that shares the pipe may have made it non-blocking.
                Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {
                    thread::sleep(RETRY);
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}
