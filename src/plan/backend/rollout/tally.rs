//! Whether the new version does worse than the old one, by HAProxy's own counters.

use serde::{Deserialize, Serialize};

use super::chance;
use crate::model::{Counters, Label, RolloutPolicy, Stage, Trial};
use crate::plan::server::member::Member;
use crate::plan::server::timing::Timing;

/// The odds below which an excess is not put down to chance, in a comparison that is made ten times a second.
const AT_ANY_TIME: f64 = 0.000_03;
/// The same for the ends of all of a rollout's stages together.
const AT_THE_ENDS: f64 = 0.004;

/// When the versions are compared.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Moment {
    InStage,
    /// The stage has had its time, and waits for something else.
    Overtime,
    EndOfStage,
}

/// Each version's traffic in a trial. These fields are part of the stored format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Tally {
    /// In the current stage.
    old: Counters,
    new: Counters,
    /// The old version's latest `min_requests`, and those since: its rate for when it has no traffic left.
    old_lately: Counters,
    old_since: Counters,
    /// Both versions' errors that HAProxy may have counted twice.
    unanswered: u64,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    earlier_steps: Vec<Sides<Counters>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    timings: Option<Box<Sides<Timing>>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sides<T> {
    pub old: T,
    pub new: T,
}

impl Tally {
    pub(super) fn count(&mut self, trial: &Trial, members: &mut [Member<'_>], policy: &RolloutPolicy) {
        let of = |version: &Label| {
            let version = version.clone();
            members.iter().filter(move |member| member.record.is_of(&version)).map(|member| &*member.vitals)
        };
        let traffic = |version: &Label| of(version).map(|vitals| vitals.traffic).sum::<Counters>();
        self.add(Sides { old: traffic(&trial.old), new: traffic(&trial.new) }, policy.min_requests);
        let unanswered = of(&trial.old).chain(of(&trial.new)).map(|vitals| vitals.lately_unanswered);
        self.unanswered = unanswered.fold(self.unanswered, u64::saturating_add);
        if self.old_lately.requests == 0 {
            self.old_lately = of(&trial.old).filter_map(|vitals| vitals.counters).sum();
        }

        match policy.max_latency_ratio {
            Some(_) => self.time(trial, members),
            None => self.timings = None,
        }
    }

    fn time(&mut self, trial: &Trial, members: &mut [Member<'_>]) {
        let timings = self.timings.get_or_insert_default();
        // In a cutover the old version may have no more traffic, so its past has to speak for it.
        let lacks_past = timings.old.mean_millis().is_none();
        for member in members {
            let Some(load) = member.server.and_then(|server| server.load.as_deref()) else { continue };
            let timer = member.vitals.timer.get_or_insert_default();
            let answered = load.counters.requests.saturating_sub(load.own_connections.into());
            let latest = timer.read(answered, load.response_millis);
            if member.record.is_of(&trial.new) {
                timings.new.add(latest);
            } else if member.record.is_of(&trial.old) {
                timings.old.add(if lacks_past { timer.so_far() } else { latest });
            }
        }
    }

    fn add(&mut self, traffic: Sides<Counters>, min_requests: u64) {
        self.new += traffic.new;
        self.old += traffic.old;
        self.old_since += traffic.old;
        if self.old_since.requests >= min_requests.max(1) {
            self.old_lately = std::mem::take(&mut self.old_since);
        }
    }

    /// Starts afresh for a new trial, and keeps the counts of each step apart.
    pub(super) fn follow(&mut self, before: Option<&Trial>, after: &Trial, min_requests: u64) {
        match before.filter(|before| before.new == after.new).map(|before| before.stage) {
            None => *self = Self::default(),
            Some(stage) if stage == after.stage => {}
            Some(Stage::Waiting) if after.stage == Stage::Verifying => self.new = Counters::default(),
            Some(stage) => {
                let step = Sides { old: std::mem::take(&mut self.old), new: std::mem::take(&mut self.new) };
                self.earlier_steps.extend((stage != Stage::Waiting).then_some(step));
                // A slow spell that both have would weigh more for the version whose share is larger at the time.
                if let Some(timings) = self.timings.as_mut().filter(|timings| timings.new.covers(min_requests)) {
                    timings.new = Timing::default();
                    timings.old = if after.stage == Stage::Verifying { timings.old } else { Timing::default() };
                }
            }
        }
    }

    pub fn totals(&self) -> Sides<Counters> {
        let steps = || self.earlier_steps.iter();
        Sides {
            old: steps().map(|step| step.old).chain([self.old]).sum(),
            new: steps().map(|step| step.new).chain([self.new]).sum(),
        }
    }

    /// Why the version on trial has to be rolled back, if it has.
    pub(super) fn fault(&self, trial: &Trial, policy: &RolloutPolicy, moment: Moment) -> Option<String> {
        if trial.stage == Stage::Waiting || trial.errors_accepted {
            return None;
        }
        let current = Sides { old: self.baseline(trial.stage), new: self.new };
        let so_far = over_steps(self.earlier_steps.iter().copied().chain([current]));
        // A version that begins to fail late must not be saved by its earlier steps.
        let lately = Some(current).filter(|_| self.fails_more(current, policy, Moment::InStage));
        let Some(Sides { old, new }) = Some(so_far).filter(|_| self.fails_more(so_far, policy, moment)).or(lately)
        else {
            return self.slowness(trial, policy);
        };
        let (requests, new, old) = (new.requests, new.error_rate() * 100.0, old.error_rate() * 100.0);
        Some(format!("{} failed {new:.1}% of {requests} requests, against {old:.1}% for {}", trial.new, trial.old))
    }

    /// What the new version's requests of the current stage are compared with.
    fn baseline(&self, stage: Stage) -> Counters {
        let last_step = self.earlier_steps.last().filter(|_| stage == Stage::Verifying);
        let old: Counters = last_step.map(|step| step.old).into_iter().chain([self.old]).sum();
        let is_stale = stage == Stage::Verifying && self.old_lately.error_rate() > old.error_rate();
        if is_stale || old.requests == 0 { self.old_lately } else { old }
    }

    fn fails_more(&self, Sides { old, new }: Sides<Counters>, policy: &RolloutPolicy, moment: Moment) -> bool {
        let has_enough = new.requests >= policy.min_requests.max(1);
        let odds = match moment {
            Moment::InStage if !has_enough => return false,
            Moment::InStage | Moment::Overtime => AT_ANY_TIME,
            Moment::EndOfStage => AT_THE_ENDS / (policy.steps.len() + 1) as f64,
        };
        if new.error_rate() - old.error_rate() <= policy.max_error_rate.fraction() {
            return false;
        }
        let [old, new] = [old, new].map(|side| self.counted_once(side));
        match old.requests {
            0 => has_enough || chance::of_excess(Counters { errors: 0, ..new }, new) < odds,
            _ => chance::of_excess(old, new) < odds,
        }
    }

    /// One request that is counted twice must not pass for two pieces of evidence.
    fn counted_once(&self, side: Counters) -> Counters {
        let Sides { old, new } = self.totals();
        let doubled = (self.unanswered as f64 / old.errors.saturating_add(new.errors).max(1) as f64).min(1.0);
        Counters { errors: (side.errors as f64 * (1.0 - doubled / 2.0)).round() as u64, ..side }
    }

    fn slowness(&self, trial: &Trial, policy: &RolloutPolicy) -> Option<String> {
        let (ratio, Sides { old, new }) = (policy.max_latency_ratio?, **self.timings.as_ref()?);
        let is_slower = new.covers(policy.min_requests) && new.least_millis()? > ratio * old.most_millis()?;
        let (new, old) = (new.mean_millis()?, old.mean_millis()?);
        is_slower.then(|| format!("{} took {new:.0} ms to answer, against {old:.0} ms for {}", trial.new, trial.old))
    }
}

/// The new version's sums, beside what the old one would have had with the same share in each step. Plain sums would
/// blame an outage that both suffer on the version whose share was larger at the time.
fn over_steps(steps: impl Iterator<Item = Sides<Counters>>) -> Sides<Counters> {
    let mut new = Counters::default();
    let (mut compared, mut expected, mut noise) = (0.0, 0.0, 0.0);
    for step in steps {
        new += step.new;
        if step.old.requests > 0 {
            let weight = step.new.requests as f64;
            compared += weight;
            expected += weight * step.old.error_rate();
            noise += weight * weight / step.old.requests as f64;
        }
    }
    if compared == 0.0 {
        return Sides { old: Counters::default(), new };
    }
    // As many requests in one step would tell the old version's rate just as well.
    let worth = compared * compared / noise;
    Sides {
        old: Counters { requests: worth.round() as u64, errors: (worth * expected / compared).round() as u64 },
        new,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Policy, Time};

    fn trial(stage: Stage) -> Trial {
        Trial { stage, ..Trial::new("v1".into(), "v2".into(), Time(0)) }
    }

    /// Each step is the errors and requests of the old version, and then of the new one.
    fn rolls_back(steps: &[[(u64, u64); 2]], moment: Moment) -> bool {
        let counters = |(errors, requests)| Counters { requests, errors };
        let mut tally = Tally::default();
        for (index, [old, new]) in steps.iter().enumerate() {
            let before = index.checked_sub(1).map_or(Stage::Waiting, Stage::Step);
            tally.follow(Some(&trial(before)), &trial(Stage::Step(index)), 100);
            tally.add(Sides { old: counters(*old), new: counters(*new) }, 100);
        }
        tally.fault(&trial(Stage::Step(steps.len() - 1)), &Policy::default().rollout, moment).is_some()
    }

    #[test]
    fn within_a_step_only_a_clear_excess_over_enough_requests_rolls_back() {
        let rolls_back = |old, new| rolls_back(&[[old, new]], Moment::InStage);
        assert!(rolls_back((0, 1900), (20, 100)));
        assert!(rolls_back((0, 100), (20, 100)));
        assert!(!rolls_back((0, 1900), (50, 99)), "too few requests");
        assert!(!rolls_back((0, 19_000), (40, 1000)), "within the margin");
        assert!(!rolls_back((380, 1900), (28, 100)), "chance, in a shared outage");
        assert!(rolls_back((3800, 19_000), (280, 1000)), "the same rates, beyond chance");
    }

    #[test]
    fn at_the_end_of_a_step_a_few_requests_can_be_enough() {
        let rolls_back = |old, new| rolls_back(&[[old, new]], Moment::EndOfStage);
        assert!(rolls_back((0, 171), (9, 9)));
        assert!(rolls_back((0, 57), (2, 2)));
        assert!(!rolls_back((0, 171), (1, 1)), "one request proves nothing");
        assert!(!rolls_back((34, 171), (4, 9)), "chance, in a shared outage");
        assert!(rolls_back((0, 0), (51, 51)) && !rolls_back((0, 0), (3, 3)), "nothing to compare with");
    }

    #[test]
    fn counts_add_up_over_the_steps_and_an_outage_of_both_does_not() {
        let weak = [(0, 20), (2, 4)];
        assert!(!rolls_back(&[weak], Moment::EndOfStage) && rolls_back(&[weak; 3], Moment::EndOfStage));
        assert!(!rolls_back(&[[(0, 9500), (0, 500)], [(2500, 5000), (2500, 5000)]], Moment::EndOfStage));
        assert!(rolls_back(&[[(0, 95_000), (0, 5000)], [(0, 100), (50, 100)]], Moment::InStage), "a late fault");
    }

    #[test]
    fn a_502_that_haproxy_counts_twice_is_one_failure() {
        let rolls_back = |errors, unanswered| {
            let (old, new) = (Counters { requests: 171, errors: 0 }, Counters { requests: 5, errors });
            let tally = Tally { old, new, unanswered, ..Tally::default() };
            tally.fault(&trial(Stage::Step(0)), &Policy::default().rollout, Moment::EndOfStage).is_some()
        };
        assert_eq!([rolls_back(2, 0), rolls_back(2, 2), rolls_back(10, 10)], [true, false, true]);
    }

    /// A whole canary at the default settings, with a look every 100 ms.
    fn is_rolled_back(per_second: f64, error_rate: impl Fn(Stage) -> f64, dice: &mut fastrand::Rng) -> bool {
        let policy = Policy::default().rollout;
        let stages = [(Stage::Step(0), 0.05), (Stage::Step(1), 0.25), (Stage::Step(2), 0.5), (Stage::Verifying, 1.0)];
        let (mut tally, mut before, mut due) = (Tally::default(), trial(Stage::Waiting), 0.0);
        for (stage, share) in stages {
            let (now, error_rate) = (trial(stage), error_rate(stage));
            tally.follow(Some(&before), &now, policy.min_requests);
            for _ in 0..if stage == Stage::Verifying { 1200 } else { 600 } {
                due += per_second / 10.0;
                if due < 1.0 {
                    continue;
                }
                let mut traffic: Sides<Counters> = Sides::default();
                while due >= 1.0 {
                    due -= 1.0;
                    let side = if dice.f64() < share { &mut traffic.new } else { &mut traffic.old };
                    *side += Counters { requests: 1, errors: (dice.f64() < error_rate).into() };
                }
                tally.add(traffic, policy.min_requests);
                if tally.fault(&now, &policy, Moment::InStage).is_some() {
                    return true;
                }
            }
            if tally.fault(&now, &policy, Moment::EndOfStage).is_some() {
                return true;
            }
            before = now;
        }
        false
    }

    #[test]
    fn an_equal_version_is_rolled_back_in_under_one_of_a_hundred_rollouts() {
        let error_rates: [fn(Stage) -> f64; 5] =
            [|_| 0.01, |_| 0.05, |_| 0.2, |_| 0.5, |stage| if stage == Stage::Step(1) { 0.4 } else { 0.02 }];
        for per_second in [0.3, 3.0, 100.0] {
            let mut dice = fastrand::Rng::with_seed(1);
            let rollouts = error_rates.iter().cycle().take(1000);
            let count = rollouts.filter(|error_rate| is_rolled_back(per_second, error_rate, &mut dice)).count();
            println!("{count} of 1000 at {per_second} requests a second");
            assert!(count < 10);
        }
    }
}
