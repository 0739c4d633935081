//! One pass: read, plan, note, act, and read again until HAProxy has what the plan wants.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::super::managed::{Depth, Managed};
use super::super::survey::{self, Reading};
use super::super::{Edges, OldWorkers};
use super::Engine;
use crate::haproxy::{Command, Reach, Refusal, SocketError, Target, commands_for};
use crate::model::{Action, Admin, Backend, BackendName, Time};
use crate::plan::Step;

/// The longest chain is to retire a server, free its slot, fill it, start its check, and read the outcome.
const MOST_ROUNDS: usize = 8;
/// After a longer time without HAProxy, its servers are proven anew.
const PROOF_LASTS: Duration = Duration::from_secs(10);
const MOST_EARLIER_PIDS: usize = 256;
const GIVES_WAY: Duration = Duration::from_millis(50);
const RETRY_BUSY: Duration = Duration::from_millis(200);
const RETRY_REFUSED: Duration = Duration::from_secs(1);

/// The commands of one round, and for each step those that are its own.
#[derive(Default)]
struct Batch {
    commands: Vec<Command>,
    steps: Vec<(BackendName, Step, Range<usize>)>,
}

impl Engine {
    pub(super) async fn converge(&mut self, edges: &mut impl Edges) -> Result<(), SocketError> {
        let mut names = self.due(edges.now());
        let mut looked_at: BTreeSet<BackendName> = BTreeSet::new();
        for _ in 0..MOST_ROUNDS {
            let backends = self.survey(edges, &mut names).await?;
            let mut batch = Batch::default();
            let mut again: Vec<BackendName> = Vec::new();
            for (name, backend) in names.drain(..).zip(backends) {
                let follows_steps = !looked_at.insert(name.clone());
                if self.plan_backend(&name, backend, follows_steps, &mut batch, edges.now()) {
                    again.push(name);
                }
            }
            names = again;
            if !batch.commands.is_empty() {
                self.act(edges, batch).await?;
            }
            if names.is_empty() {
                break;
            }
        }
        let now = edges.now();
        let all_servers = self.backends.values().fold(0, |sum, backend| backend.size.saturating_add(sum));
        for name in looked_at {
            let Some(backend) = self.backends.get_mut(&name) else { continue };
            backend.restless = if names.contains(&name) { backend.restless.saturating_add(1) } else { 0 };
            backend.changed_at = None;
            backend.schedule(now, all_servers);
        }
        Ok(())
    }

    fn due(&self, now: Time) -> Vec<BackendName> {
        let active = || self.backends.values().filter(|backend| backend.is_active());
        // A source's change does not wait for the routine reads of other backends, unless a flapping one starves them.
        let urgent = active().any(|backend| backend.depth == Depth::Quick);
        let due = active().filter(|backend| {
            backend.due_at + if urgent && backend.depth != Depth::Quick { GIVES_WAY } else { Duration::ZERO } <= now
        });
        due.map(|backend| backend.name.clone()).collect()
    }

    /// Reads `names`; or, should HAProxy turn out to be a new process, every backend.
    pub(in crate::agent) async fn survey(
        &mut self,
        edges: &mut impl Edges,
        names: &mut Vec<BackendName>,
    ) -> Result<Vec<Option<Backend>>, SocketError> {
        let mut reading = self.read(edges, names).await?;
        let last_seen = self.contact.last_seen();
        let is_new = last_seen.is_none_or(|(known, at)| reading.is_successor_of(known, edges.now().since(at)));
        let mut proof_lapsed = false;
        if is_new {
            self.catalog = survey::read_catalog(edges).await?;
            proof_lapsed = self.note_process(&reading, edges.now());
        }
        self.contact.keep(reading.info.clone(), is_new, &self.config, edges.now());
        if is_new {
            self.enrol();
            if proof_lapsed {
                self.backends.values_mut().for_each(|backend| backend.memory.forget_proof());
            }
            *names = self.due(edges.now());
            reading = self.read(edges, names).await?;
        }

        let pid = reading.info.pid;
        let mut backends = reading.into_backends(edges, &mut self.catalog, names).await?;
        let managed = || names.iter().filter_map(|name| self.backends.get(name));
        let awaited = managed().any(|backend| backend.tickets.0 > backend.tickets.1);
        let draining = managed().any(|backend| backend.report.as_ref().is_none_or(|report| !report.watch.is_empty()));
        let quick = managed().all(|backend| backend.depth == Depth::Quick);
        if is_new && self.config.master_socket.is_some() {
            // The master is slow to answer just now, and servers may be waiting to be put back.
            self.old_workers = OldWorkers::Unreachable("HAProxy has just been reloaded".into());
            // Until it has, no server may be taken for empty.
            let servers = backends.iter_mut().flatten().flat_map(|backend| &mut backend.servers);
            servers.filter(|server| server.in_maint()).for_each(|server| server.load = None);
        } else if is_new || (!quick && (awaited || (draining && self.old_workers != OldWorkers::Gone))) {
            self.old_workers = edges.old_workers(pid, &self.store.overall().earlier_pids).await;
            self.store.note_overall(|overall| match &self.old_workers {
                OldWorkers::Gone => overall.earlier_pids.clear(),
                OldWorkers::Running(pids) => overall.earlier_pids.clone_from(pids),
                _ => {}
            });
        }
        for (backend, managed) in backends.iter_mut().zip(managed()) {
            if let Some(backend) = backend {
                survey::add_old_load(backend, managed, &self.old_workers);
            }
        }
        Ok(backends)
    }

    async fn read(&self, edges: &mut impl Edges, names: &[BackendName]) -> Result<Reading, SocketError> {
        let backends: Vec<&Managed> = names.iter().filter_map(|name| self.backends.get(name)).collect();
        survey::read(edges, &self.catalog, if self.contact.has_catalog() { &backends } else { &[] }).await
    }

    /// Starts a new generation, unless this is the process that the agent knew before its own restart. Returns
    /// whether HAProxy was out of sight for so long that its servers have to be proven again.
    fn note_process(&mut self, reading: &Reading, now: Time) -> bool {
        let (pid, started) = (reading.info.pid, now.before(reading.info.uptime));
        let last_seen = self.contact.last_seen().map(|(_, at)| at);
        let saved = self.store.overall().process;
        let same = |(saved_pid, at): (u32, Time)| saved_pid == pid && at.0.abs_diff(started.0) <= 2500;
        if last_seen.is_none() && saved.is_some_and(same) {
            return false;
        }
        if last_seen.is_some() {
            tracing::info!(version = %reading.info.version.text, pid, "HAProxy has been reloaded or restarted");
            self.metrics.reloaded();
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

    /// Returns whether the backend has to be read again.
    fn plan_backend(
        &mut self,
        name: &BackendName,
        backend: Option<Backend>,
        follows_steps: bool,
        batch: &mut Batch,
        now: Time,
    ) -> bool {
        let Some(managed) = self.backends.get_mut(name) else { return false };
        self.touched.insert(name.clone());
        let Some(backend) = backend else {
            (managed.missing, managed.report) = (true, None);
            return false;
        };
        let plan = managed.plan(&backend, self.store.overall().generation, &self.fleet, now);
        let changed = self.store.note_backend(name, &managed.memory, managed.answer.as_ref());
        if changed || follows_steps || managed.depth == Depth::All {
            self.unfiled.insert(name.clone(), backend);
        }
        let report = &plan.report;
        // A backend that is serving when the agent starts has had its first fill before.
        let found_serving = managed.shown.is_none()
            && report.servers.iter().any(|server| server.up && server.phase.takes_new_clients());
        managed.filled |= report.filled || (found_serving && (!report.answered || report.capacity.is_met()));
        let unmeasured =
            managed.depth == Depth::Quick && (!report.watch.is_empty() || managed.tickets.0 > managed.tickets.1);
        if !unmeasured {
            (managed.looked_at, managed.tickets.1) = (now, managed.tickets.0);
        }
        managed.depth = Depth::Watched;
        managed.report = Some(Arc::new(plan.report));

        let acts = !plan.steps.is_empty();
        let mut cookies_computed = false;
        for step in plan.steps {
            let target = Target { backend: name.clone(), server: step.server.clone() };
            let mut commands =
                commands_for(&step.action, &target, Reach { options: &managed.table.options, catalog: &self.catalog });
            // One such command serves the whole backend, and takes a time that grows with its square.
            commands.retain(|command| {
                !matches!(command, Command::ComputeCookies(_)) || !std::mem::replace(&mut cookies_computed, true)
            });
            let start = batch.commands.len();
            batch.commands.append(&mut commands);
            batch.steps.push((name.clone(), step, start..batch.commands.len()));
        }
        if cookies_computed {
            managed.depth = Depth::All;
        }
        acts || unmeasured
    }

    async fn act(&mut self, edges: &mut impl Edges, batch: Batch) -> Result<(), SocketError> {
        self.store.flush(edges);
        // A server must be in the files before it has sessions that a reload would lose. A drain need not wait for them.
        let admits = |action: &Action| matches!(action, Action::Change(change) if change.admin == Some(Admin::Ready));
        if batch.steps.iter().any(|(_, step, _)| admits(&step.action)) {
            self.write_files(edges);
        }
        let replies: Vec<Bytes> = edges.exchange(&batch.commands).await?;
        let now = edges.now();
        for (name, step, own) in batch.steps {
            let Some(backend) = self.backends.get_mut(&name) else { continue };
            if let Some(at) = backend.changed_at.take() {
                self.metrics.reacted(&name, at.elapsed());
            }
            if matches!(step.action, Action::Free | Action::Delete) {
                // It may have been retired in this very pass, which the log must not skip.
                backend.show(&self.metrics);
            }
            tracing::debug!(backend = %name, server = %step.server, reason = step.reason.to_string(), "{}", step.action);
            let mut answered = batch.commands.iter().zip(&replies).take(own.end).skip(own.start);
            match answered.try_for_each(|(command, reply)| command.judge(reply)) {
                Ok(()) => backend.memory.note_done(step.record, &step.action),
                Err(Refusal::FixedWeights) => backend.memory.note_fixed_weights(),
                Err(Refusal::Busy) => {
                    backend.memory.note_refused(
                        step.record,
                        "HAProxy cannot delete it while it has a connection".into(),
                        now + RETRY_BUSY,
                    );
                }
                Err(Refusal::Other(what)) => {
                    self.metrics.command_refused();
                    if backend.memory.note_refused(step.record, what.clone(), now + RETRY_REFUSED) {
                        tracing::error!(backend = %name, server = %step.server, "{what}; trying again");
                    }
                }
            }
        }
        Ok(())
    }
}
