//! Writes Kubernetes Events on a Service and its pods, for `kubectl describe`.
//!
//! An Event's name follows from what it is about. So every replica writes the same one, and all but the first are refused.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use kube::api::PostParams;
use kube::core::Request;
use serde::de::IgnoredAny;
use serde_json::json;
use tokio::sync::{Mutex, watch};
use tokio::time::{sleep, timeout};

use super::api::{Api, Fault};
use super::app::App;
use super::config::Namespace;
use super::connect::Connector;
use super::objects::Uid;
use super::permission::Permission;
use crate::model::Label;
use crate::source::{Backoff, Incident, IncidentKind, SourceError};

const CREATE: Permission = Permission { verb: "create", group: "", resource: "events" };
const SPACING: Duration = Duration::from_millis(200);
const MOST_WAITING: usize = 200;
/// With nothing to write, how often to ask whether a trouble is over.
const RECHECK: Duration = Duration::from_secs(30);
const LONGEST_NAME: usize = 200;

/// Keeps the namespaces of one config table to five Events a second together.
#[derive(Clone, Default)]
pub struct Pace(Arc<Mutex<()>>);

#[derive(Clone, Debug, PartialEq)]
struct Event {
    kind: &'static str,
    object: Label,
    uid: Uid,
    reason: &'static str,
    is_warning: bool,
    /// Tells it from the object's other Events of this reason.
    topic: String,
    message: String,
    at: Timestamp,
}

/// The Events that are yet to be written, the most important first.
#[derive(Default)]
struct Queue(VecDeque<Event>);

pub struct Recorder<'a> {
    connector: &'a Connector,
    namespace: &'a Namespace,
    pace: &'a Pace,
    queue: watch::Sender<Queue>,
    /// Why Events are not written.
    pub trouble: watch::Sender<Option<Label>>,
}

impl Event {
    fn all_of(incident: &Incident, app: &App, at: Timestamp) -> Vec<Self> {
        let (reason, is_warning, topic) = match &incident.kind {
            IncidentKind::Draining { endpoint } => ("Draining", false, endpoint.as_str()),
            IncidentKind::Held { endpoint } => ("Held", true, endpoint.as_str()),
            IncidentKind::RolledBack { version } => ("RolledBack", true, version.as_str()),
            IncidentKind::Takeover { version } => ("Takeover", true, version.as_str()),
            IncidentKind::BadAnnotation => ("BadAnnotation", true, incident.message.as_str()),
        };
        let pods = app.pods.iter().filter(|(_, pod)| match &incident.kind {
            IncidentKind::Draining { endpoint } | IncidentKind::Held { endpoint } => pod.name == *endpoint,
            IncidentKind::RolledBack { version } | IncidentKind::Takeover { version } => {
                pod.version.as_ref() == Some(version)
            }
            IncidentKind::BadAnnotation => false,
        });
        let service = app.service_uid.as_ref().map(|uid| ("Service", Label::from(app.service.as_str()), uid));
        let objects = service.into_iter().chain(pods.map(|(uid, pod)| ("Pod", pod.name.clone(), uid)));
        let on = |(kind, object, uid): (_, _, &Uid)| {
            let (uid, topic, message) = (uid.clone(), topic.to_owned(), incident.message.clone());
            Self { kind, object, uid, reason, is_warning, topic, message, at }
        };
        objects.map(on).collect()
    }

    fn name(&self) -> String {
        let digest = BuildHasherDefault::<DefaultHasher>::default().hash_one((&self.uid, self.reason, &self.topic));
        let object: String = self.object.as_str().chars().take(LONGEST_NAME).collect();
        format!("{}.{digest:016x}", object.trim_end_matches(['-', '.']))
    }

    /// What is about a whole version or Service comes first, and a mere drain last.
    fn rank(&self) -> (bool, bool) {
        (!self.is_warning, self.reason == "Held")
    }
}

impl Queue {
    fn add(&mut self, event: Event) {
        self.0.insert(self.0.partition_point(|earlier| earlier.rank() <= event.rank()), event);
        self.0.truncate(MOST_WAITING);
    }
}

impl<'a> Recorder<'a> {
    pub fn new(connector: &'a Connector, namespace: &'a Namespace, pace: &'a Pace) -> Self {
        Self { connector, namespace, pace, queue: watch::Sender::default(), trouble: watch::Sender::default() }
    }

    pub fn record(&self, incident: &Incident, app: &App) {
        let events = Event::all_of(incident, app, Timestamp::now());
        self.queue.send_modify(|queue| events.into_iter().for_each(|event| queue.add(event)));
    }

    /// Finds a missing permission before a deploy does.
    pub async fn check_permission(&self) {
        let Ok((api, _)) = self.connector.connect().await else { return };
        if let Ok(granted) = CREATE.is_granted(&api, self.namespace).await {
            let missing = || format!("permission is missing; grant {}", CREATE.describe(self.namespace));
            self.set_trouble((!granted).then(missing).map(SourceError::new));
        }
    }

    pub async fn run(&self) -> Infallible {
        let (mut queue, mut backoff) = (self.queue.subscribe(), Backoff::default());
        loop {
            let work = async { drop(queue.wait_for(|queue| !queue.0.is_empty()).await) };
            if timeout(RECHECK, work).await.is_err() {
                if self.trouble.borrow().is_some() {
                    self.check_permission().await;
                }
                continue;
            }
            // An Event waits out an API server that is away. The watches say why it is.
            match self.connector.connect().await {
                Ok((api, _)) if self.write_all(&api).await.is_ok() => backoff.reset(),
                _ => backoff.wait().await,
            }
        }
    }

    async fn write_all(&self, api: &Api) -> Result<(), Fault> {
        loop {
            let Some(event) = self.queue.borrow().0.front().cloned() else { return Ok(()) };
            match self.write(api, &event).await {
                // A conflict means that another replica has written it.
                Ok(()) | Err(Fault::Refused { code: 409, .. }) => self.set_trouble(None),
                Err(fault @ (Fault::Refused { code: 400 | 403 | 404 | 422, .. } | Fault::NoSuchObject)) => {
                    self.set_trouble(Some(api.explain(fault, &CREATE.describe(self.namespace))));
                }
                Err(fault) => return Err(fault),
            }
            self.queue.send_modify(|queue| queue.0.retain(|waiting| *waiting != event));
        }
    }

    async fn write(&self, api: &Api, event: &Event) -> Result<(), Fault> {
        let (namespace, at) = (self.namespace.to_string(), format!("{:.0}", event.at));
        let body = json!({
            "metadata": {"name": event.name()},
            "involvedObject": {
                "apiVersion": "v1", "kind": event.kind, "namespace": namespace, "name": event.object, "uid": event.uid,
            },
            "type": if event.is_warning { "Warning" } else { "Normal" },
            "reason": event.reason,
            "message": event.message,
            "source": {"component": "drainward"},
            "firstTimestamp": at,
            "lastTimestamp": at,
            "count": 1,
        });
        self.pace.wait().await;
        let events = Request::new(format!("/api/v1/namespaces/{namespace}/events"));
        api.fetch::<IgnoredAny>(events.create(&PostParams::default(), body.to_string().into())).await.map(drop)
    }

    fn set_trouble(&self, error: Option<SourceError>) {
        let trouble = error.map(|error| format!("cannot write Events: {error}").into());
        self.trouble.send_if_modified(|known| std::mem::replace(known, trouble) != *known);
    }
}

impl Pace {
    async fn wait(&self) {
        let _turn = self.0.lock().await;
        sleep(SPACING).await;
    }
}

#[cfg(test)]
mod tests {
    use super::super::app::KnownPod;
    use super::*;

    #[test]
    fn a_flood_of_drains_is_bounded_and_does_not_push_out_a_rollback() {
        let pod = |n: usize| KnownPod { name: format!("web-{n}").into(), version: Some(format!("v{n}").into()) };
        let pods = (0..1000).map(|n| (n.to_string().into(), pod(n))).collect();
        let app = App { service: "web".into(), service_uid: Some("uid".into()), pods, ..App::default() };
        let mut kinds: Vec<_> = (0..1000).map(|n| IncidentKind::Draining { endpoint: pod(n).name }).collect();
        kinds.insert(500, IncidentKind::RolledBack { version: "v7".into() });

        let mut queue = Queue::default();
        for kind in kinds {
            let incident = Incident { backend: "web".parse().unwrap(), kind, message: String::new() };
            Event::all_of(&incident, &app, Timestamp::UNIX_EPOCH).into_iter().for_each(|event| queue.add(event));
        }

        assert_eq!(queue.0.len(), MOST_WAITING);
        let first: Vec<_> = queue.0.iter().take(4).map(|event| format!("{} {}", event.reason, event.object)).collect();
        assert_eq!(first, ["RolledBack web", "RolledBack web-7", "Draining web", "Draining web-0"]);
    }
}
