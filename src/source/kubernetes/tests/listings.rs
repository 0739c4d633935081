use super::super::partial::QUIET;
use super::*;

#[test]
fn a_rolling_update_is_reported_step_by_step_without_delay() {
    let mut bench = Bench::new("port = 'http'", &["web"]);
    let list: Value = serde_json::from_str(include_str!("recorded/list.json")).unwrap();
    let first = listing(bench.listed(list["items"].as_array().unwrap()));
    assert_eq!(first.endpoints()[0].address.to_string(), "10.244.0.11:8080");
    assert_eq!(first.endpoints()[0].name, Some("web-cf97f7765-hns6c".into()));

    let events = include_str!("recorded/rolling-update.jsonl").lines();
    let steps: Vec<_> = events.filter_map(|line| bench.event(line)).map(Some).map(brief).collect();
    let expected = [
        "11 Ready, 12 Ready, 21 Unready",
        "11 Ready, 12 Ready, 21 Ready",
        "11 Terminating, 12 Ready, 21 Ready",
        "12 Ready, 21 Ready",
        "12 Ready, 21 Ready, 22 Unready",
        "12 Ready, 21 Ready, 22 Ready",
        "12 Terminating, 21 Ready, 22 Ready",
        "21 Ready, 22 Ready",
    ];
    assert_eq!(steps, expected);
}

#[test]
fn a_selector_switch_within_one_slice_is_reported_at_once() {
    let mut bench = Bench::new("service = 'shop'", &["web"]);
    bench.listed(&[]);
    let steps: Vec<_> = include_str!("recorded/selector-switch.jsonl").lines().map(|l| brief(bench.event(l))).collect();
    assert_eq!(steps, ["11 Ready, 12 Ready", "21 Ready, 22 Ready"]);
}

#[test]
fn missing_empty_and_deleted_services_are_told_apart() {
    let mut bench = Bench::new("port = 'http'", &["idle"]);
    assert!(error(bench.listed(&[])).contains("there is no Service `idle` in namespace `default`"));

    let events: Vec<_> = include_str!("recorded/empty-service.jsonl").lines().collect();
    let empty = bench.event(events[0]).unwrap();
    assert_eq!(empty.error, None);
    assert!(empty.listing.unwrap().warning.unwrap().as_str().contains("has no pods"));
    assert_eq!(brief(bench.event(events[1])), "11 Unready");

    assert_eq!(bench.event(events[4]), None, "its slice may be about to be made again");
    let deleted = listing(bench.after(QUIET));
    assert_eq!(deleted.endpoints(), []);
    assert_eq!(deleted.warning, Some("Service default/idle has been deleted".into()));
}

#[test]
fn a_misspelt_name_or_port_is_an_error_that_offers_the_right_one() {
    let mut two_ports = slice("a", &[(1, "ready")]);
    two_ports["ports"] = json!([
        {"name": "http", "port": 8080}, {"name": "admin", "port": 9090}, {"name": "dns", "port": 53, "protocol": "UDP"},
    ]);
    for (table, cure) in [
        ("service = 'wbe'", "did you mean `web`?"),
        ("", "several ports; set `port` to one of `admin` (9090), `http` (8080)"),
        ("port = 'htp'", "no port `htp`; set `port` to one of `admin` (9090), `http` (8080)"),
        ("port = 'dns'", "no port `dns`"),
        ("port = 80", "a number means the `targetPort`"),
        ("port = 'http'\nip_family = 'ipv6'", "no IPv6 addresses"),
    ] {
        let error = error(Bench::new(table, &["web"]).listed(&[two_ports.clone()]));
        assert!(error.contains(cure), "{table}: {error}");
    }
    for table in ["port = 'admin'", "port = 9090"] {
        let listing = listing(Bench::new(table, &["web"]).listed(&[two_ports.clone()]));
        assert_eq!(listing.endpoints()[0].address.port(), 9090);
    }
}

#[test]
fn a_named_port_follows_each_pod_to_its_own_number() {
    let mut moved = slice("b", &[(2, "ready")]);
    moved["ports"][0]["port"] = json!(3000);
    let slices = [slice("a", &[(1, "ready")]), moved];
    let by_name = listing(Bench::new("port = 'http'", &["web"]).listed(&slices));
    assert_eq!(by_name.endpoints().iter().map(|endpoint| endpoint.address.port()).collect::<Vec<_>>(), [8080, 3000]);

    let by_number = listing(Bench::new("port = 8080", &["web"]).listed(&slices));
    assert_eq!(by_number.endpoints().len(), 1);
    assert!(by_number.warning.unwrap().as_str().starts_with("1 of the 2 pods"));
}

#[test]
fn a_dual_stack_pod_is_one_server() {
    let v4 = slice("b", &[(1, "ready")]);
    let mut v6 = slice("a", &[(1, "ready")]);
    v6["addressType"] = json!("IPv6");
    v6["endpoints"][0]["addresses"] = json!(["fd00::1"]);
    let both = [v6, v4];
    for (table, slices, address) in [
        ("", &both[..], "10.0.0.1:8080"),
        ("ip_family = 'ipv6'", &both[..], "[fd00::1]:8080"),
        ("", &both[..1], "[fd00::1]:8080"),
    ] {
        let listing = listing(Bench::new(table, &["web"]).listed(slices));
        assert_eq!(listing.endpoints().iter().map(|one| one.address.to_string()).collect::<Vec<_>>(), [address]);
    }
}

#[test]
fn an_outage_is_an_error_until_the_next_list_and_confirms_nothing() {
    let (mut bench, slices) = (Bench::new("", &["web"]), [slice("a", &[(1, "ready")])]);
    let confirmation = Report { listing: None, error: None };
    assert_eq!(bench.tracker.reports(bench.now, true), [], "nothing is said before the first list");
    bench.listed(&slices);
    assert_eq!(bench.tracker.reports(bench.now, true)[0].1, confirmation);

    bench.tracker.slices.apply(Update::Failed(crate::source::SourceError::new("down")));
    assert_eq!(error(bench.report()), "down");
    assert_eq!(bench.tracker.reports(bench.now, true), []);
    assert_eq!(bench.listed(&slices), Some(confirmation));
}
