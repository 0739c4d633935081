use super::super::ending::Ending;
use super::*;

impl Bench {
    fn answer(&mut self, last_pods: &[&str]) -> Option<Report> {
        let last_pods = last_pods.iter().map(|uid| (*uid).into()).collect();
        self.tracker.endings.insert("web".into(), Ending { last_pods, trouble: None });
        self.report()
    }

    fn is_asking(&self) -> bool {
        self.tracker.apps_that_may_have_ended().contains_key("web")
    }
}

#[test]
fn an_app_is_over_only_while_it_has_no_other_pod_than_those_that_were_asked_about() {
    let mut bench = Bench::new("", &["web"]);
    bench.listed(&[slice("a", &[(1, "terminating"), (2, "unready")])]);
    assert!(!bench.is_asking());
    assert!(!listing(bench.put(&slice("a", &[(1, "terminating"), (2, "terminating")]))).hints.has_ended);
    assert!(bench.is_asking());
    assert_eq!(bench.answer(&["1"]), None);
    assert!(listing(bench.answer(&["1", "2"])).hints.has_ended);

    let empty = listing(bench.put(&slice("a", &[])));
    assert_eq!((empty.hints.has_ended, empty.warning, bench.is_asking()), (true, None, false));

    assert!(!listing(bench.put(&slice("a", &[(3, "ready")]))).hints.has_ended);
    assert!(!listing(bench.put(&slice("a", &[]))).hints.has_ended, "a broken selector is not the old scale to zero");
}

#[test]
fn a_service_that_was_always_empty_is_not_over() {
    let mut bench = Bench::new("", &["web"]);
    assert!(!listing(bench.listed(&[slice("a", &[])])).hints.has_ended);
    assert_eq!((bench.answer(&[]), bench.is_asking()), (None, false));
}
