//! `/metrics` tells what happened.

use drainward_rig::*;

use crate::lab::*;

newest_haproxy!(metrics_follow_a_deploy, metrics_show_faults);

pub fn metric(agent: &Agent, series: &str) -> Option<f64> {
    let page = agent.get("/metrics").body;
    page.lines().find_map(|line| line.strip_prefix(&format!("drainward_{series} "))?.parse().ok())
}

#[track_caller]
pub fn until_metric(lab: &Lab, series: &str, wanted: impl Fn(f64) -> bool) {
    until(&format!("{series} has the expected value"), || metric(&lab.agent, series).is_some_and(&wanted));
}

#[track_caller]
pub fn until_web_has(lab: &Lab, values: &[(&str, u32)]) {
    for &(name, value) in values {
        let series = match name.split_once(':') {
            Some((name, phase)) => format!("{name}{{backend=\"web\",phase=\"{phase}\"}}"),
            None => format!("{name}{{backend=\"web\"}}"),
        };
        until_metric(lab, &series, |found| found == f64::from(value));
    }
}

fn metrics_follow_a_deploy(version: Version) {
    let (old, new) = (started::<3>("old"), not_yet_listening::<3>("new"));
    let lab = Plan::slots(version).serving(&old);
    until_web_has(&lab, &[("servers:serving", 3), ("proven", 3), ("floor", 2), ("drain_duration_seconds_count", 0)]);
    let reactions = metric(&lab.agent, "reaction_seconds_count{backend=\"web\"}").unwrap();

    lab.publish(replacing(&old, &new));
    until_web_has(&lab, &[("servers:serving", 0), ("servers:held", 3), ("servers:joining", 3), ("proven", 0)]);
    until_metric(&lab, "reaction_seconds_count{backend=\"web\"}", |count| count == reactions + 1.0);

    new.iter().for_each(App::listen);
    until_web_has(&lab, &[("servers:retired", 3), ("drain_duration_seconds_count", 3), ("free_slots", 2)]);
    until_metric(&lab, "drain_duration_seconds_sum{backend=\"web\"}", |seconds| seconds >= 0.6);

    lab.agent.write_config("[backend.other]");
    lab.agent.cli(&["reload"]).succeeded();
    until("the backend's series are gone", || !lab.agent.get("/metrics").body.contains("\"web\""));
}

fn metrics_show_faults(version: Version) {
    let apps = started::<3>("app");
    let mut lab = Plan::with_servers(version, &slots(2)).no_gap().serving(&apps[..2]);
    assert_eq!(["reloads_total", "socket_errors_total"].map(|name| metric(&lab.agent, name)), [Some(0.0); 2]);

    lab.publish(apps.iter().map(ready));
    until_web_has(&lab, &[("slot_shortage", 1), ("source_up", 1)]);
    replace_file(&lab.file.path(), "");
    until_web_has(&lab, &[("source_up", 0)]);
    until_metric(&lab, "source_age_seconds{backend=\"web\"}", |age| age >= 1.0);

    lab.haproxy.reload();
    until_metric(&lab, "reloads_total", |count| count == 1.0);
    lab.haproxy.stop();
    until_metric(&lab, "haproxy_up", |up| up == 0.0);
    until_metric(&lab, "socket_errors_total", |count| count >= 1.0);
}
