//! Which containers are being stopped. Docker calls them running and healthy until they have ended, and only its
//! events tell.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Deserialize;

use super::container::Container;

const KILL: u8 = 9;
const TERM: u8 = 15;
const FIRST_REAL_TIME_SIGNAL: u8 = 34;
/// In the order of their numbers on Linux, from 1.
const SIGNALS: [&str; 31] = [
    "HUP", "INT", "QUIT", "ILL", "TRAP", "ABRT", "BUS", "FPE", "KILL", "USR1", "SEGV", "USR2", "PIPE", "ALRM", "TERM",
    "STKFLT", "CHLD", "CONT", "STOP", "TSTP", "TTIN", "TTOU", "URG", "XCPU", "XFSZ", "VTALRM", "PROF", "WINCH", "IO",
    "PWR", "SYS",
];

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Event {
    action: String,
    actor: Actor,
    #[serde(rename = "timeNano")]
    nanoseconds: i64,
}

#[derive(Debug, Deserialize)]
struct Actor {
    #[serde(rename = "ID")]
    id: String,
    #[serde(rename = "Attributes")]
    attributes: Option<Attributes>,
}

#[derive(Debug, Deserialize)]
struct Attributes {
    signal: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    None,
    Begun(Timestamp),
    Over,
}

/// The latest time of each signal and of the end, by container id. A restart needs no event of its own: it gives the
/// container a later start, by the same clock.
#[derive(Debug, Default)]
pub struct Stops(BTreeMap<String, Times>);

#[derive(Debug, Default)]
struct Times {
    signals: BTreeMap<u8, Timestamp>,
    ended: Option<Timestamp>,
}

impl Stops {
    pub fn note(&mut self, Event { action, actor, nanoseconds }: Event) {
        let Ok(at) = Timestamp::from_nanosecond(nanoseconds.into()) else { return };
        let signal = actor.attributes.and_then(|attributes| signal_number(&attributes.signal?));
        match (action.as_str(), signal) {
            ("kill", Some(signal)) => drop(self.0.entry(actor.id).or_default().signals.insert(signal, at)),
            ("die", _) => self.0.entry(actor.id).or_default().ended = Some(at),
            _ => {}
        }
    }

    pub fn keep_only(&mut self, containers: &[Container]) {
        self.0.retain(|id, _| containers.iter().any(|container| container.id == *id));
    }

    /// `docker kill --signal HUP` gives the same event as `docker stop`, so it is the signal that counts.
    pub fn of(&self, container: &Container) -> Stop {
        let Some(times) = self.0.get(&container.id) else { return Stop::None };
        let is_of_this_run = |at: &Timestamp| *at > container.started_at();
        if times.ended.as_ref().is_some_and(is_of_this_run) {
            return Stop::Over;
        }
        let ending = [TERM, KILL].into_iter().chain(container.stop_signal().and_then(signal_number));
        let sent = ending.filter_map(|signal| times.signals.get(&signal).copied());
        sent.filter(is_of_this_run).min().map_or(Stop::None, Stop::Begun)
    }
}

/// Reads `15`, `TERM`, `SIGTERM` or `SIGRTMIN+3`.
fn signal_number(text: &str) -> Option<u8> {
    let text = text.to_ascii_uppercase();
    let name = text.strip_prefix("SIG").unwrap_or(&text);
    if let Some(offset) = name.strip_prefix("RTMIN") {
        return FIRST_REAL_TIME_SIGNAL.checked_add(if offset.is_empty() { 0 } else { offset.parse().ok()? });
    }
    (1..).zip(SIGNALS).find(|(_, known)| *known == name).map(|(number, _)| number).or_else(|| name.parse().ok())
}
