//! Blue/green deploys beside marathon-lb, with a check interval of 60 s and a reload about once a second. No wait
//! here lasts 60 s, so a deploy that had to wait for HAProxy's next check would fail its test.

use std::sync::Arc;
use std::time::Duration;

use drainward_rig::*;

use crate::stand_in::balancer::{Balancer, SERVER_LINE};
use crate::stand_in::cluster::{Cluster, checked_app};
use crate::stand_in::server::Marathon;
use crate::stand_in::zdd::{BACKEND, BLUE, GREEN, Zdd, colour};

each_haproxy!(a_deploy_fails_no_request);
oldest_haproxy!(
    without_the_agent_a_deploy_fails_requests,
    a_deploy_task_by_task_behind_two_balancers_fails_no_request,
    a_rollback_halfway_behind_two_balancers_fails_no_request,
    a_hybrid_deploy_can_be_turned_round,
    a_killed_task_that_is_still_listed_gets_no_request,
    blue_stays_while_green_fails_haproxys_check,
    sticky_clients_finish_on_blue,
    an_app_with_no_health_check_is_deployed_too,
    apps_are_found_as_they_come_and_go,
    check_prints_the_template_to_set,
    check_says_where_marathon_lb_sets_the_sockets_level,
);

const TEMPLATE: (&str, &str) = ("0_BACKEND_SERVER_OPTIONS", SERVER_LINE);

struct Site {
    agents: Vec<Agent>,
    loads: Vec<Load>,
    balancers: Vec<Balancer>,
    _marathon: Marathon,
    cluster: Cluster,
    blue: Vec<Arc<App>>,
}

fn every_backend(marathon: &Marathon) -> String {
    format!("[backend.\"*\"]\nsource.marathon.urls = [{:?}]\n", marathon.url())
}

impl Site {
    /// Blue serves behind this many marathon-lbs, each with its agent and its load.
    fn serving(version: &Version, blue: serde_json::Value, balancers: usize, more_config: &str) -> Self {
        let cluster = Cluster::default();
        let (blue, marathon) = (cluster.run(blue), Marathon::serve(&cluster));
        let balancers: Vec<_> = (0..balancers).map(|_| Balancer::start(version, &cluster)).collect();
        let config = every_backend(&marathon) + more_config;
        let agents: Vec<_> = balancers.iter().map(|one| AgentSetup::for_socket(&one.socket).start(&config)).collect();
        let loads = balancers.iter().map(|balancer| Load::newcomers(balancer.front(BACKEND))).collect();
        let site = Self { agents, loads, balancers, _marathon: marathon, cluster, blue };
        site.until_phase(&site.blue, "serving");
        site
    }

    fn zdd(&self) -> Zdd<'_> {
        Zdd { cluster: &self.cluster, balancers: &self.balancers, target: self.blue.len() }
    }

    #[track_caller]
    fn until_phase(&self, tasks: &[Arc<App>], phase: &str) {
        self.agents.iter().for_each(|agent| agent.until_phase(BACKEND, tasks.iter().map(|task| task.address()), phase));
    }

    #[track_caller]
    fn until_status(&self, tasks: &[Arc<App>], status: &str) {
        self.balancers.iter().for_each(|balancer| balancer.until_status(BACKEND, tasks, status));
    }

    /// These tasks now take all the traffic, and no request has failed from the start.
    #[track_caller]
    fn ends_cleanly_on(self, tasks: &[&str]) {
        for load in self.loads {
            until(&format!("only {tasks:?} answer"), || load.next(30).apps() == tasks);
            load.stop().assert_clean();
        }
    }
}

fn without_the_agent_a_deploy_fails_requests(version: Version) {
    let cluster = Cluster::default();
    cluster.run(colour(BLUE, 2, 2, &[]));
    let balancers = [Balancer::start(&version, &cluster)];
    let load = Load::newcomers(balancers[0].front(BACKEND));
    load.next(20).assert_clean();

    let green = cluster.create(colour(GREEN, 2, 2, &[]));
    Zdd { cluster: &cluster, balancers: &balancers, target: 2 }.start_slowly(&green);

    // All four tasks are healthy now, and two reloads pass while these requests are made.
    let tally = load.next(150);
    assert_eq!(tally.failures(), tally.total(), "{tally:?}");
}

fn a_deploy_fails_no_request(version: Version) {
    let site = Site::serving(&version, colour(BLUE, 2, 2, &[TEMPLATE]), 1, "");
    site.zdd().start_slowly(&site.cluster.create(colour(GREEN, 2, 2, &[TEMPLATE])));
    site.zdd().finish(BLUE, GREEN);
    site.ends_cleanly_on(&["web-green.1", "web-green.2"]);
}

fn a_deploy_task_by_task_behind_two_balancers_fails_no_request(version: Version) {
    let site = Site::serving(&version, colour(BLUE, 3, 3, &[TEMPLATE]), 2, "");
    site.zdd().start_slowly(&site.cluster.create(colour(GREEN, 1, 3, &[TEMPLATE])));
    site.zdd().finish(BLUE, GREEN);
    site.ends_cleanly_on(&["web-green.1", "web-green.2", "web-green.3"]);
}

fn a_rollback_halfway_behind_two_balancers_fails_no_request(version: Version) {
    let site = Site::serving(&version, colour(BLUE, 2, 2, &[TEMPLATE]), 2, "");
    let green = site.cluster.create(colour(GREEN, 1, 2, &[TEMPLATE]));
    site.zdd().start_slowly(&green);
    site.until_status(&site.blue[..1], "MAINT");
    assert_eq!(site.loads[0].next(30).apps(), ["web-blue.2", "web-green.1"]);

    site.cluster.delete(GREEN);
    site.until_status(&green, "");
    site.until_status(&site.blue, "UP");
    site.ends_cleanly_on(&["web-blue.1", "web-blue.2"]);
}

fn a_hybrid_deploy_can_be_turned_round(version: Version) {
    let site = Site::serving(&version, colour(BLUE, 2, 2, &[TEMPLATE]), 1, "");
    site.zdd().start_slowly(&site.cluster.create(colour(GREEN, 1, 2, &[TEMPLATE, ("DEPLOYMENT_NEW_INSTANCES", "1")])));
    site.zdd().kill_drained(BLUE);
    assert_eq!(site.loads[0].next(30).apps(), ["web-blue.2", "web-green.1"]);

    site.zdd().finish(GREEN, BLUE);
    site.ends_cleanly_on(&["web-blue.2", "web-blue.3"]);
}

fn a_killed_task_that_is_still_listed_gets_no_request(version: Version) {
    let site = Site::serving(&version, colour(BLUE, 2, 2, &[TEMPLATE]), 1, "");
    site.zdd().start_slowly(&site.cluster.create(colour(GREEN, 1, 2, &[TEMPLATE])));
    site.until_status(&site.blue[..1], "MAINT");

    site.cluster.kill_and_scale("web-blue.1");
    // An app that is slow to exit still answers its check.
    site.blue[0].listen();
    assert_eq!(site.loads[0].next(200).apps(), ["web-blue.2", "web-green.1"]);
    site.ends_cleanly_on(&["web-blue.2", "web-green.1"]);
}

fn blue_stays_while_green_fails_haproxys_check(version: Version) {
    let site = Site::serving(&version, colour(BLUE, 1, 1, &[TEMPLATE]), 1, "");
    let green = site.cluster.create(colour(GREEN, 1, 1, &[TEMPLATE]));
    green[0].set_healthy(false);
    site.zdd().start_slowly(&green);
    site.until_phase(&site.blue, "held");
    assert_eq!(site.loads[0].next(150).apps(), ["web-blue.1"]);

    green[0].set_healthy(true);
    site.zdd().finish(BLUE, GREEN);
    site.ends_cleanly_on(&["web-green.1"]);
}

fn sticky_clients_finish_on_blue(version: Version) {
    let labels = [TEMPLATE, ("0_STICKY", "true")];
    let site = Site::serving(&version, colour(BLUE, 1, 1, &labels), 1, "session_idle = \"3s\"");
    let regular = Client::stuck_to(site.balancers[0].front(BACKEND), "web-blue.1");
    let regulars = Load::regulars([regular], Duration::from_millis(100));

    site.zdd().start_slowly(&site.cluster.create(colour(GREEN, 1, 1, &labels)));
    site.until_phase(&site.blue, "draining");
    regulars.next(40);
    assert_eq!(regulars.stop().assert_clean().apps(), ["web-blue.1"]);

    site.zdd().finish(BLUE, GREEN);
    site.ends_cleanly_on(&["web-green.1"]);
}

fn an_app_with_no_health_check_is_deployed_too(version: Version) {
    let unchecked = |id| {
        let mut app = colour(id, 1, 1, &[TEMPLATE]);
        app["healthChecks"] = serde_json::json!([]);
        app
    };
    let site = Site::serving(&version, unchecked(BLUE), 1, "");
    let green = site.cluster.create(unchecked(GREEN));
    site.until_phase(&site.blue, "held");
    assert_eq!(site.loads[0].next(100).apps(), ["web-blue.1"]);

    site.cluster.come_up(&green);
    site.until_status(&site.blue, "MAINT");
    site.blue[0].stop();
    site.ends_cleanly_on(&["web-green.1"]);
}

fn apps_are_found_as_they_come_and_go(version: Version) {
    let site = Site::serving(&version, colour(BLUE, 1, 1, &[TEMPLATE]), 1, "");
    let (agent, balancer) = (&site.agents[0], &site.balancers[0]);
    for _ in 0..2 {
        let cart = site.cluster.run(checked_app("/shop/cart", 2));
        agent.until_phase("shop_cart_10000", cart.iter().map(|task| task.address()), "serving");
        site.cluster.set_state("shop_cart.1", "TASK_KILLING");
        balancer.until_status("shop_cart_10000", &cart[..1], "MAINT");
        assert_eq!(Client::new(balancer.front("shop_cart_10000")).get().served_by(), "shop_cart.2");

        site.cluster.delete("/shop/cart");
        agent.until_status("the backend is gone", |status| status.backend("shop_cart_10000").is_null());
    }
    assert_eq!(balancer.servers("by-hand")[0].status(), "no check");
    assert!(agent.status().servers("by-hand").is_empty());
    site.ends_cleanly_on(&["web-blue.1"]);
}

fn check_prints_the_template_to_set(version: Version) {
    let cluster = Cluster::default();
    cluster.run(colour(BLUE, 1, 1, &[]));
    let (marathon, balancer) = (Marathon::serve(&cluster), Balancer::start(&version, &cluster));
    let value = serde_json::to_string(SERVER_LINE).unwrap();
    let names_it = |setup: AgentSetup, more_config: &str| {
        let said = setup.stopped(&(every_backend(&marathon) + more_config)).cli(&["check"]);
        (said.stdout + &said.stderr).contains(&value)
    };
    let setup = || AgentSetup::for_socket(&balancer.socket);
    assert!(names_it(setup(), ""));
    assert!(!names_it(setup().env("HAPROXY_BACKEND_SERVER_OPTIONS", SERVER_LINE), ""));

    let templates = tempfile::tempdir().unwrap();
    replace_file(&templates.path().join("HAPROXY_BACKEND_SERVER_OPTIONS"), SERVER_LINE);
    assert!(!names_it(setup(), &format!("source.marathon.templates_dir = {:?}", templates.path())));
}

fn check_says_where_marathon_lb_sets_the_sockets_level(version: Version) {
    let marathon = Marathon::serve(&Cluster::default());
    let haproxy = Haproxy::setup(version).level("operator").backend(BACKEND, "").start();
    Agent::setup(&haproxy).stopped(&every_backend(&marathon)).cli(&["check"]).exited(1).saying("HAPROXY_HEAD");
}
