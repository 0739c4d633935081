//! Idle connections to a server must not outlive its place in HAProxy.

use drainward_rig::*;

use super::traffic::until_everywhere;
use crate::lab::started;

each_haproxy!(a_keep_alive_client_never_returns_to_a_retired_server);

fn a_keep_alive_client_never_returns_to_a_retired_server(version: Version) {
    // Before 3.0, `check` asks for this cure.
    let cure = if version.at_least(3, 0) { "" } else { "option http-server-close" };
    let apps = started::<3>("app");
    let file = EndpointsFile::listing([ready(&apps[0])]);
    let mut setup = Haproxy::setup(version.clone());
    let mut backends: Vec<String> = Vec::new();
    for (reuse, more) in [("never", cure), ("safe", ""), ("aggressive", ""), ("always", "")] {
        let mut ways = vec![("slots", slots(2))];
        if version.at_least(2, 6) {
            ways.push(("added", String::new()));
        }
        for (way, servers) in ways {
            let name = format!("{reuse}-{way}");
            setup = setup.backend(&name, &format!("http-reuse {reuse}\n{more}\n{servers}"));
            backends.push(name);
        }
    }
    let haproxy = setup.start();
    let keys = format!("session_idle = '100ms'\nremove_after = '100ms'\nserver_options = '{CHECK}'");
    let agent = Agent::setup(&haproxy).start(&format!("[backend.'*']\n{}{keys}", file.source()));
    until_everywhere(&agent, &backends, &apps[..1], "serving");
    let mut clients: Vec<KeepAlive> = backends.iter().map(|name| KeepAlive::connect(haproxy.front(name))).collect();
    let mut assert_all_reach = |app: &App| {
        for (client, backend) in clients.iter_mut().zip(&backends) {
            assert_eq!([client.get().served_by(), client.get().served_by()], [app.name(); 2], "in {backend}");
        }
    };
    assert_all_reach(&apps[0]);

    // The first app goes on running, and the third takes its place in HAProxy.
    for next in [1, 2] {
        file.publish([ready(&apps[next])]);
        until_everywhere(&agent, &backends, &apps[..next], "removed");
    }

    assert_all_reach(&apps[2]);
}
