//! Several HAProxies, each with its own agent, that give one answer.

use std::fs;
use std::net::SocketAddr;
use std::process::Command;
use std::time::Duration;

use drainward_rig::*;

use crate::lab::*;
use crate::rollouts::{both_versions, of_version, until_rollout, with_strategy};

each_haproxy!(a_yes_waits_for_the_last_connection_on_the_last_replica, the_fresh_balancer);
newest_haproxy!(
    an_unreachable_agent_is_never_a_yes,
    peer_timeout_is_the_way_out,
    up_is_yes_only_when_every_replica_has_the_server,
    a_hundred_rare_clickers_on_random_replicas_lose_no_session,
    the_quiet_balancer,
    a_rollback_on_one_replica_is_followed_by_the_others,
    a_promotion_reaches_every_replica_and_a_fresh_one,
    a_dns_name_follows_the_replicas,
);

/// Every agent has the same list of peers, itself included. None has been started.
pub fn replicas<const N: usize>(plan: impl Fn() -> Plan, agent_keys: &str) -> [Lab; N] {
    let addresses = [(); N].map(|()| free_address());
    let keys = format!("peers = {:?}\n{agent_keys}", addresses.map(|address| address.to_string()));
    addresses.map(|address| replica(plan(), address, &keys))
}

pub fn replica(plan: Plan, address: SocketAddr, agent_keys: &str) -> Lab {
    let mut lab = plan.before_the_agent();
    lab.agent = Agent::setup(&lab.haproxy).listen_on(address).agent_key(agent_keys).stopped(&lab.table);
    lab
}

pub fn publish(labs: &[Lab], endpoints: &[Endpoint]) {
    labs.iter().for_each(|lab| lab.publish(endpoints.to_vec()));
}

#[track_caller]
pub fn until_all(labs: &[Lab], apps: &[App], phase: &str) {
    for lab in labs {
        lab.until(apps, phase);
    }
}

/// Starts the agents with these apps listed as v1.
pub fn serve(labs: &mut [Lab], apps: &[App]) {
    publish(labs, &of_version(apps, "v1", ready));
    labs.iter_mut().for_each(|lab| lab.agent.start());
    until_all(labs, apps, "serving");
}

fn a_yes_waits_for_the_last_connection_on_the_last_replica(version: Version) {
    let (old, new) = (started::<1>("old"), started::<1>("new"));
    let mut labs = replicas::<3>(|| Plan::slots(version.clone()), "");
    serve(&mut labs, &old);
    let sockets = labs.each_ref().map(|lab| Client::new(lab.front()).websocket());
    let loads = labs.each_ref().map(|lab| Load::newcomers_like(&Client::new(lab.front()), "/", 40));
    let mut wait = labs[0].agent.spawn_cli(&["wait", "--drained", "old1"]);

    publish(&labs, &replacing(&old, &new));
    until_all(&labs, &old, "draining");
    for mut socket in sockets {
        holds_for(A_WHILE * 2, "`wait` waits", || wait.is_running());
        assert_eq!(socket.ping().unwrap(), "old1");
    }

    wait.finish().succeeded();
    old[0].stop();
    assert!(labs.iter().all(|lab| lab.row(&old[0]).in_maint()));
    for load in loads {
        load.next(4);
        load.stop().assert_clean();
    }
}

fn an_unreachable_agent_is_never_a_yes(version: Version) {
    let (old, new) = (started::<1>("old"), started::<1>("new"));
    let mut labs = replicas::<3>(|| Plan::slots(version.clone()), "");
    serve(&mut labs, &old);
    let third = labs[2].agent.address().to_string();
    let assert_no_yes =
        |lab: &Lab| lab.agent.times_out_saying(&["wait", "--drained", "old1", "--timeout", "3s"], &third);

    labs[2].agent.kill();
    publish(&labs, &replacing(&old, &new));
    labs[0].until(&old, "draining");
    assert_no_yes(&labs[0]);
    labs[2].agent.start();
    labs[0].agent.cli(&["wait", "--drained", "old1"]).succeeded();

    labs[2].agent.kill();
    assert_no_yes(&labs[0]);
}

fn peer_timeout_is_the_way_out(version: Version) {
    let (old, new) = (started::<1>("old"), started::<1>("new"));
    let mut labs = replicas::<2>(|| Plan::slots(version.clone()), "peer_timeout = \"3s\"");
    serve(&mut labs, &old);
    let peer = |status: &Status| status.0["peers"].as_array().unwrap().iter().all(|peer| peer["ok"] == true);
    labs[0].agent.until_status("the peer answers", peer);

    let silent_since = std::time::Instant::now();
    labs[1].agent.kill();
    publish(&labs, &replacing(&old, &new));

    labs[0].agent.cli(&["wait", "--drained", "old1"]).succeeded().saying(&labs[1].agent.address().to_string());
    assert!(silent_since.elapsed() >= Duration::from_secs(3));
}

fn up_is_yes_only_when_every_replica_has_the_server(version: Version) {
    let apps = started::<2>("app");
    let mut labs = replicas::<2>(|| Plan::slots(version.clone()), "");
    serve(&mut labs, &apps[..1]);
    let mut wait = labs[0].agent.spawn_cli(&["wait", "--up", &apps[1].address().to_string()]);

    labs[0].publish(apps.iter().map(ready));
    labs[0].settle(&apps, "serving");
    assert!(wait.is_running());

    labs[1].publish(apps.iter().map(ready));
    wait.finish().succeeded();
    assert!(labs[1].row(&apps[1]).takes_new_clients());
}

/// They are spread so thin that a replica often sees none of a server's users for longer than `session_idle`.
fn a_hundred_rare_clickers_on_random_replicas_lose_no_session(version: Version) {
    let (old, new) = (started::<20>("old"), started::<1>("new"));
    let slow_slots = slots(21).replace("inter 200ms", "inter 2s");
    let plan = || {
        Plan::with_servers(version.clone(), &slow_slots)
            .sticky()
            .key("session_idle", "2500ms")
            .toml_key("min_capacity", "1")
    };
    let mut labs = replicas::<3>(plan, "");
    serve(&mut labs, &old);
    let clients = old.iter().cycle().take(100).map(|app| labs[0].regular_of(app));
    let load = Load::roaming(clients, Duration::from_secs(2), &labs.each_ref().map(Lab::front));

    publish(&labs, &replacing(&old, &new));
    until_all(&labs, &old, "draining");
    load.next(400);

    assert_eq!(load.stop().assert_clean().apps().len(), old.len());
    until_all(&labs, &old, "retired");
}

fn the_quiet_balancer(version: Version) {
    let (old, new) = (started::<1>("old"), started::<1>("new"));
    let mut labs = replicas::<2>(|| Plan::slots(version.clone()).sticky().key("session_idle", "2s"), "");
    serve(&mut labs, &old);
    let mut regular = labs[0].regular_of(&old[0]);
    let on_the_busy_one = Load::regulars([regular.clone()], PAUSE);

    publish(&labs, &replacing(&old, &new));
    until_all(&labs, &old, "draining");
    holds_for(Duration::from_secs(4), "the quiet one keeps it", || labs[1].row(&old[0]).status() == "DRAIN");

    assert_eq!(regular.via(labs[1].front()).get().served_by(), "old1");
    on_the_busy_one.stop().assert_clean();
    until_all(&labs, &old, "retired");
}

/// One old server is still listed as terminating; of the other, only the peer knows.
fn the_fresh_balancer(version: Version) {
    let (old, new) = (started::<2>("old"), started::<1>("new"));
    let mut labs = replicas::<2>(|| Plan::slots(version.clone()).sticky(), "");
    serve(&mut labs[..1], &old);
    let regulars = old.each_ref().map(|app| labs[0].regular_of(app));
    publish(&labs, &replacing(&old[..1], &new));
    labs[0].until(&old, "draining");

    labs[1].agent.start();
    until("it is ready for traffic", || labs[1].agent.get("/readyz").status == 200);

    for (mut regular, app) in regulars.into_iter().zip(&old) {
        assert_eq!(regular.via(labs[1].front()).get().served_by(), app.name());
    }
    labs[1].assert_newcomers_reach(&new);
}

fn a_rollback_on_one_replica_is_followed_by_the_others(version: Version) {
    let (old, new) = (started::<2>("old"), started::<1>("new"));
    let plan = || with_strategy(Plan::slots(version.clone()), "canary", "steps = [50], step_time = \"1h\"");
    let mut labs = replicas::<3>(plan, "");
    serve(&mut labs, &old);
    publish(&labs, &both_versions(&old, &new));
    until_all(&labs, &new, "serving");

    new[0].set_error_percent(20);
    let load = Load::newcomers_like(&Client::new(labs[0].front()), "/", 300);
    until_rollout(&labs[0], "rolled_back", "v2");
    drop(load);

    until_all(&labs, &new, "retired");
    labs.iter().for_each(|lab| lab.assert_newcomers_reach(&old));
}

fn a_promotion_reaches_every_replica_and_a_fresh_one(version: Version) {
    let (old, new) = (started::<2>("old"), started::<1>("new"));
    let mut labs = replicas::<3>(|| with_strategy(Plan::slots(version.clone()), "cutover", "verify_for = \"1h\""), "");
    serve(&mut labs[..2], &old);
    publish(&labs, &both_versions(&old, &new));
    until_all(&labs[..2], &new, "standby");

    labs[1].agent.cli(&["promote", "web"]).succeeded();
    until_all(&labs[..2], &old, "draining");
    let requests_to_old = || old.iter().map(App::requests).sum::<u64>();
    let (before, _load) = (requests_to_old(), labs[2].newcomers());
    // The old version is proven first.
    new[0].set_delay(Duration::from_millis(50));
    labs[2].agent.start();

    labs[2].until(&new, "serving");
    labs.iter().for_each(|lab| lab.assert_newcomers_reach(&new));
    assert_eq!(requests_to_old(), before);
}

fn a_dns_name_follows_the_replicas(version: Version) {
    if !in_own_network() {
        return;
    }
    let hosts = tempfile::NamedTempFile::new().unwrap();
    let resolve_to = |ips: &[&str]| {
        fs::write(&hosts, ips.iter().map(|ip| format!("{ip} replicas.test\n")).collect::<String>()).unwrap()
    };
    let ips = ["127.0.0.2", "127.0.0.3"];
    resolve_to(&ips[..1]);
    Process::spawn("mount", Command::new("mount").arg("--bind").arg(hosts.path()).arg("/etc/hosts"))
        .finish()
        .succeeded();
    let (old, new) = (started::<1>("old"), started::<1>("new"));
    let at = |ip: &str| format!("{ip}:9180").parse().unwrap();
    let mut labs = ips.map(|ip| replica(Plan::slots(version.clone()), at(ip), "peers = [\"dns:replicas.test:9180\"]"));
    serve(&mut labs, &old);
    let _websocket = Client::new(labs[1].front()).websocket();

    resolve_to(&[ips[1], ips[0]]);
    labs[0]
        .agent
        .until_status("the new replica is a peer", |status| status.0["peers"][0]["address"] == "127.0.0.3:9180");
    publish(&labs, &replacing(&old, &new));
    labs[0].settle(&old, "draining");

    labs[1].agent.kill();
    resolve_to(&ips[..1]);
    labs[0].agent.cli(&["wait", "--drained", "old1"]).succeeded();
}
