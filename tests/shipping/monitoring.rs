//! The alert rules, the dashboard and the list of metrics.

use std::collections::BTreeSet;
use std::process::Command;

use drainward_rig::*;
use serde_json::{Value, json};

use crate::support::*;

newest_haproxy!(only_metrics_that_exist_are_named_and_all_are_documented);

fn promtool() -> Option<Command> {
    require_tool("promtool", "run scripts/package/install-tools").map(Command::new)
}

fn names(text: &str) -> BTreeSet<String> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    words.filter(|word| word.starts_with("drainward_")).map(Into::into).collect()
}

fn only_metrics_that_exist_are_named_and_all_are_documented(version: Version) {
    let app = App::start("app");
    let haproxy = Haproxy::setup(version).backend("web", &slots(4)).start();
    let file = EndpointsFile::listing([ready(&app).with("version", "v1")]);
    let agent = Agent::setup(&haproxy).start(&format!("[backend.web]\n{}strategy = 'canary'", file.source()));
    agent.until_phase("web", [&app], "serving");

    let scraped = agent.get("/metrics").body;
    let series = names(&scraped.lines().filter(|line| !line.starts_with('#')).collect::<Vec<_>>().join("\n"));
    for file in ["docs/monitoring/alerts.yml", "docs/monitoring/dashboard.json"] {
        let named = names(&read(file));
        assert!(!named.is_empty() && named.is_subset(&series), "{file}: {:?}", named.difference(&series));
    }
    let family = |name: &String| {
        ["_bucket", "_sum", "_count"].iter().find_map(|end| name.strip_suffix(end)).unwrap_or(name).to_owned()
    };
    assert_eq!(names(&section("docs/monitoring.md", "Metrics")), series.iter().map(family).collect());
}

#[test]
fn each_alert_fires_when_it_should_and_is_documented() {
    let Some(mut promtool) = promtool() else { return };
    run(promtool.args(["test", "rules"]).arg(project("tests/shipping/alerts.test.yml"))).succeeded();

    for alert in read("docs/monitoring/alerts.yml").lines().filter_map(|line| line.trim().strip_prefix("- alert: ")) {
        for file in ["tests/shipping/alerts.test.yml", "docs/monitoring.md"] {
            assert!(read(file).contains(alert), "{file} lacks {alert}");
        }
    }
}

#[test]
fn the_dashboards_queries_are_valid() {
    let Some(mut promtool) = promtool() else { return };
    let dashboard: Value = serde_json::from_str(&read("docs/monitoring/dashboard.json")).unwrap();
    let targets = dashboard["panels"].as_array().unwrap().iter().flat_map(|panel| panel["targets"].as_array().unwrap());
    let rule = |(index, target): (usize, &Value)| {
        let query = target["expr"].as_str().unwrap().replace("$__rate_interval", "5m");
        json!({ "record": format!("query{index}"), "expr": query })
    };
    let rules: Vec<Value> = targets.enumerate().map(rule).collect();
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, json!({ "groups": [{ "name": "dashboard", "rules": rules }] }).to_string()).unwrap();

    run(promtool.args(["check", "rules"]).arg(file.path())).succeeded().saying(&format!("{} rules found", rules.len()));
}
