//! A model of HAProxy with one backend, `web`. It reads the text of commands and files, and answers in text.
//!
//! It shares no code with the agent. `fidelity.rs` holds it to what real releases do.

mod commands;
mod dns;
mod load;
mod queues;
mod show;

use std::collections::BTreeMap;
use std::net::SocketAddr;

pub use load::Files;
pub use show::WEB;

const RISE: u8 = 2;
const FALL: u8 = 3;
const HEALTHY: u8 = RISE + FALL - 1;
const RAMP_MS: u64 = 1000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Stickiness {
    #[default]
    None,
    Cookie,
    Table,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Declared,
    Slot,
    Added,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Ready,
    Drain,
    Maint,
}

/// The counters of one row of `show stat`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Traffic {
    pub open: u64,
    /// Sticky requests that wait for this server.
    pub queued: u64,
    pub requests: u64,
    pub errors: u64,
}

#[derive(Clone, Debug)]
pub struct Server {
    pub name: String,
    pub id: u32,
    pub kind: Kind,
    pub address: SocketAddr,
    /// From 3.0 a new address shows only a moment later.
    next_address: Option<SocketAddr>,
    pub state: State,
    pub weight: u16,
    pub configured_weight: u16,
    disabled: bool,
    pub backup: bool,
    pub maxconn: Option<u64>,
    /// Whether its check runs, if it has one.
    pub check: Option<bool>,
    health: u8,
    pub up: bool,
    /// It is UP for its sticky clients only, until a check passes.
    stopping: bool,
    has_slowstart: bool,
    /// How much of its `slowstart` is left.
    ramp_ms: u64,
    /// Whether its agent check runs, if it has one.
    pub agent_check: Option<bool>,
    /// For one that DNS fills, whether it has an address.
    resolved: Option<bool>,
    last_check: Option<bool>,
    pub has_cookie: bool,
    pub traffic: Traffic,
    /// The server of the same name in the backend `api`, if there is one that tracks it.
    pub tracker: Option<Traffic>,
}

impl Server {
    /// A client that is tied to it gets there.
    pub fn is_reachable(&self) -> bool {
        self.up && self.state != State::Maint
    }

    /// It takes new clients whenever it is UP.
    pub fn in_service(&self) -> bool {
        self.state == State::Ready && self.weight > 0
    }

    pub fn takes_newcomers(&self) -> bool {
        self.up && !self.stopping && self.in_service()
    }

    /// The share of its load that it can carry, in percent.
    pub fn strength(&self) -> usize {
        (100 - 100 * self.ramp_ms / RAMP_MS) as usize
    }

    pub fn let_time_pass(&mut self, span: u64) {
        self.ramp_ms = self.ramp_ms.saturating_sub(span);
    }

    fn set_up(&mut self, up: bool) {
        if !up || !self.up || self.stopping {
            self.ramp_ms = if up && self.has_slowstart { RAMP_MS } else { 0 };
        }
        (self.up, self.stopping) = (up, false);
    }

    fn in_maint(&self) -> bool {
        self.state == State::Maint || self.resolved == Some(false)
    }

    pub fn connections(&self) -> u64 {
        self.traffic.open + self.traffic.queued + self.tracker.map_or(0, |tracker| tracker.open)
    }

    pub fn is_being_checked(&self) -> bool {
        self.check == Some(true) && !self.in_maint()
    }

    /// Between fully UP and fully DOWN, where checks come at `fastinter`.
    pub fn is_changing(&self) -> bool {
        self.health > 0 && self.health < HEALTHY
    }

    pub fn run_check(&mut self, passes: bool) {
        self.last_check = Some(passes);
        self.health = match passes {
            true if self.health + 1 >= RISE => HEALTHY,
            true => self.health + 1,
            false if self.health > RISE => self.health - 1,
            false => 0,
        };
        if passes || self.health < RISE {
            self.set_up(self.health >= RISE || (self.up && passes));
        }
    }

    fn set_state(&mut self, state: State) {
        self.administer(|server| server.state = state);
    }

    fn administer(&mut self, change: impl FnOnce(&mut Self)) {
        let was_in_maint = self.in_maint();
        change(self);
        if self.in_maint() {
            self.set_up(false);
        } else if was_in_maint {
            // The false UP: no check has run.
            self.set_up(true);
            if self.check == Some(true) {
                self.health = RISE;
            }
        }
    }

    fn force_health(&mut self, up: bool) {
        self.health = if up { HEALTHY } else { 0 };
        self.set_up(up && !self.in_maint());
    }

    fn force_stopping(&mut self) {
        self.force_health(true);
        (self.stopping, self.ramp_ms) = (self.up, 0);
    }
}

/// One process.
#[derive(Clone, Debug)]
pub struct Worker {
    pub release: (u32, u32),
    pub pid: u32,
    pub uptime_ms: u64,
    pub stopping: bool,
    pub stickiness: Stickiness,
    pub servers: Vec<Server>,
    /// Requests that wait for any server.
    pub queued: u64,
    /// Clients that are connected, and have yet to send a request.
    pub idle_clients: u64,
    /// For each server id in the stick table, the address that its clients were last sent to.
    pub table: BTreeMap<u32, SocketAddr>,
}

impl Worker {
    pub fn at(&self, address: SocketAddr) -> impl Iterator<Item = &Server> {
        self.servers.iter().filter(move |server| server.address == address)
    }

    pub fn apply_addresses(&mut self) {
        for server in &mut self.servers {
            server.address = server.next_address.take().unwrap_or(server.address);
        }
    }
}
