//! `wait-quiet`: "may HAProxy itself stop?"

use std::path::Path;
use std::time::{Duration, Instant};

use drainward_rig::*;

each_haproxy!(it_returns_once_clients_have_stopped_arriving);
newest_haproxy!(
    only_new_connections_to_the_named_frontends_count,
    a_reload_starts_the_time_again,
    an_haproxy_that_cannot_be_asked_is_not_quiet,
    an_unknown_frontend_is_not_quiet,
    times_that_cannot_work_are_refused,
);

const QUIET_FOR: Duration = Duration::from_secs(2);

fn haproxy_before(app: &App, version: Version) -> Haproxy {
    let servers = declared([app]);
    Haproxy::setup(version).master_worker().backend("web", &servers).backend("api", &servers).start()
}

fn wait_quiet(socket: &Path, arguments: &str) -> Process {
    Process::spawn("wait-quiet", drainward().arg("wait-quiet").arg("--socket").arg(socket).args(arguments.split(' ')))
}

fn it_returns_once_clients_have_stopped_arriving(version: Version) {
    let app = App::start("app");
    let haproxy = haproxy_before(&app, version);
    let load = Load::newcomers(haproxy.front("api"));
    let mut wait = wait_quiet(&haproxy.socket(), "to-web to-api --for 2s");
    holds_for(QUIET_FOR + Duration::from_secs(1), "it waits while one frontend has clients", || wait.is_running());

    load.stop().assert_clean();
    let last_client = Instant::now();
    Client::new(haproxy.front("api")).get().served_by();

    wait.finish().succeeded().saying("no new connection to to-web, to-api for 2s");
    assert!(last_client.elapsed() >= QUIET_FOR);
}

fn only_new_connections_to_the_named_frontends_count(version: Version) {
    let app = App::start("app");
    let haproxy = haproxy_before(&app, version);
    let elsewhere = Load::newcomers(haproxy.front("api"));
    let mut regular = KeepAlive::connect(haproxy.front("web"));

    let mut wait = wait_quiet(&haproxy.master_socket().unwrap(), "to-web --for 1s");
    until("it returns", || regular.get().served_by() == "app" && !wait.is_running());

    wait.finish().succeeded();
    wait_quiet(&haproxy.socket(), "to-api --for 2s --timeout 2500ms").finish().exited(3).saying("not been quiet");
    elsewhere.stop().assert_clean();
}

fn a_reload_starts_the_time_again(version: Version) {
    let app = App::start("app");
    let mut haproxy = haproxy_before(&app, version);
    let mut wait = wait_quiet(&haproxy.socket(), "to-web --for 4s");
    until("it has had a first look", || wait.stderr().contains("not been quiet"));

    // Both workers count no connection, though the old one could have taken some after the last look.
    wait.freeze();
    let last_client = Instant::now();
    Client::new(haproxy.front("web")).get().served_by();
    haproxy.reload();
    holds_for(Duration::from_secs(1), "it is frozen", || wait.is_running());
    wait.signal(Signal::CONT);

    wait.finish().succeeded();
    assert!(last_client.elapsed() >= Duration::from_secs(5));
}

fn an_haproxy_that_cannot_be_asked_is_not_quiet(version: Version) {
    let mut haproxy = Haproxy::setup(version).backend("web", &slots(1)).stopped();
    wait_quiet(&haproxy.socket(), "to-web --for 100ms --timeout 1s").finish().exited(3).saying("does not exist");

    let mut wait = wait_quiet(&haproxy.socket(), "to-web --for 100ms");
    until("it has tried", || wait.stderr().contains("does not exist"));
    haproxy.start();
    wait.finish().succeeded();

    let tap = Tap::on(&haproxy.socket());
    for fault in [Fault::Hang, Fault::Nonsense] {
        tap.set(fault);
        wait_quiet(&tap.path(), "to-web --for 100ms --timeout 1s").finish().exited(3);
    }
}

fn an_unknown_frontend_is_not_quiet(version: Version) {
    let haproxy = haproxy_before(&App::start("app"), version);
    let mut wait = wait_quiet(&haproxy.socket(), "to-web web --for 100ms --timeout 1s");
    wait.finish().exited(3).saying("HAProxy has no frontend `web`; it has: to-api, to-web");
}

fn times_that_cannot_work_are_refused(version: Version) {
    let haproxy = haproxy_before(&App::start("app"), version);
    for times in ["--for 0s", "--for 1m", "--for 2s --timeout 1s"] {
        wait_quiet(&haproxy.socket(), &format!("to-web {times}")).finish().exited(2).saying("shorter than --timeout");
    }
}
