//! What a `Type=notify` unit is told. Outside systemd none of it has any effect.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::time::{Duration, Instant};

use sd_notify::NotifyState;

use crate::engine::Snapshot;
use crate::model::{Phase, counted};

/// The status line counts every server, which is too much for each pass. At rest the next pass is a second away.
const STATUS_LASTS: Duration = Duration::from_millis(200);

#[derive(Debug)]
pub struct Systemd {
    manager: Option<Manager>,
    watchdog: Option<Duration>,
    fed_at: Instant,
    /// The latest status line that was delivered.
    status: Option<String>,
    counted_at: Option<Instant>,
}

impl Systemd {
    pub fn new() -> Self {
        let manager = std::env::var_os("NOTIFY_SOCKET").and_then(|name| {
            Manager::at(&name).inspect_err(|error| tracing::warn!("cannot use NOTIFY_SOCKET: {error}")).ok()
        });
        Self {
            manager,
            watchdog: sd_notify::watchdog_enabled(),
            fed_at: Instant::now(),
            status: None,
            counted_at: None,
        }
    }

    /// Only the loop calls this, after each pass, so the watchdog starves if the loop is stuck. What is not delivered
    /// is sent again after a later pass.
    pub fn tell(&mut self, snapshot: &Snapshot) {
        let Some(manager) = &self.manager else { return };
        if self.counted_at.is_none_or(|at| at.elapsed() >= STATUS_LASTS) {
            self.counted_at = Some(Instant::now());
            let status = status_line(snapshot);
            let is_news = self.status.as_ref() != Some(&status);
            if is_news && manager.send(&[NotifyState::Ready, NotifyState::Status(&status)]).is_ok() {
                self.status = Some(status);
            }
        }
        let is_hungry = self.watchdog.is_some_and(|limit| self.fed_at.elapsed() >= limit / 8);
        if is_hungry && manager.send(&[NotifyState::Watchdog]).is_ok() {
            self.fed_at = Instant::now();
        }
    }

    pub fn stopping(&self) {
        if let Some(manager) = &self.manager {
            let _ = manager.send(&[NotifyState::Stopping]);
        }
    }
}

/// This takes the place of `sd_notify::notify`, which blocks for as long as the manager's queue is full.
#[derive(Debug)]
struct Manager {
    socket: UnixDatagram,
    address: SocketAddr,
}

impl Manager {
    fn at(name: &OsStr) -> io::Result<Self> {
        let address = match name.as_bytes().strip_prefix(b"@") {
            Some(name) => SocketAddr::from_abstract_name(name)?,
            None => SocketAddr::from_pathname(name)?,
        };
        let socket = UnixDatagram::unbound()?;
        socket.set_nonblocking(true)?;
        Ok(Self { socket, address })
    }

    fn send(&self, states: &[NotifyState<'_>]) -> io::Result<usize> {
        let message: String = states.iter().map(|state| format!("{state}\n")).collect();
        self.socket.send_to_addr(message.as_bytes(), &self.address)
    }
}

fn status_line(snapshot: &Snapshot) -> String {
    if let Some(error) = &snapshot.socket_error {
        return error.clone();
    }
    let mut counts: BTreeMap<Phase, usize> = BTreeMap::new();
    for server in snapshot.backends.values().filter_map(|view| view.report.as_ref()).flat_map(|report| &report.servers)
    {
        *counts.entry(server.phase).or_default() += 1;
    }
    let mut parts: Vec<String> = vec![counted(snapshot.backends.len(), "backend")];
    parts.extend(counts.into_iter().map(|(phase, count)| format!("{count} {phase}")));
    let failing = snapshot
        .backends
        .values()
        .filter(|view| view.source.as_ref().is_some_and(|source| source.error.is_some()))
        .count();
    parts.extend((failing > 0).then(|| format!("{} failing", counted(failing, "source"))));
    parts.join(", ")
}
