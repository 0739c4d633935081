//! Cookies and stick tables.

use std::collections::BTreeSet;

use drainward_rig::*;

use crate::lab::*;

each_way!(stick_table_clients_stay_through_a_drain, a_stick_table_entry_never_reaches_a_later_server);
each_haproxy!(two_balancers_agree_on_cookies_in_slots, the_server_with_no_cookie);
each_haproxy!(since 2.6: two_balancers_agree_on_cookies_of_added_servers);

fn stick_table_clients_stay_through_a_drain(plan: Plan) {
    let (old, new) = (started::<2>("old"), started::<2>("new"));
    let lab = plan.lines(STICK_TABLE).key("session_idle", "1500ms").serving(&old);
    let (regulars, newcomers) = (lab.regulars_of(&old), lab.newcomers());

    lab.publish(replacing(&old, &new));
    lab.until(&new, "serving");
    lab.settle(&old, "draining");
    lab.assert_newcomers_reach(&new);
    assert_eq!(regulars.stop().assert_clean().apps(), names(&old));

    lab.until(&old, "retired");
    newcomers.stop().assert_clean();
}

fn a_stick_table_entry_never_reaches_a_later_server(plan: Plan) {
    let (staying, passing) = (App::start("staying"), started::<9>("passing"));
    let lab = plan.lines(STICK_TABLE).serving([&staying, &passing[0]]);
    let mut regular = lab.regular_of(&passing[0]);
    lab.publish([ready(&staying)]);
    lab.until(&passing[..1], "removed");

    // Whichever slot or id is reused, it now belongs to a server that takes sticky clients but no newcomer.
    let later = &passing[1..8];
    lab.publish(later.iter().map(ready).chain([ready(&staying)]));
    lab.until(later, "serving");
    later.iter().for_each(|app| drop(lab.haproxy.ask(&format!("set server {} state drain", lab.server_name(app)))));

    assert_eq!(regular.get().served_by(), "staying");
}

fn two_balancers_agree_on_cookies_in_slots(version: Version) {
    two_balancers_one_client([Plan::slots(version.clone()), Plan::slots(version)]);
}

fn two_balancers_agree_on_cookies_of_added_servers(version: Version) {
    two_balancers_one_client([Plan::dynamic(version.clone()), Plan::dynamic(version)]);
}

fn two_balancers_one_client([left, right]: [Plan; 2]) {
    let (apps, new) = (started::<3>("app"), started::<2>("new"));
    let labs = [left.sticky().serving(&apps[..1]), right.sticky().serving(&apps[2..])];
    for lab in &labs {
        lab.publish(apps.iter().map(ready));
        lab.until(&apps, "serving");
    }
    let clients = apps.iter().map(|app| labs[0].regular_of(app));
    let load = Load::roaming(clients, PAUSE / 5, &labs.each_ref().map(Lab::front));
    load.next(40);

    for lab in &labs {
        lab.publish(replacing(&apps, &new));
        lab.until(&apps, "draining");
    }

    load.next(40);
    assert_eq!(load.stop().assert_clean().apps(), names(&apps));
}

fn the_server_with_no_cookie(version: Version) {
    let apps = started::<2>("app");
    let mut lab = Plan::slots(version).lines("cookie SRV insert indirect nocache").no_gap().before_the_agent();
    lab.publish(apps.iter().map(ready));
    lab.agent.start();
    lab.agent.until_logged(&["web", "dynamic-cookie-key"]);

    lab.haproxy.set_backend("web", &format!("{STICKY}{}", slots(8)));
    lab.haproxy.reload();
    until("both take clients", || lab.haproxy.servers("web").iter().filter(|row| row.takes_new_clients()).count() == 2);

    let clients = apps.each_ref().map(|app| lab.regular_of(app));
    assert_eq!(clients.iter().map(Client::cookies).collect::<BTreeSet<_>>().len(), 2);
    Load::regulars(clients, PAUSE / 10).next(30).assert_clean();
    lab.agent.until_status("the warning is gone", |status| {
        !status.backend("web")["warnings"].to_string().contains("cookie")
    });
}
