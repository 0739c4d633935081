//! Many teams behind one pair of HAProxies.

use std::time::{Duration, Instant};

use drainward_rig::holds_for;

use crate::lab::*;

/// For the agents to agree, the hook to return, and the kubelet to end the pod and report it. A starved machine has
/// needed over eight. A pod that is held would stay for an hour.
const A_FEW_SECONDS: Duration = Duration::from_secs(15);

#[test]
fn one_table_serves_twenty_services_each_with_its_own_pods() {
    let Some(cluster) = Cluster::alone() else { return };
    let platform = Platform::on(&cluster);

    assert_eq!(platform.services().count(), 20);
    for service in platform.services() {
        let (pods, site) = (service.pod_names(), platform.user_of(service));
        for _ in 0..10 {
            let pod = site.stranger().pod();
            assert!(pods.contains(&pod), "{pod} answered for {service:?}");
        }
    }
    platform.edge.drainward("check").saying("Nothing to fix");
    cluster.assert_nothing_was_forbidden("edge");
}

/// The other policy by annotation is the canary's.
#[test]
fn an_annotation_gives_one_service_longer_sessions_than_the_rest() {
    let Some(cluster) = Cluster::shared() else { return };
    let platform = Platform::on(&cluster);
    let (annotated, plain) = (Service::new("shop", "web"), Service::new("shop", "cart"));
    let visitors = Traffic::visitors([annotated, plain].map(|service| platform.user_of(service)));
    let mut slow_user = platform.user_of(annotated);
    let (annotated_pod, plain_pod) = (slow_user.pod(), platform.user_of(plain).pod());

    annotated.namespace.kubectl(&format!("delete --wait=false pod {annotated_pod} {plain_pod}"));
    eventually("the pod with the table's policy is gone", || !plain.has_pod(&plain_pod));
    holds_for(SESSION_IDLE * 2, "the pod with its own policy stays", || annotated.has_pod(&annotated_pod));
    assert_eq!(slow_user.pod(), annotated_pod);

    annotated.annotate("drainward/session-idle-");
    eventually("it follows the table once the annotation is gone", || !annotated.has_pod(&annotated_pod));
    visitors.stop().assert_clean();
    platform.restore(annotated);
}

#[test]
fn an_app_that_is_deleted_keeps_its_sessions_and_then_goes() {
    leaves_once_idle(Service::new("mail", "outbox"), "delete deployment/outbox service/outbox");
}

#[test]
fn an_app_that_is_scaled_to_zero_keeps_its_sessions_and_then_goes() {
    leaves_once_idle(Service::new("blog", "drafts"), "scale deployment/drafts --replicas 0");
}

fn leaves_once_idle(app: Service, removal: &str) {
    let Some(cluster) = Cluster::shared() else { return };
    let platform = Platform::on(&cluster);
    let regulars = Traffic::regulars([platform.user_of(app), platform.user_of(app).keeping_alive()]);
    let pod = regulars.so_far().assert_clean().apps()[0].to_owned();

    app.namespace.kubectl(removal);
    eventually("the pod is terminating", || app.pods().iter().all(|pod| pod.is_terminating));
    holds_for(SESSION_IDLE * 2, "the pod stays for its sessions", || app.has_pod(&pod));
    regulars.stop().assert_clean();

    let last_request = Instant::now();
    eventually("the pod is gone", || app.pods().is_empty());
    let took = last_request.elapsed();
    cluster.note(&format!("the pod was gone {took:.1?} after its last request"));
    assert!(took < SESSION_IDLE + A_FEW_SECONDS, "it took {took:?}");

    platform.restore(app);
    assert_eq!([platform.user_of(app).pod()], *app.pod_names());
}
