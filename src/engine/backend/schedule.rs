//! When a backend is next looked at.

use std::time::Duration;

use super::managed::{Depth, ManagedBackend};
use super::set::Sums;
use crate::model::{Strategy, Time};
use crate::plan::Pace;

/// Backends at rest are read on this beat, so that they share passes however their changes have spread them out.
const REST_BEAT: Duration = Duration::from_secs(1);
/// And those in motion on this one, when they are many.
const WATCH_BEAT: Duration = Duration::from_millis(100);
const LONGEST_REST: Duration = Duration::from_secs(5);

impl ManagedBackend {
    pub fn suits_early_drains(&self, servers_per_spot_check: usize) -> bool {
        // In a rollout a drain also depends on counters, and on which version each usable server is of.
        self.size >= servers_per_spot_check && self.policy.strategy == Strategy::Rolling
    }

    /// Its source's change is waiting, and it has a reading that is no older than it would be at rest.
    pub fn may_drain_early(&self, now: Time) -> bool {
        let is_recent = self.settled_reading.is_some() && now.since(self.looked_at) <= LONGEST_REST + REST_BEAT;
        is_recent && self.depth == Depth::Quick
    }

    /// A server may have entered service since its queue was last looked at, perhaps in an earlier run of the agent.
    pub fn may_have_stuck_queue(&self) -> bool {
        self.depth == Depth::All
            || self.report.as_ref().is_none_or(|report| !report.is_acting() || report.pace != Pace::Rest)
    }

    /// The shortest time between two looks. It grows with the backend, which bounds their share of HAProxy's time.
    pub fn least_interval(&self) -> Duration {
        least_interval(self.size)
    }

    /// The pace also follows `all` backends, so that many small ones cost no more than a large one.
    pub fn schedule(&mut self, now: Time, all: Sums, expects_reload: bool) {
        let least = self.least_interval();
        let (pace, wake_at) =
            self.report.as_ref().map_or((Pace::Rest, Time::NEVER), |report| (report.pace, report.wake_at));
        let next_look = match pace {
            _ if self.restless > 0 => now + (Duration::from_millis(2) * self.restless.min(500)).max(least / 10),
            Pace::Hurry(waited) => now + (waited / 20).min(Duration::from_millis(250)).max(least),
            // The old process takes with it whatever it counts after the last look.
            Pace::Watch if expects_reload => now + least_interval(all.servers_in_motion) / 4,
            Pace::Watch => match (5 * least_interval(all.servers_in_motion)).min(REST_BEAT) {
                shared if shared > 5 * least => (now + shared).rounded_down_to(WATCH_BEAT),
                _ => now + 5 * least,
            },
            Pace::Rest => {
                let rest = times(Duration::from_millis(4), all.servers).clamp(REST_BEAT, LONGEST_REST);
                (now + rest).rounded_down_to(REST_BEAT)
            }
        };
        self.due_at = wake_at.min(next_look);
        self.depth = Depth::Watched;
    }
}

fn least_interval(servers: usize) -> Duration {
    times(Duration::from_micros(40), servers).max(Duration::from_millis(20))
}

pub fn times(span: Duration, count: usize) -> Duration {
    span * u32::try_from(count).unwrap_or(u32::MAX)
}
