//! Follows one backend's events, and makes the receipts of its deploys.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::receipt::{Outcome, Receipt, Spell};
use crate::clock;
use crate::engine::{BackendEvent, RolloutEvent, Sighting};
use crate::model::{Action, BackendName, Counters, Ending, Label, Phase, Time};
use crate::plan::{Motion, Reason, Step};

/// The error rate before a deploy is of about this long, or else of the life of HAProxy's process.
const BEFORE: Duration = Duration::from_secs(5 * 60);
const SAMPLE_SPACING: Duration = Duration::from_secs(50);
/// An orchestrator that replaces servers one by one leaves the backend at rest in between, with two versions. Its next
/// move within this time belongs to the same deploy.
const BETWEEN_MOVES: Duration = Duration::from_secs(5 * 60);
const MOST_VERSIONS: usize = 16;

/// The agent's steady clock for lengths of time, and the wall clock for people.
#[derive(Clone, Copy, Debug)]
pub struct Moment {
    pub steady: Time,
    pub wall: Timestamp,
}

impl Moment {
    pub fn now() -> Self {
        let wall = Timestamp::now();
        Self { steady: clock::now(), wall: Timestamp::from_millisecond(wall.as_millisecond()).unwrap_or(wall) }
    }
}

/// The backend's counters in one process.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Reading {
    generation: u64,
    traffic: Counters,
}

/// A deploy that may go on. These fields are part of the stored format.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Deploy {
    pub receipt: Receipt,
    began: Time,
    reading: Option<Reading>,
    /// The versions that served when it began.
    found: Vec<Label>,
    /// Since when it has been at rest with both old and new versions.
    rests_since: Option<Time>,
}

#[derive(Debug, Default)]
pub struct Tracker {
    pub deploy: Option<Deploy>,
    /// Readings of the current process, oldest first.
    samples: VecDeque<(Time, Reading)>,
}

impl Tracker {
    pub fn resuming(deploy: Deploy) -> Self {
        Self { deploy: Some(deploy), samples: VecDeque::new() }
    }

    pub fn under_way(&mut self, now: Moment) -> Option<&mut Receipt> {
        let deploy = self.deploy.as_mut().filter(|deploy| deploy.rests_since.is_none())?;
        deploy.advance(now);
        Some(&mut deploy.receipt)
    }

    /// Returns the receipt of a deploy that this event has ended.
    pub fn follow(&mut self, backend: &BackendName, event: &BackendEvent, now: Moment) -> Option<Receipt> {
        if let BackendEvent::Sighted(sighting) = event {
            return self.sight(backend, sighting, now);
        }
        let receipt = self.under_way(now)?;
        match event {
            BackendEvent::PhaseChanged { server, from, to, reason } => {
                receipt.add_phase(server, from.map(|stay| stay.phase), *to);
                let is_cut_short =
                    matches!(reason, Reason::Retired { ending: Some(Ending::TimedOut | Ending::MovedBack), .. });
                receipt.drains_cut_short += u64::from(is_cut_short && from.is_some() && *to == Phase::Retired);
            }
            BackendEvent::Removed { server, .. } if receipt.has_lane(server) => {
                receipt.add_phase(server, None, Phase::Retired);
            }
            BackendEvent::StepSent(Step { action: Action::CloseSessions { open }, .. }) => {
                receipt.connections_cut += u64::from(*open);
            }
            BackendEvent::Rollout(RolloutEvent::RolledBack { version, live, why }) => {
                (receipt.outcome, receipt.rollback_reason) = (Outcome::RolledBack, Some(why.clone()));
                (receipt.old_version, receipt.new_version) = (Some(live.clone()), Some(version.clone()));
                receipt.superseded.retain(|other| other != version && other != live);
            }
            // The next attempt need not wait for the drains of the one that was rolled back.
            BackendEvent::Rollout(RolloutEvent::Began { version, .. } | RolloutEvent::Promoted { version, .. })
                if receipt.outcome == Outcome::RolledBack =>
            {
                let next = self.deploy.as_ref()?.successor(version, now);
                return Some(self.deploy.replace(next)?.close(now));
            }
            BackendEvent::Dropped | BackendEvent::Deleted => return self.abandon(now),
            _ => {}
        }
        None
    }

    pub fn abandon(&mut self, now: Moment) -> Option<Receipt> {
        self.under_way(now)?.note_gap("the agent stopped managing the backend before the deploy ended");
        Some(self.deploy.take()?.close(now))
    }

    fn sight(&mut self, backend: &BackendName, sighting: &Sighting, now: Moment) -> Option<Receipt> {
        let reading = sighting.traffic.map(|traffic| Reading { generation: sighting.generation, traffic });
        let is_first = self.samples.is_empty();
        reading.into_iter().for_each(|reading| self.sample(reading, now.steady));
        self.deploy.take_if(|deploy| deploy.rests_since.is_some_and(|since| now.steady.since(since) > BETWEEN_MOVES));
        if sighting.motion == Motion::Moving && self.deploy.is_none() {
            self.deploy = Some(Deploy::begin(backend, sighting, self.before(), is_first, now));
        }
        let deploy = self.deploy.as_mut()?;
        if deploy.rests_since.is_some() && sighting.motion != Motion::Moving {
            return None;
        }
        deploy.go_on(sighting, reading, now);
        if sighting.motion != Motion::Rest {
            return None;
        }
        let is_halfway = deploy.come_to_rest(sighting);
        let receipt = deploy.clone().close(now);
        deploy.rests_since = Some(now.steady);
        self.deploy.take_if(|_| !is_halfway);
        Some(receipt)
    }

    fn sample(&mut self, reading: Reading, now: Time) {
        let goes_on = |(_, earlier): &(Time, Reading)| {
            earlier.generation == reading.generation && earlier.traffic.requests <= reading.traffic.requests
        };
        self.samples.retain(goes_on);
        if self
            .samples
            .iter()
            .nth_back(1)
            .zip(self.samples.back())
            .is_some_and(|(a, b)| b.0.since(a.0) < SAMPLE_SPACING)
        {
            self.samples.pop_back();
        }
        self.samples.push_back((now, reading));
        while self.samples.get(1).is_some_and(|(at, _)| now.since(*at) >= BEFORE) {
            self.samples.pop_front();
        }
    }

    fn before(&self) -> Counters {
        let Some(((first_at, first), (last_at, last))) = self.samples.front().zip(self.samples.back()) else {
            return Counters::default();
        };
        if last_at.since(*first_at) >= BEFORE { last.traffic.since(first.traffic) } else { last.traffic }
    }
}

impl Deploy {
    fn begin(backend: &BackendName, sighting: &Sighting, before: Counters, is_first_look: bool, now: Moment) -> Self {
        let mut receipt = Receipt::new(backend.clone(), now.wall, before);
        if is_first_look && sighting.has_leavers {
            receipt.note_gap("it was under way when the agent began to count");
        }
        let mut serving: Vec<&(Label, usize)> = sighting.versions.iter().filter(|(_, serving)| *serving > 0).collect();
        serving.sort_by_key(|(_, serving)| Reverse(*serving));
        let found: Vec<Label> = serving.into_iter().map(|(version, _)| version.clone()).collect();
        receipt.old_version = found.first().cloned();
        Self { receipt, began: now.steady, reading: None, found, rests_since: None }
    }

    fn successor(&self, version: &Label, now: Moment) -> Self {
        let mut receipt = Receipt::new(self.receipt.backend.clone(), now.wall, self.receipt.traffic());
        (receipt.old_version, receipt.new_version) = (self.receipt.old_version.clone(), Some(version.clone()));
        receipt.servers = self.receipt.servers.clone();
        receipt.servers.retain(|lane| lane.last_phase() != Some(Phase::Retired));
        for lane in &mut receipt.servers {
            lane.phases = lane.last_phase().map(|phase| Spell { phase, from_seconds: 0.0 }).into_iter().collect();
        }
        let found = receipt.old_version.iter().chain(&self.receipt.new_version).cloned().collect();
        Self { receipt, began: now.steady, reading: self.reading, found, rests_since: None }
    }

    fn advance(&mut self, now: Moment) {
        self.receipt.seconds = self.receipt.seconds.max(now.steady.since(self.began).as_millis() as f64 / 1000.0);
    }

    fn go_on(&mut self, sighting: &Sighting, reading: Option<Reading>, now: Moment) {
        self.rests_since = None;
        self.advance(now);
        reading.into_iter().for_each(|reading| self.count(reading));
        let receipt = &mut self.receipt;
        for (server, phase) in &sighting.servers {
            if *phase != Phase::Retired || receipt.has_lane(server) {
                receipt.add_phase(server, None, *phase);
            }
        }
        for (version, _) in sighting.versions.iter().filter(|_| receipt.outcome == Outcome::UnderWay) {
            let mut known = self.found.iter().chain(&receipt.superseded).chain(&receipt.new_version);
            if !known.any(|known| known == version) && receipt.superseded.len() < MOST_VERSIONS {
                receipt.superseded.extend(receipt.new_version.replace(version.clone()));
            }
        }
    }

    fn count(&mut self, reading: Reading) {
        let Some(last) = self.reading.replace(reading) else { return };
        let has_started_over = reading.traffic.requests < last.traffic.requests;
        if reading.generation != last.generation {
            self.receipt.reloads += 1;
            self.receipt.note_gap("HAProxy was reloaded, so its counts since the agent's last reading are lost");
        } else if has_started_over {
            self.receipt.note_gap("HAProxy's counters were cleared");
        }
        // With `shm-stats-file` a new process goes on from the old one's counts.
        self.receipt.add_traffic(if has_started_over { reading.traffic } else { reading.traffic.since(last.traffic) });
    }

    /// Returns whether the new version serves beside an old one.
    fn come_to_rest(&mut self, sighting: &Sighting) -> bool {
        let receipt = &mut self.receipt;
        let serving: Vec<&Label> = sighting.versions.iter().filter(|it| it.1 > 0).map(|(version, _)| version).collect();
        if receipt.outcome == Outcome::RolledBack {
            return false;
        }
        if let ([survivor], None, [_, _, ..]) = (&serving[..], &receipt.new_version, &self.found[..]) {
            receipt.old_version = self.found.iter().find(|version| version != survivor).cloned();
            receipt.new_version = Some((*survivor).clone());
        }
        let Some(new) = &receipt.new_version else { return false };
        let is_wanted = sighting.versions.iter().any(|(version, _)| version == new);
        if !is_wanted && receipt.old_version.as_ref().is_some_and(|old| serving.contains(&old)) {
            receipt.outcome = Outcome::RolledBack;
            receipt.rollback_reason = Some(format!("the source no longer lists {new} as ready").into());
            return false;
        }
        receipt.unverified = sighting.is_unverified;
        is_wanted && serving.iter().any(|version| *version != new)
    }

    fn close(self, now: Moment) -> Receipt {
        let outcome = if self.receipt.outcome == Outcome::RolledBack { Outcome::RolledBack } else { Outcome::Done };
        Receipt { outcome, ended: Some(now.wall), as_of: now.wall, ..self.receipt }
    }
}
