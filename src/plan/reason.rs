//! Why a server is where it is, and what it is waiting for, in words for the person on call.

use std::fmt;
use std::time::Duration;

use crate::model::{
    AdminSetting, BackendName, Cause, Ending, Label, Phase, ServerName, Shortfall, Weight, counted, format_duration,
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
    LacksRole,
    Tuned(Weight),
    Canary(u8),
    AwaitsTurn,
    /// With no cause, it belongs to a version that is not live yet.
    Held {
        cause: Option<Cause>,
        shortfall: Shortfall,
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
    Withdrawn(AdminSetting),
    DroppedByDns,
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
    Floor(Shortfall),
    Joining(usize),
    Verification(Duration),
    Connections(u64),
    Idle { idle_ms: u64, needed: Duration },
    PeersNotAsked,
    OldWorkers,
    PeerSilent(Label),
    PeerBusy(Label, Phase),
}

impl Wait {
    pub(super) fn idle(idle: Duration, needed: Duration) -> Self {
        Self::Idle { idle_ms: idle.as_millis().try_into().unwrap_or(u64::MAX), needed }
    }

    /// How much of `session_idle` is left, if that is what it waits for.
    pub fn idle_left(&self) -> Option<Duration> {
        let Self::Idle { idle_ms, needed } = self else { return None };
        Some(needed.saturating_sub(Duration::from_millis(*idle_ms)))
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotActing => f.write_str("left as it is until the source and any peers have answered"),
            Self::Paused => f.write_str("left as it is until `drainward resume`"),
            Self::Joining { waiting_for, overdue: false } => write!(f, "{waiting_for}"),
            Self::Joining { waiting_for, overdue: true } => write!(f, "{waiting_for}, for longer than join_timeout"),
            Self::Standby => f.write_str("proven, waiting for its version to go live"),
            Self::Serving => f.write_str("ready and proven"),
            Self::Unproven => f.write_str("found in service, and has not passed a check yet"),
            Self::Failing => f.write_str("ready, but DOWN in HAProxy"),
            Self::LacksRole => {
                f.write_str("DOWN because it lacks this role; it takes clients as soon as it has the role")
            }
            Self::Tuned(weight) => write!(f, "ready and proven, at a weight of {weight} that was set by hand"),
            Self::Canary(share) => write!(f, "canary: its version takes {share}% of new clients"),
            Self::AwaitsTurn => {
                f.write_str("its drain waits its turn: together with an earlier drain, it would leave too few servers")
            }
            Self::Held { empty: true, .. } => f.write_str("the source's answer is empty, so the working servers stay"),
            Self::Held { cause: Some(cause), shortfall, .. } => write!(f, "{cause}, but {shortfall}"),
            Self::Held { cause: None, shortfall, .. } => write!(f, "its version is not live yet, but {shortfall}"),
            Self::Draining { cause, waiting_for } => write!(f, "{cause}; {waiting_for}"),
            Self::Retired { cause, ending: Some(ending) } => write!(f, "{cause}; {ending}"),
            Self::Retired { cause, ending: None } => write!(f, "{cause}"),
            Self::Removing => f.write_str("its slot is being freed"),
            Self::Manual(setting) => {
                write!(f, "set to {setting} by someone else; set it back, or use `drainward undrain`")
            }
            Self::Withdrawn(setting) => {
                write!(
                    f,
                    "set to {setting} by its agent check, which may bring it back; `drainward drain` keeps it out"
                )
            }
            Self::DroppedByDns => f.write_str("DNS no longer has its address"),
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
            Self::Floor(shortfall) => write!(f, "not retired while {shortfall}"),
            Self::Joining(count) => write!(f, "waiting for {} to be UP", counted(*count, "new server")),
            Self::Verification(Duration::ZERO) => f.write_str("kept until the new version is verified"),
            Self::Verification(left) => {
                write!(f, "kept for {} more, while the new version is verified", format_duration(*left))
            }
            Self::Connections(count) => write!(f, "waiting for {} to end", counted(*count, "connection")),
            Self::Idle { idle_ms, needed } => {
                write!(
                    f,
                    "idle for {} of the {} of session_idle",
                    format_duration(Duration::from_secs(idle_ms / 1000)),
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
