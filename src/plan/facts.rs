//! All that the planner is told.

use std::collections::BTreeMap;

use crate::model::{Address, Backend, Destination, FleetOrder, Listing, Mode, Origin, Peers, Policy, Server, Time};

/// Which servers a backend should have.
#[derive(Clone, Copy, Debug)]
pub enum Wanted<'a> {
    /// There is no source: the declared servers, all ready.
    Declared,
    /// The source has never answered.
    Unknown,
    Listed(&'a Listing),
}

/// How far a replica has come that has joined a fleet with no saved state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arrival {
    /// Any server may be one that a person has drained.
    AwaitsOrders,
    /// The fleet is paused, and what is wanted is what the peers have.
    CatchesUp,
    /// This is its first plan with the fleet's orders.
    MeetsOrders,
    Over,
}

/// All that is known of one backend at one moment.
#[derive(Clone, Copy, Debug)]
pub struct Facts<'a> {
    pub now: Time,
    /// Changes when HAProxy's process does.
    pub generation: u64,
    pub policy: &'a Policy,
    pub backend: &'a Backend,
    pub wanted: Wanted<'a>,
    /// The latest outcome of each probe that the previous plan asked for.
    pub probed: &'a BTreeMap<Address, bool>,
    pub peers: Peers<'a>,
    /// The fleet's orders for its servers, sorted by their key.
    pub orders: &'a [FleetOrder],
    pub arrival: Arrival,
}

impl<'a> Facts<'a> {
    /// How endpoints get into HAProxy, with `auto` resolved.
    pub(super) fn mode(&self) -> Mode {
        match self.policy.mode {
            Mode::Auto if !self.has_source() => Mode::Declared,
            Mode::Auto if self.backend.servers.iter().any(|server| server.origin == Origin::Slot) => Mode::Slots,
            Mode::Auto if self.backend.can_add_servers => Mode::Dynamic,
            Mode::Auto => Mode::Declared,
            chosen => chosen,
        }
    }

    pub(super) fn has_source(&self) -> bool {
        !matches!(self.wanted, Wanted::Declared)
    }

    pub(super) fn has_answer(&self) -> bool {
        !matches!(self.wanted, Wanted::Unknown) && self.arrival != Arrival::AwaitsOrders
    }

    pub(super) fn listing(&self) -> Option<&'a Listing> {
        match self.wanted {
            Wanted::Listed(listing) if self.has_answer() => Some(listing),
            _ => None,
        }
    }

    /// An empty answer may as well be a fault of the source as the truth.
    pub(super) fn doubts_empty_answer(&self) -> bool {
        !self.policy.allow_empty && self.listing().is_some_and(|listing| listing.endpoints().is_empty())
    }

    /// Whether the agent's own latest probe of this server passed.
    pub(super) fn probe_of(&self, server: &Server) -> Option<bool> {
        self.probed.get(&server.address?).copied()
    }

    /// Not even a person's command moves this server.
    pub(super) fn ignores(&self, server: &Server) -> bool {
        server.shares_name || self.policy.ignore.iter().any(|pattern| pattern.matches(server.name.as_str()))
    }

    /// A `backup` is no source's business, and neither is a server with no address that a source could list.
    pub(super) fn is_beyond_source(&self, server: &Server) -> bool {
        let has_no_ip = matches!(server.destination(), Destination::Anywhere | Destination::NotIp);
        server.backup || (has_no_ip && server.origin == Origin::Declared && server.host.is_none() && self.has_source())
    }
}
