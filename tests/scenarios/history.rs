//! `history`, and its files.

use std::fs;
use std::process::Command;

use drainward_rig::*;
use serde_json::Value;

use crate::lab::*;
use crate::receipts::final_receipt;
use crate::rollouts::rolling_out;

newest_haproxy!(
    it_tells_what_happened_who_did_it_and_why,
    torn_files_cost_no_deploy,
    a_full_disk_costs_no_deploy,
    format_1_opens_whole,
);

const FILES: [&str; 3] = ["history.jsonl", "receipts.jsonl", "deploys.jsonl"];

fn it_tells_what_happened_who_did_it_and_why(version: Version) {
    let (old, new) = (started::<2>("old"), started::<1>("new"));
    let mut lab = rolling_out(Plan::slots(version).no_gap(), "canary", "steps = [10], step_time = \"1h\"", &old, &new);
    lab.until(&new, "serving");
    lab.agent.cli(&["rollback", "web", "--reason", "wrong \"prices\""]).succeeded();
    lab.until(&new, "retired");
    lab.agent.cli(&["reload", "--reason", "new floor"]).succeeded();
    lab.haproxy.reload();
    lab.agent.until_logged(&["HAProxy has been reloaded"]);
    replace_file(&lab.file.path(), "[{");
    until("the fault is told", || lab.agent.cli(&["history"]).stdout.contains("the source fails"));
    lab.agent.terminate();
    lab.agent.start();

    let user = Process::spawn("id", Command::new("id").arg("-un")).finish().stdout;
    let shown = lab.agent.cli(&["history", "web", "--since", "1h"]).succeeded().stdout;
    let story = [
        "has started".into(),
        format!("new1 ({}) is joining: ready", new[0].address()),
        "v2 takes 10% of new clients".into(),
        format!("v2 is rolled back, and v1 is live, by {}: wrong \"prices\"", user.trim()),
        "is retired: its version was rolled back".into(),
        "the deploy is rolled back, with 0 errors".into(),
        format!("the config is reloaded, by {}: new floor", user.trim()),
        "HAProxy has been reloaded".into(),
        "the source fails: ".into(),
        "has stopped".into(),
    ];
    story
        .iter()
        .fold(shown.as_str(), |rest, part| rest.split_once(part).unwrap_or_else(|| panic!("{part}: {shown}")).1);

    let events = |arguments: &[&str]| {
        let history = lab.agent.cli(&[&["history", "--json"], arguments].concat()).succeeded().json();
        history["events"].as_array().unwrap().clone()
    };
    let stop = events(&[]).into_iter().find(|event| event["what"] == "drainward has stopped").unwrap();
    assert_eq!(events(&["--since", stop["at"].as_str().unwrap()])[0], stop);
    assert!(events(&["other"]).iter().all(|event| event["backend"].is_null()));
}

fn torn_files_cost_no_deploy(version: Version) {
    let (old, new) = (started::<1>("old"), started::<1>("new"));
    let mut lab = Plan::slots(version).serving(&old);
    final_receipt(&lab);
    lab.agent.terminate();
    for path in FILES.map(|name| lab.agent.state_dir().join(name)) {
        let whole = fs::read(&path).unwrap();
        fs::write(&path, &whole[..whole.len() - 9]).unwrap();
    }
    lab.agent.start();
    let load = lab.newcomers();

    lab.publish(replacing(&old, &new));
    lab.until(&old, "retired");

    assert_eq!(final_receipt(&lab)["complete"], true);
    load.stop().assert_clean();
    let shown = lab.agent.cli(&["history"]).succeeded();
    assert_eq!(shown.stdout.matches("has started").count(), 2, "{shown}");
}

fn a_full_disk_costs_no_deploy(version: Version) {
    if !in_own_network() {
        return;
    }
    let (old, new) = (started::<1>("old"), started::<1>("new"));
    let mut lab = Plan::slots(version).before_the_agent();
    let dir = lab.agent.state_dir();
    fs::create_dir_all(&dir).unwrap();
    let mount = ["-t", "tmpfs", "-o", "size=8m", "small"];
    Process::spawn("mount", Command::new("mount").args(mount).arg(&dir)).finish().succeeded();
    fs::write(dir.join("ballast"), vec![1; (8 << 20) - (32 << 10)]).unwrap();
    lab.publish(old.iter().map(ready));
    lab.agent.start();
    lab.until(&old, "serving");
    let load = lab.newcomers();

    lab.publish(replacing(&old, &new));
    lab.until(&old, "retired");

    assert_eq!(final_receipt(&lab)["errors"], 0);
    load.stop().assert_clean();
    assert_eq!(lab.agent.status().0["warnings"][0], Value::Null, "the history has taken the state's room");
    lab.agent.cli(&["history"]).succeeded().saying("is retired").saying("kept in memory only");
    fs::remove_file(dir.join("ballast")).unwrap();
    until("it is written", || fs::read_to_string(dir.join(FILES[0])).is_ok_and(|text| text.contains("is retired")));
    lab.agent.kill();
    Process::spawn("umount", Command::new("umount").arg(&dir)).finish().succeeded();
}

/// The samples are never edited. A change that makes this fail needs a new format, and a reader for the old one.
fn format_1_opens_whole(version: Version) {
    let samples = [
        include_str!("../formats/history-1.jsonl"),
        include_str!("../formats/receipts-1.jsonl"),
        include_str!("../formats/deploys-1.jsonl"),
    ];
    let mut lab = Plan::slots(version).before_the_agent();
    fs::create_dir_all(lab.agent.state_dir()).unwrap();
    FILES.iter().zip(samples).for_each(|(name, text)| fs::write(lab.agent.state_dir().join(name), text).unwrap());
    lab.agent.start();
    let [history, receipts, deploys] = samples
        .map(|text| text.lines().skip(1).map(|line| serde_json::from_str(line).unwrap()).collect::<Vec<Value>>());

    assert!(lab.agent.get("/v1/history").json()["events"].as_array().unwrap().starts_with(&history));
    let found = lab.agent.get("/v1/report?last=50").json();
    for saved in receipts.iter().chain(deploys.iter().map(|deploy| &deploy["receipt"])) {
        let read = found.as_array().unwrap().iter().find(|it| it["started"] == saved["started"]).unwrap();
        // A deploy that was under way goes on in the new process.
        let growing: &[&str] = if saved["ended"].is_null() { &["seconds", "timeline"] } else { &[] };
        for (name, value) in saved.as_object().unwrap().iter().filter(|(name, _)| *name != "as_of") {
            let is_reloaded =
                ["reloads", "complete", "incomplete_because"].contains(&name.as_str()) && !growing.is_empty();
            assert!(read[name] == *value || is_reloaded || growing.contains(&name.as_str()), "{name}: {read}");
        }
    }
}
