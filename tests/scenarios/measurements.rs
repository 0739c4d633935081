//! Figures that the manual states. They assert nothing, and run only when asked:
//! `scripts/test --test scenarios -- --ignored --nocapture --test-threads 1`

use std::time::{Duration, Instant};

use drainward_rig::*;

use crate::lab::*;
use crate::rollouts::rolling_out;

/// For `servers = "dynamic"` without `backend_file`.
#[test]
#[ignore = "a measurement"]
fn reload_gap_of_added_servers() {
    let Some(version) = Version::newest() else { return };
    for (name, master) in [("with master_socket", true), ("without", false)] {
        let apps = started::<3>("app");
        let plan = Plan::dynamic(version.clone());
        let mut lab = if master { plan.haproxy(HaproxySetup::master_worker) } else { plan }.serving(&apps);
        let mut gaps: Vec<_> = (0..21).map(|_| gap_of_one_reload(&mut lab, &apps)).collect();
        gaps.sort_unstable();
        println!("HAProxy {version}, {name}: (gap, failed requests) median {:?}, worst {:?}", gaps[10], gaps[20]);
    }
}

/// From the first failed request to the last, at 1,000 requests a second.
fn gap_of_one_reload(lab: &mut Lab, apps: &[App]) -> (Duration, usize) {
    let load = Load::newcomers_like(&Client::new(lab.front()), "/", 1000);
    load.next(fastrand::usize(500..1500));
    lab.haproxy.reload();
    let reloaded = Instant::now();
    until("all are back", || load.since(reloaded).apps() == names(apps));
    let failed = load.samples().into_iter().filter(|sample| !matches!(sample.outcome, Outcome::Answered(_)));
    let moments: Vec<_> = failed.map(|sample| sample.started).collect();
    let gap = moments.iter().max().zip(moments.iter().min()).map(|(last, first)| *last - *first);
    (gap.unwrap_or_default(), moments.len())
}

/// From the first request that the new version answered to the last that the old one did, at 2,000 requests a second.
#[test]
#[ignore = "a measurement"]
fn overlap_of_a_cutover() {
    let Some(version) = Version::newest() else { return };
    let (old, new) = (started::<3>("old"), started::<3>("new"));
    let lab = rolling_out(
        Plan::slots(version.clone()).key("session_idle", "1h"),
        "cutover",
        "verify_for = \"1h\"",
        &old,
        &new,
    );
    lab.until(&new, "standby");
    let switches = [("promote", &old, "old"), ("rollback", &new, "new")].into_iter().cycle().take(41);
    let mut failures = 0;
    let switch = |(command, leaving, prefix): (&str, &[App; 3], &str)| {
        let load = Load::newcomers_like(&Client::new(lab.front()), "/", 2000);
        lab.agent.cli(&[command, "web"]).succeeded();
        lab.until(leaving, "draining");
        load.next(100);
        let (from, to): (Vec<_>, Vec<_>) = load
            .samples()
            .into_iter()
            .partition(|sample| matches!(&sample.outcome, Outcome::Answered(app) if app.starts_with(prefix)));
        failures += load.stop().failures();
        let last_old = from.iter().map(|sample| sample.started).max();
        let first_new = to.iter().map(|sample| sample.started).min();
        last_old.zip(first_new).map_or(Duration::ZERO, |(last, first)| last.saturating_duration_since(first))
    };
    let mut overlaps: Vec<_> = switches.map(switch).collect();
    overlaps.sort_unstable();
    println!("HAProxy {version}: overlap median {:?}, worst {:?}; {failures} failed", overlaps[20], overlaps[40]);
}
