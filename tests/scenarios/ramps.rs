//! Servers with `slowstart` and `maxconn` are replaced at half their load.

use std::time::Duration;

use drainward_rig::*;

use crate::lab::*;

each_way!(a_source_replaces_them);
newest_haproxy!(they_are_drained_and_undrained_in_turn, a_cutover_waits_for_the_ramp);

const OPTIONS: &str = "slowstart 6s maxconn 4";
/// Long enough for a busy machine, and far too short for three servers that each take one request at a time.
const QUEUE: &str = "timeout queue 700ms\nbalance leastconn";

/// Two threads of HAProxy can pick a server's last free place at once, and one of the requests then waits in its queue.
const ONE_THREAD: &str = "nbthread 1";

/// Six requests at all times, where three servers can take twelve.
fn half_the_load(lab: &Lab) -> Load {
    lab.agent.until_status("they are warm", |status| status.backend("web")["proven"] == 3);
    let load = Load::always(vec![Client::new(lab.front()); 6], Duration::from_secs(1));
    load.next(6);
    load
}

fn a_source_replaces_them(plan: Plan) {
    let (old, new) = (started::<3>("old"), started::<3>("new"));
    let lab = plan.haproxy(|it| it.global(ONE_THREAD)).lines(QUEUE).server_options(OPTIONS).serving(&old);
    let load = half_the_load(&lab);

    lab.publish(replacing(&old, &new));

    lab.until(&new, "serving");
    lab.until(&old, "retired");
    old.iter().for_each(App::stop);
    load.next(6);
    load.stop().assert_clean();
}

fn they_are_drained_and_undrained_in_turn(version: Version) {
    let apps = started::<3>("app");
    let lab = Plan::with_servers(version, &format!("{QUEUE}\ndefault-server {OPTIONS}\n{}", declared(&apps)))
        .haproxy(|it| it.global(ONE_THREAD))
        .without_a_source(&apps);
    let load = half_the_load(&lab);

    for app in &apps {
        lab.agent.cli(&["drain", app.name(), "--wait"]).succeeded();
        app.stop();
        app.listen();
        lab.agent.cli(&["undrain", app.name(), "--wait"]).succeeded();
    }

    load.next(6);
    load.stop().assert_clean();
}

fn a_cutover_waits_for_the_ramp(version: Version) {
    let (old, new) = (started::<3>("old"), started::<3>("new"));
    let lab = Plan::slots(version)
        .haproxy(|it| it.global(ONE_THREAD))
        .lines(QUEUE)
        .server_options(OPTIONS)
        .key("strategy", "cutover")
        .serving(&old);
    let load = half_the_load(&lab);

    lab.publish(replacing(&old, &new));

    lab.until(&old, "draining");
    assert_eq!(load.next(6).apps().first().map(|app| &app[..3]), Some("new"));
    load.stop().assert_clean();
}
