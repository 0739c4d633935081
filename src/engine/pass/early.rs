//! The start of a pass after a change in a large backend: reading all of its servers takes longer than all the rest.

use futures_util::future::join;

use super::batch::Batch;
use super::survey::{checked_info, is_successor};
use crate::engine::io::Io;
use crate::engine::state::Engine;
use crate::haproxy::{Command, SocketError, parse_spot_check};
use crate::model::{BackendName, SpotCheck, Time};
use crate::plan::{self, EarlyDrains};

impl Engine {
    /// Takes those drains in `names` that a spot check bears out, and leaves all else to the rest of the pass.
    pub(super) async fn drain_early(&mut self, io: &mut impl Io, names: &[BackendName]) -> Result<(), SocketError> {
        let now = io.now();
        let mut commands = vec![Command::ShowInfo];
        let mut asked: Vec<(&BackendName, usize)> = Vec::new();
        for name in names {
            let mut own = self.spot_checks_for(name, now).unwrap_or_default();
            asked.extend((!own.is_empty()).then_some((name, own.len())));
            commands.append(&mut own);
        }
        if asked.is_empty() {
            return Ok(());
        }

        let plan = |(name, _): &(&BackendName, _)| {
            self.backends.get(name)?.early_drains(self.store.overall(), &self.fleet, now)
        };
        let while_haproxy_answers = async { asked.iter().map(plan).collect::<Vec<Option<EarlyDrains>>>() };
        let (replies, planned) = join(io.exchange(&commands), while_haproxy_answers).await;
        let mut replies = replies?.into_iter();
        let info = checked_info(&replies.next().unwrap_or_default())?;
        if is_successor(&info, self.contact.last_seen(), io.now()) {
            return Ok(());
        }
        let mut batch = Batch::default();
        for ((name, count), drains) in asked.into_iter().zip(planned) {
            let checks: Vec<SpotCheck> = replies.by_ref().take(count).filter_map(|it| parse_spot_check(&it)).collect();
            let Some((mut managed, drains)) = self.backends.get_mut(name).zip(drains) else { continue };
            let steps = drains.confirm(&checks, &mut managed.memory);
            if !steps.is_empty() {
                self.store.note_backend(managed.current());
                batch.add(&mut managed, steps);
            }
        }
        self.act(io, batch).await
    }

    /// One for each server that has just begun to leave, unless reading the whole backend would be as quick.
    fn spot_checks_for(&self, name: &BackendName, now: Time) -> Option<Vec<Command>> {
        let managed = self.backends.get(name).filter(|managed| managed.may_drain_early(now))?;
        let backend = self.catalog.backends.get(name)?.id;
        let leaving = plan::newly_leaving(managed.report.as_ref()?, managed.listing()?);
        let check = |server| Some(Command::ShowSpotCheck { backend, server: self.catalog.id_of(name, server)? });
        let commands: Vec<Command> = leaving.map(check).collect::<Option<_>>()?;
        (commands.len() * self.config.servers_per_spot_check <= managed.size).then_some(commands)
    }
}
