//! Figures that the manual states. They run only when asked:
//! `scripts/test --test scenarios -- --ignored --nocapture --test-threads 1`

use std::time::{Duration, Instant};

use drainward_rig::*;

use crate::closing::closing_times;
use crate::deadlines::deadline_with_a_reload;
use crate::lab::*;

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

#[test]
#[ignore = "a measurement"]
fn drains_that_end() {
    for version in [(2, 2), (3, 4)].into_iter().filter_map(|(major, minor)| Version::require(major, minor)) {
        let times = closing_times(version.clone(), 1000, "10s");
        let in_a_second = |(index, from): (usize, &Duration)| {
            times.partition_point(|at| *at < *from + Duration::from_secs(1)) - index
        };
        let most = times.iter().enumerate().map(in_a_second).max().unwrap();
        println!(
            "HAProxy {version}: 1,000 closed from {:.2?} to {:.2?}, at most {most} in a second",
            times[0], times[999]
        );
        println!("HAProxy {version}: --deadline 5s --wait took {:.2?}", deadline_with_a_reload(version.clone()));
    }
}
