//! Clients of the listener that misbehave, or that are too many.

use std::io::Read;
use std::net::TcpStream;
use std::thread;
use std::time::{Duration, Instant};

use drainward_rig::*;

use crate::lab::*;
use crate::metrics::metric;
use crate::misuse::*;

newest_haproxy!(
    long_polls_leave_files_for_the_loop,
    long_polls_do_not_lock_out_the_local_wait,
    a_crowd_of_bad_clients_costs_a_deploy_nothing,
    a_client_that_hangs_up_behind_a_pipelined_request_frees_its_place,
    unread_answers_do_not_pile_up,
    a_flood_forces_few_looks,
    a_request_has_limits,
);

#[track_caller]
fn assert_short_requests_are_answered(lab: &Lab, serving: &App) {
    let up = format!("/v1/wait?up={}&timeout=0s&local=true", serving.name());
    for path in ["/healthz", "/readyz", "/metrics", "/v1/status", "/v1/peer"] {
        assert_eq!(lab.agent.get(path).status, 200, "{path}");
    }
    until("a peer's question gets its yes", || lab.agent.get(&up).status == 200);
}

fn long_polls_leave_files_for_the_loop(version: Version) {
    deploy_under_long_polls(version, 1024, 1020, 288);
}

fn long_polls_do_not_lock_out_the_local_wait(version: Version) {
    deploy_under_long_polls(version, 4096, 1100, 1024);
}

fn deploy_under_long_polls(version: Version, files: usize, polls: usize, places: usize) {
    let (old, new) = (started::<2>("old"), started::<2>("new"));
    let lab = Plan::slots(version).key("remove_after", "1h").before_the_agent();
    let _agent = serve_after(&format!("ulimit -n {files}"), &lab, &old);

    let poll = request("/v1/wait?drained=old2,new2");
    let mut polls: Vec<TcpStream> = (0..polls).map(|_| send(lab.agent.address(), &poll)).collect();
    until("those without a place are turned away", || {
        polls.retain(is_open);
        polls.len() == places
    });
    let refused = lab.agent.get("/v1/wait?drained=old1");
    assert!(refused.status == 503 && refused.body.contains(&format!("{places} long polls")), "{refused:?}");
    assert_short_requests_are_answered(&lab, &old[0]);

    // The polls also name new2, which goes on serving.
    deploy(&lab, &old, &new);
    assert!(polls.iter().all(is_open));
    assert_eq!(metric(&lab.agent, "socket_errors_total"), Some(0.0));

    lab.publish([ready(&new[0]), terminating(&new[1])]);
    assert!(polls.iter().all(|poll| status_code(poll) == Some(200)));
    lab.assert_newcomers_reach(&new[..1]);
}

fn a_crowd_of_bad_clients_costs_a_deploy_nothing(version: Version) {
    let (old, new) = (started::<2>("old"), started::<2>("new"));
    let lab = Plan::slots(version).before_the_agent();
    let _agent = serve_after("ulimit -n 512", &lab, &old);
    let many_targets = (0..256).map(|number| format!("127.250.0.{number}")).collect::<Vec<_>>().join(",");
    let kinds = [
        String::new(),
        "GET /healthz HTTP/1.1\r\nHost: ".into(),
        "POST /healthz HTTP/1.1\r\nContent-Length: 99999999999\r\n\r\n".into(),
        request("/metrics").repeat(100),
        request("/v1/status").repeat(100),
        request(&format!("/v1/wait?up={many_targets}")),
    ];

    let _crowd: Vec<TcpStream> = kinds.iter().cycle().take(900).map(|bytes| send(lab.agent.address(), bytes)).collect();

    deploy(&lab, &old, &new);
    assert_short_requests_are_answered(&lab, &new[0]);
    assert_eq!(metric(&lab.agent, "socket_errors_total"), Some(0.0));
}

fn a_client_that_hangs_up_behind_a_pipelined_request_frees_its_place(version: Version) {
    let apps = started::<1>("app");
    let lab = Plan::slots(version).before_the_agent();
    let _agent = serve_after("ulimit -n 256", &lab, &apps);
    let twice = request("/v1/wait?drained=app1").repeat(2);
    // A poll that has no place gets 408 too, if its time is over before its one look.
    let short_poll = || lab.agent.get("/v1/wait?drained=app1&timeout=4s").status;
    let mut polls: Vec<TcpStream> = (0..80).map(|_| send(lab.agent.address(), &twice)).collect();
    until("every place is taken", || {
        // The short poll may have had one of the places.
        polls.push(send(lab.agent.address(), &twice));
        short_poll() == 503
    });

    drop(polls);

    until("a place is free", || short_poll() == 408);
}

fn unread_answers_do_not_pile_up(version: Version) {
    let apps = started::<1>("app");
    let lab = Plan::with_servers(version, &slots(1)).key("servers", "slots").serving(&apps);
    lab.publish(wordy_endpoints(1, 1500).chain([ready(&apps[0])]));
    lab.agent.until_status("they are listed", |status| status.servers("web").len() == 1501);
    let size = lab.agent.get("/v1/status").body.len();

    // Each asks after the answer before it has begun, so no two share one.
    let ask = |_| {
        let stream = send(lab.agent.address(), "GET /v1/status HTTP/1.0\r\n\r\n");
        assert_eq!(status_code(&stream), Some(200));
        stream
    };
    let clients: Vec<TcpStream> = (0..(32 << 20) / size + 3).map(ask).collect();

    let is_whole = |mut stream: &TcpStream| {
        let mut answer = Vec::new();
        stream.read_to_end(&mut answer).is_ok() && answer.ends_with(b"}]}]}")
    };
    assert!(!is_whole(&clients[0]), "the oldest answer was kept");
    assert!(is_whole(clients.last().unwrap()));
}

fn a_flood_forces_few_looks(version: Version) {
    let backends = (0..50).map(|number| format!("backend web{number}\n{}\n", slots(100))).collect::<String>();
    let haproxy = Haproxy::setup(version).sections(&backends).start();
    let agent = Agent::setup(&haproxy).start("[backend.\"web*\"]");
    until("the agent is ready", || agent.get("/readyz").status == 200);
    let connections = || {
        let info = haproxy.ask("show info");
        info.lines().find_map(|line| line.strip_prefix("CumConns: ")?.parse::<u32>().ok()).unwrap()
    };

    // These are the rates for 5,000 servers. The loop makes up to four looks a second of its own.
    for (path, rate) in [("/v1/status", 1.0), ("/v1/wait?drained=127.250.0.1&timeout=0s", 5.0)] {
        let began = Instant::now();
        let before = connections();
        thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    while began.elapsed() < Duration::from_secs(3) {
                        assert!([200, 408].contains(&agent.get(path).status));
                    }
                });
            }
        });

        let looks = connections() - before;
        let seconds = began.elapsed().as_secs_f64();
        assert!(f64::from(looks) <= (rate + 4.0) * seconds + 6.0, "{path} forced {looks} looks in {seconds} s");
    }
}

fn a_request_has_limits(version: Version) {
    let apps = started::<1>("app");
    let lab = Plan::slots(version).serving(&apps);
    let with_targets = |count| lab.agent.get(&format!("/v1/wait?up={}", vec!["app1"; count].join(",")));
    let with_header = |size| {
        let head = format!("GET /healthz HTTP/1.1\r\nPadding: {}\r\n\r\n", "x".repeat(size));
        status_code(&send(lab.agent.address(), &head))
    };

    assert_eq!(with_targets(256).status, 200);
    assert!(with_targets(257).body.contains("at most 256 targets"));
    assert_eq!(with_header(63 << 10), Some(200));
    assert!(matches!(with_header(1 << 20), Some(431) | None));
}
