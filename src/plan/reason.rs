//! Why a server is where it is, and what it is waiting for, in words for the person on call.

use std::fmt;
use std::time::Duration;

use super::Capacity;
use super::memory::Ending;
use crate::model::{
    Address, AdminSetting, BackendName, Cause, Label, Phase, ServerName, SlotLoss, Weight, format_duration,
};

#[derive(Clone, Debug, PartialEq)]
pub enum Reason {
    /// The backend is paused, or its source has never answered.
    NotActing,
    Paused,
    Joining {
        waiting_for: Joining,
        overdue: bool,
    },
    Standby,
    Serving,
    Unproven,
    Failing,
    Tuned(Weight),
    Canary(u8),
    /// With no cause, it belongs to a version that is not live yet.
    Held {
        cause: Option<Cause>,
        capacity: Capacity,
        empty: bool,
    },
    Draining {
        cause: Cause,
        waiting_for: Wait,
    },
    Retired {
        cause: Cause,
        ending: Option<Ending>,
    },
    Removing,
    Manual(AdminSetting),
    Deleted,
    Backup,
    Ignored,
    Unlistable,
    SharesName,
    Follows(BackendName, ServerName),
    Refused(Label),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Joining {
    Check,
    Connect,
    Tracked,
    Placement,
    Slot,
    Declaration,
    Obstacle,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Wait {
    FirstLook,
    Floor(Capacity),
    Joining(usize),
    Verification(Duration),
    Connections(u64),
    Idle { idle: Duration, needed: Duration },
    PeersNotAsked,
    OldWorkers,
    PeerSilent(Label),
    PeerBusy(Label, Phase),
}

/// Something about a whole backend that needs a person.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Warning {
    OutOfSlots(usize),
    NoSlots,
    SlotsWithoutAddress,
    SlotLoss(SlotLoss),
    CannotAdd,
    AddingCrashesHaproxy,
    SharedName(ServerName),
    PlainBesideTls,
    NoCookie(Label),
    StaticSlotCookie(Label),
    FixedWeights,
    EmptyAnswer,
    /// How many, and the first of them.
    Overdue(usize, Option<Address>),
}

impl Warning {
    /// It is the same warning as `earlier`, though its counts may differ.
    pub fn repeats(&self, earlier: &Self) -> bool {
        match (self, earlier) {
            (Self::OutOfSlots(_), Self::OutOfSlots(_)) => true,
            (Self::Overdue(_, first), Self::Overdue(_, before)) => first == before,
            _ => self == earlier,
        }
    }
}

/// `1 server`, `2 servers`
pub fn counted(count: impl TryInto<u64>, noun: &str) -> String {
    match count.try_into().unwrap_or(u64::MAX) {
        1 => format!("1 {noun}"),
        count => format!("{count} {noun}s"),
    }
}

impl fmt::Display for Capacity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.proven, self.floor) {
            (0, 0 | 1) => f.write_str("no other server is UP (without `allow_empty`, the last one stays)")?,
            (0, floor) => write!(f, "none of the {floor} servers needed is UP")?,
            (1, floor) => write!(f, "only 1 of the {floor} servers needed is UP")?,
            (proven, floor) => write!(f, "only {proven} of the {floor} servers needed are UP")?,
        }
        match self.unready {
            0 => Ok(()),
            unready => write!(f, " (the floor counts {})", counted(unready, "unready endpoint")),
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotActing => f.write_str("left as it is until the source first answers"),
            Self::Paused => f.write_str("left as it is until `drainward resume`"),
            Self::Joining { waiting_for, overdue: false } => write!(f, "{waiting_for}"),
            Self::Joining { waiting_for, overdue: true } => write!(f, "{waiting_for}, for longer than join_timeout"),
            Self::Standby => f.write_str("proven, waiting for its version to go live"),
            Self::Serving => f.write_str("ready and proven"),
            Self::Unproven => f.write_str("found in service, and has not passed a check yet"),
            Self::Failing => f.write_str("ready, but DOWN in HAProxy"),
            Self::Tuned(weight) => write!(f, "ready and proven, at a weight of {weight} that was set by hand"),
            Self::Canary(share) => write!(f, "canary: its version takes {share}% of new clients"),
            Self::Held { empty: true, .. } => {
                f.write_str("the source's answer is empty, which removes no working server")
            }
            Self::Held { cause: Some(cause), capacity, .. } => write!(f, "{cause}, but {capacity}"),
            Self::Held { cause: None, capacity, .. } => write!(f, "its version is not live yet, but {capacity}"),
            Self::Draining { cause, waiting_for } => write!(f, "{cause}; {waiting_for}"),
            Self::Retired { cause, ending: Some(ending) } => write!(f, "{cause}; {ending}"),
            Self::Retired { cause, ending: None } => write!(f, "{cause}"),
            Self::Removing => f.write_str("its slot is being freed"),
            Self::Manual(setting) => {
                write!(f, "set to {setting} by someone else; set it back, or use `drainward undrain`")
            }
            Self::Deleted => f.write_str("deleted by someone else; `drainward undrain` brings it back"),
            Self::Backup => f.write_str("a backup server, left alone"),
            Self::Ignored => f.write_str("matches `ignore`, left alone"),
            Self::Unlistable => f.write_str("has no IP address that a source could list, left alone"),
            Self::SharesName => f.write_str("shares its name with another server, left alone"),
            Self::Follows(backend, server) => write!(f, "tracks {backend}/{server}"),
            Self::Refused(what) => write!(f, "{what}; trying again"),
        }
    }
}

impl fmt::Display for Joining {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Check => "ready, waiting for its check to pass",
            Self::Connect => "ready, waiting for it to accept a connection",
            Self::Tracked => "ready, waiting for the server that it tracks",
            Self::Placement => "ready, and not in HAProxy yet",
            Self::Slot => "ready, waiting for a free slot",
            Self::Declaration => "ready, but haproxy.cfg declares no server at its address",
            Self::Obstacle => "ready, but it cannot be added: see the backend's warning",
        })
    }
}

impl fmt::Display for Wait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::FirstLook => f.write_str("finishing its sessions"),
            Self::Floor(capacity) => write!(f, "not retired while {capacity}"),
            Self::Joining(count) => write!(f, "waiting for {} to be UP", counted(*count, "new server")),
            Self::Verification(left) => {
                write!(f, "kept for {} more, while the new version is verified", format_duration(*left))
            }
            Self::Connections(count) => write!(f, "waiting for {} to end", counted(*count, "connection")),
            Self::Idle { idle, needed } => {
                write!(
                    f,
                    "idle for {} of the {} of session_idle",
                    format_duration(Duration::from_secs(idle.as_secs())),
                    format_duration(*needed)
                )
            }
            Self::PeersNotAsked => f.write_str("the peers have not been asked yet"),
            Self::OldWorkers => f.write_str("waiting to hear whether an old worker has a connection to it"),
            Self::PeerSilent(peer) => write!(f, "peer {peer} cannot be asked"),
            Self::PeerBusy(peer, phase) => write!(f, "not yet idle on peer {peer}, where it is {phase}"),
        }
    }
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Idle => "its sessions are over",
            Self::TimedOut => "drain_timeout has passed",
            Self::Dead => "it is DOWN",
            Self::NeverServed => "it was not proven",
            Self::SlotNeeded => "its drain is over, and its slot is needed",
        })
    }
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::OutOfSlots(count) => write!(
                f,
                "out of slots: no slot for {}; raise the number on the `server-template` line",
                counted(*count, "ready endpoint")
            ),
            Self::NoSlots => f.write_str(
                "has no slots, so no endpoint can be put in; add `server-template s 64 slot.invalid:80 check inter 1s \
                 fastinter 100ms downinter 250ms disabled init-addr last,127.0.0.1` to it",
            ),
            Self::SlotsWithoutAddress => {
                f.write_str("has slots that can never take an address; write `init-addr last,127.0.0.1` on their line")
            }
            Self::SlotLoss(SlotLoss::ZeroWarning) => f.write_str(
                "with `zero-warning` HAProxy cannot start with a slot in service, so requests fail for a moment at each \
                 reload; remove `zero-warning`, or use added servers with `backend_file`",
            ),
            Self::SlotLoss(SlotLoss::NoPort) => f.write_str(
                "its slots have no port of their own, so requests fail for a moment at each reload; write \
                 `slot.invalid:80` on their line",
            ),
            Self::AddingCrashesHaproxy => f.write_str(
                "with `option external-check` an added server crashes HAProxy, so none is added; use slots",
            ),
            Self::SharedName(name) => write!(
                f,
                "several servers are called {name}, and a command may reach any of them, so they are left alone; give \
                 each its own name"
            ),
            Self::CannotAdd => f.write_str("HAProxy before 2.6 cannot add servers; use `servers = \"slots\"`"),
            Self::PlainBesideTls => {
                f.write_str("its servers use TLS, so no plain one is added; put their `ssl` options in `server_options`")
            }
            Self::NoCookie(name) => write!(
                f,
                "cannot be sticky: its new servers get no cookie; add `dynamic` to its `cookie {name}` line, and a \
                 `dynamic-cookie-key` that is the same on every replica"
            ),
            Self::StaticSlotCookie(name) => write!(
                f,
                "its slots have fixed cookies, which send a client to a slot's next occupant; remove `cookie` from \
                 their line, add `dynamic` to the `cookie {name}` line, and add a `dynamic-cookie-key`"
            ),
            Self::FixedWeights => f.write_str(
                "its balance algorithm refuses weights, so the configured ones are used; choose `roundrobin`, \
                 `leastconn` or `random`, or add `hash-type consistent`",
            ),
            Self::EmptyAnswer => f.write_str(
                "the source's answer is empty, so its working servers are held; set `allow_empty = true` if that is meant",
            ),
            Self::Overdue(count, first) => {
                write!(f, "{} not proven within join_timeout, and no longer waited for", counted(*count, "endpoint"))?;
                first.map_or(Ok(()), |first| write!(f, "; the status says what {first} lacks"))
            }
        }
    }
}
