//! Reads backends from HAProxy: their state every time, and only as much of `show stat` as is needed.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bytes::Bytes;

use crate::engine::backend::managed::{Depth, ManagedBackend};
use crate::engine::io::Io;
use crate::haproxy::{self, Catalog, Command, Info, Level, Loads, ParseError, SocketError, StateParser};
use crate::model::{Backend, BackendName, Server, Time};

/// What one exchange has brought, before it is known whether the process is still the one that the catalog is of.
pub struct Reading {
    pub info: Info,
    states: Result<Vec<Option<Vec<Server>>>, ParseError>,
    stats: Vec<Bytes>,
}

pub async fn read(io: &mut impl Io, catalog: &Catalog, backends: &[&ManagedBackend]) -> Result<Reading, SocketError> {
    let mut rows: BTreeMap<BackendName, Option<BTreeSet<u32>>> = BTreeMap::new();
    for backend in backends.iter().filter(|backend| backend.depth != Depth::Quick) {
        let watched = backend.report.iter().flat_map(|report| &report.watch);
        if backend.depth == Depth::All {
            rows.insert(backend.name.clone(), None);
        }
        let own = watched.map(|id| (&backend.name, *id));
        let trackers =
            backend.trackers.iter().filter_map(|(it, _)| Some((&it.backend, catalog.id_of(&it.backend, &it.server)?)));
        let needs_trackers =
            backend.depth == Depth::All || backend.report.as_ref().is_some_and(|report| !report.watch.is_empty());
        for (name, id) in own.chain(trackers.filter(|_| needs_trackers)) {
            rows.entry(name.clone()).or_insert_with(|| Some(BTreeSet::new())).as_mut().map(|ids| ids.insert(id));
        }
    }
    // A count of zero connections is final only if the server was already in `maint`, so the state is read first.
    let mut commands = vec![Command::ShowInfo];
    let first_state = commands.len();
    commands.extend(backends.iter().map(|backend| Command::ShowServers(backend.name.clone())));
    commands.extend(rows.iter().flat_map(|(name, ids)| catalog.stat_commands(name, ids.as_ref())));
    let metered = backends.iter().filter(|backend| backend.wants_traffic(io.now()));
    commands.extend(metered.filter_map(|it| Some(Command::ShowBackendStats(catalog.backends.get(&it.name)?.id))));

    let mut parsers: Vec<StateParser<'_>> =
        backends.iter().map(|backend| StateParser::expecting(catalog.servers_of(&backend.name))).collect();
    let mut parse_ahead = |command: usize, start: &[u8]| {
        if let Some(parser) = command.checked_sub(first_state).and_then(|index| parsers.get_mut(index)) {
            parser.advance(start);
        }
    };
    let mut replies = io.exchange_with(&commands, &mut parse_ahead).await?.into_iter();
    let info = checked_info(&replies.next().unwrap_or_default())?;
    let states = parsers.into_iter().zip(&mut replies).map(|(parser, reply)| parser.finish(&reply)).collect();
    Ok(Reading { info, states, stats: replies.collect() })
}

/// Reads what seldom changes in the life of a process.
pub async fn read_catalog(io: &mut impl Io) -> Result<Catalog, SocketError> {
    let replies = io.exchange(&[Command::ShowLevel, Command::ShowAllStats, Command::ShowTables]).await?;
    let [level, stats, tables] = replies.as_slice() else { return Err(SocketError::Closed) };
    let level = match haproxy::parse_level(level) {
        None => io.exchange(&[Command::AskLevel]).await?.first().and_then(|reply| haproxy::parse_level(reply)),
        level => level,
    };
    if let Some(level) = level.filter(|level| *level != Level::Admin) {
        if io.is_through_master() {
            return Err(SocketError::MasterLevelTooLow(level));
        }
        return Err(SocketError::LevelTooLow(level));
    }
    let mut catalog = Catalog::default();
    haproxy::for_each_stat_row(stats, |row| catalog.learn(&row))?;
    let tables = haproxy::parse_tables(tables);
    if !tables.is_empty() {
        let answers = io.exchange(&tables.iter().cloned().map(Command::AskTable).collect::<Vec<_>>()).await?;
        let sticky = tables.into_iter().zip(answers).filter(|(_, answer)| haproxy::stores_server_ids(answer));
        catalog.tables = sticky.map(|(table, _)| table).collect();
    }
    Ok(catalog)
}

impl Reading {
    /// One entry for each of `names`, absent where HAProxy has no such backend.
    pub async fn into_backends(
        self,
        io: &mut impl Io,
        catalog: &mut Catalog,
        names: &[BackendName],
    ) -> Result<Vec<Option<Backend>>, SocketError> {
        let mut states = self.states?;
        let mut loads = Loads::default();
        let mut learn = |catalog: &mut Catalog, replies: Vec<Bytes>| {
            for reply in replies {
                haproxy::for_each_stat_row(&reply, |row| {
                    catalog.learn(&row);
                    loads.add(row);
                })?;
            }
            Ok::<(), SocketError>(())
        };
        learn(catalog, self.stats)?;

        // A server that was added since the catalog was read may be a `backup`, or lack a cookie.
        let mut add_traits = |catalog: &Catalog| {
            let ask_for_unknown = |(name, servers): (&BackendName, &mut Option<Vec<Server>>)| {
                catalog.stat_commands(name, Some(&catalog.add_traits(name, servers.as_deref_mut().unwrap_or_default())))
            };
            names.iter().zip(&mut states).flat_map(ask_for_unknown).collect::<Vec<Command>>()
        };
        let commands = add_traits(catalog);
        if !commands.is_empty() {
            learn(catalog, io.exchange(&commands).await?)?;
            add_traits(catalog);
        }

        let assemble = |(name, servers): (&BackendName, Option<Vec<Server>>)| {
            Some(catalog.assemble(name, servers?, &loads, &self.info.version))
        };
        Ok(names.iter().zip(states).map(assemble).collect())
    }
}

pub fn checked_info(reply: &[u8]) -> Result<Info, SocketError> {
    Some(haproxy::parse_info(reply)?).filter(|info| !info.stopping).ok_or(SocketError::Stopping)
}

/// Whether this is another process than the one that was last seen.
pub fn is_successor(info: &Info, last_seen: Option<(&Info, Time)>, now: Time) -> bool {
    let Some((known, at)) = last_seen else { return true };
    // In a container each new process can get the same pid. Uptimes are cut to whole seconds.
    let younger = info.uptime < known.uptime || info.uptime + Duration::from_secs(3) < known.uptime + now.since(at);
    info.pid != known.pid || younger
}
