use drainward_rig::*;

use crate::lab::{ControlPlane, Namespace, Role, haproxy};

#[test]
fn traffic_outlasts_the_api_server_and_the_agent_catches_up() {
    if !ControlPlane::is_installed() || !in_own_network() {
        return;
    }
    let dir = tempfile::tempdir().unwrap();
    let plane = ControlPlane::start(dir.path());
    let shop = Namespace::create(dir.path(), 1);
    shop.grant(Role::Slices);
    shop.service("web", "web");
    let old = ["old-1", "old-2"].map(|name| shop.ready_pod(name, "web"));
    let haproxy = haproxy(&["web"]);
    let mut agent = shop.agent(&haproxy).start("[backend.web]\nsource.kubernetes.port = 'http'");
    agent.until_phase("web", &old, "serving");
    let mut regular = Client::stuck_to(haproxy.front("web"), "old-1");
    let load = Load::newcomers(haproxy.front("web"));
    let until_source_is = |agent: &Agent, ok: bool| {
        agent.until_status("the source's health changes", |status| status.backend("web")["source"]["ok"] == ok);
    };

    drop(plane);
    until_source_is(&agent, false);
    assert_eq!(load.next(20).apps(), ["old-1", "old-2"]);
    assert_eq!(agent.get("/readyz").status, 200);

    // The agent sleeps through the deploy, so only a new list can tell it.
    agent.signal(Signal::STOP);
    let plane = ControlPlane::start(dir.path());
    let new = shop.ready_pod("new", "web");
    old[0].delete();
    agent.signal(Signal::CONT);
    agent.until_phase("web", [&new], "serving");
    agent.until_phase("web", [&old[0]], "draining");
    until_source_is(&agent, true);

    old[1].delete();
    agent.until_phase("web", &old, "draining");

    drop(plane);
    agent.kill();
    agent.start();
    agent.until_logged(&["cannot be reached"]);
    agent.until_phase("web", &old, "draining");
    assert_eq!(load.next(20).apps(), ["new"]);
    assert_eq!(regular.get().served_by(), "old-1");
    load.stop().assert_clean();
}
