//! What a server's counters have shown: its traffic, and for how long it has been idle or dead.

use std::time::Duration;

use super::idle::{IdleSpell, Quiet};
use super::timing::Timer;
use super::visits::Visits;
use crate::model::{Admin, Counters, Health, Label, Load, OldWorkersCount, Server, Time};

/// None of this outlasts the agent. Each field starts at the value that makes the agent wait longer.
#[derive(Clone, Debug, Default)]
pub struct Vitals {
    activity: Option<u64>,
    /// Since HAProxy's process started.
    pub counters: Option<Counters>,
    /// Since the look before the last.
    pub traffic: Counters,
    unanswered: u64,
    /// Of the errors in `traffic`.
    pub lately_unanswered: u64,
    /// While response times are compared.
    pub timer: Option<Box<Timer>>,
    pub connections: Option<u64>,
    counted_at: Time,
    /// When its counters were last read in the process before this one, until they have been read in this one.
    counted_before_reload: Option<Time>,
    /// While there may be old workers, whose connections are counted at a pace of their own.
    old_workers_counted_at: Option<Time>,
    idle_spell: Option<IdleSpell>,
    pub has_saved_quiet: bool,
    /// While it drains.
    pub visits: Option<Box<Visits>>,
    /// How much of its load it can carry while it is in `slowstart`.
    pub ramp_percent: u8,
    /// Since when it has been DOWN with no connection.
    pub down_since: Option<Time>,
    /// It has been seen in `maint` with no connection, which lasts for as long as it stays there.
    pub emptied: bool,
    /// The agent has closed its connections since it went to `maint`.
    pub sessions_closed: bool,
    /// The agent has marked it UP after its own probe, and will not overrule HAProxy's check a second time.
    pub marked_up: bool,
    /// The backend's cookies have been computed for its sake. If it still has none, they are not dynamic.
    pub cookie_computed: bool,
    pub refusal: Option<Box<Refusal>>,
    /// Since when it has been wanted in, and has waited for a proof while it keeps its clients.
    pub unproven_since: Option<Time>,
    /// A peer's `undrain` has taken it over from a person, who may have set it back since the last reading.
    pub is_taken_over_unread: bool,
    /// The agent has known of a yes for it. Once that has ended here, a peer that still tells of it is only late.
    pub has_known_yes: bool,
}

/// HAProxy has refused a step.
#[derive(Clone, Debug)]
pub struct Refusal {
    pub why: Label,
    pub retry_at: Time,
}

impl Vitals {
    /// The server is in a new process, or in none.
    pub fn start_over(&mut self, now: Time) {
        let idle_spell = self.idle_spell.map(|spell| spell.with_gap(self.counted_at, now));
        let counted_before_reload = self.counted_before_reload.or(Some(self.counted_at));
        *self = Self {
            idle_spell,
            counted_before_reload,
            counted_at: now,
            visits: self.visits.take(),
            unproven_since: self.unproven_since,
            has_known_yes: self.has_known_yes,
            ..Self::default()
        };
    }

    /// `probed` is the outcome of the agent's own latest probe, and `saved` what an earlier agent had seen.
    pub fn update(&mut self, server: &Server, probed: Option<bool>, saved: Option<Quiet>, now: Time) {
        if let Some(Quiet { since, activity }) = saved.filter(|_| self.activity.is_none()) {
            self.activity = Some(activity);
            self.idle_spell = Some(IdleSpell::since(since));
        }
        if probed == Some(false) || server.in_maint() {
            self.marked_up = false;
        }
        if !server.in_maint() {
            self.emptied = false;
            self.sessions_closed = false;
        }
        let is_failing = server.health == Health::Down && !server.in_maint();
        let is_unused = server.load.as_ref().map_or(self.connections.unwrap_or(0), |load| load.connections) == 0;
        self.down_since = (is_failing && is_unused).then(|| self.down_since.unwrap_or(now));

        (self.traffic, self.lately_unanswered) = (Counters::default(), 0);
        if let Some(load) = &server.load {
            self.count(load, now);
            self.emptied = server.in_maint() && load.connections == 0;
        }
        if server.setting.in_service() && server.imposed == Admin::Ready {
            self.idle_spell = None;
        }
        // At weight 0 HAProxy shows no throttle.
        if !server.is_ramping || !server.setting.in_service() {
            self.ramp_percent = 0;
        } else if let Some(load) = &server.load {
            self.ramp_percent = ramp_percent(load);
        }
    }

    fn count(&mut self, load: &Load, now: Time) {
        // With no connection open a request may still have come and gone.
        let activity_before = self.activity.replace(load.activity);
        let was_visited = match self.counted_before_reload.take() {
            Some(counted_at) => was_visited_within(now.since(counted_at), load),
            None => activity_before != Some(load.activity),
        };
        if let Some(visits) = &mut self.visits {
            let new = activity_before.map_or(was_visited.into(), |before| load.activity.saturating_sub(before));
            visits.add(new, now);
        }
        if load.connections > 0 || load.old_workers == OldWorkersCount::Lost {
            self.idle_spell = None;
        } else if was_visited || self.idle_spell.is_none() {
            // A connection that an old worker has now may be over by the time that it is first counted.
            self.idle_spell = (load.old_workers != OldWorkersCount::NotYet).then(|| IdleSpell::since(now));
        }
        self.connections = Some(load.connections);
        self.counted_at = now;
        self.old_workers_counted_at = match load.old_workers {
            OldWorkersCount::NotYet => Some(Time(0)),
            OldWorkersCount::Until(counted_at) => Some(counted_at),
            OldWorkersCount::NotNeeded | OldWorkersCount::Lost => None,
        };

        self.traffic = load.counters.since(self.counters.replace(load.counters).unwrap_or(load.counters));
        let unanswered_before = std::mem::replace(&mut self.unanswered, load.unanswered);
        self.lately_unanswered = load.unanswered.saturating_sub(unanswered_before).min(self.traffic.errors);
    }

    /// As of the last count. Nothing while it has a connection or takes new clients.
    pub fn idle(&self) -> Option<Duration> {
        self.idle_spell.map(|spell| spell.length(self.counted_at))
    }

    /// The part of the idle time, since `start`, for which old workers have been counted too.
    pub fn idle_in_all_workers(&self, start: Time, now: Time) -> Option<Duration> {
        let uncounted = self.old_workers_counted_at.map_or(Duration::ZERO, |at| self.counted_at.since(at));
        self.idle()?.min(now.since(start)).checked_sub(uncounted)
    }

    pub fn quiet(&self) -> Option<Quiet> {
        Some(Quiet { since: self.idle_spell?.unbroken_since, activity: self.activity? })
    }

    pub fn has_connections(&self) -> bool {
        self.connections.is_some_and(|open| open > 0)
    }
}

/// The weight ramps up in sixteenths, and is one of them ahead of `maxconn`.
fn ramp_percent(load: &Load) -> u8 {
    load.throttle.filter(|percent| *percent < 100).map_or(100, |percent| percent.saturating_sub(7))
}

/// For the first count in a process, which starts above zero with `stats-file` or `shm-stats-file`.
fn was_visited_within(span: Duration, load: &Load) -> bool {
    // HAProxy's whole seconds can overstate the time by almost one.
    let is_within = |ago: u32| Duration::from_secs(ago.into()) < span + Duration::from_secs(1);
    load.activity > 0 && load.seconds_since_request.is_some_and(is_within)
}
