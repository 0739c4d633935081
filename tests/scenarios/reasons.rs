//! Each order keeps who gave it and why, and `status BACKEND` shows one backend.

use std::process::Command;

use drainward_rig::*;

use crate::lab::*;
use crate::rollouts::{both_versions, with_strategy};

newest_haproxy!(
    every_order_keeps_its_reason_and_its_user,
    a_reason_is_one_line_of_text,
    an_agent_that_would_pass_over_a_deadline_is_found_out,
    the_status_can_be_of_one_backend_or_a_glob,
);

fn every_order_keeps_its_reason_and_its_user(version: Version) {
    let (old, new) = (started::<2>("old"), started::<2>("new"));
    let mut lab = with_strategy(Plan::slots(version).sticky(), "cutover", "").before_the_agent();
    crate::fleets::serve(std::slice::from_mut(&mut lab), &old);
    lab.publish(both_versions(&old, &new));
    lab.until(&new, "standby");
    let user = Process::spawn("id", Command::new("id").arg("-un")).finish().stdout.trim().to_owned();

    for order in ["drain old1", "undrain old1", "pause", "pause web", "resume", "promote web", "rollback web"] {
        let reason = format!("<b>\"{order}\"</b> für $(ticket) 7");
        lab.agent.cli(&order.split(' ').chain(["--reason", &reason]).collect::<Vec<_>>()).succeeded();
        lab.agent.until_logged(&["by command", &format!("by=\"{user}\""), &format!("reason={reason:?}")]);
        lab.agent.kill();
        lab.agent.start();
        until(order, || lab.agent.cli(&["status"]).stdout.contains(&format!("by {user}: {reason}")));
    }
    assert_eq!(lab.agent.status().backend("web")["last_order"]["by"], user);
    lab.agent.cli(&["reload", "--reason", "new timeouts"]).succeeded();
    lab.agent.until_logged(&["by command: reload", "new timeouts"]);
}

fn a_reason_is_one_line_of_text(version: Version) {
    let lab = Plan::slots(version).serving(&started::<2>("app"));
    let before = lab.settings();
    for bad in ["one\nWARN two", "\x1b[2Jgone", "\u{202e}desrever", "bell\x07"] {
        let refusal = lab.agent.cli(&["drain", "app1", "--reason", bad]).exited(2).saying("one line of plain text");
        assert!(refusal.stderr.trim_end().chars().all(|c| c.is_ascii_graphic() || c == ' '), "{:?}", refusal.stderr);
    }
    for bad in [" ", &"x".repeat(201)] {
        lab.agent.cli(&["pause", "--reason", bad]).exited(2).saying("from 1 to 200 characters");
    }
    let body = r#"{"command":"drain","targets":["app1"],"force":false,"reason":"a\nb"}"#;
    let head = format!("POST /v1/order HTTP/1.0\r\nContent-Type: application/json\r\nContent-Length: {}", body.len());
    let mut socket = std::os::unix::net::UnixStream::connect(lab.agent.state_dir().join("control.sock")).unwrap();
    std::io::Write::write_all(&mut socket, format!("{head}\r\n\r\n{body}").as_bytes()).unwrap();
    assert!(std::io::read_to_string(socket).unwrap().contains("one line of plain text"));
    lab.nothing_changes_from(&before);
}

fn an_agent_that_would_pass_over_a_deadline_is_found_out(version: Version) {
    let Some(released) = require_tool("drainward-released", "run scripts/lab/install-released") else { return };
    let apps = started::<2>("app");
    let mut lab = Plan::slots(version).before_the_agent();
    lab.agent.use_program(Some(&released));
    crate::fleets::serve(std::slice::from_mut(&mut lab), &apps);
    lab.agent.use_program(None);

    lab.agent.cli(&["drain", "app1", "--now"]).exited(1).saying("restart the agent");
    lab.agent.cli(&["undrain", "app1"]).succeeded();
    lab.agent.cli(&["status", "web"]).succeeded().saying("app1");
}

fn the_status_can_be_of_one_backend_or_a_glob(version: Version) {
    let servers = declared(&started::<1>("app"));
    let setup = ["shop-a", "shop-b", "web"].iter().fold(Haproxy::setup(version), |it, name| it.backend(name, &servers));
    let haproxy = setup.start();
    let agent = Agent::setup(&haproxy).start("[backend.'*']");
    agent.until_status("it has them all", |status| status.0["backends"].as_array().unwrap().len() == 3);
    let shown = |pattern| {
        let status = agent.cli(&["status", pattern, "--json"]).succeeded().json();
        status["backends"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| it["name"].as_str().unwrap().to_owned())
            .collect::<Vec<_>>()
    };

    assert_eq!(shown("web"), ["web"]);
    assert_eq!(shown("shop-*"), ["shop-a", "shop-b"]);
    assert!(!agent.cli(&["status", "web"]).succeeded().stdout.contains("shop"));
    agent.cli(&["status", "wbe"]).exited(1).saying("shop-a, shop-b, web");
    agent.cli(&["status", "web/app1"]).exited(2).saying("not a backend's name or a glob");
}
