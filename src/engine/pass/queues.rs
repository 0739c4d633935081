//! Keeps a backend's queue moving.
//!
//! A server takes from the queue when one of its own requests ends, and not when it gets a weight or leaves `drain`.
//! New requests join a queue that exists, so all of them can time out beside idle servers.

use std::collections::BTreeSet;

use crate::engine::io::Io;
use crate::engine::state::Engine;
use crate::haproxy::{Command, ServerPath, SocketError, StatRow, Version, parse_stat};
use crate::model::BackendName;

/// A server takes at most `tune.maxpollevents` requests at a time.
const MOST_ROUNDS: usize = 32;
/// A server with no `maxconn` never takes from the queue, so it is given this one for a moment.
const AS_GOOD_AS_NONE: u32 = 1_000_000;

impl Engine {
    /// Has each server with room take from its backend's queue, in `names` and in the backends that track them.
    pub(super) async fn serve_queues(
        &mut self,
        io: &mut impl Io,
        names: &BTreeSet<BackendName>,
    ) -> Result<(), SocketError> {
        if !self.contact.process().is_some_and(|process| survives_set_maxconn(&process.version)) {
            return Ok(());
        }
        let mut backends: BTreeSet<BackendName> = BTreeSet::new();
        for managed in names.iter().filter_map(|name| self.backends.get(name)) {
            if managed.report.as_ref().is_some_and(|report| report.is_acting()) {
                backends.insert(managed.name.clone());
                backends.extend(managed.trackers.iter().map(|(tracker, _)| tracker.backend.clone()));
            }
        }
        let proxies = backends.iter().filter_map(|name| self.catalog.backends.get(name));
        let ids: Vec<u32> = proxies.filter(|proxy| proxy.has_maxconn).map(|proxy| proxy.id).collect();
        let commands: Vec<Command> = ids.into_iter().map(Command::ShowBackendStats).collect();
        for backend in read(io, &commands).await?.into_iter().filter(|row| row.queued > 0) {
            self.serve_queue(io, backend).await?;
        }
        Ok(())
    }

    async fn serve_queue(&self, io: &mut impl Io, mut backend: StatRow) -> Result<(), SocketError> {
        let id = backend.backend_id;
        for _ in 0..MOST_ROUNDS {
            // A person may have changed a limit, so it is read just before it is set.
            let servers = read(io, &[Command::ShowStats { backend: id, server: None }]).await?;
            let has_active = servers.iter().any(|row| row.takes_new_clients && !row.backup);
            let may_take = servers.iter().filter(|row| !(row.backup && has_active));
            let mut commands: Vec<Command> = may_take.flat_map(|row| self.wake(row)).collect();
            if commands.is_empty() {
                break;
            }
            commands.push(Command::ShowBackendStats(id));
            let reply = io.exchange(&commands).await?.pop().unwrap_or_default();
            match parse_stat(&reply)?.pop() {
                Some(after) if (1..backend.queued).contains(&after.queued) => backend = after,
                _ => break,
            }
        }
        Ok(())
    }

    /// Setting `maxconn` makes a server look at the queue, even if the value is the same.
    fn wake(&self, row: &StatRow) -> Vec<Command> {
        let Some(server) = row.server.clone().filter(|_| row.takes_new_clients) else { return Vec::new() };
        let target = ServerPath { backend: row.backend.clone(), server };
        let ignore = self.backends.get(&row.backend).map_or(&[][..], |managed| &managed.policy.ignore);
        if ignore.iter().any(|glob| glob.matches(target.server.as_str())) || self.catalog.shares_name(&target) {
            return Vec::new();
        }
        match row.maxconn {
            Some(limit) if row.connections >= limit.into() => Vec::new(),
            Some(limit) => vec![Command::SetMaxconn(target, limit)],
            None => vec![Command::SetMaxconn(target.clone(), AS_GOOD_AS_NONE), Command::SetMaxconn(target, 0)],
        }
    }
}

/// Until mid-2021 that command deadlocked HAProxy if requests were queued. Before 2.3 no queue needs it for long, since
/// a new request goes past the queue to a free server, which then takes from it.
fn survives_set_maxconn(version: &Version) -> bool {
    let patch: Option<u32> = version.text.as_str().split('.').nth(2).and_then(|patch| patch.parse().ok());
    version.release >= (2, 5) || (version.release == (2, 4) && patch >= Some(4))
}

async fn read(io: &mut impl Io, commands: &[Command]) -> Result<Vec<StatRow>, SocketError> {
    let mut rows: Vec<StatRow> = Vec::new();
    if !commands.is_empty() {
        for reply in io.exchange(commands).await? {
            rows.append(&mut parse_stat(&reply)?);
        }
    }
    Ok(rows)
}
