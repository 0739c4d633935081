//! The capacity floor.

use drainward_rig::*;

use crate::lab::*;

newest_haproxy!(
    a_scale_down_drains_at_once,
    a_full_floor_lets_one_go_for_each_that_comes,
    demand_shrinks_when_no_replacement_comes,
    the_last_server_is_held_unless_allow_empty,
    a_backup_counts_only_when_told_to,
);

fn a_scale_down_drains_at_once(version: Version) {
    let apps = started::<4>("app");
    let lab = Plan::slots(version).serving(&apps);
    let load = lab.newcomers();

    lab.publish(replacing(&apps[1..], &apps[..1]));

    lab.until(&apps[1..], "retired");
    lab.assert_newcomers_reach(&apps[..1]);
    load.stop().assert_clean();
}

fn a_full_floor_lets_one_go_for_each_that_comes(version: Version) {
    let (old, new) = (started::<3>("old"), not_yet_listening::<3>("new"));
    let lab = Plan::slots(version).key("min_capacity", "100%").serving(&old);
    lab.publish(replacing(&old, &new));

    for (came, app) in (1..).zip(&new) {
        app.listen();
        let status = lab.agent.until_status("one more has made way", |status| {
            assert!(lab.haproxy.servers("web").iter().filter(|row| row.weight() > 0).count() >= 3);
            status.count("web", "serving") == came && status.count("web", "held") == 3 - came
        });
        let backend = status.backend("web");
        assert_eq!([&backend["demand"], &backend["floor"], &backend["proven"]], [3, 3, came]);
    }
}

fn demand_shrinks_when_no_replacement_comes(version: Version) {
    let (old, new) = (started::<4>("old"), started::<1>("new"));
    let lab = Plan::slots(version).key("shrink_delay", "2s").serving(&old);
    let (load, published) = (lab.newcomers(), std::time::Instant::now());

    lab.publish(replacing(&old, &new));

    lab.until(&old, "retired");
    assert!(published.elapsed().as_secs() >= 2);
    load.stop().assert_clean();
}

fn the_last_server_is_held_unless_allow_empty(version: Version) {
    let app = App::start("last");
    let mut lab = Plan::slots(version).key("shrink_delay", "100ms").serving([&app]);

    lab.publish([terminating(&app)]);
    lab.settle([&app], "held");
    lab.assert_newcomers_reach([&app]);
    assert!(lab.agent.status().reason("web", &app).contains("allow_empty"));
    lab.agent.times_out_saying(&["wait", "--drained", "last", "--timeout", "1s"], "allow_empty");

    lab.agent.terminate();
    lab.agent.write_config(&format!("{}allow_empty = true", lab.table));
    lab.agent.start();
    lab.until([&app], "retired");
}

fn a_backup_counts_only_when_told_to(version: Version) {
    for count_backups in [false, true] {
        let (old, new, spare) = (App::start("old"), App::stopped("new"), App::start("spare"));
        let lab = Plan::slots(version.clone())
            .lines(&format!("server spare {} {CHECK} backup", spare.address()))
            .toml_key("count_backups", &count_backups.to_string())
            .serving([&old]);

        lab.publish([terminating(&old), ready(&new)]);

        lab.settle([&old], if count_backups { "draining" } else { "held" });
        lab.assert_newcomers_reach([if count_backups { &spare } else { &old }]);
    }
}
