//! Runs stories, and cuts a failing one down to the few events that matter.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Mutex;
use std::thread;

use crate::invent;
use crate::oracle::{Breach, Rule};
use crate::story::{Event, Setup, Story};
use crate::world::World;

const MOST_ACCOUNTS: usize = 3;

fn tell(story: &Story, traced: bool) -> World {
    let mut world = World::new(story.setup, traced);
    for event in &story.events {
        if world.breach.is_none() {
            world.happen(*event);
        }
    }
    if world.breach.is_none() {
        world.calm_down();
    }
    world
}

/// Fails with the whole trace if the story breaks a guarantee. Returns the world once it has come to rest.
#[track_caller]
pub fn holds(setup: Setup, events: &[Event]) -> World {
    let story = Story { setup, events: events.into() };
    let world = tell(&story, false);
    assert!(world.breach.is_none(), "{}", account(&story));
    world
}

fn account(story: &Story) -> String {
    let world = tell(story, true);
    let breach = world.breach.as_ref().map(Breach::to_string).unwrap_or_default();
    format!("{breach}\n{story}\n{}\n", world.trace.unwrap_or_default().join("\n"))
}

fn shrink(mut story: Story, rule: Rule) -> Story {
    let still_fails = |story: &Story| {
        story.setup.is_possible() && tell(story, false).breach.is_some_and(|breach| breach.rule == rule)
    };
    for length in [16, 6, 2, 1] {
        let mut end = story.events.len();
        while end > 0 {
            let mut shorter = story.clone();
            let start = end.saturating_sub(length);
            shorter.events.drain(start..end);
            if still_fails(&shorter) {
                story = shorter;
            }
            end = start;
        }
        let plainer = |story: &Story| {
            story.setup.plainer().into_iter().map(|setup| Story { setup, ..story.clone() }).find(still_fails)
        };
        while let Some(plainer) = (length <= 2).then(|| plainer(&story)).flatten() {
            story = plainer;
        }
    }
    story
}

#[derive(Default)]
pub struct Findings {
    /// In how many stories each rule was armed.
    armed: BTreeMap<Rule, u64>,
    /// The seeds that broke each rule.
    broken: BTreeMap<Rule, BTreeSet<u64>>,
}

pub fn sweep(seeds: Range<u64>) -> Findings {
    let seeds = Mutex::new(seeds);
    let findings = Mutex::new(Findings::default());
    let next = || seeds.lock().unwrap().next();
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(|| {
                while let Some(seed) = next() {
                    let told = std::panic::catch_unwind(|| tell(&invent::story(seed), false));
                    let world = told.unwrap_or_else(|_| panic!("seed {seed} panics"));
                    findings.lock().unwrap().add(seed, &world);
                }
            });
        }
    });
    findings.into_inner().unwrap()
}

impl Findings {
    fn add(&mut self, seed: u64, world: &World) {
        for rule in &world.armed {
            *self.armed.entry(*rule).or_default() += 1;
        }
        if let Some(breach) = &world.breach {
            self.broken.entry(breach.rule).or_default().insert(seed);
        }
    }

    pub fn times_armed(&self, rule: Rule) -> u64 {
        self.armed.get(&rule).copied().unwrap_or(0)
    }

    /// For each rule that was broken, accounts of the first few seeds that broke it.
    pub fn accounts(&self) -> Vec<String> {
        let mut accounts = Vec::new();
        for (rule, seeds) in &self.broken {
            for seed in seeds.iter().take(MOST_ACCOUNTS) {
                let story = shrink(invent::story(*seed), *rule);
                accounts.push(format!("DRAINWARD_SEED={seed} (one of {}): {}", seeds.len(), account(&story)));
            }
        }
        accounts
    }
}
