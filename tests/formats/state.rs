//! Saved state opens whole in every later release. The sample has every field and variant of its format, and is
//! never edited: a change that makes these tests fail needs a new format, and a reader for the old one.

use std::path::Path;

use drainward::internals::config::Config;
use drainward::internals::engine::load_state;
use drainward::internals::model::{Endpoint, EndpointState, Probe, Stage, Time, Weight};
use serde_json::{Value, json};

pub const FORMAT_1: &[u8] = include_bytes!("state-1.jsonl");

/// A later release may add fields.
#[track_caller]
fn assert_keeps(loaded: &Value, saved: &Value) {
    match (loaded, saved) {
        (_, Value::Object(fields)) => fields.iter().for_each(|(name, field)| assert_keeps(&loaded[name], field)),
        (Value::Array(loaded), Value::Array(saved)) if loaded.len() == saved.len() => {
            loaded.iter().zip(saved).for_each(|(loaded, saved)| assert_keeps(loaded, saved));
        }
        _ => assert_eq!(loaded, saved),
    }
}

#[test]
fn format_1_loses_no_field() {
    let loaded = load_state(FORMAT_1);
    let lines: Vec<Value> = serde_json::Deserializer::from_slice(FORMAT_1).into_iter().map(Result::unwrap).collect();
    assert_eq!(loaded.problem, None);
    assert_keeps(&json!(loaded.overall), &lines[1]["agent"]);
    assert_eq!(loaded.backends.keys().map(|name| name.as_str()).collect::<Vec<_>>(), ["paused", "waiting", "web"]);
    for (name, saved) in &loaded.backends {
        let last = &lines.iter().rfind(|line| line["backend"]["name"] == name.as_str()).unwrap()["backend"];
        assert_keeps(&json!(saved.state), &last["head"]);
        assert_keeps(&json!(saved.records), last.get("records").unwrap_or(&json!([])));
    }
}

#[test]
fn the_orders_that_format_1_has_gained_lose_no_field() {
    let sample = include_bytes!("state-1-orders.jsonl");
    let loaded = load_state(sample);
    let lines: Vec<Value> = serde_json::Deserializer::from_slice(sample).into_iter().map(Result::unwrap).collect();
    assert_eq!(loaded.problem, None);
    assert_keeps(&json!(loaded.overall), &lines[1]["agent"]);
    assert_keeps(&json!(loaded.backends["web"].state), &lines[2]["backend"]["head"]);
    assert_keeps(&json!(loaded.backends["web"].records), &lines[2]["backend"]["records"]);
}

#[test]
fn format_1_means_the_same() {
    let loaded = load_state(FORMAT_1);
    let (web, paused) = (&loaded.backends["web"], &loaded.backends["paused"]);
    assert_eq!(loaded.overall.process, Some((812, Time(1_799_999_900_000))));
    assert!(paused.state.paused && !web.state.paused);
    assert!(web.has_orders() && !loaded.backends["waiting"].has_orders());
    let rollout = web.state.rollout.as_ref().unwrap();
    assert_eq!((rollout.live.as_str(), rollout.trial.as_ref().unwrap().stage), ("v1", Stage::Step(1)));

    // An answer is used only if the config still names the source that gave it.
    let (source, listing) = web.answer.as_ref().unwrap();
    let config = Config::parse(b"[backend.web]\nsource.file.path = 'web.yaml'", Path::new("/")).unwrap();
    assert_eq!(*source, config.tables[0].source_key);
    let at = |last: u8, state| Endpoint::new(format!("10.0.0.{last}:80").parse().unwrap(), state);
    let first = Endpoint {
        name: Some("web-1".into()),
        host: Some("web-1.example".into()),
        weight: Weight::new(50),
        version: Some("v1".into()),
        ..at(1, EndpointState::Ready)
    };
    assert_eq!(listing.endpoints(), [first, at(3, EndpointState::Terminating), at(9, EndpointState::Unready)]);
    assert_eq!(listing.wanted, Some(4));
    assert_eq!(listing.probe, Some(Probe::Http { path: "/health".into(), tls: true, port: Some(8443) }));
    assert_eq!(paused.answer.as_ref().unwrap().1.probe, Some(Probe::Connect));
}

#[test]
fn a_file_cut_within_a_line_is_reported_and_gives_no_answer() {
    for end in (0..FORMAT_1.len()).step_by(13).filter(|end| !FORMAT_1[..*end].ends_with(b"\n")) {
        let loaded = load_state(&FORMAT_1[..end]);
        assert!(loaded.problem.is_some() && loaded.backends.values().all(|saved| saved.answer.is_none()), "{end}");
    }
}
