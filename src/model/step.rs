use std::fmt;

use super::{Address, Admin, AdminSetting, Health, Weight};

/// One thing to do to one server. `haproxy` turns it into commands, in an order that is safe to cut anywhere.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    /// Gives a free slot an address. It stays in `maint`.
    Fill {
        address: Address,
        id: u32,
        forget_clients: bool,
    },
    /// Adds a server, which starts in `maint`.
    Add {
        address: Address,
        id: u32,
        weight: Weight,
    },
    Change(Change),
    CloseSessions {
        open: u32,
    },
    Free,
    Delete,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Change {
    pub weight: Option<u16>,
    pub admin: Option<Admin>,
    /// It lasts until the server's checks say otherwise.
    pub health: Option<Health>,
    pub check: Option<bool>,
    /// Switching its check on can put a server in its `init-state`. This is the health that it had before.
    pub restated_health: Option<Health>,
    pub agent_check: Option<bool>,
    /// An added server has no cookie until the backend's cookies are computed again.
    pub compute_cookie: bool,
}

impl Change {
    pub fn between(from: AdminSetting, to: AdminSetting) -> Self {
        Self {
            weight: (from.weight != to.weight).then_some(to.weight),
            admin: (from.admin != to.admin).then_some(to.admin),
            ..Self::default()
        }
    }
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let change = match self {
            Self::Fill { address, .. } => return write!(f, "fill the slot with {address}"),
            Self::Add { address, .. } => return write!(f, "add a server at {address}"),
            Self::CloseSessions { .. } => return f.write_str("close its connections"),
            Self::Free => return f.write_str("free the slot"),
            Self::Delete => return f.write_str("delete the server"),
            Self::Change(change) => change,
        };
        let word = |on: Option<bool>, yes: &str, no: &str| on.map(|on| if on { yes } else { no }.to_owned());
        let parts = [
            change.weight.map(|weight| format!("weight {weight}")),
            change.admin.map(|admin| format!("state {admin}")),
            change.health.map(|health| format!("health {health}")),
            word(change.check, "check on", "check off"),
            word(change.agent_check, "agent check on", "agent check off"),
        ];
        write!(f, "set {}", parts.into_iter().flatten().collect::<Vec<_>>().join(", "))
    }
}

/// How a server should come out of a reload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Keep {
    pub setting: AdminSetting,
    /// It may be taken for UP until its first check.
    pub up: bool,
    /// The agent would bring it back from `maint`.
    pub is_moved_by_agent: bool,
}
