//! What a deploy has cost. These fields are a public contract, and part of the stored format.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::engine::Subject;
use crate::model::{Address, BackendName, Counters, Label, Phase, ServerName};

const MOST_LANES: usize = 256;
const MOST_PHASES: usize = 32;
const MOST_STRETCHES: usize = 160;
const SHORTEST_STRETCH: f64 = 0.2;
const MOST_GAPS: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    UnderWay,
    Done,
    RolledBack,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Receipt {
    pub backend: BackendName,
    pub outcome: Outcome,
    pub old_version: Option<Label>,
    pub new_version: Option<Label>,
    /// The versions that came in this deploy before `new_version`.
    pub superseded: Vec<Label>,
    pub rollback_reason: Option<Label>,
    pub unverified: bool,
    pub started: Timestamp,
    pub ended: Option<Timestamp>,
    pub seconds: f64,
    pub requests: u64,
    pub errors: u64,
    pub requests_before: u64,
    pub error_rate_before: Option<f64>,
    pub connections_cut: u64,
    pub drains_cut_short: u64,
    pub reloads: u64,
    pub replicas: u64,
    pub complete: bool,
    pub incomplete_because: Vec<Label>,
    pub servers: Vec<Lane>,
    /// More servers have moved than `servers` has room for.
    pub servers_left_out: bool,
    pub timeline: Vec<Stretch>,
    /// The agent's clock as it gave this out, by which the clocks of replicas are matched.
    pub as_of: Timestamp,
}

/// One server's way through a deploy.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lane {
    pub name: Option<ServerName>,
    pub address: Option<Address>,
    pub endpoint: Option<Label>,
    pub version: Option<Label>,
    pub phases: Vec<Spell>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Spell {
    pub phase: Phase,
    pub from_seconds: f64,
}

/// The traffic from the end of the stretch before.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stretch {
    pub until_seconds: f64,
    #[serde(flatten)]
    pub traffic: Counters,
}

impl Receipt {
    pub(super) fn new(backend: BackendName, started: Timestamp, before: Counters) -> Self {
        Self {
            backend,
            outcome: Outcome::UnderWay,
            old_version: None,
            new_version: None,
            superseded: Vec::new(),
            rollback_reason: None,
            unverified: false,
            started,
            ended: None,
            seconds: 0.0,
            requests: 0,
            errors: 0,
            requests_before: before.requests,
            error_rate_before: (before.requests > 0).then(|| before.error_rate()),
            connections_cut: 0,
            drains_cut_short: 0,
            reloads: 0,
            replicas: 1,
            complete: true,
            incomplete_because: Vec::new(),
            servers: Vec::new(),
            servers_left_out: false,
            timeline: Vec::new(),
            as_of: started,
        }
    }

    pub fn traffic(&self) -> Counters {
        Counters { requests: self.requests, errors: self.errors }
    }

    pub fn note_gap(&mut self, why: &str) {
        let why = Label::from(why);
        self.complete = false;
        if self.incomplete_because.len() < MOST_GAPS && !self.incomplete_because.contains(&why) {
            self.incomplete_because.push(why);
        }
    }

    pub(super) fn add_to_totals(&mut self, more: Counters) {
        let mut sum = self.traffic();
        sum += more;
        (self.requests, self.errors) = (sum.requests, sum.errors);
    }

    /// Adds the traffic up to the present moment. The longer a deploy lasts, the longer its stretches become.
    pub(super) fn add_traffic(&mut self, traffic: Counters) {
        self.add_to_totals(traffic);
        let width = SHORTEST_STRETCH.max(2.0 * self.seconds / MOST_STRETCHES as f64);
        append(&mut self.timeline, Stretch { until_seconds: self.seconds, traffic }, width);
        if self.timeline.len() > MOST_STRETCHES {
            std::mem::take(&mut self.timeline).into_iter().for_each(|it| append(&mut self.timeline, it, width));
        }
    }

    pub(super) fn has_lane(&self, server: &Subject) -> bool {
        self.servers.iter().any(|lane| lane.is_of(server))
    }

    /// The server is in this phase from now on. `before` is where it has been since the start, should it have no lane.
    pub(super) fn add_phase(&mut self, server: &Subject, before: Option<Phase>, phase: Phase) {
        if !self.has_lane(server) {
            if self.servers.len() == MOST_LANES {
                return self.servers_left_out = true;
            }
            let phases = before.map(|phase| Spell { phase, from_seconds: 0.0 }).into_iter().collect();
            let Subject { name, address, endpoint, version } = server.clone();
            self.servers.push(Lane { name, address, endpoint, version, phases });
        }
        let Some(lane) = self.servers.iter_mut().find(|lane| lane.is_of(server)) else { return };
        lane.name = server.name.clone().or(lane.name.take());
        lane.version = server.version.clone().or(lane.version.take());
        if lane.last_phase() != Some(phase) {
            lane.phases.truncate(MOST_PHASES - 1);
            lane.phases.push(Spell { phase, from_seconds: self.seconds });
        }
    }
}

/// Joins `stretch` to the last one, unless that has its width.
fn append(timeline: &mut Vec<Stretch>, stretch: Stretch, width: f64) {
    let last_began = timeline.iter().nth_back(1).map_or(0.0, |before| before.until_seconds);
    match timeline.last_mut() {
        Some(last) if last.until_seconds - last_began < width => {
            last.until_seconds = stretch.until_seconds;
            last.traffic += stretch.traffic;
        }
        _ => timeline.push(stretch),
    }
}

impl Lane {
    /// An address can pass to another workload.
    fn is_of(&self, server: &Subject) -> bool {
        (self.address, &self.endpoint) == (server.address, &server.endpoint)
            && (self.address.is_some() || self.name == server.name)
    }

    pub fn last_phase(&self) -> Option<Phase> {
        self.phases.last().map(|spell| spell.phase)
    }

    /// As a person knows the server.
    pub fn title(&self) -> String {
        let address = || self.address.map(|address| address.to_string());
        let name = || self.name.as_ref().map(ToString::to_string);
        self.endpoint.as_ref().map(ToString::to_string).or_else(address).or_else(name).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_deploy_has_a_short_timeline_that_loses_no_request() {
        let mut receipt = Receipt::new("web".parse().unwrap(), Timestamp::UNIX_EPOCH, Counters::default());
        for look in 1..=300_000_u32 {
            receipt.seconds = f64::from(look) / 10.0;
            receipt.add_traffic(Counters { requests: 3, errors: (look == 150_000).into() });
            assert!(receipt.timeline.len() <= MOST_STRETCHES);
        }
        assert_eq!(receipt.timeline.iter().map(|it| it.traffic).sum::<Counters>(), receipt.traffic());
        let failing = receipt.timeline.iter().find(|it| it.traffic.errors > 0).unwrap();
        assert!((15_000.0..16_000.0).contains(&failing.until_seconds) && receipt.timeline.len() > 40);
    }
}
