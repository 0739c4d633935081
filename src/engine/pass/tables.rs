//! Clears the stick-table entries that would send a slot's former clients to its next occupant.

use std::collections::HashSet;
use std::net::SocketAddr;

use crate::engine::io::Io;
use crate::engine::state::Engine;
use crate::haproxy::{Command, ServerPath, SocketError, TableEntry, TableName, parse_table_entries};
use crate::model::BackendName;

/// A slot that is about to be filled.
pub struct Refill {
    pub slot: ServerPath,
    pub id: u32,
}

impl Engine {
    pub(super) async fn forget_clients(&self, io: &mut impl Io, refills: &[Refill]) -> Result<(), SocketError> {
        let mut asked: Vec<(&Refill, TableName)> = Vec::new();
        for refill in refills {
            asked.extend(self.catalog.tables_of(&refill.slot.backend).into_iter().map(|table| (refill, table)));
        }
        if asked.is_empty() {
            return Ok(());
        }
        let questions: Vec<Command> =
            asked.iter().map(|(refill, table)| Command::ShowClients(table.clone(), refill.id)).collect();
        let replies = io.exchange(&questions).await?;
        let mut commands: Vec<Command> = Vec::new();
        for ((refill, table), reply) in asked.into_iter().zip(replies) {
            let entries = parse_table_entries(&reply);
            if !entries.is_empty() {
                commands.extend(clearing(entries, table, refill, &self.addresses_in_use(&refill.slot.backend)));
            }
        }
        if !commands.is_empty() {
            io.exchange(&commands).await?;
        }
        Ok(())
    }

    /// Those of a backend's servers, and of the endpoints that a peer may have put in before this agent.
    fn addresses_in_use(&self, backend: &BackendName) -> HashSet<SocketAddr> {
        let Some(managed) = self.backends.get(backend) else { return HashSet::new() };
        let servers = managed.report.iter().flat_map(|report| &report.servers).filter_map(|server| server.address);
        let endpoints = managed.listing().into_iter().flat_map(|listing| listing.endpoints());
        servers.chain(endpoints.map(|endpoint| endpoint.address)).map(|address| address.socket()).collect()
    }
}

/// An entry that came from a peer has the id that its server has there. HAProxy goes by the entry's name or address
/// first, so only those tell whose client it is.
fn clearing(entries: Vec<TableEntry>, table: TableName, refill: &Refill, in_use: &HashSet<SocketAddr>) -> Vec<Command> {
    let is_stale = |entry: &TableEntry| match entry.server_address() {
        Some(address) => !in_use.contains(&address),
        None => entry.server.as_deref().is_none_or(|name| name == refill.slot.server.as_str()),
    };
    let (stale, current): (Vec<TableEntry>, Vec<TableEntry>) = entries.into_iter().partition(is_stale);
    // A peer may add an entry with this id at any moment, so those with an address are cleared one by one.
    let has_own_key = |entry: &TableEntry| entry.server_address().is_some() && entry.key.is_some();
    if current.is_empty() && !stale.iter().all(has_own_key) {
        return vec![Command::ForgetClients(table, refill.id)];
    }
    stale.into_iter().filter_map(|entry| Some(Command::ForgetClient(table.clone(), entry.key?))).collect()
}
