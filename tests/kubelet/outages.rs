//! What may keep a fresh HAProxy pod unready, and what may not.

use std::time::Duration;

use drainward_rig::holds_for;

use crate::lab::*;

#[test]
fn one_teams_deleted_service_does_not_hold_up_haproxy() {
    let Some(cluster) = Cluster::alone() else { return };
    let platform = Platform::on(&cluster);
    let deleted = Service::new("blog", "tags");
    let others = platform.services().filter(|service| *service != deleted);
    let visitors = Traffic::visitors(others.map(|service| platform.user_of(service)));

    deleted.namespace.kubectl("delete service/tags");
    platform.edge.roll(&["haproxy"]);

    assert!(visitors.stop().assert_clean().apps().len() >= 19);
    assert!(!platform.user_of(deleted).is_served());
    cluster.note("HAProxy is rolled");

    platform.restore(deleted);
    eventually("the Service is served again", || (0..10).all(|_| platform.user_of(deleted).is_served()));
}

#[test]
fn without_the_api_server_a_fresh_haproxy_stays_unready_and_the_old_ones_serve() {
    let Some(cluster) = Cluster::alone() else { return };
    let platform = Platform::on(&cluster);
    let visitors = Traffic::visitors(platform.services().map(|service| platform.user_of(service)));
    let old = platform.edge.pods("haproxy");
    let is_fresh = |pod: &Pod| old.iter().all(|old| old.name != pod.name);

    let outage = cluster.cut_pods_off_from_the_api();
    platform.edge.kubectl("rollout restart deployment/haproxy");
    eventually("HAProxy runs in a fresh pod", || {
        platform.edge.pods("haproxy").iter().any(|pod| is_fresh(pod) && pod.probe(8404, "/ready") == Some(200))
    });
    holds_for(Duration::from_secs(8), "only the old pods are Ready", || {
        platform.edge.pods("haproxy").into_iter().filter(|pod| pod.is_ready).eq(old.clone())
    });
    visitors.so_far().assert_clean();
    cluster.note("the outage ends");

    drop(outage);
    platform.edge.until_settled("haproxy");
    assert!(platform.edge.pods("haproxy").iter().all(is_fresh));
    visitors.stop().assert_clean();
    cluster.note("HAProxy is rolled");
}
