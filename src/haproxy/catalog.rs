//! What stays the same for as long as an HAProxy process lives, so that `show stat` need not be read at every pass.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use foldhash::fast::RandomState;

use super::command::TableName;
use super::traits::{KnownServers, ServerTraits, TraitsByName};
use super::{Command, ServerOptions, ServerPath, StatRow, Version};
use crate::model::{Address, Backend, BackendName, Counters, Destination, Label, Load, Server, ServerName};

#[derive(Clone, Debug, Default)]
pub struct ProxyTraits {
    pub id: u32,
    pub cookie: Option<Label>,
    pub algorithm: Option<Label>,
    pub http: bool,
    /// Some server has, or has had, a `maxconn`. So there may be queues.
    pub has_maxconn: bool,
    /// The names that several of its servers have.
    shared_names: BTreeSet<ServerName>,
    servers: TraitsByName,
}

#[derive(Clone, Debug, Default)]
pub struct Catalog {
    pub backends: BTreeMap<BackendName, ProxyTraits>,
    /// The stick tables that keep clients on a server.
    pub tables: Vec<TableName>,
    /// For each tracked server, those that track it directly.
    trackers: BTreeMap<ServerPath, Vec<ServerPath>>,
}

/// What some rows of `show stat` say of each server's own load, and of each backend's traffic.
#[derive(Debug, Default)]
pub struct Loads {
    servers: BTreeMap<BackendName, HashMap<ServerName, Load, RandomState>>,
    backends: BTreeMap<BackendName, Counters>,
}

impl Loads {
    pub fn add(&mut self, row: StatRow) {
        let StatRow { backend, server, connections, counters, verified, throttle, seconds_since_request, .. } = row;
        let Some(server) = server else {
            self.backends.insert(backend, counters);
            return;
        };
        let load = Load {
            connections,
            own_connections: connections.saturating_sub(row.queued).try_into().unwrap_or(u32::MAX),
            activity: counters.requests,
            seconds_since_request,
            counters,
            unanswered: row.unanswered,
            response_millis: row.response_millis,
            verified,
            throttle,
            ..Load::default()
        };
        self.servers.entry(backend).or_default().insert(server, load);
    }

    fn of(&self, backend: &BackendName, server: &ServerName) -> Option<Load> {
        self.servers.get(backend)?.get(server).copied()
    }
}

impl Catalog {
    pub fn learn(&mut self, row: &StatRow) {
        let backend = self.backends.entry(row.backend.clone()).or_default();
        backend.id = row.backend_id;
        let Some(name) = &row.server else {
            backend.cookie.clone_from(&row.cookie);
            backend.algorithm.clone_from(&row.algorithm);
            backend.http = row.http;
            return;
        };
        backend.has_maxconn |= row.maxconn.is_some();
        let traits = ServerTraits {
            id: row.id,
            destination: row.destination,
            backup: row.backup,
            tracks: row.tracks.clone(),
            cookie: row.cookie.clone(),
        };
        if let (None, Some(tracked)) = (backend.servers.insert(name.clone(), traits), &row.tracks) {
            let tracker = ServerPath { backend: row.backend.clone(), server: name.clone() };
            self.trackers.entry(tracked.clone()).or_default().push(tracker);
        }
    }

    /// Makes room to learn a backend's servers anew.
    pub fn forget_servers(&mut self, backend: &BackendName) {
        if let Some(proxy) = self.backends.get_mut(backend) {
            proxy.servers.clear();
        }
        self.trackers.retain(|_, trackers| {
            trackers.retain(|tracker| tracker.backend != *backend);
            !trackers.is_empty()
        });
    }

    /// For each tracked server, those that track it directly.
    pub fn trackers(&self) -> &BTreeMap<ServerPath, Vec<ServerPath>> {
        &self.trackers
    }

    /// HAProxy has accepted `add server`. Where that leaves nothing to find out, the server's row need not be read.
    pub fn note_added(&mut self, target: ServerPath, id: u32, address: Address, options: &ServerOptions) {
        if let Some(proxy) = self.backends.get_mut(&target.backend) {
            proxy.has_maxconn |= options.has("maxconn") || options.has("minconn");
        }
        if let Some(proxy) =
            self.backends.get_mut(&target.backend).filter(|it| it.cookie.is_none() && !options.has("track"))
        {
            let traits = ServerTraits {
                id,
                destination: Destination::Fixed(address),
                backup: false,
                tracks: None,
                cookie: None,
            };
            proxy.servers.insert(target.server, traits);
        }
    }

    /// The cheapest way to read the rows of these servers, or of all, in one backend.
    pub fn stat_commands(&self, backend: &BackendName, ids: Option<&BTreeSet<u32>>) -> Vec<Command> {
        /// A reply for one row has a header as long as a dozen rows.
        const ROWS_PER_HEADER: usize = 12;
        let Some(proxy) = self.backends.get(backend) else { return Vec::new() };
        let rows = |server: Option<u32>| Command::ShowStats { backend: proxy.id, server };
        match ids.filter(|ids| ids.is_empty() || ids.len() * ROWS_PER_HEADER < proxy.servers.len()) {
            Some(ids) => ids.iter().copied().map(Some).map(rows).collect(),
            None => vec![rows(None)],
        }
    }

    /// The servers of all other backends, but for empty slots and those that follow another server.
    pub fn servers_outside(&self, managed: impl Fn(&BackendName) -> bool) -> Vec<(ServerPath, Destination)> {
        let mut found: Vec<(ServerPath, Destination)> = Vec::new();
        for (backend, proxy) in self.backends.iter().filter(|(name, _)| !managed(name)) {
            for (server, traits) in proxy.servers.iter().filter(|(_, traits)| traits.tracks.is_none()) {
                if traits.destination.address().is_none_or(|address| address.socket() != Server::PARKED) {
                    found.push((ServerPath { backend: backend.clone(), server: server.clone() }, traits.destination));
                }
            }
        }
        found.sort();
        found
    }

    pub fn id_of(&self, backend: &BackendName, server: &ServerName) -> Option<u32> {
        Some(self.backends.get(backend)?.servers.get(server)?.id)
    }

    pub fn shares_name(&self, target: &ServerPath) -> bool {
        self.backends.get(&target.backend).is_some_and(|proxy| proxy.shared_names.contains(&target.server))
    }

    /// Each server that follows one of this backend, with the one that it follows.
    pub fn trackers_in(&self, backend: &BackendName) -> Vec<(ServerPath, ServerPath)> {
        let tracked = self.trackers.keys().filter(|tracked| tracked.backend == *backend);
        let pairs = |it: &ServerPath| {
            self.trackers_of(backend, &it.server).into_iter().map(|by| (by.clone(), it.clone())).collect::<Vec<_>>()
        };
        tracked.flat_map(pairs).collect()
    }

    /// Every server that follows this one, however indirectly.
    fn trackers_of(&self, backend: &BackendName, server: &ServerName) -> Vec<&ServerPath> {
        if self.trackers.is_empty() {
            return Vec::new();
        }
        let tracked = ServerPath { backend: backend.clone(), server: server.clone() };
        let mut found: Vec<&ServerPath> = self.trackers.get(&tracked).into_iter().flatten().collect();
        let mut next = 0;
        while let Some(tracker) = found.get(next).copied() {
            let more = self.trackers.get(tracker).into_iter().flatten();
            found.extend(more.filter(|entry| !found.contains(entry)).collect::<Vec<_>>());
            next += 1;
        }
        found
    }

    /// The tables whose entries for a server id can only mean a server of this backend.
    pub fn tables_of(&self, backend: &BackendName) -> Vec<TableName> {
        let owns_table = |name: &BackendName| self.tables.iter().any(|table| table.as_str() == name.as_str());
        let has_servers = |name: &str| self.backends.get(name).is_some_and(|proxy| !proxy.servers.is_empty());
        // The socket does not show who uses a table that stands alone. It does when only one backend can.
        let only_user = || {
            let users = self.backends.keys().filter(|name| has_servers(name.as_str()) && !owns_table(name));
            users.eq([backend])
        };
        let ours =
            |table: &&TableName| table.as_str() == backend.as_str() || (!has_servers(table.as_str()) && only_user());
        self.tables.iter().filter(ours).cloned().collect()
    }

    pub fn servers_of(&self, backend: &BackendName) -> KnownServers<'_> {
        KnownServers::of(self.backends.get(backend).map(|proxy| &proxy.servers))
    }

    /// Gives a backend's servers their traits. Returns the ids of those whose rows have yet to be learnt.
    pub fn add_traits(&self, backend: &BackendName, servers: &mut [Server]) -> BTreeSet<u32> {
        let mut known = self.servers_of(backend);
        let mut unknown = BTreeSet::new();
        for server in servers {
            let traits = known.find(server.name.as_str());
            if let Some((_, traits)) = traits {
                server.backup = traits.backup;
                server.cookie = traits.cookie.clone();
                server.tracks = traits.tracks.clone().map(|tracked| (tracked.backend, tracked.server));
            }
            if traits.is_none_or(|(_, traits)| traits.id != server.id) {
                unknown.insert(server.id);
            }
        }
        unknown
    }

    /// Completes a backend's servers with their load, where `loads` has it.
    pub fn assemble(
        &mut self,
        name: &BackendName,
        mut servers: Vec<Server>,
        loads: &Loads,
        version: &Version,
    ) -> Backend {
        if let Some(proxy) = self.backends.get_mut(name).filter(|proxy| proxy.servers.len() > servers.len()) {
            let present = servers.iter().filter_map(|server| proxy.servers.swap_remove_entry(&server.name));
            proxy.servers = present.collect();
        }
        let deleted = |it: &ServerPath| it.backend == *name && !servers.iter().any(|server| server.name == it.server);
        self.trackers.values_mut().for_each(|trackers| trackers.retain(|tracker| !deleted(tracker)));
        // The catalog has one entry for each name, so where names repeat it has the wrong id for one of them.
        let has_wrong_id = |proxy: &&mut ProxyTraits| {
            servers.iter().any(|server| proxy.servers.get(&server.name).is_some_and(|known| known.id != server.id))
        };
        if let Some(proxy) =
            self.backends.get_mut(name).filter(|proxy| proxy.servers.len() != servers.len()).filter(has_wrong_id)
        {
            proxy.shared_names = repeated_names(&servers);
        }
        let unknown = ProxyTraits::default();
        let proxy = self.backends.get(name).unwrap_or(&unknown);
        if loads.servers.contains_key(name) {
            servers.iter_mut().for_each(|server| server.load = self.load(name, server, loads).map(Box::new));
        }
        // `stick on … table other` cannot be seen from the socket.
        let sticky = proxy.cookie.is_some() || !self.tables.is_empty();
        // Nor can `option redispatch`, with which `drain` empties a server's queue before 3.0.
        let drain_moves_queue = sticky && proxy.has_maxconn && version.release < (3, 0);
        for server in &mut servers {
            server.shares_name = proxy.shared_names.contains(&server.name);
            // Servers that track it follow its state and not its weight, so it needs `drain` all the same.
            server.drain_moves_queue = drain_moves_queue && self.trackers_of(name, &server.name).is_empty();
        }
        Backend {
            has_external_check: servers.iter().any(|server| server.has_external_check),
            servers,
            cookie: proxy.cookie.clone(),
            sticky,
            can_add_servers: version.can_add_servers(),
            check_switch_resets_health: version.release >= (3, 1),
            traffic: loads.backends.get(name).copied(),
            ..Backend::default()
        }
    }

    fn load(&self, backend: &BackendName, server: &Server, loads: &Loads) -> Option<Load> {
        let mut load = loads.of(backend, &server.name)?;
        for tracker in self.trackers_of(backend, &server.name) {
            // Half of a server's load would pass for idleness.
            let row = loads.of(&tracker.backend, &tracker.server)?;
            load.connections = load.connections.saturating_add(row.connections);
            load.activity = load.activity.wrapping_add(row.counters.requests);
            load.seconds_since_request = load.seconds_since_request.into_iter().chain(row.seconds_since_request).min();
        }
        Some(load)
    }
}

fn repeated_names(servers: &[Server]) -> BTreeSet<ServerName> {
    let mut seen: BTreeSet<&ServerName> = BTreeSet::new();
    servers.iter().map(|server| &server.name).filter(|name| !seen.insert(name)).cloned().collect()
}
