//! Runs the watches and the writers of one namespace, and carries news between them and the agent.

use std::convert::Infallible;
use std::sync::Arc;

use tokio::sync::{broadcast, mpsc, watch as cell};
use tokio::time::{Instant, sleep_until};

use super::agreement::Registration;
use super::annotations::{Annotated, ServiceObject};
use super::config::{KubernetesConfig, Namespace};
use super::connect::Connector;
use super::ending::Inquirer;
use super::events::{Pace, Recorder};
use super::gate::Gatekeeper;
use super::mirror::Update;
use super::pod::{Pod, PodFacts, UNFINISHED};
use super::slice::{EndpointSlice, SERVICE_LABEL, Slice};
use super::tracker::{Report, Tracker};
use super::watch::Watch;
use crate::model::BackendName;
use crate::source::shared::follow::if_any;
use crate::source::{Answer, Feed};

/// How many updates are taken in before the listings are worked out again.
const BATCH: usize = 64;

#[derive(Clone)]
pub struct Follower {
    pub config: Arc<KubernetesConfig>,
    pub connector: Connector,
    pub pace: Pace,
}

struct Relay<'a> {
    tracker: Tracker<'a>,
    feed: Feed,
    slices: mpsc::Receiver<Update<Slice>>,
    pods: mpsc::Receiver<Update<PodFacts>>,
    services: mpsc::Receiver<Update<Annotated>>,
    inquirer: &'a Inquirer<'a>,
    gatekeeper: Option<&'a Gatekeeper<'a>>,
    recorder: Option<&'a Recorder<'a>>,
}

impl Follower {
    pub async fn run(self, namespace: Namespace, feed: Feed) -> Infallible {
        let (config, connector, namespace) = (&*self.config, &self.connector, &namespace);
        let gatekeeper = config.readiness_gate.as_ref().map(|gate| {
            let (registration, trouble) = (Registration::new(namespace, gate), cell::Sender::default());
            Gatekeeper { connector: connector.clone(), namespace, gate, registration, trouble }
        });
        let recorder = config.events.then(|| Recorder::new(connector, namespace, &self.pace));
        let inquirer = Inquirer::new(connector, namespace);
        let watch = |labels, fields| Watch { connector: connector.clone(), namespace, labels, fields };
        let ((slice_updates, slices), (pod_updates, pods)) = (mpsc::channel(BATCH), mpsc::channel(BATCH));
        let (service_updates, services) = mpsc::channel(BATCH);

        let fixed = config.service.fixed();
        // Permissions are checked before the first listing, which is the only one that `check` sees.
        let watch_slices = async {
            if let Some(recorder) = &recorder {
                recorder.check_permission().await;
            }
            let selector = fixed.map_or(SERVICE_LABEL.into(), |name| format!("{SERVICE_LABEL}={name}"));
            watch(Some(selector), None).run::<EndpointSlice, _>(Slice::from, slice_updates).await
        };
        let watch_pods = async {
            if let Some(gatekeeper) = &gatekeeper {
                gatekeeper.check_permission().await;
            }
            watch(None, Some(UNFINISHED.into())).run(|pod: Pod| pod.facts(config), pod_updates).await
        };
        let watch_services = watch(None, fixed.map(|name| format!("metadata.name={name}")))
            .run::<ServiceObject, _>(Annotated::from, service_updates);
        let relay = Relay {
            tracker: Tracker::new(config, namespace, feed.placeholders.clone()),
            feed,
            slices,
            pods,
            services,
            inquirer: &inquirer,
            gatekeeper: gatekeeper.as_ref(),
            recorder: recorder.as_ref(),
        };
        tokio::select! {
            never = watch_slices => never,
            never = watch_pods, if config.needs_pods() => never,
            never = watch_services, if config.annotations => never,
            never = inquirer.run() => never,
            never = if_any(gatekeeper.as_ref().map(Gatekeeper::run)) => never,
            never = if_any(recorder.as_ref().map(Recorder::run)) => never,
            never = relay.run() => never,
        }
    }
}

impl Relay<'_> {
    async fn run(mut self) -> Infallible {
        let (tracker, feed) = (&mut self.tracker, &mut self.feed);
        let mut gate_trouble = self.gatekeeper.map(|gatekeeper| gatekeeper.trouble.subscribe());
        let mut event_trouble = self.recorder.map(|recorder| recorder.trouble.subscribe());
        let mut incidents = self.recorder.map(|_| feed.incidents.subscribe());
        let mut endings = self.inquirer.endings.subscribe();
        let (mut slices, mut pods, mut services) = (Vec::new(), Vec::new(), Vec::new());
        tracker.follow(&feed.backends.borrow_and_update());
        loop {
            let (mut changed, mut alive) = (true, false);
            tokio::select! {
                1.. = self.slices.recv_many(&mut slices, BATCH) => {
                    alive = slices.iter().any(|update| matches!(update, Update::Alive | Update::Listed(_)));
                    tracker.slices.apply_all(&mut slices);
                }
                1.. = self.pods.recv_many(&mut pods, BATCH) => changed = tracker.pods.apply_all(&mut pods),
                1.. = self.services.recv_many(&mut services, BATCH) => {
                    changed = tracker.services.apply_all(&mut services);
                }
                Ok(()) = feed.backends.changed() => tracker.follow(&feed.backends.borrow_and_update()),
                Ok(()) = feed.standings.changed(), if self.gatekeeper.is_some() => {}
                Ok(()) = endings.changed() => tracker.endings.clone_from(&endings.borrow_and_update()),
                Ok(()) = if_any(gate_trouble.as_mut().map(cell::Receiver::changed)) => {}
                Ok(()) = if_any(event_trouble.as_mut().map(cell::Receiver::changed)) => {}
                incident = if_any(incidents.as_mut().map(broadcast::Receiver::recv)) => {
                    changed = false;
                    if let (Ok(incident), Some(recorder)) = (incident, self.recorder) {
                        tracker.app_of(&incident.backend).inspect(|app| recorder.record(&incident, app));
                    }
                }
                () = if_any(tracker.wake_at().map(sleep_until)) => {}
            }
            if !changed {
                continue;
            }
            tracker.event_trouble = self.recorder.and_then(|recorder| recorder.trouble.borrow().clone());
            if let Some(gatekeeper) = self.gatekeeper {
                tracker.gate_trouble.clone_from(&gatekeeper.trouble.borrow());
                let gated = tracker.gated_pods(&feed.standings.borrow_and_update());
                gatekeeper.registration.report(gated);
            }
            for (backend, report) in tracker.reports(Instant::now(), alive) {
                deliver(feed, &backend, report);
            }
            self.inquirer.ask_about(tracker.apps_that_may_have_ended());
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
