//! The events between one report of a backend and the next: one for each change that HAProxy has been seen to make.

use std::sync::Arc;

use super::managed::ManagedBackend;
use super::notice::Notice;
use crate::engine::event::{BackendEvent, Events, RolloutEvent, Stay, Subject};
use crate::model::{Phase, RolloutState, Stage};
use crate::plan::{Joining, Reason, Report, RolloutReport, ServerReport};

const REMOVED_KEPT: usize = 256;

impl ManagedBackend {
    pub fn take_report(&mut self, report: Report, events: &mut Events) {
        let before = self.report.take();
        let mut earlier = before.iter().flat_map(|before| &before.servers).peekable();
        for server in &report.servers {
            while let Some(gone) = earlier.next_if(|earlier| earlier.record < server.record) {
                self.note_removal(gone, events);
            }
            match earlier.next_if(|earlier| earlier.record == server.record).filter(|was| !is_being_placed(was)) {
                Some(was) if was.name.is_some() && server.name.is_none() && server.phase == Phase::Retired => {
                    self.note_removal(was, events);
                }
                Some(was) if was.phase == server.phase => {}
                // Servers that are found as they should be are no news.
                None if before.is_none() && matches!(server.phase, Phase::Serving | Phase::Retired) => {}
                _ if is_being_placed(server) => {}
                was => events.push_for(&self.name, phase_change(was, server)),
            }
        }
        earlier.for_each(|gone| self.note_removal(gone, events));

        if let Some((was, now)) = before.as_ref().and_then(|it| it.rollout.as_ref()).zip(report.rollout.as_ref()) {
            rollout_changes(was, now).for_each(|change| events.push_for(&self.name, BackendEvent::Rollout(change)));
        }
        self.report = Some(Arc::new(report));
    }

    fn note_removal(&mut self, server: &ServerReport, events: &mut Events) {
        if !is_being_placed(server) {
            events.push_for(&self.name, BackendEvent::Removed { server: subject(server), from: server.phase });
        }
        let removed = Arc::make_mut(&mut self.removed);
        removed.truncate(REMOVED_KEPT - 1);
        removed.push_front(server.clone());
    }

    /// For when a pass is over, so that what it has mended at once is no warning.
    pub fn review_warnings(&mut self, events: &mut Events) {
        let warnings = self.current_warnings();
        let is_news = |warning: &&Notice| !self.warnings.iter().any(|earlier| warning.repeats(earlier));
        for warning in warnings.iter().filter(is_news).filter(|warning| !warning.follows_from_source_error()) {
            events.push_for(&self.name, BackendEvent::Warned(warning.clone()));
        }
        self.warnings = warnings;
    }
}

/// It is told of in a moment, when it has its name.
fn is_being_placed(server: &ServerReport) -> bool {
    server.phase == Phase::Joining && matches!(server.reason, Reason::Joining { waiting_for: Joining::Placement, .. })
}

pub fn subject(server: &ServerReport) -> Subject {
    let (endpoint, version) = (server.endpoint.clone(), server.version.clone());
    Subject { name: server.name.clone(), address: server.address, endpoint, version }
}

fn phase_change(was: Option<&ServerReport>, server: &ServerReport) -> BackendEvent {
    let from = was.map(|was| Stay { phase: was.phase, lasted: server.since.since(was.since) });
    BackendEvent::PhaseChanged { server: subject(server), from, to: server.phase, reason: server.reason.clone() }
}

fn rollout_changes(was: &RolloutReport, now: &RolloutReport) -> impl Iterator<Item = RolloutEvent> + use<> {
    let live = || now.state.live.clone();
    let verdict = now.state.verdict.clone().filter(|verdict| Some(verdict) != was.state.verdict.as_ref());
    let is_rolled_back = verdict.as_ref().is_some_and(|verdict| !verdict.promoted);
    let decision = verdict.map(|verdict| match verdict.promoted {
        true => RolloutEvent::Promoted { version: verdict.version, why: verdict.why },
        false => RolloutEvent::RolledBack { version: verdict.version, live: live(), why: verdict.why },
    });

    let place = |rollout: &RolloutState| rollout.trial.as_ref().map(|trial| (trial.new.clone(), trial.stage));
    let has_moved = place(&was.state) != place(&now.state) && !is_rolled_back;
    let progress = has_moved.then(|| match (place(&now.state), now.share) {
        (Some((version, Stage::Waiting)), _) => RolloutEvent::Began { version, live: live() },
        (Some((version, _)), _) if now.is_paused => RolloutEvent::Paused { version },
        (Some((version, _)), Some((share, _))) => RolloutEvent::Shifted { version, share },
        _ => RolloutEvent::Ended { live: live() },
    });
    decision.into_iter().chain(progress)
}
