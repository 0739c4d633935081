//! The steps of one round: their commands, sent in one write, and what HAProxy made of them.

use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;

use super::tables::Refill;
use crate::engine::backend::managed::{Depth, ManagedBackend};
use crate::engine::event::BackendEvent;
use crate::engine::io::Io;
use crate::engine::state::Engine;
use crate::haproxy::{Command, Refusal, ServerPath, SocketError, commands_for};
use crate::model::{Action, Admin, BackendName};
use crate::plan::Step;

const RETRY_BUSY: Duration = Duration::from_millis(200);
const RETRY_REFUSED: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Batch {
    commands: Vec<Command>,
    /// Each step, with those of `commands` that are its own.
    steps: Vec<(BackendName, Step, Range<usize>)>,
}

impl Batch {
    pub fn add(&mut self, managed: &mut ManagedBackend, steps: Vec<Step>) {
        let mut cookies_computed = false;
        self.steps.reserve(steps.len());
        for step in steps {
            let target = ServerPath { backend: managed.name.clone(), server: step.server.clone() };
            let mut commands = commands_for(&step.action, &target, &managed.config.options);
            // One such command serves the whole backend, and takes a time that grows with its square.
            commands.retain(|command| {
                !matches!(command, Command::ComputeCookies(_)) || !std::mem::replace(&mut cookies_computed, true)
            });
            let start = self.commands.len();
            self.commands.append(&mut commands);
            self.steps.push((target.backend, step, start..self.commands.len()));
        }
        if cookies_computed {
            managed.depth = Depth::All;
        }
    }
}

impl Engine {
    pub(super) async fn act(&mut self, io: &mut impl Io, batch: Batch) -> Result<(), SocketError> {
        if batch.commands.is_empty() {
            return Ok(());
        }
        self.store.flush(self.backends.values().map(ManagedBackend::current), io);
        // A server must be in the files before it has sessions that a reload would lose. A drain need not wait for them.
        let admits = |action: &Action| matches!(action, Action::Change(change) if change.admin == Some(Admin::Ready));
        if batch.steps.iter().any(|(_, step, _)| admits(&step.action)) {
            self.write_files(io);
        }
        let replies = self.send(io, &batch).await?;
        let now = io.now();
        for (name, step, own) in batch.steps {
            let Some(mut backend) = self.backends.get_mut(&name) else { continue };
            if let Some(at) = backend.changed_at.take() {
                self.events.push_for(&name, BackendEvent::Reacted(at.elapsed()));
            }
            self.events.push_for(&name, BackendEvent::StepSent(step.clone()));
            let mut answered = batch.commands.iter().zip(&replies).skip(own.start).take(own.len());
            match answered.try_for_each(|(command, reply)| command.judge(reply)) {
                Ok(()) => {
                    backend.memory.note_done(step.record, &step.action);
                    if let Action::Add { address, id, .. } = step.action {
                        let target = ServerPath { backend: name, server: step.server };
                        self.catalog.note_added(target, id, address, &backend.config.options);
                    }
                }
                Err(Refusal::FixedWeights) => backend.memory.note_fixed_weights(),
                Err(Refusal::Busy) => {
                    let why = "HAProxy cannot delete it while it has a connection".into();
                    backend.memory.note_refused(step.record, why, now + RETRY_BUSY);
                }
                Err(Refusal::Other(why)) => {
                    let is_first_try = backend.memory.note_refused(step.record, why.clone(), now + RETRY_REFUSED);
                    self.events.push_for(&name, BackendEvent::StepRefused { server: step.server, why, is_first_try });
                }
            }
        }
        Ok(())
    }

    /// Stick tables are cleared before a slot is filled. That takes a scan, which the steps before it do not wait for.
    async fn send(&self, io: &mut impl Io, batch: &Batch) -> Result<Vec<Bytes>, SocketError> {
        let mut refills: Vec<Refill> = Vec::new();
        let mut first_refill = batch.commands.len();
        for (backend, step, own) in batch.steps.iter().filter(|_| !self.catalog.tables.is_empty()) {
            if let Action::Fill { id, forget_clients: true, .. } = step.action {
                refills.push(Refill { slot: ServerPath { backend: backend.clone(), server: step.server.clone() }, id });
                first_refill = first_refill.min(own.start);
            }
        }
        let (before, rest) = batch.commands.split_at(first_refill);
        let mut replies = if before.is_empty() { Vec::new() } else { io.exchange(before).await? };
        if !rest.is_empty() {
            self.forget_clients(io, &refills).await?;
            replies.append(&mut io.exchange(rest).await?);
        }
        Ok(replies)
    }
}
