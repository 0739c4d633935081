//! Whether HAProxy can be reached, which process answers, and when to try it again.

use std::time::Duration;

use super::event::{Event, Events};
use crate::config::Config;
use crate::haproxy::{Info, SocketError};
use crate::model::Time;

/// How often `show info` is read when nothing else is due. Where nothing announces a reload, this is how it is noticed.
const HEARTBEAT: Duration = Duration::from_millis(250);
/// For when reloads are announced, or the agent's files see to it that one changes nothing.
const SLOW_HEARTBEAT: Duration = Duration::from_secs(1);
/// How long a reload may take before the agent stops expecting it.
const RELOAD_TIME: Duration = Duration::from_secs(10);
/// The socket fails for a moment in every reload, which is not worth a line in the log.
const QUIET_OUTAGE: Duration = Duration::from_secs(1);
/// A reply that is over the limit costs HAProxy seconds of work each time that it is asked for.
const AFTER_LONG_REPLY: Duration = Duration::from_secs(5);

#[derive(Debug, Default)]
pub struct Contact {
    /// The process that the catalog is of, and when it last answered.
    seen: Option<(Info, Time)>,
    /// The latest error, and when the first of its series came.
    failing: Option<(SocketError, Time)>,
    /// What is wrong, once that is more than a reload would explain.
    pub fault: Option<String>,
    reloading_since: Option<Time>,
    next_at: Time,
}

impl Contact {
    pub fn has_catalog(&self) -> bool {
        self.seen.is_some()
    }

    pub fn process(&self) -> Option<&Info> {
        self.seen.as_ref().map(|(info, _)| info)
    }

    pub fn last_seen(&self) -> Option<(&Info, Time)> {
        self.seen.as_ref().map(|(info, at)| (info, *at))
    }

    pub fn error(&self, config: &Config) -> Option<String> {
        self.failing.as_ref().map(|(error, _)| config.explain(error))
    }

    pub fn wake_at(&self, backend_due: Time, watchful: bool) -> Time {
        let heartbeat =
            self.seen.as_ref().filter(|_| watchful).map_or(Time::NEVER, |(_, at)| next_beat(*at, HEARTBEAT));
        if self.failing.is_some() { self.next_at } else { self.next_at.min(heartbeat).min(backend_due) }
    }

    pub fn try_again(&mut self) {
        self.next_at = Time(0);
    }

    pub fn expect_reload(&mut self, now: Time) {
        (self.reloading_since, self.next_at) = (Some(now), now);
    }

    pub fn expects_reload(&self) -> bool {
        self.reloading_since.is_some()
    }

    pub fn keep(&mut self, info: Info, is_new: bool, events: &mut Events, now: Time) {
        if self.fault.take().is_some() || self.seen.is_none() {
            events.push(Event::Connected { version: info.version.text.clone(), pid: info.pid });
        }
        self.reloading_since.take_if(|since| is_new || now.since(*since) > RELOAD_TIME);
        self.next_at =
            self.reloading_since.map_or(next_beat(now, SLOW_HEARTBEAT), |since| now + eager(now.since(since)));
        (self.seen, self.failing) = (Some((info, now)), None);
    }

    pub fn lose(&mut self, error: SocketError, config: &Config, now: Time) {
        let since = self.failing.take().map_or(now, |(_, since)| since);
        let pause = pause_after(&error);
        let lasting = pause.is_some();
        self.next_at = now + pause.unwrap_or_else(|| eager(now.since(since)));
        self.failing = Some((error, since));
        if self.seen.is_none() || lasting || now.since(since) >= QUIET_OUTAGE {
            self.fault = self.error(config);
        }
    }
}

/// Backends at rest are read on the whole second, so a heartbeat on the same beat shares their pass.
fn next_beat(after: Time, beat: Duration) -> Time {
    (after + beat).rounded_down_to(beat)
}

/// The wait after a fault that lasts. Nothing for one that any reload can cause for a moment.
fn pause_after(error: &SocketError) -> Option<Duration> {
    match error {
        SocketError::TooLong => Some(AFTER_LONG_REPLY),
        SocketError::LevelTooLow(_)
        | SocketError::MasterLevelTooLow(_)
        | SocketError::Garbled(_)
        | SocketError::Unresolved(_)
        | SocketError::Silent => Some(HEARTBEAT),
        _ => None,
    }
}

/// The wait before the next try, when the next worker may appear at any moment.
fn eager(waited: Duration) -> Duration {
    (waited / 50).clamp(Duration::from_millis(1), HEARTBEAT)
}
