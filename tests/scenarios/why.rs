//! `why` and the status tell who holds a server.

use std::time::Duration;

use drainward_rig::*;
use serde_json::Value;

use crate::deadlines::reloadable;
use crate::fleets::{publish, replicas, serve, until_all};
use crate::lab::*;

each_haproxy!(it_names_the_client_of_each_connection_also_in_an_old_worker);
newest_haproxy!(
    it_names_a_monitors_rhythm,
    it_asks_every_replica,
    it_shows_only_the_oldest_of_many,
    it_says_when_nothing_holds_a_server,
    the_status_tells_progress_from_none,
);

fn why(lab: &Lab, target: &str) -> Value {
    lab.agent.cli(&["why", target, "--json"]).succeeded().json()
}

fn it_names_the_client_of_each_connection_also_in_an_old_worker(version: Version) {
    let apps @ [old, other] = &["old", "other"].map(App::start);
    let mut lab = reloadable(version).lines("timeout tunnel 30m").serving(apps);
    let (mut client, bystander) = (lab.regular_of(old), lab.regular_of(other).websocket());
    let (quiet, old_worker) = (client.websocket(), lab.haproxy.pid());
    lab.haproxy.reload();
    let mut busy = client.websocket();
    until("the drain is admitted", || lab.agent.cli(&["drain", "old"]).code == Some(0));

    let open = until_some("one is idle, and the other is old but busy", || {
        busy.ping().unwrap();
        let open = why(&lab, "old")["servers"][0]["oldest_connections"].clone();
        let of = |socket: &Conversation| {
            open.as_array()?.iter().find(|it| it["client"] == socket.address().to_string()).cloned()
        };
        let (quiet, busy) = (of(&quiet)?, of(&busy)?);
        let is_busy = busy["age_seconds"].as_u64()? >= 3 && busy["idle_seconds"].as_u64()? <= 1;
        (is_busy && quiet["idle_seconds"].as_u64()? >= 3).then_some([quiet, busy])
    });

    assert_eq!(open.map(|it| it["old_worker"].as_u64()), [Some(old_worker.into()), None]);
    let text = lab.agent.cli(&["why", "old"]).succeeded().saying(&quiet.address().to_string());
    let text = text.saying(&format!("in an old worker (pid {old_worker})")).saying("at the latest");
    assert!(!text.stdout.contains(&bystander.address().to_string()));

    let to_anyone = lab.agent.get("/v1/why?target=old");
    assert_eq!(to_anyone.json()["servers"][0]["oldest_connections"].as_array().unwrap().len(), 2);
    assert!(!to_anyone.body.contains(&quiet.address().to_string()));

    let sooner = why(&lab, "old")["servers"][0]["sooner"].as_str().unwrap().to_owned();
    lab.agent.cli(&sooner.split(' ').skip(1).chain(["--wait"]).collect::<Vec<_>>()).succeeded();
    assert!(busy.ping().is_err());
}

fn it_names_a_monitors_rhythm(version: Version) {
    let apps @ [old, _] = &["old", "other"].map(App::start);
    let lab = Plan::slots(version).sticky().key("session_idle", "1m").serving(apps);
    let _monitor = Load::regulars([lab.regular_of(old)], Duration::from_secs(1));

    lab.agent.cli(&["drain", "old"]).succeeded();

    until("its rhythm is named", || {
        let text = lab.agent.cli(&["why", "old"]).succeeded().stdout;
        text.contains("requests come about every 1.0s") && text.contains("requests since the drain began")
    });
}

fn it_asks_every_replica(version: Version) {
    let (old, new) = (started::<1>("old"), started::<1>("new"));
    let mut labs = replicas::<3>(|| Plan::slots(version.clone()), "");
    serve(&mut labs, &old);
    let socket = Client::new(labs[1].front()).websocket();
    publish(&labs, &replacing(&old, &new));
    until_all(&labs, &old, "draining");
    labs[2].agent.kill();

    let [_, busy, dead] = labs.each_ref().map(|lab| lab.agent.address().to_string());
    let answer = why(&labs[0], "old1");

    let of = |address: &str| answer["peers"].as_array().unwrap().iter().find(|it| it["address"] == address).unwrap();
    assert_eq!(answer["servers"][0]["connections"], 0);
    assert_eq!(of(&busy)["servers"][0]["oldest_connections"].as_array().unwrap().len(), 1);
    assert!(of(&dead)["error"].is_string() && !answer.to_string().contains(&socket.address().to_string()));
    labs[0].agent.cli(&["why", "old1"]).saying(&format!("On peer {busy}")).saying("1 open connection:");
}

fn it_shows_only_the_oldest_of_many(version: Version) {
    let app = App::start("app");
    let lab = Plan::slots(version).serving([&app]);
    let first = Client::new(lab.front()).websocket();
    until("it has aged", || why(&lab, "app")["servers"][0]["oldest_connections"][0]["age_seconds"].as_u64() >= Some(2));
    let _later: Vec<_> = (0..50).map(|_| Client::new(lab.front()).websocket()).collect();

    let server = &why(&lab, "app")["servers"][0];

    assert_eq!((&server["connections"], server["oldest_connections"].as_array().unwrap().len()), (&51.into(), 20));
    assert_eq!(server["oldest_connections"][0]["client"], first.address().to_string());
}

fn it_says_when_nothing_holds_a_server(version: Version) {
    let lab = Plan::slots(version).serving(&started::<1>("app"));
    lab.agent.cli(&["why", "192.0.2.1:80"]).succeeded().saying("nothing holds it");
    lab.agent.cli(&["why", "ap1"]).exited(1).saying("`drainward status` lists them");
    assert_eq!(lab.agent.get("/v1/why").status, 400);
}

fn the_status_tells_progress_from_none(version: Version) {
    let apps @ [old, _] = &["old", "other"].map(App::start);
    let mut lab = reloadable(version).key("drain_timeout", "90m").serving(apps);
    let mut regular = lab.regular_of(old);
    lab.agent.cli(&["drain", "old"]).succeeded();
    let until_it_says = |lab: &Lab, text: &str| {
        lab.agent.until_status(text, |status| status.reason("web", old).contains(text));
    };
    until_it_says(&lab, "; no request since the drain began; ends in 1h29m at the latest");

    (0..3).for_each(|_| assert_eq!(regular.get().served_by(), "old"));
    until_it_says(&lab, "; 3 requests since the drain began, the last ");
    lab.haproxy.reload();
    regular.get();
    until_it_says(&lab, "; 4 requests since the drain began, the last ");
}
