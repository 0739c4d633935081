//! A story is a set-up and a list of events. Running one takes no further random choice, so it can be cut down, and
//! pasted into a test as it is printed.

use std::fmt;
use std::net::{Ipv4Addr, SocketAddr};

pub use drainward::internals::model::EndpointState::{self, Ready, Terminating, Unready};
pub use drainward::internals::model::Strategy;

pub use crate::haproxy::Stickiness;

/// So few addresses that they are used again and again.
pub const APPS: usize = 7;
pub const WEIGHT: u16 = 10;

pub const SESSION_IDLE: u64 = 900;
pub const JOIN_TIMEOUT: u64 = 2000;
pub const DEAD_AFTER: u64 = 700;
pub const REMOVE_AFTER: u64 = 500;

/// The index of an app, which listens at 10.0.0.N:80.
pub type App = usize;
/// The index of an HAProxy and its agent.
pub type Lb = usize;

pub fn address(app: App) -> SocketAddr {
    (Ipv4Addr::new(10, 0, 0, app as u8), 80).into()
}

pub fn app_at(at: SocketAddr) -> Option<App> {
    let SocketAddr::V4(at) = at else { return None };
    let [network, .., app] = at.ip().octets();
    Some(app.into()).filter(|app| network == 10 && *app < APPS)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Way {
    Slots(usize),
    Dynamic,
    Declared,
    /// Declared servers and no source.
    Sourceless,
    /// No source either, and a `server-template` that HAProxy fills from DNS.
    DnsTemplate,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Floor {
    Percent(usize),
    Servers(usize),
}

macro_rules! setup {
    ($($(#[$doc:meta])* $field:ident: $type:ty = $usual:expr,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub struct Setup { $($(#[$doc])* pub $field: $type,)* }

        pub const USUAL: Setup = Setup { $($field: $usual,)* };

        impl Setup {
            /// This set-up with each of its fields in turn as in [`USUAL`].
            pub fn plainer(self) -> Vec<Self> {
                [$(Self { $field: USUAL.$field, ..self },)*].into_iter().filter(|other| *other != self).collect()
            }
        }

        impl fmt::Display for Setup {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                let mut fields = String::new();
                $(if self.$field != USUAL.$field {
                    let scope = if stringify!($type).starts_with(char::is_uppercase) { concat!(stringify!($type), "::") } else { "" };
                    fields += &format!("{}: {scope}{:?}, ", stringify!($field), self.$field);
                })*
                if fields.is_empty() { f.write_str("USUAL") } else { write!(f, "Setup {{ {fields}..USUAL }}") }
            }
        }
    };
}

setup! {
    way: Way = Way::Slots(APPS),
    /// The agent keeps `server_state_file`, and `backend_file` for added servers.
    kept_files: bool = true,
    master_socket: bool = true,
    /// Without it, the state file has to be one that `zero-warning` would allow.
    sees_haproxy_cfg: bool = true,
    release: (u32, u32) = (2, 6),
    replicas: usize = 1,
    /// The replicas' clocks are hours apart from the start.
    skewed_clocks: bool = false,
    /// So many apps run and are listed at the start.
    running: usize = 2,
    /// So many apps have a `server` line at the start.
    declared: usize = 0,
    stickiness: Stickiness = Stickiness::Cookie,
    checks: bool = true,
    /// Each declared server is tracked from another backend.
    trackers: bool = false,
    /// The backend also has a `backup` server and an ignored one.
    bystanders: bool = false,
    /// Each server has `maxconn 1`, so requests wait in queues. HAProxy has `option redispatch`.
    queues: bool = false,
    /// Each server has `slowstart`.
    ramps: bool = false,
    /// The check tells a role, which an app has while it is healthy.
    roles: bool = false,
    /// Each server has an `agent-check`.
    agent_checks: bool = false,
    strategy: Strategy = Strategy::Rolling,
    /// The source tells versions apart.
    versions: bool = true,
    /// Their names are like those of commits, so that their order as strings says nothing.
    hashed_versions: bool = false,
    floor: Floor = Floor::Percent(50),
    shrink_delay: u64 = 1500,
    drain_timeout: u64 = 3_600_000,
    kill_at_timeout: bool = false,
    allow_empty: bool = false,
    connect_checks: bool = false,
    /// Someone is always asking `wait --drained`, which makes the agent look more often.
    impatient: bool = false,
    /// The agent treats the backend as a large one, and drains after a mere spot check.
    large: bool = false,
}

/// Times are in milliseconds. Nothing runs between two events unless one is a `Wait`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    Wait(u64),

    Start(App),
    Kill(App),
    /// It fails its health URL, and still takes connections.
    Sicken(App),
    /// From now on it is listed with this version. Every third version answers 500 to half of its requests.
    Upgrade(App, u8),
    List(App, EndpointState),
    Unlist(App),
    Weigh(App, u16),
    /// It answers `drain` or `maint` to each agent check that is on.
    Withdraw(App, Hand),
    SourceDown(Lb),
    SourceEmpty(Lb),
    SourceUp(Lb),

    /// A request by a newcomer if the app takes any, or else by a regular whose session is still alive.
    Click(Lb, App),
    /// The same, and the connection stays open.
    Open(Lb, App),
    OpenByTracker(Lb, App),
    /// For so long a client clicks just often enough to keep its session, each time on another HAProxy.
    Regular(App, u64),
    Close(App),
    /// Two hundred newcomers.
    Crowd(Lb),
    /// With `queues`, every server that takes newcomers gets a long request, and more requests queue up behind these.
    Rush(Lb),
    /// A client connects to HAProxy and sends nothing yet, which keeps that worker alive through a reload.
    Connect(Lb),
    /// Such a client of an old worker sends a request, and the connection stays open.
    OpenLate(Lb, App),

    /// Adds a `server` line to haproxy.cfg or a record to DNS, or removes it.
    Declare(App, bool),
    /// A new process reads its files, and takes over only at the next `Reload`.
    BeginReload(Lb),
    Reload(Lb),
    /// HAProxy is killed, and is away for so long.
    Restart(Lb, u64),
    /// The socket does not answer for so long.
    Hang(Lb, u64),
    /// The agent is killed, and is away for so long.
    Crash(Lb, u64, Damage),
    /// The machine's wall clock is set so many hours ahead.
    SetClock(Lb, i64),
    /// `drainward reload`, after this edit of its config.
    Reconfigure(Lb, Edit),
    /// For so long no round of questions to the peers ends, so the agent keeps the answers that it has, if any.
    DelayPeers(Lb, u64),
    /// For so long it can neither ask its peers nor be asked by them.
    CutOff(Lb, u64),
    /// No file can be written for so long.
    FillDisk(Lb, u64),
    /// Strikes once the agent has sent so many more commands that change something.
    After(Lb, usize, Fault),

    ByHand(Lb, App, Hand),
    Drain(Lb, App),
    Force(Lb, App),
    Undrain(Lb, App),
    Pause(Lb),
    Resume(Lb),
    PauseFleet(Lb),
    ResumeFleet(Lb),
    Promote(Lb),
    RollBack(Lb),
    /// `wait --drained` for every app, at the next moment.
    Ask,
}

/// An edit of drainward.toml. The new names lead to the same peers and the same apps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Edit {
    Nothing,
    Peers,
    Source,
}

/// What a crash does to the saved state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Damage {
    Intact,
    Lost,
    /// Only this percentage of it is left, ending within a line.
    Torn(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Killed(u64, Damage),
    /// The connection breaks, and the rest of the batch is not run.
    Cut,
    /// The rest of the batch is run, and no reply arrives.
    ReplyLost,
    /// The rest of the batch goes to the old worker.
    Reloaded,
}

/// What a person types on HAProxy's socket.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hand {
    SetDrain,
    SetMaint,
    SetWeight(u16),
    PutBack,
}

#[derive(Clone, Debug)]
pub struct Story {
    pub setup: Setup,
    pub events: Vec<Event>,
}

impl fmt::Display for Story {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "holds({}, &{:?});", self.setup, self.events)
    }
}

impl Setup {
    pub fn is_possible(&self) -> bool {
        let adds = self.way != Way::Dynamic || self.release >= (2, 6);
        let tells_roles = self.checks && !self.connect_checks && self.strategy == Strategy::Rolling;
        let fills = self.way != Way::DnsTemplate || !(self.trackers || self.agent_checks);
        adds && fills && (self.has_source() || self.strategy == Strategy::Rolling) && (tells_roles || !self.roles)
    }

    pub fn has_source(&self) -> bool {
        !matches!(self.way, Way::Sourceless | Way::DnsTemplate)
    }

    pub fn places_servers(&self) -> bool {
        matches!(self.way, Way::Slots(_) | Way::Dynamic)
    }

    pub fn version_name(&self, version: u8) -> String {
        if self.hashed_versions { format!("{:02x}", version.wrapping_mul(167)) } else { format!("v{version}") }
    }

    pub fn floor_for(&self, demand: usize) -> usize {
        let share = match self.floor {
            Floor::Percent(percent) => (demand * percent).div_ceil(100),
            Floor::Servers(count) => count.min(demand),
        };
        share.max(usize::from(!self.allow_empty))
    }
}
