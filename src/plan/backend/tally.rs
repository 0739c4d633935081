//! Whether the new version fails more than the old one, by HAProxy's own counters.

use serde::{Deserialize, Serialize};

use crate::model::{Counters, Label, RolloutPolicy, Stage, Trial};
use crate::plan::server::member::Member;

/// How many standard errors apart two rates have to be. The rates are compared ten times a second, and two versions
/// that each fail a fifth of 100 requests often differ by five points through chance alone.
const SIGNIFICANCE: f64 = 4.0;

/// Each version's traffic in the current step. Over several steps, an outage would weigh more for the version whose
/// share was larger at the time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Tally {
    pub old: Counters,
    pub new: Counters,
    /// The old version's latest `min_requests`, and those since: its rate for when it has no traffic left.
    old_lately: Counters,
    old_since: Counters,
}

fn add(sum: &mut Counters, more: Counters) {
    sum.requests = sum.requests.saturating_add(more.requests);
    sum.errors = sum.errors.saturating_add(more.errors);
}

/// The share of requests that failed. One request can count as several errors.
pub fn rate(counters: Counters) -> f64 {
    (counters.errors as f64 / counters.requests.max(1) as f64).min(1.0)
}

impl Tally {
    pub(super) fn count(&mut self, trial: Option<&Trial>, members: &[Member<'_>], min_requests: u64) {
        let Some(trial) = trial else { return };
        let of = |version: &Label, traffic: fn(&Member<'_>) -> Option<Counters>| {
            let mut sum = Counters::default();
            let servers = members.iter().filter(|member| member.record.is_of(version));
            servers.filter_map(traffic).for_each(|more| add(&mut sum, more));
            sum
        };
        let old = of(&trial.old, |member| Some(member.vitals.traffic));
        add(&mut self.new, of(&trial.new, |member| Some(member.vitals.traffic)));
        add(&mut self.old, old);
        add(&mut self.old_since, old);
        if self.old_since.requests >= min_requests.max(1) {
            self.old_lately = std::mem::take(&mut self.old_since);
        } else if self.old_lately.requests == 0 {
            self.old_lately = of(&trial.old, |member| member.vitals.counters);
        }
    }

    /// Starts afresh for a new trial, and for a new step once the last one had enough requests to be judged.
    pub(super) fn follow(&mut self, before: Option<&Trial>, after: Option<&Trial>, min_requests: u64) {
        let Some(after) = after else { return };
        match before.filter(|before| before.new == after.new) {
            None => *self = Self::default(),
            Some(before) if before.stage == after.stage => {}
            Some(_) if after.stage == Stage::Verifying => self.new = Counters::default(),
            Some(before) if before.stage == Stage::Waiting || self.new.requests >= min_requests => {
                (self.old, self.new) = (Counters::default(), Counters::default());
            }
            Some(_) => {}
        }
    }

    /// Why the version on trial has to be rolled back, if it has.
    pub(super) fn fault(&self, trial: &Trial, policy: &RolloutPolicy) -> Option<String> {
        if trial.stage == Stage::Waiting || trial.errors_accepted || self.new.requests < policy.min_requests.max(1) {
            return None;
        }
        let stale = trial.stage == Stage::Verifying && rate(self.old_lately) > rate(self.old);
        let old = if stale || self.old.requests == 0 { self.old_lately } else { self.old };
        let excess = rate(self.new) - rate(old);
        (excess > policy.max_error_rate.fraction() && excess >= SIGNIFICANCE * standard_error(old, self.new)).then(
            || {
                let (new, old) = (rate(self.new) * 100.0, rate(old) * 100.0);
                format!(
                    "{} failed {new:.1}% of {} requests, against {old:.1}% for {}",
                    trial.new, self.new.requests, trial.old
                )
            },
        )
    }
}

/// Of the difference between two rates, were they really the same. With no old requests there is only the margin.
fn standard_error(old: Counters, new: Counters) -> f64 {
    if old.requests == 0 {
        return 0.0;
    }
    let mut both = old;
    add(&mut both, new);
    (rate(both) * (1.0 - rate(both)) * (1.0 / old.requests as f64 + 1.0 / new.requests as f64)).sqrt()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Policy, Time};

    fn rolls_back(old: (u64, u64), new: (u64, u64)) -> bool {
        let counters = |(errors, requests)| Counters { requests, errors };
        let tally = Tally { old: counters(old), new: counters(new), ..Tally::default() };
        let trial = Trial {
            old: "v1".into(),
            new: "v2".into(),
            stage: Stage::Step(0),
            since: Time(0),
            promoted: false,
            errors_accepted: false,
        };
        tally.fault(&trial, &Policy::default().rollout).is_some()
    }

    #[test]
    fn only_a_clear_excess_over_enough_requests_rolls_back() {
        assert!(rolls_back((0, 1900), (20, 100)));
        assert!(rolls_back((0, 100), (20, 100)));
        assert!(!rolls_back((0, 1900), (50, 99)), "too few requests");
        assert!(!rolls_back((0, 19_000), (40, 1000)), "within the margin");
        assert!(!rolls_back((380, 1900), (28, 100)), "chance, in a shared outage");
        assert!(rolls_back((3800, 19_000), (280, 1000)), "the same rates, beyond chance");
    }
}
