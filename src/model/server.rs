//! What HAProxy says of a backend and its servers.

use std::fmt;
use std::iter::Sum;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

use super::{Address, BackendName, Destination, Label, ServerName, Time, Weight};

/// The state that `set server … state` sets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Admin {
    Ready,
    Drain,
    Maint,
}

impl fmt::Display for Admin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Ready => "ready",
            Self::Drain => "drain",
            Self::Maint => "maint",
        })
    }
}

/// The two settings that decide whether a server gets new clients.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct AdminSetting {
    pub admin: Admin,
    pub weight: u16,
}

impl AdminSetting {
    pub const DRAIN: Self = Self { admin: Admin::Drain, weight: 0 };
    /// Takes no new clients either, for where `drain` would do harm.
    pub const WEIGHTLESS: Self = Self { admin: Admin::Ready, weight: 0 };
    pub const MAINT: Self = Self { admin: Admin::Maint, weight: 0 };

    pub fn serving(weight: Weight) -> Self {
        Self { admin: Admin::Ready, weight: weight.get() }
    }

    pub fn in_service(self) -> bool {
        self.admin == Admin::Ready && self.weight > 0
    }

    /// The agent's own way of taking a server out, by which it knows its work when its state is lost.
    pub fn is_signature(self) -> bool {
        self == Self::DRAIN || self == Self::MAINT
    }
}

impl fmt::Display for AdminSetting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} at weight {}", self.admin, self.weight)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Health {
    Down,
    Up,
    /// UP for its sticky clients only, as `http-check disable-on-404` makes it. A check that passes ends that.
    Stopping,
}

impl fmt::Display for Health {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Down => "down",
            Self::Up => "up",
            Self::Stopping => "stopping",
        })
    }
}

/// The state of a health check or an agent check.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Check {
    Absent,
    Off,
    On,
}

/// How a server came to be in HAProxy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Origin {
    #[default]
    Declared,
    Slot,
    Added,
}

/// Requests, and how many of them failed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counters {
    pub requests: u64,
    pub errors: u64,
}

impl Counters {
    /// From 0 to 1. One request can count as several errors.
    pub fn error_rate(self) -> f64 {
        (self.errors as f64 / self.requests.max(1) as f64).min(1.0)
    }

    pub fn since(self, earlier: Self) -> Self {
        Self {
            requests: self.requests.saturating_sub(earlier.requests),
            errors: self.errors.saturating_sub(earlier.errors),
        }
    }
}

impl AddAssign for Counters {
    fn add_assign(&mut self, more: Self) {
        self.requests = self.requests.saturating_add(more.requests);
        self.errors = self.errors.saturating_add(more.errors);
    }
}

impl Sum for Counters {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        let mut sum = Self::default();
        all.for_each(|more| sum += more);
        sum
    }
}

/// What only `show stat` tells. It is costly, so it is read just for the servers that the planner watches.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Load {
    /// Open and queued, on the server's own row, on rows that track it, and in old workers.
    pub connections: u64,
    /// Open, on its own row in the current worker.
    pub own_connections: u32,
    /// Changes with every request on the server's own row or on rows that track it.
    pub activity: u64,
    pub seconds_since_request: Option<u32>,
    /// Since HAProxy's process started.
    pub counters: Counters,
    /// Those of the errors that came before a response's headers. From 2.6, HAProxy counts some of these twice.
    pub unanswered: u64,
    /// HAProxy's running mean of the time to a response's headers.
    pub response_millis: u32,
    /// UP because its checks pass, and not merely because it has just left `maint`.
    pub verified: bool,
    /// The percentage of its weight that `slowstart` gives it.
    pub throttle: Option<u8>,
    pub old_workers: OldWorkersCount,
}

/// How far the connections of old workers are known.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OldWorkersCount {
    /// There is no old worker, or no master socket to ask.
    #[default]
    NotNeeded,
    /// They have not been counted since the reload, or since the agent started.
    NotYet,
    /// They were last counted at this moment.
    Until(Time),
    /// They have not answered for so long that they may have had any traffic.
    Lost,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Server {
    pub name: ServerName,
    pub id: u32,
    pub origin: Origin,
    /// Absent unless its [destination](Self::destination) is one IP address and port.
    pub address: Option<Address>,
    pub ip: Option<IpAddr>,
    /// As a state file has to give it: 0 for none, or else the port or the offset.
    pub port: u16,
    /// The host name in haproxy.cfg.
    pub host: Option<Label>,
    /// The SRV records from which HAProxy fills it.
    pub srv_record: Option<Label>,
    /// It is one of several that HAProxy fills from the same DNS name, so its address may move to another of them.
    pub filled_by_dns: bool,
    /// Another server of its backend has the same name, so a command may reach either.
    pub shares_name: bool,
    pub setting: AdminSetting,
    /// The state that a tracked server or DNS imposes on it.
    pub imposed: Admin,
    pub configured_weight: u16,
    pub disabled_in_config: bool,
    pub health: Health,
    /// It is UP, and its `slowstart` is not over.
    pub is_ramping: bool,
    /// How long it has been UP or DOWN.
    pub seconds_in_state: u32,
    pub check: Check,
    /// The outcome of the last check, which may be that of a slot's previous occupant.
    pub last_check_passed: Option<bool>,
    /// Its last check was made by `option external-check`.
    pub has_external_check: bool,
    pub agent_check: Check,
    /// `state drain` could send the sticky clients in its queue to other servers.
    pub drain_moves_queue: bool,
    pub backup: bool,
    pub tracks: Option<(BackendName, ServerName)>,
    pub tls: bool,
    pub cookie: Option<Label>,
    /// Boxed, because most readings have it for few servers.
    pub load: Option<Box<Load>>,
}

impl Server {
    /// The address of a free slot.
    pub const PARKED: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 80);
    /// The host name that marks a server in haproxy.cfg as a slot.
    pub const SLOT_HOST: &str = "slot.invalid";
    pub const ADDED_PREFIX: &str = "dw-";

    /// The name of an added server: the same on every replica, as stick tables shared by `peers` need.
    pub fn added_name(address: Address) -> ServerName {
        ServerName::of_address(Self::ADDED_PREFIX, address.socket())
    }

    pub fn destination(&self) -> Destination {
        Destination::new(self.address, self.ip)
    }

    /// `init-addr none` makes slots that never take an address.
    pub fn can_take_address(&self) -> bool {
        self.destination().ip().is_some()
    }

    /// DNS has no address for it. Old releases go on showing the last one.
    pub fn is_unresolved(&self) -> bool {
        self.filled_by_dns && (self.ip.is_none() || (self.imposed == Admin::Maint && self.tracks.is_none()))
    }

    /// A slot that is parked, that has not been touched since HAProxy loaded it, or that DNS has not filled.
    pub fn is_empty_slot(&self) -> bool {
        if self.filled_by_dns {
            return self.is_unresolved();
        }
        let untouched = self.last_check_passed.is_none() && self.setting.weight == self.configured_weight;
        let parked = |at: Address| at.socket() == Self::PARKED || (at.ip() == Self::PARKED.ip() && untouched);
        self.origin == Origin::Slot && self.setting.admin == Admin::Maint && self.address.is_none_or(parked)
    }

    pub fn in_maint(&self) -> bool {
        self.setting.admin == Admin::Maint || self.imposed == Admin::Maint
    }

    /// HAProxy counts it in its backend's `act`: it is no `backup`, and takes new clients.
    pub fn is_usable(&self) -> bool {
        !self.backup && self.setting.in_service() && self.imposed == Admin::Ready && self.health == Health::Up
    }

    /// Nothing in HAProxy would ever mark it UP or DOWN.
    pub fn is_unchecked(&self) -> bool {
        self.check == Check::Absent && self.tracks.is_none()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Backend {
    pub servers: Vec<Server>,
    /// The name of the cookie that keeps clients on their server.
    pub cookie: Option<Label>,
    /// It has a cookie, or HAProxy has a stick table that it may use.
    pub sticky: bool,
    pub can_add_servers: bool,
    pub has_external_check: bool,
    /// `enable health` may apply a server's `init-state` again, as it does in 3.4 and in late releases of 3.2.
    pub check_switch_resets_health: bool,
    /// A declared server in `drain` comes out of a reload as `ready` at weight 0.
    pub reloads_drop_drain: bool,
    pub slot_loss: Option<SlotLoss>,
    /// What its clients have got since HAProxy's process started, if its own row was read.
    pub traffic: Option<Counters>,
}

/// Why the state file cannot bring a backend's slots through a reload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SlotLoss {
    /// HAProxy warns of each slot that the file puts in service.
    ZeroWarning,
    /// HAProxy would add the client's port to the one in the file.
    NoPort,
}

/// One server's row of `show stat` with that of its backend: a look whose cost does not grow with the backend.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SpotCheck {
    pub name: ServerName,
    pub address: Option<Address>,
    /// Absent unless it takes new clients, and has not begun to fail its check.
    pub serving_weight: Option<u16>,
    /// How many servers are [usable](Server::is_usable).
    pub usable_in_backend: usize,
}
