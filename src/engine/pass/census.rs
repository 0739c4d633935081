//! Keeps the catalog true. Backends come and go without a reload, and so do servers where the agent manages nothing.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::survey::checked_info;
use crate::engine::backend::managed::Depth;
use crate::engine::backend::schedule::times;
use crate::engine::census::Identity;
use crate::engine::event::BackendEvent;
use crate::engine::io::Io;
use crate::engine::state::Engine;
use crate::haproxy::{Command, ServersDigest, SocketError, parse_once_up, parse_servers_digest, parse_stat};
use crate::model::{BackendName, Time};

/// The shortest time between two counts that no `wait` has asked for.
const ROUTINE: Duration = Duration::from_secs(2);
/// Reading a backend takes HAProxy about as long as reading this many servers.
const SERVERS_PER_BACKEND: usize = 10;
/// Ten times what it takes HAProxy to list a server, so that `wait` cannot keep it busy with counts.
const PAUSE_PER_SERVER: Duration = Duration::from_micros(10);
/// How many such pauses lie between routine counts, where that is longer than [`ROUTINE`].
const ROUTINE_PAUSES: u32 = 100;

impl Engine {
    /// This ends a pass, so that no step waits for it.
    pub(super) async fn take_census(&mut self, io: &mut impl Io) -> Result<(), SocketError> {
        let now = io.now();
        let awaited = now >= self.census.due_at(self.looked_ticket);
        let routine = now.since(self.census.taken_at) >= ROUTINE.max(self.census.pause * ROUTINE_PAUSES);
        if awaited || routine {
            let mut size = 0;
            if self.process().is_some_and(|info| info.version.can_add_backends()) {
                self.count_backends(io).await?;
                size += SERVERS_PER_BACKEND * self.census.backends.len();
            }
            // At rest nothing depends on the servers of other backends.
            if self.looked_ticket > self.census.ticket || self.is_in_motion() {
                self.count_other_servers(io).await?;
                size += self.census.digests.values().map(|digest| SERVERS_PER_BACKEND + digest.servers).sum::<usize>();
            }
            self.census.taken_at = now;
            self.census.pause = times(PAUSE_PER_SERVER, size);
            self.census.ticket = self.looked_ticket;
        }
        self.follow_trackers();
        Ok(())
    }

    async fn count_backends(&mut self, io: &mut impl Io) -> Result<(), SocketError> {
        let replies = ask(io, vec![Command::ShowBackends]).await?;
        let reply = replies.first().ok_or(SocketError::Closed)?;
        let (rows, once_up) = (parse_stat(reply)?, parse_once_up(reply)?);
        let mut identities: BTreeMap<BackendName, Identity> = BTreeMap::new();
        let mut arrived: Vec<BackendName> = Vec::new();
        for row in &rows {
            let identity = Identity { id: row.backend_id, once_up: once_up.contains(&row.backend) };
            if self.is_new_backend(io, &row.backend, identity).await? {
                arrived.push(row.backend.clone());
            }
            identities.insert(row.backend.clone(), identity);
        }
        self.census.backends = identities;
        let known = self.catalog.backends.keys();
        let gone: Vec<BackendName> = known.filter(|name| !self.census.backends.contains_key(*name)).cloned().collect();

        for name in gone.iter().chain(&arrived) {
            self.catalog.forget_servers(name);
            self.catalog.backends.remove(name);
            self.census.digests.remove(name);
        }
        rows.iter().for_each(|row| self.catalog.learn(row));
        if gone.is_empty() && arrived.is_empty() {
            return Ok(());
        }
        self.sync_backends();
        for name in gone {
            self.events.push_for(&name, BackendEvent::Deleted);
        }
        for name in arrived {
            self.events.push_for(&name, BackendEvent::Created);
            if let Some(mut backend) = self.backends.get_mut(&name) {
                backend.memory.meet_new_backend();
                backend.looked_ticket = 0;
            }
        }
        Ok(())
    }

    async fn is_new_backend(&self, io: &mut impl Io, name: &BackendName, seen: Identity) -> Result<bool, SocketError> {
        let Some(known) = self.census.backends.get(name) else { return Ok(true) };
        let was_missed = self.backends.get(name).is_some_and(|backend| backend.missing);
        if was_missed || known.id != seen.id {
            return Ok(true);
        }
        if seen.once_up || !known.once_up {
            return Ok(false);
        }
        // `clear counters all` looks the same, but leaves the servers.
        let replies = ask(io, vec![Command::ShowServers(name.clone())]).await?;
        Ok(parse_servers_digest(replies.first().ok_or(SocketError::Closed)?)?.servers == 0)
    }

    /// `show servers state` is cheap, and tells for which backends `show stat` is worth its cost.
    async fn count_other_servers(&mut self, io: &mut impl Io) -> Result<(), SocketError> {
        let is_unread = |name: &&BackendName| self.backends.get(name).is_none_or(|backend| backend.foreign);
        let names: Vec<BackendName> = self.catalog.backends.keys().filter(is_unread).cloned().collect();
        let replies = ask(io, names.iter().cloned().map(Command::ShowServers).collect()).await?;
        let mut digests: BTreeMap<BackendName, ServersDigest> = BTreeMap::new();
        for (name, reply) in names.into_iter().zip(replies) {
            digests.insert(name, parse_servers_digest(&reply)?);
        }

        let changed: Vec<&BackendName> =
            digests.keys().filter(|name| self.census.digests.get(*name) != digests.get(*name)).collect();
        let commands = changed.iter().flat_map(|name| self.catalog.stat_commands(name, None));
        let replies = ask(io, commands.collect()).await?;
        for (name, reply) in changed.iter().zip(replies) {
            let mut rows = parse_stat(&reply)?;
            // The id may have passed to another backend just now.
            rows.retain(|row| row.backend == **name);
            self.catalog.forget_servers(name);
            rows.iter().for_each(|row| self.catalog.learn(row));
        }
        if !changed.is_empty() {
            self.list_unmanaged_servers();
        }
        self.census.digests = digests;
        Ok(())
    }

    /// A backend whose servers have gained or lost a tracker is read again before any `wait` hears of it.
    fn follow_trackers(&mut self) {
        if self.census.trackers == *self.catalog.trackers() {
            return;
        }
        self.census.trackers.clone_from(self.catalog.trackers());
        self.backends.change_all(|backend| {
            let trackers = self.catalog.trackers_in(&backend.name);
            if trackers != *backend.trackers {
                backend.trackers = Arc::new(trackers);
                backend.due_at = Time(0);
                backend.depth = Depth::All;
                backend.looked_ticket = 0;
                self.touched.insert(backend.name.clone());
            }
        });
    }
}

/// Makes sure that the worker was not stopping as it answered, since such a one leaves backends out.
async fn ask(io: &mut impl Io, mut commands: Vec<Command>) -> Result<Vec<Bytes>, SocketError> {
    if commands.is_empty() {
        return Ok(Vec::new());
    }
    commands.push(Command::ShowInfo);
    let mut replies = io.exchange(&commands).await?;
    checked_info(&replies.pop().unwrap_or_default())?;
    Ok(replies)
}
