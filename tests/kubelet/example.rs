//! docker/kubernetes itself: HAProxy and one app, in one namespace.

use std::fs;

use drainward_rig::holds_for;

use crate::lab::*;

#[test]
fn the_example_deploys_without_a_loss_on_the_permissions_of_the_first_release() {
    let Some(cluster) = Cluster::shared() else { return };
    let (example, files) = (Namespace("example"), Manifests::named("example"));
    files.copy();
    files.edit("kustomization.yaml", "namespace: shop", "namespace: example");
    files.edit("kustomization.yaml", "  - rbac-deleted-apps.yaml\n", "  # - rbac-deleted-apps.yaml\n");
    files.edit("drainward.toml", "\"15m\"", &format!("\"{}s\"", SESSION_IDLE.as_secs()));
    files.apply(".");
    example.until_settled("haproxy");
    example.until_settled("web");
    let site = User::new(example.front(), "example.com");
    eventually("kube-proxy leads to HAProxy", || site.stranger().is_served());
    example.drainward("check").saying("peer_token_file");
    cluster.note("the example is up");

    let visitors = Traffic::visitors([site.stranger(), site.stranger()]);
    let mut regular = site.stranger();
    let old = regular.pod();
    let regular = Traffic::regulars([regular]);
    example.kubectl("rollout restart deployment/web");
    example.kubectl("rollout status deployment/web --timeout 120s");

    // Fresh HAProxy pods have to take over the pod that still drains.
    example.roll(&["haproxy"]);
    holds_for(SESSION_IDLE, "the pod with a session stays", || example.has_pod("web", &old));
    assert_eq!(regular.stop().assert_clean().apps(), [&old]);
    example.until_settled("web");
    visitors.stop().assert_clean();
    cluster.note("the app and HAProxy are rolled");

    files.edit("kustomization.yaml", "# - rbac-deleted-apps.yaml", "- rbac-deleted-apps.yaml");
    files.apply(".");
    example.kubectl("delete deployment/web");
    eventually("the last pods of the app are gone", || example.pods("web").is_empty());
    example.kubectl("delete deployment/haproxy");
    cluster.note("the app is deleted");
}

/// No test runs the chart, which is not in this repository. So its values keep to the files that are tested.
#[test]
fn the_helm_values_hold_the_same_configs() {
    let read = |file: &str| fs::read_to_string(checkout(file)).unwrap();
    let unindented = |text: String| text.lines().map(str::trim).collect::<Vec<_>>().join("\n");
    let values = unindented(read("docker/helm/values.yaml"));
    for file in ["docker/kubernetes/haproxy.cfg", "docker/kubernetes/drainward.toml"] {
        let with_token = read(file).replace("# peer_token_file", "peer_token_file");
        assert!(values.contains(&unindented(with_token)), "docker/helm/values.yaml differs from {file}");
    }
}
