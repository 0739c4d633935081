//! Measures drainward beside its baselines. `scripts/bench` runs this in a network namespace of its own.

mod baselines;
mod containers;
mod crowd;
mod figures;
mod journal;
// The tests use all of it.
#[allow(dead_code, unused_imports)]
#[path = "../../docker/lab/mod.rs"]
mod lab;
mod list;
mod measures;
mod publishers;
mod site;
mod usage;

use std::process::ExitCode;
use std::time::Instant;

use measures::{Effort, MEASURES};

fn main() -> ExitCode {
    if std::env::var_os(lab::app::MARK).is_some() {
        lab::app::serve();
    }
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    if let [flag, role] = arguments.as_slice()
        && flag == baselines::ROLE_FLAG
    {
        baselines::play(role);
    }
    let (flags, names): (Vec<&str>, Vec<&str>) = arguments.iter().map(String::as_str).partition(|it| *it == "--quick");
    if names.iter().any(|name| !MEASURES.iter().any(|measure| measure.name == *name)) {
        eprintln!("usage: scripts/bench [--quick] [MEASURE...]\n");
        MEASURES.iter().for_each(|measure| eprintln!("  {:<12}{}", measure.name, measure.title));
        return ExitCode::from(2);
    }
    let effort = if flags.is_empty() { Effort::Full } else { Effort::Quick };

    if let Some(lab) = lab::Lab::around() {
        measures::docker::run_inside(lab, effort);
        return ExitCode::SUCCESS;
    }

    let _origin = site::origin();
    println!("{}", usage::machine());
    for measure in MEASURES.iter().filter(|measure| names.is_empty() || names.contains(&measure.name)) {
        println!("\n## {}: {}\n", measure.name, measure.title);
        let (started, stolen_before) = (Instant::now(), usage::stolen());
        (measure.run)(effort);
        let (took, stolen) = (started.elapsed().as_secs(), (usage::stolen() - stolen_before).as_secs_f64());
        println!("(took {took} s; load average {}; the host withheld {stolen} s of CPU)", usage::load_average());
    }
    ExitCode::SUCCESS
}
