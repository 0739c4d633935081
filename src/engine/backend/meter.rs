//! What the engine tells of a backend's deploys: when one is under way, and the traffic around it.

use std::time::Duration;

use super::changes::subject;
use super::managed::{Depth, ManagedBackend};
use crate::engine::event::Sighting;
use crate::model::{Counters, Label, Time};
use crate::plan::{Motion, Report};

/// How often the counters are read at rest, for the error rate before a deploy.
const AT_REST: Duration = Duration::from_secs(60);
/// The receipt of a larger backend shows only the servers that move.
const SMALL_BACKEND: usize = 64;
const MOST_VERSIONS: usize = 16;

impl ManagedBackend {
    /// Whether a look has to read the backend's own row. It must before the steps that may begin a deploy.
    pub fn wants_traffic(&self, now: Time) -> bool {
        let is_due = self.counted_at.is_none_or(|at| now.since(at) >= AT_REST);
        let is_deploying = self.motion != Motion::Rest && self.report.as_ref().is_some_and(|report| report.answered);
        is_due || is_deploying || self.depth != Depth::Watched
    }

    /// Nothing after a routine look at rest.
    pub fn sight(
        &mut self,
        report: &Report,
        traffic: Option<Counters>,
        generation: u64,
        now: Time,
    ) -> Option<Sighting> {
        // Until the source has answered, nobody can tell that a deploy is over.
        let motion = if report.answered { report.motion } else { report.motion.max(Motion::Settling) };
        let before = std::mem::replace(&mut self.motion, motion);
        self.counted_at = traffic.map(|_| now).or(self.counted_at);
        let shows_servers = (motion != before || self.report.is_none()) && report.servers.len() <= SMALL_BACKEND;
        // The changes that have begun a deploy follow as events.
        let shown = self.report.as_deref().filter(|_| motion != Motion::Rest).unwrap_or(report);
        let servers = shown.servers.iter().take_while(|_| shows_servers).filter(|server| server.managed);
        (traffic.is_some() || motion != before).then(|| Sighting {
            generation,
            traffic,
            motion,
            has_leavers: report.oldest_drain.is_some(),
            versions: versions(report),
            is_unverified: report.rollout.as_ref().is_some_and(|rollout| rollout.state.unverified),
            servers: servers.map(|server| (subject(server), server.phase)).collect(),
        })
    }
}

fn versions(report: &Report) -> Vec<(Label, usize)> {
    let mut found: Vec<(Label, usize)> = Vec::new();
    for server in report.servers.iter().filter(|server| server.wanted_in || server.phase.takes_new_clients()) {
        let Some(version) = &server.version else { continue };
        let serving = usize::from(server.phase.takes_new_clients());
        match found.iter().position(|(known, _)| known == version) {
            Some(index) => found[index].1 += serving,
            None if found.len() < MOST_VERSIONS => found.push((version.clone(), serving)),
            None => {}
        }
    }
    found
}
