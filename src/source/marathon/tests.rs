use serde_json::{Value, json};

use super::catalog::History;
use super::templates::Templates;
use super::*;
use crate::model::{EndpointState, Probe};
use crate::source::Place;

const NOW: &str = "2024-05-01T12:00:00Z";

fn observe(history: &mut History, apps: &[&Value]) -> Catalog {
    history.catalog(serde_json::from_value(json!(apps)).unwrap(), Templates::default(), NOW.parse().unwrap())
}

fn draft(history: &mut History, apps: &[&Value]) -> Draft {
    observe(history, apps).of_backend("web_10000").unwrap()
}

fn named(draft: &Draft, state: EndpointState) -> String {
    let entries = draft.entries.iter().filter(|entry| entry.state == state);
    let mut names: Vec<_> = entries.map(|entry| entry.name.as_ref().unwrap().as_str()).collect();
    names.sort_unstable();
    names.join(" ")
}

fn terminating(history: &mut History, apps: &[&Value]) -> String {
    named(&draft(history, apps), EndpointState::Terminating)
}

/// `base` with the fields of `changes`.
fn with(mut base: Value, changes: Value) -> Value {
    for (key, value) in changes.as_object().unwrap() {
        base[key] = if key == "labels" { with(base[key].clone(), value.clone()) } else { value.clone() };
    }
    base
}

fn task(id: &str) -> Value {
    json!({ "id": id, "host": "10.0.0.1", "ports": [31000, 31001], "state": "TASK_RUNNING", "startedAt": NOW,
        "ipAddresses": [{ "ipAddress": "9.0.0.1" }], "healthCheckResults": [{ "alive": true }] })
}

fn unchecked(id: &str) -> Value {
    with(task(id), json!({ "healthCheckResults": [] }))
}

fn app(tasks: &[Value]) -> Value {
    json!({ "id": "/web", "instances": tasks.len(), "tasks": tasks, "labels": {},
        "portDefinitions": [{ "port": 10000 }], "healthChecks": [{ "protocol": "HTTP", "path": "/ok", "portIndex": 0 }] })
}

/// One colour of a deploy to four instances, last scaled at `minute`. Blue is the older.
fn colour(colour: &str, tasks: &str, minute: u8) -> Value {
    let (day, port) = if colour == "blue" { (1, 10000) } else { (2, 10001) };
    let tasks: Vec<_> = tasks.split_whitespace().rev().map(task).collect();
    let labels = json!({ "HAPROXY_DEPLOYMENT_GROUP": "web", "HAPROXY_DEPLOYMENT_COLOUR": colour,
        "HAPROXY_DEPLOYMENT_STARTED_AT": format!("2024-04-0{day}T10:00:00.123456"), "HAPROXY_0_PORT": "10000",
        "HAPROXY_DEPLOYMENT_TARGET_INSTANCES": "4", "HAPROXY_DEPLOYMENT_NEW_INSTANCES": "0" });
    let changes = json!({ "id": format!("/web-{colour}"), "labels": labels, "portDefinitions": [{ "port": port }],
        "versionInfo": { "lastScalingAt": format!("2024-05-01T11:{minute:02}:00.000Z") } });
    with(app(&tasks), changes)
}

fn hybrid(green: Value) -> Value {
    with(green, json!({ "labels": { "HAPROXY_DEPLOYMENT_NEW_INSTANCES": "2" } }))
}

#[test]
fn each_network_mode_gives_its_address() {
    let mappings =
        json!([{ "containerPort": 80, "servicePort": 1 }, { "containerPort": 81, "servicePort": 2, "name": "b" }]);
    let definitions = json!([{ "port": 1 }, { "port": 2, "name": "b" }]);
    let modern = |mode| json!({ "networks": [{ "mode": mode }], "container": { "portMappings": mappings } });
    let docker = |network| json!({ "container": { "docker": { "network": network, "portMappings": mappings } } });
    for (network, address) in [
        (json!({ "portDefinitions": definitions, "container": null }), "10.0.0.1:31001"),
        (json!({ "portDefinitions": definitions, "networks": [{ "mode": "host" }] }), "10.0.0.1:31001"),
        (modern("container/bridge"), "10.0.0.1:31001"),
        (modern("container"), "9.0.0.1:81"),
        (docker("BRIDGE"), "10.0.0.1:31001"),
        (docker("USER"), "9.0.0.1:81"),
        (
            json!({ "ipAddress": { "discovery": { "ports": [{ "number": 80 }, { "number": 81, "name": "b" }] } } }),
            "9.0.0.1:81",
        ),
    ] {
        let app = with(json!({ "id": "/shop/web", "instances": 1, "tasks": [task("a")] }), network.clone());
        let catalog = observe(&mut History::default(), &[&app]);
        let mut drafts = vec![
            catalog.of_app("/shop/web", &PortChoice::Index(1)),
            catalog.of_app("shop/web", &PortChoice::Name("b".into())),
        ];
        if network.get("ipAddress").is_none() {
            drafts.push(catalog.of_backend("shop_web_2").unwrap());
        }
        for draft in drafts {
            assert_eq!(draft.entries[0].place, Place::Address(address.parse().unwrap()), "{network}");
        }
    }
}

#[test]
fn only_marathon_lbs_names_are_claimed() {
    let legacy = json!({ "id": "/old", "instances": 0, "ipAddress": { "discovery": { "ports": [{ "number": 80 }] } } });
    let catalog = observe(&mut History::default(), &[&colour("green", "g1", 0), &legacy]);
    let claimed = ["web_10000", "web_10001", "web-green_10000", "web", "stats", "old_10077"]
        .map(|name| catalog.of_backend(name).is_some());
    assert_eq!(claimed, [true, false, false, false, false, true]);
}

#[test]
fn a_task_is_ready_when_it_runs_and_every_check_passes() {
    let in_state = |id, state| {
        with(task(id), json!({ "state": state, "healthCheckResults": [{ "alive": true }, { "alive": true }] }))
    };
    let tasks = [
        in_state("well", "TASK_RUNNING"),
        in_state("staging", "TASK_STAGING"),
        in_state("killing", "TASK_KILLING"),
        in_state("failed", "TASK_FAILED"),
        task("half-checked"),
        with(task("sick"), json!({ "healthCheckResults": [{ "alive": true }, { "alive": false }] })),
        unchecked("new"),
    ];
    let draft = draft(&mut History::default(), &[&with(app(&tasks), json!({ "healthChecks": [{}, {}] }))]);
    let states = [EndpointState::Ready, EndpointState::Unready, EndpointState::Terminating];
    assert_eq!(states.map(|state| named(&draft, state)), ["well", "half-checked new sick staging", "killing"]);
}

#[test]
fn unknown_health_leaves_each_task_as_it_was() {
    let mut history = History::default();
    let sick = with(task("sick"), json!({ "healthCheckResults": [{ "alive": false }] }));
    draft(&mut history, &[&app(&[task("a"), task("b"), task("c"), sick, unchecked("starting")])]);
    observe(&mut history, &[]);
    let no_results = with(task("b"), json!({ "healthCheckResults": null }));
    let lost = with(unchecked("c"), json!({ "state": "TASK_UNREACHABLE" }));
    let after =
        draft(&mut history, &[&app(&[unchecked("a"), no_results, lost, unchecked("sick"), unchecked("starting")])]);
    assert_eq!(named(&after, EndpointState::Ready), "a b c");
}

#[test]
fn a_fresh_agent_trusts_an_unchecked_task_only_past_its_grace_period() {
    let veteran = with(unchecked("veteran"), json!({ "startedAt": "2024-05-01T11:54:00.000Z" }));
    let draft = draft(&mut History::default(), &[&app(&[veteran, unchecked("starting")])]);
    assert_eq!(named(&draft, EndpointState::Ready), "veteran");
}

#[test]
fn blue_leaves_in_id_order_one_for_each_healthy_green() {
    let blue = colour("blue", "b1 b2 b3 b4", 0);
    let green = with(colour("green", "g1 g2 g3", 1), json!({ "tasks": [task("g1"), task("g2"), unchecked("g3")] }));
    for apps in [[&blue, &green], [&green, &blue]] {
        let draft = draft(&mut History::default(), &apps);
        assert_eq!((named(&draft, EndpointState::Terminating), draft.wanted), ("b1 b2".into(), Some(4)));
        assert_eq!(draft.entries.last().unwrap().version, Some("green".into()));
    }
}

#[test]
fn the_target_number_stays_in_service() {
    assert_eq!(terminating(&mut History::default(), &[&colour("blue", "b2 b3 b4", 0), &colour("green", "g1", 1)]), "");
}

#[test]
fn without_a_health_check_a_green_task_counts_once_it_runs() {
    let tasks = [unchecked("g1"), with(unchecked("g2"), json!({ "state": "TASK_STAGING" }))];
    let green = with(colour("green", "g1 g2", 1), json!({ "healthChecks": [], "tasks": tasks }));
    assert_eq!(terminating(&mut History::default(), &[&colour("blue", "b1 b2 b3 b4", 0), &green]), "b1");
}

#[test]
fn a_killed_task_stays_out_and_does_not_turn_the_deploy_round() {
    let mut history = History::default();
    let green = hybrid(colour("green", "g1 g2", 1));
    assert_eq!(terminating(&mut history, &[&colour("blue", "b1 b2 b3 b4", 0), &green]), "b1 b2");
    let dying = with(colour("blue", "b1 b2 b3 b4", 2), json!({ "instances": 3 }));
    assert_eq!(terminating(&mut history, &[&dying, &green]), "b1 b2");
    assert_eq!(terminating(&mut history, &[&colour("blue", "b1 b3 b4", 2), &green]), "b1");
    assert_eq!(terminating(&mut history, &[&colour("blue", "b3 b4", 3), &green]), "");
}

#[test]
fn scaling_blue_up_turns_a_hybrid_deploy_round() {
    let mut history = History::default();
    let (blue, green) = (colour("blue", "b3 b4 b5", 2), hybrid(colour("green", "g1 g2", 1)));
    assert_eq!(terminating(&mut history, &[&colour("blue", "b3 b4", 0), &green]), "");
    assert_eq!(terminating(&mut history, &[&blue, &green]), "g1");
    assert_eq!(terminating(&mut History::default(), &[&blue, &green]), "g1", "an agent that starts now agrees");
    let (blue, green) = (colour("blue", "b3 b4 b5 b6", 3), hybrid(colour("green", "g2", 4)));
    assert_eq!(terminating(&mut history, &[&blue, &green]), "g2");
}

#[test]
fn an_agent_that_starts_after_a_kill_goes_on_with_the_deploy() {
    let apps = [&colour("blue", "b4", 2), &colour("green", "g1 g2 g3 g4", 1)];
    assert_eq!(terminating(&mut History::default(), &apps), "b4");
}

#[test]
fn the_probe_is_the_check_that_marathon_lb_writes_or_none() {
    let http = |tls, port| Some(Probe::Http { path: "/ok".into(), tls, port });
    let check = |protocol| json!({ "healthChecks": [{ "protocol": protocol, "path": "/ok", "portIndex": 0 }] });
    let label = |name: &str, value: &str| json!({ "labels": { format!("HAPROXY_0_{name}"): value } });
    for (changes, probe) in [
        (json!({}), http(false, None)),
        (check("TCP"), Some(Probe::Connect)),
        (check("MESOS_HTTP"), Some(Probe::Connect)),
        (with(check("MESOS_HTTP"), label("VHOST", "shop.example")), http(false, None)),
        (label("MODE", "TCP"), Some(Probe::Connect)),
        (json!({ "healthChecks": [{ "protocol": "HTTP", "path": "/ok", "port": 81 }] }), http(false, Some(81))),
        (json!({ "healthChecks": [{ "protocol": "COMMAND" }] }), None),
        (json!({ "healthChecks": [] }), None),
        (label("BACKEND_SERVER_OPTIONS", "server {serverName} {host_ipv4}:{port} ssl verify none"), http(true, None)),
        (label("BACKEND_SERVER_OPTIONS", "server {serverName} {host_ipv4}:{port}{cookieOptions} send-proxy"), None),
        (
            label("BACKEND_SERVER_HTTP_HEALTHCHECK_OPTIONS", " check inter 5s{healthCheckPortOptions}"),
            http(false, None),
        ),
        (label("BACKEND_HTTP_HEALTHCHECK_OPTIONS", "  option httpchk GET /other\n"), None),
        (label("BACKEND_HEALTHCHECK_PORT_INDEX", "1"), None),
    ] {
        assert_eq!(draft(&mut History::default(), &[&with(app(&[]), changes.clone())]).probe, probe, "{changes}");
    }
}

#[test]
fn a_colour_without_the_template_is_named_with_the_value_to_set() {
    let line = |text: &str| json!({ "labels": { "HAPROXY_0_BACKEND_SERVER_OPTIONS": text } });
    let warning = |apps: &[&Value]| draft(&mut History::default(), apps).warning.map(|text| text.to_string());
    let blue = with(colour("blue", "b1", 0), line("  server {serverName} {host_ipv4}:{port}\n"));
    assert_eq!(warning(&[&blue]), None);
    assert_eq!(warning(&[&app(&[])]), None, "marathon-lb disables no server of an app that is in no group");
    let missing = warning(&[&blue, &colour("green", "g1", 1)]).unwrap();
    assert!(
        missing.contains("/web-green") && missing.ends_with(r#"{cookieOptions}{healthCheckOptions}\n""#),
        "{missing}"
    );
    assert!(warning(&[&with(blue, line("server {otherOptions}"))]).unwrap().contains("take {otherOptions} out"));
}

#[test]
fn a_wrong_app_or_port_or_host_is_explained() {
    let catalog = observe(&mut History::default(), &[&app(&[with(task("a"), json!({ "host": "a;b" }))])]);
    for (name, port, why) in [
        ("wbe", 0, "no app or deployment group /wbe"),
        ("web", 8080, "no port at place 8080"),
        ("web", 0, "task a is left out"),
    ] {
        let draft = catalog.of_app(name, &PortChoice::Index(port));
        assert!(draft.entries.is_empty() && draft.warning.unwrap().as_str().contains(why), "{why}");
    }
}

#[test]
fn a_config_that_cannot_work_is_refused() {
    for (keys, why) in [
        ("urls = []", "`urls` is empty"),
        ("urls = ['http://m']\nport = 0", "`port` needs `app`"),
        ("urls = ['http://m']\napp = 'a'\nport = -1", "counted from 0"),
        ("urls = ['http://m']\ntoken_file = 'a'\ncredentials_file = 'b'", "only one of"),
        ("url = 'http://m'", "unknown field `url`"),
    ] {
        let error = toml::from_str::<MarathonConfig>(keys).unwrap_err().to_string();
        assert!(error.contains(why), "{error}");
    }
}

#[test]
fn the_flag_takes_several_servers_and_an_app() {
    let config = toml::from_str("urls = ['http://a:8080', 'https://b']\napp = '/shop/web'").unwrap();
    assert_eq!(MarathonConfig::from_flag("a:8080,https://b#/shop/web"), Ok(config));
    assert!(MarathonConfig::from_flag("http://a:8080").unwrap().is_beside_marathon_lb());
}
