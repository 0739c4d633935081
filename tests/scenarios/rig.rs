//! The rig itself, with no agent: it must see the harm that the other scenarios say is absent, and cause none.

use std::time::Duration;

use drainward_rig::*;

each_haproxy!(harm_is_counted, reloads_cost_nothing_by_themselves);

fn harm_is_counted(version: Version) {
    let apps = ["a", "b"].map(App::start);
    let haproxy = Haproxy::setup(version).backend("web", &format!("{STICKY}{}", declared(&apps))).start();
    let mut regular = Client::stuck_to(haproxy.front("web"), "a");
    let (download, mut websocket) = (regular.download(), regular.websocket());
    assert_eq!(websocket.ping().unwrap(), "a");
    let load = Load::regulars([regular], Duration::from_millis(5));
    assert_eq!(load.next(10).assert_clean().apps(), ["a"]);

    haproxy.ask("disable health web/a");
    apps[0].stop();
    assert!(matches!(download.outcome(), Outcome::Cut(_)));
    assert!(websocket.ping().is_err());
    assert_eq!(load.next(3).apps(), [""; 0]);

    haproxy.ask("set server web/a state maint");
    assert_eq!(load.next(3).apps(), ["b"]);
    let tally = load.stop();
    assert!(tally.failures() >= 3 && tally.lost_sessions == 1, "{tally:?}");
}

fn reloads_cost_nothing_by_themselves(version: Version) {
    let app = App::start("a");
    for setup in [Haproxy::setup(version.clone()), Haproxy::setup(version).master_worker()] {
        let mut haproxy = setup.backend("web", &declared([&app])).start();
        let download = Client::new(haproxy.front("web")).download();
        let load = Load::newcomers(haproxy.front("web"));
        for _ in 0..5 {
            let before = haproxy.pid();
            haproxy.reload();
            assert_ne!(haproxy.pid(), before);
            load.next(2);
        }
        until("only the download's worker and the newest are left", || haproxy.workers() == 2);
        app.end_downloads();
        assert_eq!(download.outcome().served_by(), "a");
        load.stop().assert_clean();
    }
}

#[test]
fn a_namespace_has_addresses_of_its_own() {
    if !in_own_network() {
        return;
    }
    add_address("10.244.0.0/16");
    let app = App::start_at("pod", "10.244.3.7:80".parse().unwrap());
    app.set_error_percent(20);
    let failures = (0..50).filter(|_| matches!(Client::new(app.address()).get(), Outcome::Failed(_))).count();
    assert_eq!(failures, 10);
}
