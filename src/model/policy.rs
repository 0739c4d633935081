//! A backend's settings, with every default filled in.

use std::fmt;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use wildmatch::WildMatch;

use super::Weight;

/// How new endpoints get into HAProxy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    /// `declared` if there is no source. Otherwise `slots` if the backend has slots, or else `dynamic` if HAProxy can
    /// add servers.
    Auto,
    /// Fill the slots of a `server-template` whose host name is `slot.invalid`.
    Slots,
    /// Use `add server`, which needs HAProxy 2.6 or later.
    Dynamic,
    /// Add no servers. A person or another tool writes them in haproxy.cfg.
    Declared,
}

/// Who decides whether a leaving server still works.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum DrainChecks {
    /// HAProxy's own check.
    Haproxy,
    /// The agent, by a TCP connection. This is for apps that fail their health URL while they finish their sessions.
    Connect,
}

/// What it means when a server fails its check.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum CheckMeans {
    /// A server that is DOWN is broken.
    Health,
    /// The check tells a primary and its replicas apart, so it is normal for a server to be DOWN.
    Role,
}

/// How a new version replaces the old one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Strategy {
    /// Each new server takes clients as soon as it is proven.
    Rolling,
    /// Only one version at a time takes new clients.
    Cutover,
    /// The next version's share of new clients grows step by step.
    Canary,
}

/// A share from 0 to 100%, in hundredths of a percent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Percent(u16);

impl Percent {
    const WHOLE: u16 = 10_000;

    pub fn new(percent: f64) -> Option<Self> {
        (0.0..=100.0).contains(&percent).then(|| Self((percent * 100.0).round() as u16))
    }

    pub fn fraction(self) -> f64 {
        f64::from(self.0) / f64::from(Self::WHOLE)
    }

    /// This share of `count`, rounded up.
    pub fn of(self, count: usize) -> usize {
        count.saturating_mul(self.0.into()).div_ceil(Self::WHOLE.into())
    }
}

impl fmt::Display for Percent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}%", f64::from(self.0) / 100.0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MinCapacity {
    Share(Percent),
    Servers(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CanaryStep {
    /// The next version's share of new clients, from 1 to 99 percent.
    Share(u8),
    /// The share stays as it is until `promote --step`.
    Pause,
}

impl CanaryStep {
    pub fn share(&self) -> Option<u8> {
        if let Self::Share(percent) = self { Some(*percent) } else { None }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct RolloutPolicy {
    /// The shares rise.
    pub steps: Vec<CanaryStep>,
    pub step_time: Duration,
    pub verify_for: Duration,
    pub max_error_rate: Percent,
    pub min_requests: u64,
    pub require_requests: bool,
    pub max_latency_ratio: Option<f64>,
    pub keep_sessions: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Policy {
    pub mode: Mode,
    /// `server_options` has `ssl`.
    pub adds_tls: bool,
    /// The `weight` in `server_options`.
    pub added_weight: Option<Weight>,
    pub min_capacity: MinCapacity,
    pub count_backups: bool,
    pub shrink_delay: Duration,
    pub join_timeout: Duration,
    /// When absent, it depends on whether the backend is sticky.
    pub session_idle: Option<Duration>,
    pub drain_timeout: Duration,
    pub kill_at_timeout: bool,
    pub close_over: Duration,
    pub dead_after: Duration,
    pub remove_after: Duration,
    pub drain_checks: DrainChecks,
    pub check_means: CheckMeans,
    pub allow_empty: bool,
    pub ignore: Vec<WildMatch>,
    pub strategy: Strategy,
    pub rollout: RolloutPolicy,
}

const MINUTE: Duration = Duration::from_secs(60);

impl Default for Policy {
    fn default() -> Self {
        Self {
            mode: Mode::Auto,
            adds_tls: false,
            added_weight: None,
            min_capacity: MinCapacity::Share(Percent(5000)),
            count_backups: false,
            shrink_delay: Duration::from_secs(30),
            join_timeout: 2 * MINUTE,
            session_idle: None,
            drain_timeout: 8 * 60 * MINUTE,
            kill_at_timeout: false,
            close_over: Duration::ZERO,
            dead_after: Duration::from_secs(10),
            remove_after: MINUTE,
            drain_checks: DrainChecks::Haproxy,
            check_means: CheckMeans::Health,
            allow_empty: false,
            ignore: Vec::new(),
            strategy: Strategy::Rolling,
            rollout: RolloutPolicy {
                steps: [5, 25, 50].map(CanaryStep::Share).into(),
                step_time: MINUTE,
                verify_for: 2 * MINUTE,
                max_error_rate: Percent(500),
                min_requests: 100,
                require_requests: false,
                max_latency_ratio: None,
                keep_sessions: false,
            },
        }
    }
}

impl Policy {
    pub fn checks_roles(&self) -> bool {
        self.check_means == CheckMeans::Role
    }

    /// For an app that is over. Its last servers drain like any others, since nothing will replace them.
    pub fn at_the_end(self) -> Self {
        Self { allow_empty: true, min_capacity: MinCapacity::Servers(0), strategy: Strategy::Rolling, ..self }
    }

    pub fn session_idle(&self, sticky: bool) -> Duration {
        self.session_idle.unwrap_or(if sticky { 30 * MINUTE } else { Duration::from_secs(1) })
    }

    /// How many proven servers it takes for every leaving one to drain.
    pub fn floor(&self, demand: usize) -> usize {
        let share = match self.min_capacity {
            MinCapacity::Share(share) => share.of(demand),
            MinCapacity::Servers(count) => count.min(demand),
        };
        share.max(usize::from(!self.allow_empty))
    }
}
