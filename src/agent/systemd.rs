//! What a `Type=notify` unit is told. Outside systemd none of it has any effect.

use std::time::{Duration, Instant};

use sd_notify::NotifyState;

use super::Snapshot;
use crate::model::Phase;
use crate::plan::counted;

#[derive(Debug)]
pub struct Systemd {
    listening: bool,
    watchdog: Option<Duration>,
    fed_at: Instant,
    status: Option<String>,
}

impl Systemd {
    pub fn new() -> Self {
        let listening = std::env::var_os("NOTIFY_SOCKET").is_some();
        Self { listening, watchdog: sd_notify::watchdog_enabled(), fed_at: Instant::now(), status: None }
    }

    /// Only the loop calls this, after each pass, so the watchdog starves if the loop is stuck.
    pub fn tell(&mut self, snapshot: &Snapshot) {
        if !self.listening {
            return;
        }
        let status = status_line(snapshot);
        if self.status.as_ref() != Some(&status) {
            let _ = sd_notify::notify(&[NotifyState::Ready, NotifyState::Status(&status)]);
            self.status = Some(status);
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
    let servers =
        || snapshot.backends.values().filter_map(|view| view.report.as_ref()).flat_map(|report| &report.servers);
    let count =
        |phase: Phase| Some(servers().filter(|server| server.phase == phase).count()).filter(|count| *count > 0);
    let mut parts: Vec<String> = vec![counted(snapshot.backends.len(), "backend")];
    parts.extend(Phase::ALL.into_iter().filter_map(|phase| Some(format!("{} {phase}", count(phase)?))));
    let failing = snapshot
        .backends
        .values()
        .filter(|view| view.source.as_ref().is_some_and(|source| source.error.is_some()))
        .count();
    parts.extend((failing > 0).then(|| format!("{} failing", counted(failing, "source"))));
    parts.join(", ")
}
