//! What has happened. The engine only tells it; the log and the metrics are made from these.

use std::net::SocketAddr;
use std::time::Duration;

use super::backend::notice::Notice;
use crate::model::{Address, Attribution, BackendName, Label, Phase, ServerName};
use crate::plan::{Reason, Step};

#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    /// HAProxy answers for the first time, or again after a lasting fault.
    Connected {
        version: Label,
        pid: u32,
    },
    Reloaded {
        version: Label,
        pid: u32,
    },
    /// The stats socket has cut a pass short, as it does in any reload.
    PassFailed,
    /// A fault has begun, or has changed.
    FaultBegan(Fault, String),
    FaultEnded(Fault),
    /// A person's command has changed something. This is what they were told.
    Ordered(String, Attribution),
    Backend(BackendName, BackendEvent),
}

/// What can go wrong for the agent as a whole, and stay so.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    Socket,
    OldWorkers,
    State,
    ReloadFiles,
}

#[derive(Clone, Debug, PartialEq)]
pub enum BackendEvent {
    /// A running HAProxy has been given this backend.
    Created,
    Deleted,
    /// The agent no longer manages it.
    Dropped,
    SourceFailed {
        error: String,
        has_earlier_answer: bool,
    },
    SourceRecovered,
    Warned(Notice),
    /// HAProxy has answered the first step after a source's change, this long after that change.
    Reacted(Duration),
    StepSent(Step),
    StepRefused {
        server: ServerName,
        why: Label,
        is_first_try: bool,
    },
    /// The agent has carried out an edit of the server's port in haproxy.cfg.
    PortMoved {
        server: ServerName,
        to: SocketAddr,
    },
    /// `from` is absent for a new server.
    PhaseChanged {
        server: Subject,
        from: Option<Stay>,
        to: Phase,
        reason: Reason,
    },
    Removed {
        server: Subject,
        from: Phase,
    },
    Rollout(RolloutEvent),
}

/// The server that an event is about.
#[derive(Clone, Debug, PartialEq)]
pub struct Subject {
    /// Absent if HAProxy does not have it.
    pub name: Option<ServerName>,
    pub address: Option<Address>,
    pub endpoint: Option<Label>,
}

/// A phase that is over.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Stay {
    pub phase: Phase,
    pub lasted: Duration,
}

#[derive(Clone, Debug, PartialEq)]
pub enum RolloutEvent {
    Began {
        version: Label,
        live: Label,
    },
    /// The version on trial takes this many percent of new clients.
    Shifted {
        version: Label,
        share: u8,
    },
    Promoted {
        version: Label,
        why: Label,
    },
    RolledBack {
        version: Label,
        live: Label,
        why: Label,
    },
    Ended {
        live: Label,
    },
}

/// The events that have yet to be taken, oldest first.
#[derive(Debug, Default)]
pub struct Events(Vec<Event>);

impl Events {
    pub fn push(&mut self, event: Event) {
        self.0.push(event);
    }

    pub fn push_for(&mut self, backend: &BackendName, event: BackendEvent) {
        self.push(Event::Backend(backend.clone(), event));
    }

    pub fn take(&mut self) -> Vec<Event> {
        std::mem::take(&mut self.0)
    }
}
