//! The real planner and loop, against a model of HAProxy, on made-up stories. `docs/simulation.md` is the guide.

mod agent;
mod configs;
mod events;
mod fidelity;
mod haproxy;
mod invent;
mod oracle;
mod regressions;
mod search;
mod story;
mod wire;
mod world;

const SEEDS: u64 = 2400;

#[test]
fn every_story_keeps_the_guarantees() {
    let number = |name: &str| std::env::var(name).ok().map(|text| text.parse::<u64>().expect("a number"));
    let first = number("DRAINWARD_SEED");
    let count = number("DRAINWARD_SEEDS").unwrap_or(if first.is_some() { 1 } else { SEEDS });
    let first = first.unwrap_or(0);
    let failures = search::sweep(first..first + count);
    assert!(failures.is_empty(), "\n{}", failures.join("\n"));
}
