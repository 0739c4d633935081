use super::super::pod::{Gate, PodFacts};
use super::*;
use crate::source::{SourceError, Standing, Standings};

const GATED: &str = "port = 'http'\nreadiness_gate = 'drainward/up'";
const VERSIONED: &str = "version_label = 'version'";

impl Bench {
    fn pods(&mut self, pods: &[(u8, Gate)]) -> Option<Report> {
        let facts = |&(n, gate): &(u8, Gate)| {
            (
                n.to_string().into(),
                PodFacts { version: Some(format!("v{n}").into()), gate, is_ready_when_live: false, workload: None },
            )
        };
        self.tracker.pods.apply(Update::Listed(pods.iter().map(facts).collect()));
        self.report()
    }

    fn pods_fail(&mut self) -> Option<Report> {
        self.tracker.pods.apply(Update::Failed(SourceError::new("no pods")));
        self.report()
    }
}

#[test]
fn a_pod_stays_ready_all_the_way_through_the_gate() {
    let mut bench = Bench::new(GATED, &["web"]);
    assert_eq!(bench.listed(&[slice("a", &[(1, "unready")])]), None, "the pods are not listed yet");
    assert_eq!(brief(bench.pods(&[(1, Gate::Moot)])), "1 Unready");
    assert_eq!(brief(bench.pods(&[(1, Gate::Shut)])), "1 Ready");
    assert_eq!(bench.pods(&[(1, Gate::Opened)]), None);
    assert_eq!(bench.pods(&[(1, Gate::Passed)]), None);
    assert_eq!(bench.put(&slice("a", &[(1, "ready")])), None);
    assert_eq!(brief(bench.put(&slice("a", &[(1, "terminating")]))), "1 Terminating");
}

#[test]
fn without_the_pods_the_slices_are_still_followed_and_the_error_shows() {
    let mut bench = Bench::new(GATED, &["web"]);
    bench.listed(&[slice("a", &[(1, "ready")])]);
    let report = bench.pods_fail();
    assert!(report.as_ref().unwrap().error.is_some());
    assert_eq!(brief(report), "1 Ready");

    bench.pods(&[(1, Gate::Passed)]);
    bench.pods_fail();
    assert_eq!(brief(bench.put(&slice("a", &[(1, "unready")]))), "1 Unready", "an old word of the pod does not count");
}

#[test]
fn no_pod_enters_or_leaves_without_its_version() {
    let mut bench = Bench::new(VERSIONED, &["web"]);
    bench.listed(&[slice("a", &[(1, "ready")])]);
    assert_eq!(error(bench.pods_fail()), "no pods");
    assert_eq!(listing(bench.pods(&[(1, Gate::Moot)])).endpoints()[0].version, Some("v1".into()));

    assert_eq!(brief(bench.put(&slice("a", &[(1, "ready"), (2, "ready")]))), "1 Ready, 2 Unready");
    assert_eq!(brief(bench.pods(&[(2, Gate::Moot)])), "1 Ready, 2 Ready");
    let last = listing(bench.put(&slice("a", &[(1, "terminating"), (2, "ready")])));
    let versions: Vec<_> = last.endpoints().iter().map(|endpoint| endpoint.version.clone()).collect();
    assert_eq!(versions, [Some("v1".into()), Some("v2".into())]);
}

#[test]
fn a_pod_is_proven_only_when_each_of_its_backends_has_it() {
    let mut api = slice("b", &[(1, "unready")]);
    api["metadata"]["labels"]["kubernetes.io/service-name"] = json!("api");
    api["ports"][0]["port"] = json!(9000);
    let mut bench = Bench::new(GATED, &["web", "api", "absent"]);
    bench.listed(&[slice("a", &[(1, "unready"), (2, "unready")]), api.clone()]);
    assert_eq!(bench.tracker.gated_pods(&Standings::new()), None);
    bench.pods(&[(1, Gate::Shut), (2, Gate::Moot)]);

    let votes = |bench: &Bench, proven: &[(&str, &str)]| {
        let standing = |address: &str| Standing { proven: [address.parse().unwrap()].into(), ..Standing::default() };
        let proven = proven.iter().map(|(name, address)| (name.parse().unwrap(), standing(address)));
        let gated = bench.tracker.gated_pods(&proven.collect()).unwrap();
        gated.into_values().map(|waiting| format!("{} {}", waiting.pod, waiting.proven)).collect::<Vec<_>>()
    };
    let (in_web, in_api) = (("web", "10.0.0.1:8080"), ("api", "10.0.0.1:9000"));
    assert_eq!(votes(&bench, &[in_web]), ["web-1 false"]);
    assert_eq!(votes(&bench, &[in_api]), ["web-1 false"]);
    assert_eq!(votes(&bench, &[in_web, in_api]), ["web-1 true"]);

    api["ports"][0]["name"] = json!("renamed");
    bench.put(&api);
    assert_eq!(votes(&bench, &[in_web, in_api]), ["web-1 false"], "a backend that cannot follow its Service holds it");
}
