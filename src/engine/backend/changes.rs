//! The log: one line for each change that HAProxy has been seen to make, and silence at rest.

use std::sync::Arc;

use crate::api::Metrics;
use crate::engine::backend::ManagedBackend;
use crate::model::{BackendName, Phase, RolloutState, Stage, Time};
use crate::plan::{Report, ServerReport};

const REMOVED_KEPT: usize = 256;

impl ManagedBackend {
    /// Makes the latest report the one that is shown, and logs how it differs from the one before.
    pub fn show(&mut self, metrics: &Metrics) {
        let before = std::mem::replace(&mut self.shown, self.report.clone());
        if let Some(report) =
            self.shown.clone().filter(|report| !before.as_ref().is_some_and(|before| Arc::ptr_eq(before, report)))
        {
            self.log_servers(before.as_deref(), &report, metrics);
            log_rollout(&self.name, before.as_deref(), &report);
        }
        let warnings = self.current_warnings();
        for warning in &warnings {
            if !self.warnings.iter().any(|earlier| warning.repeats(earlier)) {
                tracing::warn!(backend = %self.name, "{warning}");
            }
        }
        self.warnings = warnings;
    }

    fn log_servers(&mut self, before: Option<&Report>, report: &Report, metrics: &Metrics) {
        let mut earlier = before.iter().flat_map(|before| &before.servers).peekable();
        for server in &report.servers {
            while let Some(gone) = earlier.next_if(|earlier| earlier.record < server.record) {
                self.log_removal(gone);
            }
            match earlier.next_if(|earlier| earlier.record == server.record) {
                Some(was) if was.name.is_some() && server.name.is_none() && server.phase == Phase::Retired => {
                    self.log_removal(was)
                }
                Some(was) if was.phase == server.phase => {}
                // Servers that are found as they should be are no news.
                None if before.is_none() && matches!(server.phase, Phase::Serving | Phase::Retired) => {}
                was => {
                    log_phase(
                        &self.name,
                        server,
                        was.map_or("new", |was| was.phase.as_str()),
                        server.phase.as_str(),
                        &server.reason,
                    );
                    if let Some(was) = was.filter(|was| was.phase == Phase::Draining && server.phase == Phase::Retired)
                    {
                        metrics.drained(&self.name, Time::since(server.since, was.since));
                    }
                }
            }
        }
        earlier.for_each(|gone| self.log_removal(gone));
    }

    fn log_removal(&mut self, server: &ServerReport) {
        let reason = if server.name.is_some() { "no longer in HAProxy" } else { "no longer listed as ready" };
        log_phase(&self.name, server, server.phase.as_str(), "removed", &reason);
        let removed = Arc::make_mut(&mut self.removed);
        removed.truncate(REMOVED_KEPT - 1);
        removed.push_front(server.clone());
    }
}

fn log_phase(backend: &BackendName, server: &ServerReport, from: &str, to: &str, reason: &dyn std::fmt::Display) {
    let name = server.name.as_ref().map_or("-", |name| name.as_str());
    let address = server.address.map_or("-".into(), |address| address.to_string());
    let endpoint = server.endpoint.as_ref().map(|name| name.as_str());
    tracing::info!(%backend, server = %name, %address, endpoint, %from, %to, reason = reason.to_string(), "{backend}/{name} is {to}");
}

fn log_rollout(backend: &BackendName, before: Option<&Report>, report: &Report) {
    let Some((was, now)) = before.and_then(|before| before.rollout.as_ref()).zip(report.rollout.as_ref()) else {
        return;
    };
    let RolloutState { live, trial, verdict, .. } = &now.state;
    match verdict.as_ref().filter(|_| *verdict != was.state.verdict) {
        Some(verdict) if verdict.promoted => {
            tracing::info!(%backend, reason = %verdict.why, "{} is promoted", verdict.version)
        }
        Some(verdict) => {
            return tracing::warn!(%backend, reason = %verdict.why, "{} is rolled back, and {live} is live", verdict.version);
        }
        None => {}
    }
    let place = |standing: &RolloutState| standing.trial.as_ref().map(|trial| (trial.new.clone(), trial.stage));
    match (trial, now.share) {
        _ if place(&was.state) == place(&now.state) => {}
        (Some(trial), _) if trial.stage == Stage::Waiting => {
            tracing::info!(%backend, "{} is the next version after {live}", trial.new)
        }
        (Some(trial), Some((share, _))) => tracing::info!(%backend, "{} takes {share}% of new clients", trial.new),
        _ => tracing::info!(%backend, "the rollout is over, and {live} is live"),
    }
}
