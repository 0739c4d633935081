use std::fmt;

use serde::{Deserialize, Serialize};

/// Where a server is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Phase {
    Joining,
    Standby,
    Serving,
    Held,
    Draining,
    Retired,
    Manual,
}

impl Phase {
    pub const ALL: [Self; 7] =
        [Self::Joining, Self::Standby, Self::Serving, Self::Held, Self::Draining, Self::Retired, Self::Manual];

    pub fn takes_new_clients(self) -> bool {
        matches!(self, Self::Serving | Self::Held)
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Joining => "joining",
            Self::Standby => "standby",
            Self::Serving => "serving",
            Self::Held => "held",
            Self::Draining => "draining",
            Self::Retired => "retired",
            Self::Manual => "manual",
        }
    }
}

impl fmt::Display for Phase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

/// Why a server is leaving. When the floor needs some to stay, those that sort first are kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    Vanished,
    Unready,
    Terminating,
    Drained,
    Promised,
    Superseded,
    RolledBack,
    Forced,
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Vanished => "not listed by the source",
            Self::Unready => "unready",
            Self::Terminating => "terminating",
            Self::Drained => "drained by `drainward drain`",
            Self::Promised => "`wait --drained` has said yes, so it stays out until `drainward undrain`",
            Self::Superseded => "its version was superseded",
            Self::RolledBack => "its version was rolled back",
            Self::Forced => "drained by `drainward drain --force`",
        })
    }
}

/// Why a drain ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    Idle,
    TimedOut,
    Dead,
    NeverServed,
    SlotNeeded,
    MovedBack,
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Idle => "its sessions are over",
            Self::TimedOut => "drain_timeout or its deadline has passed",
            Self::Dead => "it is DOWN",
            Self::NeverServed => "it was not proven",
            Self::MovedBack => "its sticky clients are moved back",
            Self::SlotNeeded => "its drain is over, and its slot is needed",
        })
    }
}
