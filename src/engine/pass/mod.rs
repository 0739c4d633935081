//! One pass: read, plan, note, act, and read again until HAProxy has what the plan wants.

mod batch;
mod census;
mod declared;
mod early;
mod look;
mod queues;
mod survey;
mod tables;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use self::batch::Batch;
use crate::engine::backend::managed::{Depth, ManagedBackend};
use crate::engine::event::BackendEvent;
use crate::engine::io::Io;
use crate::engine::state::Engine;
use crate::haproxy::SocketError;
use crate::model::{Backend, BackendName, Time};
use crate::plan::{Motion, Reason, ServerReport, Wait};

/// The longest chain is to retire a server, free its slot, fill it, start its check, and read the outcome.
const MOST_ROUNDS: usize = 8;
const GIVES_WAY: Duration = Duration::from_millis(50);

impl Engine {
    pub(in crate::engine) async fn converge(&mut self, io: &mut impl Io) -> Result<(), SocketError> {
        let mut names = self.due(io.now());
        self.drain_early(io, &names).await?;
        // The readings that are about to be replaced would add to the peak of memory.
        for name in &names {
            self.backends.get_mut(name).into_iter().for_each(|mut backend| backend.settled_reading = None);
        }
        let mut looked_at: BTreeSet<BackendName> = BTreeSet::new();
        let mut stirred: BTreeSet<BackendName> = BTreeSet::new();
        for _ in 0..MOST_ROUNDS {
            let backends = self.survey(io, &mut names).await?;
            let mut batch = Batch::default();
            let mut again: Vec<BackendName> = Vec::new();
            for (name, backend) in names.drain(..).zip(backends) {
                let follows_steps = !looked_at.insert(name.clone());
                if follows_steps || self.backends.get(&name).is_some_and(ManagedBackend::may_have_stuck_queue) {
                    stirred.insert(name.clone());
                }
                if self.plan_backend(&name, backend, follows_steps, &mut batch, io.now()) {
                    again.push(name);
                }
            }
            names = again;
            self.act(io, batch).await?;
            if names.is_empty() {
                break;
            }
        }
        self.store.flush(self.backends.values().map(ManagedBackend::current), io);
        self.serve_queues(io, &stirred).await?;
        let (now, sums) = (io.now(), self.backends.sums());
        let restless = BTreeSet::from_iter(names);
        for name in looked_at {
            let Some(mut backend) = self.backends.get_mut(&name) else { continue };
            backend.restless = if restless.contains(&name) { backend.restless.saturating_add(1) } else { 0 };
            backend.changed_at = None;
            backend.schedule(now, sums, self.contact.expects_reload());
        }
        self.carry_out_port_edits(io).await?;
        self.take_census(io).await
    }

    pub(super) fn due(&self, now: Time) -> Vec<BackendName> {
        // A source's change does not wait for the routine reads of other backends, unless a flapping one starves them.
        let urgent = self.backends.due_by(now).any(|backend| backend.depth == Depth::Quick);
        let gives_way =
            |backend: &ManagedBackend| urgent && backend.depth != Depth::Quick && now < backend.due_at + GIVES_WAY;
        self.backends.due_by(now).filter(|backend| !gives_way(backend)).map(|backend| backend.name.clone()).collect()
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
        let has_master = self.has_master();
        let Some(mut managed) = self.backends.get_mut(name) else { return false };
        self.touched.insert(name.clone());
        let Some(backend) = backend else {
            managed.missing = true;
            managed.report = None;
            return false;
        };
        let plan = managed.plan(&backend, self.store.overall(), &self.fleet, now);
        let sighting = managed.sight(&plan.report, backend.traffic, self.store.overall().generation, now);
        let changed = self.store.note_backend(managed.current());
        let (backend, acts) = (Arc::new(backend), !plan.steps.is_empty());
        if changed || follows_steps || managed.depth == Depth::All || self.files.may_be_behind(name, &backend) {
            self.pending_reload_files.insert(name.clone(), backend.clone());
        }
        managed.settled_reading =
            (!acts && managed.suits_early_drains(self.config.servers_per_spot_check)).then_some(backend);
        let report = &plan.report;
        managed.filled = managed.filled || managed.has_first_fill(report, &self.fleet, now);
        let look_is_owed = managed.asked_ticket > managed.looked_ticket;
        let unmeasured = managed.depth == Depth::Quick && (!report.watch.is_empty() || look_is_owed);
        let is_awaited = look_is_owed && !unmeasured;
        if !unmeasured {
            managed.looked_at = now;
            managed.looked_ticket = managed.asked_ticket;
        }
        self.looked_ticket = self.looked_ticket.max(managed.looked_ticket);
        let minds_old_workers = has_master && self.old_workers.may_be_left() && !report.watch.is_empty();
        if is_awaited || minds_old_workers {
            self.old_workers.want(now);
        }
        managed.old_workers_lost = None;
        if minds_old_workers && report.servers.iter().any(waits_for_old_workers) {
            managed.old_workers_lost = self.old_workers.lost().cloned();
            self.waiting_for_old_workers.insert(name.clone());
        }
        managed.depth = Depth::Watched;
        // The changes that begin and end a deploy belong to it.
        let mut sighting = sighting.map(|sighting| BackendEvent::Sighted(Box::new(sighting)));
        let opening = sighting.take_if(|_| managed.motion != Motion::Rest);
        opening.into_iter().for_each(|event| self.events.push_for(name, event));
        managed.take_report(plan.report, &mut self.events);
        sighting.into_iter().for_each(|event| self.events.push_for(name, event));
        batch.add(&mut managed, plan.steps);
        acts || unmeasured
    }
}

fn waits_for_old_workers(server: &ServerReport) -> bool {
    matches!(server.reason, Reason::Draining { waiting_for: Wait::OldWorkers, .. })
}
