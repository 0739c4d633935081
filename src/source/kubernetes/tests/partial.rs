use super::super::partial::{LONGEST, QUIET};
use super::*;

fn two_slices() -> Bench {
    let mut bench = Bench::new("", &["web"]);
    assert_eq!(brief(bench.listed(&[slice("a", &[(1, "ready")]), slice("b", &[(2, "ready")])])), "1 Ready, 2 Ready");
    bench
}

#[test]
fn a_switch_across_slices_never_shows_both_colours() {
    let mut bench = two_slices();
    assert_eq!(bench.put(&slice("a", &[(11, "ready")])), None);
    assert_eq!(bench.after(QUIET / 2), None);
    assert_eq!(bench.put(&slice("b", &[(12, "ready")])), None);
    assert_eq!(bench.tracker.wake_at(), Some(bench.now + QUIET));
    assert_eq!(brief(bench.after(QUIET)), "11 Ready, 12 Ready");
    assert_eq!(bench.tracker.wake_at(), None);
}

#[test]
fn a_pod_that_moves_between_slices_never_vanishes() {
    let mut bench = two_slices();
    assert_eq!(bench.put(&slice("a", &[])), None);
    assert_eq!(bench.put(&slice("b", &[(1, "ready"), (2, "ready")])), None);
    assert_eq!(bench.tracker.wake_at(), None);
}

#[test]
fn each_step_of_a_pods_own_life_passes_at_once() {
    let mut bench = two_slices();
    for (state, shown) in [("unready", "Unready"), ("ready", "Ready"), ("terminating", "Terminating")] {
        assert_eq!(brief(bench.put(&slice("a", &[(1, "ready"), (3, state)]))), format!("1 Ready, 2 Ready, 3 {shown}"));
    }
    assert_eq!(brief(bench.put(&slice("a", &[(1, "ready")]))), "1 Ready, 2 Ready");
}

#[test]
fn endless_churn_delays_a_listing_only_so_long() {
    let mut bench = two_slices();
    let began = bench.now;
    let mut churn =
        (10..100).filter_map(|n| bench.put(&slice("a", &[(n, "ready")])).or_else(|| bench.after(QUIET / 2)));
    assert!(churn.next().is_some());
    assert_eq!(bench.now - began, LONGEST);
}
