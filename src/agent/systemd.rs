//! What a `Type=notify` unit is told. Outside systemd none of it has any effect.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use sd_notify::NotifyState;

use super::Snapshot;
use crate::model::Phase;
use crate::plan::counted;

/// The status line counts every server, which is too much for each pass. At rest the next pass is a second away.
const STATUS_LASTS: Duration = Duration::from_millis(200);

#[derive(Debug)]
pub struct Systemd {
    listening: bool,
    watchdog: Option<Duration>,
    fed_at: Instant,
    status: Option<String>,
    counted_at: Option<Instant>,
}

impl Systemd {
    pub fn new() -> Self {
        let listening = std::env::var_os("NOTIFY_SOCKET").is_some();
        Self {
            listening,
            watchdog: sd_notify::watchdog_enabled(),
            fed_at: Instant::now(),
            status: None,
            counted_at: None,
        }
    }

    /// Only the loop calls this, after each pass, so the watchdog starves if the loop is stuck.
    pub fn tell(&mut self, snapshot: &Snapshot) {
        if !self.listening {
            return;
        }
        if self.counted_at.is_none_or(|at| at.elapsed() >= STATUS_LASTS) {
            self.counted_at = Some(Instant::now());
            let status = status_line(snapshot);
            if self.status.as_ref() != Some(&status) {
                let _ = sd_notify::notify(&[NotifyState::Ready, NotifyState::Status(&status)]);
                self.status = Some(status);
            }
        }
        if self.watchdog.is_some_and(|limit| self.fed_at.elapsed() >= limit / 8) {
            let _ = sd_notify::notify(&[NotifyState::Watchdog]);
            self.fed_at = Instant::now();
        }
    }

    pub fn stopping(&self) {
        let _ = sd_notify::notify(&[NotifyState::Stopping]);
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
