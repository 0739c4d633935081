//! Reading backends, and making sure which HAProxy process they are of.

use std::time::Duration;

use super::survey::{self, Reading};
use crate::engine::backend::managed::ManagedBackend;
use crate::engine::event::Event;
use crate::engine::io::Io;
use crate::engine::state::Engine;
use crate::haproxy::{Info, SocketError};
use crate::model::{Backend, BackendName, Time};

/// After a longer time without HAProxy, its servers are proven anew.
const PROOF_LASTS: Duration = Duration::from_secs(10);
/// Replies take several times the memory of what is read from them, so they are not all asked for at once.
const BACKENDS_AT_ONCE: usize = 32;
const MOST_EARLIER_PIDS: usize = 256;

impl Engine {
    /// Reads `names`; or, should HAProxy turn out to be a new process, every backend.
    pub async fn survey(
        &mut self,
        io: &mut impl Io,
        names: &mut Vec<BackendName>,
    ) -> Result<Vec<Option<Backend>>, SocketError> {
        let first_few = |names: &[BackendName]| names.len().min(BACKENDS_AT_ONCE);
        let mut reading = self.read(io, &names[..first_few(names)]).await?;
        self.through_master = io.is_through_master();
        if survey::is_successor(&reading.info, self.contact.last_seen(), io.now()) {
            self.meet_process(io, reading.info).await?;
            *names = self.due(io.now());
            reading = self.read(io, &names[..first_few(names)]).await?;
        } else {
            self.contact.keep(reading.info.clone(), false, &mut self.events, io.now());
        }

        self.follow_haproxy_cfg(io, reading.info.pid).await;
        self.watches_haproxy_cfg = io.watches_haproxy_cfg();
        let (first, others) = names.split_at(first_few(names));
        let mut backends = reading.into_backends(io, &mut self.catalog, first).await?;
        for few in others.chunks(BACKENDS_AT_ONCE) {
            backends.extend(self.read(io, few).await?.into_backends(io, &mut self.catalog, few).await?);
        }
        for (name, backend) in names.iter().zip(&mut backends) {
            backend.iter_mut().for_each(|backend| self.add_declarations(name, backend));
        }
        // Without a master socket their connections can never be seen, and only `wait` minds them.
        if self.has_master() {
            for (backend, managed) in backends.iter_mut().zip(self.named(names)) {
                if let Some(backend) = backend {
                    self.old_workers.add_load(&managed.name, backend, &managed.trackers);
                }
            }
        }
        Ok(backends)
    }

    fn named(&self, names: &[BackendName]) -> impl Iterator<Item = &ManagedBackend> {
        names.iter().filter_map(|name| self.backends.get(name))
    }

    async fn read(&self, io: &mut impl Io, names: &[BackendName]) -> Result<Reading, SocketError> {
        let backends: Vec<&ManagedBackend> = self.named(names).collect();
        survey::read(io, &self.catalog, if self.contact.has_catalog() { &backends } else { &[] }).await
    }

    async fn meet_process(&mut self, io: &mut impl Io, info: Info) -> Result<(), SocketError> {
        self.catalog = survey::read_catalog(io).await?;
        let proof_lapsed = self.note_process(&info, io.now());
        self.contact.keep(info, true, &mut self.events, io.now());
        self.old_workers.start_over(self.store.overall().generation, io.now());
        self.census.start_over(&self.catalog, io.now());
        self.sync_backends();
        if proof_lapsed {
            self.backends.change_all(|backend| backend.memory.forget_proof());
        }
        Ok(())
    }

    /// Starts a new generation, unless this is the process that the agent knew before its own restart. Returns
    /// whether HAProxy was out of sight for so long that its servers have to be proven again.
    fn note_process(&mut self, info: &Info, now: Time) -> bool {
        let (pid, started) = (info.pid, now.before(info.least_uptime()));
        let last_seen = self.contact.last_seen().map(|(_, at)| at);
        let saved = self.store.overall().process;
        let same = |(saved_pid, at): (u32, Time)| saved_pid == pid && at.0.abs_diff(started.0) <= 2500;
        if last_seen.is_none() && saved.is_some_and(same) {
            return false;
        }
        if last_seen.is_some() {
            self.events.push(Event::Reloaded { version: info.version.text.clone(), pid });
            self.files.note_new_process();
        }
        self.store.note_overall(|overall| {
            overall.earlier_pids.splice(..0, saved.map(|(pid, _)| pid));
            overall.earlier_pids.truncate(MOST_EARLIER_PIDS);
            // From the clock, so that it is new even to a backend whose memory is older than the rest of the state.
            (overall.process, overall.generation) =
                (Some((pid, started)), now.0.max(overall.generation.saturating_add(1)));
        });
        last_seen.is_none_or(|at| now.since(at) > PROOF_LASTS)
    }
}
