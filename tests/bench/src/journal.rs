//! HAProxy's own log, which says to the microsecond when a change took effect, whoever made it, and with no polling.

use std::net::UdpSocket;
use std::sync::mpsc::{Receiver, channel};
use std::thread;
use std::time::{Duration, SystemTime};

use drainward_rig::PATIENCE;

pub const DRAINS: &str = "enters drain state";
pub const LEAVES_DRAIN: &str = "(leaving forced drain)";
pub const ENTERS_MAINT: &str = "is going DOWN for maintenance";

pub struct Journal {
    /// For the `global` section. A backend also needs `log global`.
    pub config_line: String,
    lines: Receiver<String>,
}

impl Journal {
    pub fn open() -> Self {
        let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        // Only root may go beyond the system's limit, and only the largest bursts need it.
        let _ = rustix::net::sockopt::set_socket_recv_buffer_size_force(&socket, 32 << 20)
            .or_else(|_| rustix::net::sockopt::set_socket_recv_buffer_size(&socket, 32 << 20));
        let config_line = format!("log {} format iso local0 notice", socket.local_addr().unwrap());
        let (sender, lines) = channel();
        thread::spawn(move || {
            let mut buffer = [0; 2048];
            while let Ok(length) = socket.recv(&mut buffer)
                && sender.send(String::from_utf8_lossy(&buffer[..length]).into_owned()).is_ok()
            {}
        });
        Self { config_line, lines }
    }

    pub fn forget(&self) {
        self.lines.try_iter().for_each(drop);
    }

    /// Waits for a line that has one of `texts`, and says which and when.
    #[track_caller]
    pub fn next_of(&self, texts: &[&str]) -> (usize, SystemTime) {
        loop {
            let Ok(line) = self.lines.recv_timeout(PATIENCE) else { panic!("HAProxy never logged {texts:?}") };
            if let Some(which) = texts.iter().position(|text| line.contains(text)) {
                let stamp: jiff::Timestamp = line.split(' ').next().unwrap().parse().unwrap();
                return (which, SystemTime::UNIX_EPOCH + Duration::from_micros(stamp.as_microsecond().unsigned_abs()));
            }
        }
    }

    /// The time from `start` until the last of `count` lines with `text`.
    #[track_caller]
    pub fn time_until(&self, start: SystemTime, count: usize, text: &str) -> Duration {
        let last = (0..count).map(|_| self.next_of(&[text]).1).max().unwrap();
        last.duration_since(start).expect("an effect follows its cause")
    }
}
