//! Replicas that have taken in the same servers in different orders.

use drainward_rig::*;
use serde_json::Value;

use crate::lab::started;

each_haproxy!(replicas_agree_on_a_hash_once_check_is_satisfied);

const CONSISTENT: &str = "balance uri\nhash-type consistent";

/// Whether `check` is to object, and the replicas are to disagree.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Expected {
    Agree,
    Differ,
}

struct Case {
    name: &'static str,
    lines: String,
    server_options: &'static str,
    expected: Expected,
}

fn cases(version: &Version, apps: &[App]) -> Vec<Case> {
    let case = |name, lines, server_options, expected| Case { name, lines, server_options, expected };
    let mut cases = vec![
        case("by-id", format!("{CONSISTENT}\n{}", slots(4)), "", Expected::Differ),
        case("by-position", format!("balance uri\n{}", slots(4)), "", Expected::Differ),
        case("declared", format!("{CONSISTENT}\n{}", declared(apps)), "", Expected::Agree),
    ];
    if version.at_least(2, 6) {
        cases.push(case("added-by-id", CONSISTENT.into(), "", Expected::Differ));
    }
    if version.at_least(3, 0) {
        let key = "hash-key addr-port";
        cases.push(case("by-address", format!("{CONSISTENT}\n{} {key}", slots(4).trim()), "", Expected::Agree));
        cases.push(case("added-by-address", CONSISTENT.into(), key, Expected::Agree));
    }
    cases
}

struct Replica {
    agent: Agent,
    haproxy: Haproxy,
    _file: EndpointsFile,
}

impl Replica {
    fn start(version: &Version, cases: &[Case], order: [&App; 3]) -> Self {
        let file = EndpointsFile::missing();
        let mut setup = Haproxy::setup(version.clone()).state_file();
        let mut tables = String::new();
        for Case { name, lines, server_options, .. } in cases {
            setup = setup.backend(name, lines);
            tables += &format!("[backend.{name}]\n");
            if *name != "declared" {
                tables += &format!("{}server_options = '{CHECK} {server_options}'\n", file.source());
            }
        }
        let haproxy = setup.start();
        // A peer is how `check` knows of replicas.
        let peers = format!("peers = ['{}']\npeer_timeout = '0s'", free_address());
        let agent = Agent::setup(&haproxy).agent_key(&peers).start(&tables);
        for count in 1..=order.len() {
            file.publish(order[..count].iter().copied().map(ready));
            for case in cases {
                agent.until_phase(case.name, [order[count - 1]], "serving");
            }
        }
        Self { agent, haproxy, _file: file }
    }

    fn apps_by_key(&self, backend: &str) -> Vec<String> {
        let mut client = Client::new(self.haproxy.front(backend));
        (0..60).map(|key| client.get_path(&format!("/item/{key}")).served_by().to_owned()).collect()
    }
}

fn replicas_agree_on_a_hash_once_check_is_satisfied(version: Version) {
    let apps = started::<3>("app");
    let [a, b, c] = &apps;
    let cases = cases(&version, &apps);
    let left = Replica::start(&version, &cases, [a, b, c]);
    let mut right = Replica::start(&version, &cases, [b, c, a]);

    let report = left.agent.cli(&["check", "--json"]).json();

    let findings = report["findings"].as_array().unwrap();
    for case in &cases {
        let objects = |it: &Value| {
            it["backends"].as_array().unwrap().contains(&case.name.into())
                && it["code"] == "hash-key"
                && it["level"] == "error"
        };
        let agree = left.apps_by_key(case.name) == right.apps_by_key(case.name);
        assert_eq!(agree, case.expected == Expected::Agree, "the traffic of {}", case.name);
        assert_eq!(findings.iter().any(objects), !agree, "the findings of {}: {report:#}", case.name);
    }

    if version.at_least(3, 0) {
        right.haproxy.reload();
        assert_eq!(left.apps_by_key("by-address"), right.apps_by_key("by-address"));
    }
}
