//! The same real containers behind HAProxy with drainward, Traefik with its Docker provider, and Caddy with reloads.

use std::io::{BufRead, BufReader, Write};
use std::net::SocketAddr;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use drainward_rig::{Client, Load, Outcome, Process};
use jiff::Timestamp;

use super::Effort;
use crate::containers::{GRACE, Kind, REPLICAS, Stack};
use crate::figures::{Samples, figure, print_table};
use crate::lab::{Engine, Lab, Replica};

const PROXIES: [(&str, Kind); 3] =
    [("HAProxy and drainward", Kind::Drainward), ("Traefik", Kind::Traefik), ("Caddy", Kind::Caddy)];
const USERS: usize = 30;
const BETWEEN_CLICKS: Duration = Duration::from_millis(150);
const WEBSOCKETS: usize = 12;
const NEWCOMERS_A_SECOND: u32 = 600;
/// For how long the app serves on after SIGTERM, while the end of its new clients is timed.
const LINGER: Duration = Duration::from_millis(500);

type Deploy = fn(&Stack);

pub fn run(effort: Effort) {
    if let Some((why, cure)) = Engine::obstacle() {
        return println!("skipped, since {why}: {cure}");
    }
    if !["traefik", "caddy"].iter().all(|name| Lab::program(name).is_file()) {
        return println!("skipped, since Traefik or Caddy is missing: run scripts/lab/install-docker --proxies");
    }
    let engine = Engine::start(&[]);
    let command = engine.rerun(effort.pick(&[][..], &["--quick"]));
    let mut measure = Process::spawn("the measure", &command);
    let mut shown = 0;
    while measure.is_running() {
        sleep(Duration::from_secs(1));
        let output = measure.stdout();
        print!("{}", &output[shown..]);
        shown = output.len();
    }
    print!("{}", &measure.finish().succeeded().stdout[shown..]);
}

pub fn run_inside(lab: Lab, effort: Effort) {
    deploys(lab, effort);
    stops(lab, effort);
}

fn deploys(lab: Lab, effort: Effort) {
    let lingering = format!("LINGER_MS: {}, FAULT: unhealthy-at-stop", GRACE.as_millis());
    let apps = [("the app ends at SIGTERM", "LINGER_MS: 0"), ("it fails its check, and serves on", &lingering)];
    let apps = &apps[..effort.pick(2, 1)];
    let methods: [(&str, Kind, Deploy); 4] = [
        ("drainward compose up", Kind::Drainward, Stack::deploy),
        ("Traefik: scale up, stop the old", Kind::Traefik, Stack::deploy),
        ("Caddy: scale up, reload, sleep, stop the old", Kind::Caddy, Stack::deploy),
        ("docker compose up, behind drainward", Kind::Drainward, Stack::deploy_by_plain_compose),
    ];
    let rows = methods.map(|(name, kind, deploy)| {
        let cell = |(_, variables): &(&str, &str)| {
            harm_of(&Stack::start(lab, kind, &format!("START_MS: 1500, {variables}")), deploy)
        };
        [name.to_owned()].into_iter().chain(apps.iter().map(cell)).collect()
    });
    let corner = "failed requests; lost sessions; cut WebSockets; time";
    print_table(&[corner].into_iter().chain(apps.iter().map(|(name, _)| *name)).collect::<Vec<_>>(), rows);
}

fn harm_of(stack: &Stack, deploy: Deploy) -> String {
    let users = Load::visitors(stack.front, USERS, BETWEEN_CLICKS, 8..=20);
    let (front, is_over) = (stack.front, AtomicBool::new(false));
    let (took, chats) = thread::scope(|scope| {
        let is_over = &is_over;
        let chats: [_; WEBSOCKETS] = std::array::from_fn(|place| scope.spawn(move || chat(place, front, is_over)));
        users.next(5 * USERS);
        let began = Instant::now();
        let deployed = scope.spawn(|| deploy(stack)).join();
        let took = began.elapsed();
        users.next(5 * USERS);
        is_over.store(true, Ordering::Relaxed);
        deployed.unwrap();
        (took, chats.map(|chat| chat.join().unwrap()))
    });
    let tally = users.stop();
    let new = tally.apps().into_iter().filter(|app| app.starts_with("v2")).count();
    assert!(new > 0 && stack.project.replicas().len() == REPLICAS, "the deploy did not take place: {tally:?}");
    let (cut, opened) = chats.iter().fold((0, 0), |sum, chat| (sum.0 + chat.cut, sum.1 + chat.opened));
    let (failures, total, lost) = (tally.failures(), tally.total(), tally.lost_sessions);
    let causes = tally.failed.keys().map(|cause| cause.replace(" from HAProxy", "")).collect::<Vec<_>>().join(", ");
    let causes = if causes.is_empty() { causes } else { format!(" ({causes})") };
    format!("{failures} of {total}{causes}; {lost}; {cut} of {opened}; {} s", took.as_secs())
}

#[derive(Default)]
struct Chats {
    opened: usize,
    cut: usize,
}

/// One WebSocket after another, each for as long as a session. Each `place` begins with another length.
fn chat(place: usize, front: SocketAddr, is_over: &AtomicBool) -> Chats {
    let mut chats = Chats::default();
    for pings in (8..=20).cycle().skip(place) {
        if is_over.load(Ordering::Relaxed) {
            break;
        }
        // The rig panics if it is refused, as it is during an outage. The failed requests show that.
        let Ok(mut socket) = std::panic::catch_unwind(|| Client::new(front).websocket()) else {
            sleep(BETWEEN_CLICKS);
            continue;
        };
        chats.opened += 1;
        let is_cut = (0..pings).any(|_| {
            sleep(BETWEEN_CLICKS);
            socket.ping().is_err()
        });
        chats.cut += usize::from(is_cut);
    }
    chats
}

fn stops(lab: Lab, effort: Effort) {
    let apps = [("passes its check", "FAULT: none"), ("fails its check", "FAULT: unhealthy-at-stop")];
    let mut rows = Vec::new();
    for (app, fault) in apps {
        for (proxy, kind) in PROXIES {
            let stack = Stack::start(lab, kind, &format!("LINGER_MS: {}, {fault}", LINGER.as_millis()));
            let (mut times, mut in_engine, mut failures) = (Samples::default(), Samples::default(), 0);
            for replica in stack.project.replicas().iter().cycle().take(effort.pick(9, 2)) {
                let stop = time_a_stop(&stack, replica);
                times.add_time(stop.until_last_client);
                in_engine.add_time(stop.until_event);
                failures += stop.failures;
            }
            let cells = [times.count().to_string(), figure(times.median()), figure(times.quantile(1.0))];
            let cells = cells.into_iter().chain([figure(in_engine.median()), failures.to_string()]);
            rows.push([app.to_owned(), proxy.to_owned()].into_iter().chain(cells).collect());
        }
    }
    println!("From the start of `docker stop` to its last new client, in ms. The app serves on for {LINGER:?}.\n");
    print_table(
        &["meanwhile the app", "proxy", "stops", "median", "longest", "Docker's own event", "failed requests"],
        rows,
    );
}

struct Stop {
    until_last_client: Duration,
    /// No proxy can know of the stop before this.
    until_event: Duration,
    failures: usize,
}

fn time_a_stop(stack: &Stack, replica: &Replica) -> Stop {
    let newcomers = Load::newcomers_like(&Client::new(stack.front), "/", NEWCOMERS_A_SECOND);
    assert!(newcomers.next(100).by(&replica.app) > 0, "the container had no clients before its stop");

    // This is the request of `docker stop`, without the time that the program takes to load.
    let mut engine = UnixStream::connect(stack.project.lab.file("docker.sock")).unwrap();
    let request = format!("POST /containers/{}/stop HTTP/1.1\r\nHost: docker\r\n\r\n", replica.id);
    let (began, by_the_clock) = (Instant::now(), Timestamp::now());
    engine.write_all(request.as_bytes()).unwrap();
    let answer = BufReader::new(engine).lines().next().unwrap().unwrap();
    assert!(answer.contains("204"), "{answer}");
    newcomers.next(30);

    let reached_it = Outcome::Answered(replica.app.clone());
    let samples = newcomers.samples().into_iter().filter(|sample| sample.outcome == reached_it);
    let last = samples.map(|sample| sample.started).max().unwrap();
    let failures = newcomers.stop().failures();
    let until_event = time_of_kill_event(stack.project.lab, replica, by_the_clock);
    stack.project.lab.docker(&["start", &replica.id]);
    stack.until_served_by(std::slice::from_ref(replica));
    Stop { until_last_client: last.saturating_duration_since(began), until_event, failures }
}

fn time_of_kill_event(lab: Lab, replica: &Replica, since: Timestamp) -> Duration {
    let span = [format!("--since={since}"), format!("--until={}", Timestamp::now())];
    let container = format!("--filter=container={}", replica.id);
    let times =
        lab.docker(&["events", &span[0], &span[1], &container, "--filter=event=kill", "--format={{.TimeNano}}"]);
    let at = Timestamp::from_nanosecond(times.lines().next().unwrap().parse().unwrap()).unwrap();
    at.duration_since(since).unsigned_abs()
}
