//! Runs stories, and cuts a failing one down to the few events that matter.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Mutex;
use std::thread;

use crate::invent;
use crate::oracle::Breach;
use crate::story::{Event, Setup, Story};
use crate::world::World;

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

fn shrink(mut story: Story, rule: &str) -> Story {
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

/// For each rule that was broken, an account of the first seed that broke it.
pub fn sweep(seeds: Range<u64>) -> Vec<String> {
    let (seeds, failures) = (Mutex::new(seeds), Mutex::new(BTreeMap::<&str, Vec<u64>>::new()));
    let next = || seeds.lock().unwrap().next();
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(|| {
                while let Some(seed) = next() {
                    let told = std::panic::catch_unwind(|| tell(&invent::story(seed), false).breach);
                    if let Some(breach) = told.unwrap_or_else(|_| panic!("seed {seed} panics")) {
                        failures.lock().unwrap().entry(breach.rule).or_default().push(seed);
                    }
                }
            });
        }
    });
    let describe = |(rule, mut seeds): (&str, Vec<u64>)| {
        seeds.sort_unstable();
        let (seed, others) = (seeds[0], &seeds[1..seeds.len().min(6)]);
        let story = shrink(invent::story(seed), rule);
        format!("DRAINWARD_SEED={seed} (one of {}, as are {others:?}): {}", seeds.len(), account(&story))
    };
    failures.into_inner().unwrap().into_iter().map(describe).collect()
}
