//! A canary that works with its Deployment.

use std::time::Duration;

use drainward_rig::holds_for;

use crate::lab::*;

const CHECKOUT: Service = Service::new("shop", "checkout");
/// In place of the manifests' hour, so that the test can outlast it.
const GRACE_PERIOD: Duration = Duration::from_secs(10);

fn patch(spec: &str) {
    CHECKOUT.namespace.kubectl(&format!(r#"patch deployment/checkout --patch {{"spec":{spec}}}"#));
}

fn describe(object: &str) -> String {
    CHECKOUT.namespace.kubectl(&format!("describe {object}")).stdout
}

fn has_rollback_event(object: &str) -> bool {
    CHECKOUT.namespace.event_reasons(object).iter().any(|reason| reason == "RolledBack")
}

#[test]
fn a_good_version_goes_live_and_a_bad_one_leaves_the_old_pods_serving() {
    let Some(cluster) = Cluster::shared() else { return };
    let platform = Platform::on(&cluster);
    let site = platform.user_of(CHECKOUT);

    let visitors = Traffic::visitors([site.stranger(), site.stranger()]);
    patch(&format!(r#"{{"template":{{"spec":{{"terminationGracePeriodSeconds":{}}}}}}}"#, GRACE_PERIOD.as_secs()));
    CHECKOUT.namespace.kubectl("rollout status deployment/checkout --timeout 120s");
    CHECKOUT.until_settled();
    visitors.stop().assert_clean();
    let good = CHECKOUT.pods();
    cluster.note("a good version is live");

    let regulars = Traffic::regulars([site.stranger(), site.stranger().keeping_alive()]);
    regulars.so_far().assert_clean();
    let newcomers = Traffic::newcomers(&site);
    let only_the_good_pods_are_ready = || CHECKOUT.pods().into_iter().filter(|pod| pod.is_ready).eq(good.clone());
    patch(r#"{"progressDeadlineSeconds":15}"#);
    CHECKOUT.namespace.kubectl("set image deployment/checkout checkout=traefik/whoami:broken");
    let mut rollout_status = CHECKOUT.namespace.spawn_kubectl("rollout status deployment/checkout");
    eventually("the Service tells of a rollback", || {
        assert!(only_the_good_pods_are_ready());
        has_rollback_event("checkout")
    });
    let trial = newcomers.stop();
    assert!(trial.failures() > 0 && trial.failures() < trial.total() / 2, "it was no canary: {trial:?}");
    cluster.note(&format!("a bad version is rolled back; it failed {} requests", trial.failures()));

    // The Event is one replica's word, and the other judges by its own traffic.
    eventually("no newcomer reaches the bad version", || (0..100).all(|_| site.stranger().is_served()));
    let newcomers = Traffic::newcomers(&site);
    holds_for(GRACE_PERIOD + Duration::from_secs(3), "the good pods stay", only_the_good_pods_are_ready);
    assert_eq!(newcomers.stop().assert_clean().apps(), good.iter().map(|pod| &pod.name).collect::<Vec<_>>());
    regulars.stop().assert_clean();

    rollout_status.finish().exited(1).saying("exceeded its progress deadline");
    // A pod that started only after the rollback has no Event.
    let bad = CHECKOUT.pod_names().into_iter().find(|pod| has_rollback_event(pod)).expect("a pod has the Event");
    assert!(good.iter().all(|pod| pod.name != bad));
    for object in ["service/checkout", &format!("pod/{bad}")] {
        let description = describe(object);
        let said: Vec<_> = description.lines().filter(|line| line.contains("RolledBack")).collect();
        assert!(matches!(said[..], [once] if once.contains("% of")), "{description}");
        cluster.note(said[0]);
    }

    let newcomers = Traffic::newcomers(&site);
    platform.restore(CHECKOUT);
    newcomers.stop().assert_clean();
    cluster.note("the first version is live again");
}
