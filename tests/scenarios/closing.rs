//! `--close-over` closes a server's connections one by one, and no others.

use std::thread;
use std::time::{Duration, Instant};

use drainward_rig::*;

use crate::deadlines::reloadable;
use crate::lab::*;

each_haproxy!(websockets_are_closed_gradually_and_reconnect, no_connection_is_hit_in_place_of_another);
newest_haproxy!(undrain_and_pause_stop_it, without_a_deadline_it_waits_for_the_end_of_the_drain);

/// When each of `count` WebSockets was closed, the earliest first. Half of them are in an old worker.
pub fn closing_times(version: Version, count: usize, window: &str) -> Vec<Duration> {
    let [old, new] = ["old", "new"].map(App::start);
    let mut lab = reloadable(version).haproxy(|setup| setup.maxconn(2 * count + 100)).serving([&old]);
    let open =
        |front| (0..count / 2).map(|_| Client::new(front)).map(|mut client| (client.websocket(), client)).collect();
    let mut clients: Vec<(Conversation, Client)> = open(lab.front());
    lab.haproxy.reload();
    clients.append(&mut open(lab.front()));
    lab.publish([terminating(&old), ready(&new)]);
    lab.settle([&old], "draining");

    let reconnect = |(mut socket, mut client): (Conversation, Client)| {
        thread::spawn(move || {
            socket.until_closed();
            let closed = Instant::now();
            assert_eq!(client.websocket().ping().unwrap(), "new");
            closed
        })
    };
    let waiting: Vec<_> = clients.into_iter().map(reconnect).collect();
    let began = Instant::now();
    lab.agent.cli(&["drain", "old", "--now", "--close-over", window, "--wait"]).succeeded();
    let mut times: Vec<Duration> = waiting.into_iter().map(|client| client.join().unwrap() - began).collect();
    times.sort_unstable();
    times
}

fn websockets_are_closed_gradually_and_reconnect(version: Version) {
    let times = closing_times(version, 40, "8s");
    // A slow machine can only make them later.
    assert!(times[20] >= Duration::from_secs(3) && times[35] >= Duration::from_secs(6), "{times:?}");
    assert!(times[39] - times[0] >= Duration::from_secs(1), "they were closed at once: {times:?}");
}

/// HAProxy gives the id of a stream that has ended to the next one.
fn no_connection_is_hit_in_place_of_another(version: Version) {
    let apps @ [old, other] = &["old", "other"].map(App::start);
    let lab = Plan::slots(version).sticky().serving(apps);
    let (mut of_old, mut of_other) = (lab.regular_of(old), lab.regular_of(other));
    let (leavers, _stays): (Vec<_>, _) = ((0..100).map(|_| of_old.websocket()).collect(), of_old.websocket());
    lab.agent.cli(&["drain", "old", "--now", "--close-over", "5s"]).succeeded();
    until("the closing has begun", || lab.row(old).number("scur") <= 100);

    drop(leavers);
    until("they are gone", || lab.row(old).number("scur") <= 1);
    let mut successors: Vec<_> = (0..100).map(|_| of_other.websocket()).collect();

    lab.agent.cli(&["wait", "--drained", "old"]).succeeded();
    assert!(successors.iter_mut().all(|socket| socket.ping().is_ok_and(|app| app == "other")));
}

fn undrain_and_pause_stop_it(version: Version) {
    for order in [&["undrain", "old"][..], &["pause"]] {
        let apps @ [old, _] = &["old", "other"].map(App::start);
        let lab = Plan::slots(version.clone()).sticky().serving(apps);
        let mut client = lab.regular_of(old);
        let mut sockets: Vec<_> = (0..200).map(|_| client.websocket()).collect();
        lab.agent.cli(&["drain", "old", "--now", "--close-over", "20s"]).succeeded();
        until("the closing has begun", || lab.row(old).number("scur") < 200);

        lab.agent.cli(order).succeeded();

        // One may have been under way.
        let left = lab.row(old).number("scur").saturating_sub(1);
        holds_for(Duration::from_millis(1500), "no more are closed", || lab.row(old).number("scur") >= left);
        assert!(sockets.iter_mut().any(|socket| socket.ping().is_ok()));
    }
}

fn without_a_deadline_it_waits_for_the_end_of_the_drain(version: Version) {
    let apps @ [old, _] = &["old", "other"].map(App::start);
    let lab = Plan::slots(version).sticky().key("drain_timeout", "2s").serving(apps);
    let mut socket = lab.regular_of(old).websocket();

    let began = Instant::now();
    lab.agent.cli(&["drain", "old", "--close-over", "1s"]).succeeded().saying("--now begins at once");

    socket.until_closed();
    assert!(began.elapsed() >= Duration::from_secs(2));
}
