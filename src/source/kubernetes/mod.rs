//! The Kubernetes source: one watch of EndpointSlices for all backends of a config table, and one of pods if it needs
//! their versions or readiness gates.
//!
//! `watch` fills a `mirror`, from which `tracker` derives each backend's `listing`. The other way, `tracker` casts
//! what HAProxy has proven to `agreement`, and `gate` acts on that.

mod agreement;
mod api;
mod config;
mod connect;
mod gate;
mod listing;
mod mirror;
mod objects;
mod partial;
mod pod;
mod slice;
#[cfg(test)]
mod tests;
mod tracker;
mod watch;

use std::convert::Infallible;
use std::future::pending;

use tokio::sync::{mpsc, watch as cell};
use tokio::time::{Instant, sleep_until};

use self::agreement::Registration;
pub use self::config::KubernetesConfig;
use self::config::Namespace;
use self::connect::Connector;
use self::gate::Gatekeeper;
use self::mirror::Update;
use self::pod::{Pod, PodFacts};
use self::slice::{EndpointSlice, SERVICE_LABEL, Slice};
use self::tracker::{Report, Tracker};
use self::watch::Watch;
use super::{Answer, Backoff, Feed};
use crate::model::BackendName;

/// How many updates are taken in before the listings are worked out again.
const BATCH: usize = 64;
const UNFINISHED_PODS: &str = "status.phase!=Succeeded,status.phase!=Failed";

impl KubernetesConfig {
    pub async fn run(self, feed: Feed) {
        let connector = Connector::new(&self, &feed);
        loop {
            let namespace = self.find_namespace(&connector, &feed).await;
            tokio::select! {
                never = self.follow(&connector, &namespace, feed.clone()) => match never {},
                () = connector.until_namespace_differs(&namespace), if self.namespace.is_none() => {
                    tracing::info!("the kubeconfig names another namespace than `{namespace}`, and the source follows");
                }
            }
        }
    }

    async fn follow(&self, connector: &Connector, namespace: &Namespace, feed: Feed) -> Infallible {
        let gatekeeper = self.readiness_gate.as_ref().map(|gate| {
            let (registration, trouble) = (Registration::new(namespace, gate), cell::Sender::default());
            Gatekeeper { connector: connector.clone(), namespace, gate, registration, trouble }
        });
        let watch = |labels, fields| Watch { connector: connector.clone(), namespace, labels, fields };
        let ((slice_updates, slices), (pod_updates, pods)) = (mpsc::channel(BATCH), mpsc::channel(BATCH));

        let selector = self.service.fixed().map_or(SERVICE_LABEL.into(), |name| format!("{SERVICE_LABEL}={name}"));
        let watch_slices = watch(Some(selector), None).run::<EndpointSlice, _>(Slice::from, slice_updates);
        let watch_pods = async {
            // Before the first listing, which is the only one that `check` sees.
            if let Some(gatekeeper) = &gatekeeper {
                gatekeeper.check_permission().await;
            }
            watch(None, Some(UNFINISHED_PODS.into())).run(|pod: Pod| pod.facts(self), pod_updates).await
        };
        tokio::select! {
            never = watch_slices => never,
            never = watch_pods, if self.needs_pods() => never,
            never = if_any(gatekeeper.as_ref().map(Gatekeeper::run)) => never,
            never = relay(Tracker::new(self, namespace), feed, slices, pods, gatekeeper.as_ref()) => never,
        }
    }

    async fn find_namespace(&self, connector: &Connector, feed: &Feed) -> Namespace {
        if let Some(namespace) = &self.namespace {
            return namespace.clone();
        }
        let mut backoff = Backoff::default();
        loop {
            match connector.default_namespace().await {
                Ok(namespace) => return namespace,
                Err(error) => feed.backends.borrow().iter().for_each(|name| feed.report(name, Err(error.clone()))),
            }
            backoff.wait().await;
        }
    }
}

/// Carries what the watches see to the agent, and what the agent has proven to the gate.
async fn relay(
    mut tracker: Tracker<'_>,
    mut feed: Feed,
    mut slices: mpsc::Receiver<Update<Slice>>,
    mut pods: mpsc::Receiver<Update<PodFacts>>,
    gatekeeper: Option<&Gatekeeper<'_>>,
) -> Infallible {
    let mut trouble = gatekeeper.map(|gatekeeper| gatekeeper.trouble.subscribe());
    let (mut slice_updates, mut pod_updates) = (Vec::new(), Vec::new());
    tracker.follow(&feed.backends.borrow_and_update());
    loop {
        let (mut changed, mut alive) = (true, false);
        tokio::select! {
            1.. = slices.recv_many(&mut slice_updates, BATCH) => for update in slice_updates.drain(..) {
                alive |= matches!(update, Update::Alive | Update::Listed(_));
                tracker.slices.apply(update);
            },
            1.. = pods.recv_many(&mut pod_updates, BATCH) => {
                changed = pod_updates.drain(..).fold(false, |changed, update| tracker.pods.apply(update) | changed);
            }
            Ok(()) = feed.backends.changed() => tracker.follow(&feed.backends.borrow_and_update()),
            Ok(()) = feed.proven.changed(), if gatekeeper.is_some() => {}
            Ok(()) = if_any(trouble.as_mut().map(cell::Receiver::changed)) => {}
            () = if_any(tracker.wake_at().map(sleep_until)) => {}
        }
        if !changed {
            continue;
        }
        if let Some(gatekeeper) = gatekeeper {
            tracker.gate_trouble.clone_from(&gatekeeper.trouble.borrow());
            let gated = tracker.gated_pods(&feed.proven.borrow_and_update());
            gatekeeper.registration.report(gated);
        }
        for (backend, report) in tracker.reports(Instant::now(), alive) {
            deliver(&feed, &backend, report);
        }
    }
}

fn deliver(feed: &Feed, backend: &BackendName, Report { listing, error }: Report) {
    match (listing.map(Answer::Listed), error) {
        (Some(answer), Some(error)) => feed.report_impaired(backend, answer, error),
        (Some(answer), None) => feed.report(backend, Ok(answer)),
        (None, Some(error)) => feed.report(backend, Err(error)),
        (None, None) => feed.confirm(backend),
    }
}

/// Waits for `future`, or for ever.
async fn if_any<F: Future>(future: Option<F>) -> F::Output {
    match future {
        Some(future) => future.await,
        None => pending().await,
    }
}
