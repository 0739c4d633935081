//! The check tells a primary from its replicas. Here an app has the role while its health URL passes.

use drainward_rig::*;

use crate::lab::*;

each_haproxy!(an_undrained_replica_takes_over_with_no_agent);
newest_haproxy!(the_only_server_with_the_role_stays, drains_do_not_wear_the_floor_down);

fn with_roles(version: Version, apps: &[App], holders: usize) -> Lab {
    apps[holders..].iter().for_each(|app| app.set_healthy(false));
    let plan = Plan::with_servers(version, &declared(apps)).no_gap().key("check_means", "role");
    let mut lab = plan.before_the_agent();
    lab.agent.write_config(&lab.table.replace(&lab.file.source(), ""));
    lab.agent.start();
    lab.agent.until_status("the roles are known", |status| {
        status.backend("web")["demand"] == holders
            && apps[holders..].iter().all(|app| status.server("web", app)["up"] == false)
    });
    lab
}

fn an_undrained_replica_takes_over_with_no_agent(version: Version) {
    let nodes = started::<3>("db");
    let mut lab = with_roles(version, &nodes, 1);
    let load = lab.newcomers();

    lab.agent.cli(&["drain", "db2", "--wait"]).succeeded();
    lab.agent.cli(&["undrain", "db2", "--wait"]).succeeded().saying("lacks this role");
    lab.agent.kill();
    lab.haproxy.reload();
    load.next(20);
    assert_eq!(load.stop().assert_clean().apps(), ["db1"]);

    nodes[0].stop();
    nodes[1].set_healthy(true);
    until("HAProxy has seen the failover", || {
        lab.row(&nodes[1]).takes_new_clients() && !lab.row(&nodes[0]).takes_new_clients()
    });
    lab.assert_newcomers_reach(&nodes[1..2]);
}

fn the_only_server_with_the_role_stays(version: Version) {
    let nodes = started::<3>("db");
    let lab = with_roles(version, &nodes, 1);

    lab.agent.cli(&["drain", "db1"]).exited(1).saying("floor");

    lab.assert_newcomers_reach(&nodes[..1]);
    lab.agent.cli(&["drain", "db1", "--force", "--wait"]).succeeded();
}

fn drains_do_not_wear_the_floor_down(version: Version) {
    let nodes = started::<5>("db");
    let lab = with_roles(version, &nodes, 4);

    for node in ["db1", "db2", "db5"] {
        lab.agent.cli(&["drain", node, "--wait"]).succeeded();
    }

    lab.agent.cli(&["drain", "db3"]).exited(1).saying("floor of 2");
    lab.assert_newcomers_reach(&nodes[2..4]);
}
