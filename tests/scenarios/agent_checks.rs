//! An app takes itself out by its reply to HAProxy's `agent-check`.

use std::io::Write;
use std::net::{SocketAddr, TcpListener};
use std::sync::{Arc, Mutex};
use std::thread;

use drainward_rig::*;

use crate::lab::*;

each_haproxy!(its_slot_is_freed_once_it_has_left);
newest_haproxy!(it_may_come_back_by_itself);

type Reply = Arc<Mutex<&'static str>>;

/// The app's side of an agent check.
fn answering(app: &App, port: u16) -> Reply {
    let listener = TcpListener::bind(SocketAddr::new(app.address().ip(), port)).unwrap();
    let reply: Reply = Arc::new(Mutex::new("up"));
    let its_reply = reply.clone();
    thread::spawn(move || {
        for mut connection in listener.incoming().flatten() {
            let _ = connection.write_all(format!("{}\n", its_reply.lock().unwrap()).as_bytes());
        }
    });
    reply
}

fn with_two_slots(version: Version, port: u16) -> Plan {
    Plan::with_servers(version, &slots(2)).server_options(&format!("agent-check agent-port {port} agent-inter 100ms"))
}

fn its_slot_is_freed_once_it_has_left(version: Version) {
    let (apps, port) = (started::<4>("app"), free_address().port());
    let replies = apps.each_ref().map(|app| answering(app, port));
    let lab = with_two_slots(version, port).serving(&apps[..1]);
    let load = lab.newcomers();

    for (old, word) in [(0, "drain"), (1, "maint"), (2, "0%")] {
        lab.publish(apps[old..=old + 1].iter().map(ready));
        lab.until(&apps[old..=old + 1], "serving");
        *replies[old].lock().unwrap() = word;
        lab.until([&apps[old]], "draining");
        lab.publish([terminating(&apps[old]), ready(&apps[old + 1])]);
        lab.agent.cli(&["wait", "--drained", apps[old].name()]).succeeded();
        apps[old].stop();
    }

    lab.assert_newcomers_reach(&apps[3..]);
    load.stop().assert_clean();
}

fn it_may_come_back_by_itself(version: Version) {
    let (apps, port) = (started::<2>("app"), free_address().port());
    let replies = apps.each_ref().map(|app| answering(app, port));
    let lab = with_two_slots(version, port).serving(&apps);

    *replies[0].lock().unwrap() = "drain";
    lab.settle(&apps[..1], "draining");
    lab.assert_newcomers_reach(&apps[1..]);
    lab.agent.times_out_saying(&["wait", "--drained", "app1", "--timeout", "200ms"], "agent check");

    *replies[0].lock().unwrap() = "ready";
    lab.until(&apps, "serving");
    lab.assert_newcomers_reach(&apps);
}
