//! Servers with a queue or a ramp.

use std::thread::{self, JoinHandle};

use drainward_rig::*;

use crate::lab::*;

each_way!(a_queue_moves_on_to_the_new_servers);
each_haproxy!(since 2.6:
    a_queue_moves_on_to_a_server_without_maxconn,
    a_queue_moves_on_to_an_undrained_server_and_its_tracker,
    a_queue_that_a_crash_left_stuck_moves_on,
);
each_haproxy!(
    warm_servers_stay_warm_through_a_reload,
    a_ramp_goes_on_through_a_reload,
    sticky_requests_in_a_servers_queue_stay_with_it,
    a_full_backend_gives_a_draining_server_one_client_at_most_and_a_retired_one_none,
);

/// Longer than the rig's patience, so that a stuck queue fails the test before HAProxy gives up on it.
const QUEUE: &str = "timeout queue 2m\n";

fn queued(haproxy: &Haproxy, backend: &str, server: &str) -> usize {
    let rows = haproxy.ask(&format!("show stat {backend} 6 -1"));
    let row = rows.lines().find(|row| row.starts_with(&format!("{backend},{server},"))).unwrap();
    row.split(',').nth(2).unwrap().parse().unwrap()
}

fn ask_in_the_background(clients: impl IntoIterator<Item = Client>) -> Vec<JoinHandle<Outcome>> {
    clients.into_iter().map(|mut client| thread::spawn(move || client.get())).collect()
}

/// Clients that wait in a backend's queue, behind servers that are full.
fn queue_up(haproxy: &Haproxy, backend: &str, count: usize) -> Vec<JoinHandle<Outcome>> {
    let waiting = ask_in_the_background((0..count).map(|_| Client::new(haproxy.front(backend))));
    until("the clients wait in the queue", || queued(haproxy, backend, "BACKEND") == count);
    waiting
}

#[track_caller]
fn answers(waiting: Vec<JoinHandle<Outcome>>) -> Vec<String> {
    until("the queue is served", || waiting.iter().all(JoinHandle::is_finished));
    waiting.into_iter().map(|request| request.join().unwrap().served_by().to_owned()).collect()
}

fn a_queue_moves_on_to_the_new_servers(plan: Plan) {
    let (old, new) = (started::<2>("old"), started::<2>("new"));
    let lab = plan.lines(QUEUE).server_options("maxconn 1").serving(&old);
    let downloads = [(); 2].map(|()| Client::new(lab.front()).download());
    let waiting = queue_up(&lab.haproxy, "web", 20);

    lab.publish(replacing(&old, &new));

    lab.until(&new, "serving");
    lab.until(&old, "draining");
    if !lab.haproxy.version().at_least(2, 3) {
        // There it takes a new request, which goes past the queue. The agent's command would deadlock 2.2.9.
        Client::new(lab.front()).get().served_by();
    }
    assert!(answers(waiting).iter().all(|app| app.starts_with("new")));
    lab.assert_newcomers_reach(&new);
    assert!(downloads.iter().all(Download::is_running));
    assert!(new.iter().all(|app| lab.row(app).number("slim") == 1));
}

fn a_queue_moves_on_to_a_server_without_maxconn(version: Version) {
    let [old, new] = ["old", "new"].map(App::start);
    let servers = format!("{QUEUE}server old {} {CHECK} maxconn 1\n{}", old.address(), slots(2));
    let lab = Plan::with_servers(version, &servers).serving([&old]);
    let download = Client::new(lab.front()).download();
    let waiting = queue_up(&lab.haproxy, "web", 20);

    lab.publish([terminating(&old), ready(&new)]);

    assert_eq!(answers(waiting), ["new"; 20]);
    until("it has no limit again", || lab.row(&new).number("slim") == 0);
    assert!(download.is_running());
}

fn a_queue_moves_on_to_an_undrained_server_and_its_tracker(version: Version) {
    let [busy, back] = ["busy", "back"].map(App::start);
    let line = |app: &App, check: &str| format!("server {} {} {check} maxconn 1\n", app.name(), app.address());
    let trackers = format!("{QUEUE}{}{}", line(&busy, "track web/busy"), line(&back, "track web/back"));
    let lab = Plan::with_servers(version, &format!("{QUEUE}{}{}", line(&busy, CHECK), line(&back, CHECK)))
        .key("session_idle", "1h")
        .haproxy(|setup| setup.backend("api", &trackers))
        .without_a_source([&busy, &back]);
    lab.agent.cli(&["drain", "web/back"]).succeeded();
    let downloads = ["web", "api"].map(|backend| Client::new(lab.haproxy.front(backend)).download());
    let waiting = ["web", "api"].map(|backend| queue_up(&lab.haproxy, backend, 5));

    lab.agent.cli(&["undrain", "web/back"]).succeeded();

    assert_eq!(waiting.map(answers), [["back"; 5]; 2]);
    assert!(downloads.iter().all(Download::is_running));
}

fn a_queue_that_a_crash_left_stuck_moves_on(version: Version) {
    let [busy, back] = ["busy", "back"].map(App::start);
    let servers = format!("{QUEUE}default-server maxconn 1\n{}", declared([&busy, &back]));
    let mut lab = Plan::with_servers(version, &servers).without_a_source([&busy, &back]);
    lab.agent.kill();
    lab.haproxy.ask("set server web/back state drain");
    let download = Client::new(lab.front()).download();
    let waiting = queue_up(&lab.haproxy, "web", 5);
    lab.haproxy.ask("set server web/back state ready");

    lab.agent.start();

    assert_eq!(answers(waiting), ["back"; 5]);
    assert!(download.is_running());
}

fn warm_servers_stay_warm_through_a_reload(version: Version) {
    let app = App::start("app");
    let servers = format!("timeout queue 1s\ndefault-server slowstart 1s maxconn 20\n{}", slots(2));
    let mut lab = Plan::with_servers(version, &servers).no_gap().serving([&app]);
    let state_file = lab.haproxy.state_file().unwrap();
    until("its ramp is over, and the state file knows", || {
        let line = std::fs::read_to_string(&state_file).unwrap().lines().last().unwrap().to_owned();
        lab.row(&app).get("throttle").is_empty() && line.split(' ').nth(9).is_some_and(|age| age.len() > 2)
    });

    // A ramp that began again would not end within this test.
    lab.haproxy.set_backend("web", &servers.replace("slowstart 1s", "slowstart 10m"));
    lab.haproxy.reload();

    let downloads = [(); 12].map(|()| Client::new(lab.front()).download());
    assert!(downloads.iter().all(Download::is_running));
    assert_eq!(lab.row(&app).get("throttle"), "");
}

fn a_ramp_goes_on_through_a_reload(version: Version) {
    let app = App::start("app");
    let mut lab = Plan::slots(version).server_options("slowstart 100s").no_gap().serving([&app]);
    until("the ramp has got somewhere", || lab.row(&app).number("lastchg") >= 4);
    lab.agent.cli(&["wait", "--up", "app"]).succeeded();

    lab.haproxy.reload();

    let row = lab.row(&app);
    assert!(row.number("lastchg") >= 3 && (1..100).contains(&row.number("throttle")), "{row:?}");
    assert_eq!(Client::new(lab.front()).get().served_by(), "app");
}

fn sticky_requests_in_a_servers_queue_stay_with_it(version: Version) {
    let [old, new] = ["old", "new"].map(App::start);
    let plan = Plan::slots(version).sticky().lines(QUEUE).lines("retries 3\noption redispatch");
    let lab = plan.server_options("maxconn 1").key("session_idle", "1500ms").serving([&old]);
    let mut regulars: Vec<Client> = (0..9).map(|_| lab.regular_of(&old)).collect();
    let download = regulars.pop().unwrap().download();
    let waiting = ask_in_the_background(regulars);
    until("they wait for their server", || queued(&lab.haproxy, "web", lab.row(&old).name()) == 8);

    lab.publish([terminating(&old), ready(&new)]);
    lab.settle([&old], "draining");
    lab.assert_newcomers_reach([&new]);
    old.end_downloads();

    assert_eq!(download.outcome().served_by(), "old");
    assert_eq!(answers(waiting), ["old"; 8]);
    lab.until([&old], "retired");
}

/// From 3.2, HAProxy remembers a server that it once saw idle, and gives it the first request that has to be queued.
fn a_full_backend_gives_a_draining_server_one_client_at_most_and_a_retired_one_none(version: Version) {
    for (session_idle, phase, strays) in [("1h", "draining", usize::from(version.at_least(3, 2))), ("0s", "retired", 0)]
    {
        let [old, new] = ["old", "new"].map(App::start);
        let plan = Plan::slots(version.clone()).lines(QUEUE).server_options("maxconn 1");
        let lab = plan.key("session_idle", session_idle).serving([&old]);
        lab.publish([terminating(&old), ready(&new)]);
        lab.settle([&old], phase);
        let socket = Client::new(lab.front()).websocket();

        let waiting = ask_in_the_background((0..5).map(|_| Client::new(lab.front())));
        until("the others wait in the queue", || queued(&lab.haproxy, "web", "BACKEND") == 5 - strays);
        drop(socket);

        assert_eq!(answers(waiting).iter().filter(|app| *app == "old").count(), strays, "{phase}");
    }
}
