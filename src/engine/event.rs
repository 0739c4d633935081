//! What has happened. The engine only tells it; the log, the metrics and the journal are made from these.

use std::fmt;
use std::net::SocketAddr;
use std::time::Duration;

use super::backend::notice::Notice;
use crate::model::{Address, Attribution, BackendName, Counters, Label, Phase, ServerName};
use crate::plan::{Motion, Reason, Step};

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
    /// A person's command has changed something.
    Ordered {
        /// What they were told.
        what: String,
        given: Attribution,
        /// Absent if it is for all.
        backends: Option<Vec<BackendName>>,
    },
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

impl Fault {
    /// What is said when it is over.
    pub fn relief(self) -> &'static str {
        match self {
            Self::Socket => "HAProxy answers again",
            Self::OldWorkers => "old workers can be asked again",
            Self::State => "the state is being saved again",
            Self::ReloadFiles => "the files for a reload are current again",
        }
    }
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
    Sighted(Box<Sighting>),
}

/// What a look has found, for the receipt of a deploy.
#[derive(Clone, Debug, PartialEq)]
pub struct Sighting {
    pub generation: u64,
    pub traffic: Option<Counters>,
    pub motion: Motion,
    /// A drain has begun before this look.
    pub has_leavers: bool,
    /// Each version that serves or is wanted, with how many of its servers take new clients.
    pub versions: Vec<(Label, usize)>,
    pub is_unverified: bool,
    /// Those of a small backend, as it begins to move and as it comes to rest.
    pub servers: Vec<(Subject, Phase)>,
}

/// The server that an event is about.
#[derive(Clone, Debug, PartialEq)]
pub struct Subject {
    /// Absent if HAProxy does not have it.
    pub name: Option<ServerName>,
    pub address: Option<Address>,
    pub endpoint: Option<Label>,
    pub version: Option<Label>,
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
    Paused {
        version: Label,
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

impl fmt::Display for RolloutEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Began { version, live } => write!(f, "{version} is the next version after {live}"),
            Self::Shifted { version, share } => write!(f, "{version} takes {share}% of new clients"),
            Self::Paused { version } => write!(f, "{version} waits for `drainward promote --step`"),
            Self::Promoted { version, .. } => write!(f, "{version} is promoted"),
            Self::RolledBack { version, live, .. } => write!(f, "{version} is rolled back, and {live} is live"),
            Self::Ended { live } => write!(f, "the rollout is over, and {live} is live"),
        }
    }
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
