//! The routine work on a cluster, under load.

use crate::lab::*;

#[test]
fn a_rolling_update_a_node_drain_and_a_roll_of_haproxy_lose_nothing() {
    let Some(cluster) = Cluster::alone() else { return };
    let platform = Platform::on(&cluster);
    // With its own five minutes, each of its pods would hold up the test for that long.
    let web = Service::new("shop", "web");
    web.annotate("drainward/session-idle-");
    let visitors = Traffic::visitors(platform.services().map(|service| platform.user_of(service)));
    visitors.so_far().assert_clean();

    web.namespace.roll(&["web", "api", "search"]);
    visitors.so_far().assert_clean();
    cluster.note("three apps are rolled");

    let node = platform.edge.pods("haproxy").remove(0).node;
    let pods_on_the_node = || platform.services().flat_map(Service::pods).filter(|pod| pod.node == node).count();
    let evicted = pods_on_the_node();
    assert!(evicted > 0, "{node} has no app");
    let drain =
        platform.edge.spawn_kubectl(&format!("drain {node} --delete-emptydir-data --timeout 120s")).finish_whenever();
    platform.edge.kubectl(&format!("uncordon {node}"));
    drain.succeeded();
    assert_eq!(pods_on_the_node(), 0);
    platform.services().for_each(Service::until_settled);
    platform.edge.until_settled("haproxy");
    visitors.so_far().assert_clean();
    cluster.note(&format!("{node} is drained of {evicted} app pods and an HAProxy"));

    platform.edge.roll(&["haproxy"]);
    let requests = visitors.stop().assert_clean().total();
    cluster.note(&format!("HAProxy is rolled; {requests} requests in all"));

    cluster.assert_nothing_was_forbidden("edge");
    platform.restore(web);
}
