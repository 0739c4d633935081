//! Finds out whether an app whose pods are all leaving is over, or is about to get new ones.
//!
//! Slices cannot tell: the only pod of a Deployment looks the same in a node's drain and in a scale to zero. So this
//! asks the pods' owners. Only a clear answer counts, and any doubt leaves the last pod held.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::time::Duration;

use kube::api::{GetParams, ListParams};
use kube::core::Request;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::sync::watch;
use tokio::time::sleep;

use super::annotations::ServiceObject;
use super::api::{Api, Fault};
use super::config::Namespace;
use super::connect::Connector;
use super::objects::{Metadata, Owner, Uid};
use super::permission::Permission;
use super::pod::UNFINISHED;
use super::watch::Page;
use crate::model::Label;

/// Between two rounds of questions. A controller has made its replacement pods by the first.
const INTERVAL: Duration = Duration::from_secs(2);
const INTERVAL_AFTER_TROUBLE: Duration = Duration::from_secs(10);
/// An app with more is asked about again, until fewer are left.
const MOST_PODS: u32 = 200;

const LIST_PODS: Permission = Permission { verb: "list", group: "", resource: "pods" };
const GET_SERVICES: Permission = Permission { verb: "get", group: "", resource: "services" };
const GET_NAMESPACES: Permission = Permission { verb: "get", group: "", resource: "namespaces" };

/// The last pods of a Service, which are all terminating unless the Service is gone.
#[derive(Clone, Debug, PartialEq)]
pub struct Question {
    pub pods: BTreeMap<Uid, Label>,
    pub has_slices: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Ending {
    /// The app is over for as long as it has no other pods than these. Empty if it is not over.
    pub last_pods: BTreeSet<Uid>,
    /// Why the latest question has no answer.
    pub trouble: Option<Label>,
}

/// By the Service's name.
pub type Questions = BTreeMap<String, Question>;
pub type Endings = BTreeMap<String, Ending>;

pub struct Inquirer<'a> {
    connector: &'a Connector,
    namespace: &'a Namespace,
    questions: watch::Sender<Questions>,
    pub endings: watch::Sender<Endings>,
}

impl<'a> Inquirer<'a> {
    pub fn new(connector: &'a Connector, namespace: &'a Namespace) -> Self {
        Self { connector, namespace, questions: watch::Sender::default(), endings: watch::Sender::default() }
    }

    pub fn ask_about(&self, questions: Questions) {
        self.questions.send_if_modified(|known| std::mem::replace(known, questions) != *known);
    }

    pub async fn run(&self) -> Infallible {
        let mut questions = self.questions.subscribe();
        let mut interval = INTERVAL;
        loop {
            // The sender is `self`'s, so the wait cannot fail.
            drop(questions.wait_for(|questions| !questions.is_empty()).await);
            let earlier: BTreeSet<String> = questions.borrow().keys().cloned().collect();
            sleep(std::mem::replace(&mut interval, INTERVAL)).await;
            let mut due = questions.borrow().clone();
            due.retain(|service, _| earlier.contains(service));
            // The watches say why there is no connection.
            let Ok((api, _)) = self.connector.connect().await else { continue };
            let mut inquiry = Inquiry { api, namespace: self.namespace, granted: BTreeSet::new() };
            for (service, question) in due {
                let mut ending = self.endings.borrow().get(&service).cloned().unwrap_or_default();
                match inquiry.has_ended(&service, &question).await {
                    Ok(true) => ending = Ending { last_pods: question.pods.into_keys().collect(), trouble: None },
                    Ok(false) => ending = Ending::default(),
                    Err(why) => {
                        let what = "cannot tell whether the app is deleted or scaled to zero, so its last pod is held";
                        (ending.trouble, interval) = (Some(format!("{what}: {why}").into()), INTERVAL_AFTER_TROUBLE);
                    }
                }
                self.endings.send_if_modified(|all| all.insert(service, ending.clone()) != Some(ending));
            }
        }
    }
}

/// A pod, a namespace, or a workload that owns pods.
#[derive(Deserialize)]
struct Thing {
    metadata: Metadata,
    #[serde(default)]
    spec: Spec,
}

#[derive(Default, Deserialize)]
struct Spec {
    replicas: Option<u64>,
}

impl Thing {
    fn is_being_deleted(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }
}

/// One round of questions. An error is the cause and the cure.
struct Inquiry<'a> {
    api: Api,
    namespace: &'a Namespace,
    granted: BTreeSet<Permission>,
}

impl Inquiry<'_> {
    async fn has_ended(&mut self, name: &str, question: &Question) -> Result<bool, String> {
        // With no Service, no other pod can take these pods' place.
        if !question.has_slices && !self.are_all_leaving(&question.pods).await? {
            return Ok(false);
        }
        let Some(service) = self.get::<ServiceObject>(GET_SERVICES, name).await? else { return Ok(true) };
        if !question.has_slices || service.spec.selector.is_empty() {
            return Ok(false);
        }
        let labels: Vec<String> = service.spec.selector.iter().map(|(key, value)| format!("{key}={value}")).collect();
        let pods = self.pods(ListParams::default().labels(&labels.join(",")).fields(UNFINISHED)).await?;
        let are_all_leaving = pods.metadata.next_page.is_empty() && pods.items.iter().all(Thing::is_being_deleted);
        if pods.items.is_empty() || !are_all_leaving {
            return Ok(false);
        }
        for owner in pods.items.iter().filter_map(|pod| pod.metadata.controller()).collect::<BTreeSet<_>>() {
            if self.may_want_pods(owner).await? {
                // A namespace that is being deleted loses its pods first, and their owners only after them.
                let namespace = self.get::<Thing>(GET_NAMESPACES, &self.namespace.to_string()).await;
                return Ok(namespace.is_ok_and(|found| found.is_some_and(|it| it.is_being_deleted())));
            }
        }
        Ok(true)
    }

    async fn are_all_leaving(&mut self, pods: &BTreeMap<Uid, Label>) -> Result<bool, String> {
        for (uid, name) in pods {
            let found = self.pods(ListParams::default().fields(&format!("metadata.name={name},{UNFINISHED}"))).await?;
            if found.items.iter().any(|pod| pod.metadata.uid == *uid && !pod.is_being_deleted()) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// The topmost owner decides: under `strategy: Recreate` a ReplicaSet wants no pods while its Deployment does.
    async fn may_want_pods(&mut self, owner: &Owner) -> Result<bool, String> {
        let mut owner = owner.clone();
        // A ReplicaSet, and then its Deployment.
        for _ in 0..2 {
            let resource = match (owner.api_version.as_str(), owner.kind.as_str()) {
                ("apps/v1", "ReplicaSet") => "replicasets",
                ("apps/v1", "Deployment") => "deployments",
                ("apps/v1", "StatefulSet") => "statefulsets",
                _ => break,
            };
            let workload = self.get::<Thing>(Permission { verb: "get", group: "apps", resource }, &owner.name).await?;
            let Some(workload) = workload.filter(|workload| !workload.is_being_deleted()) else { return Ok(false) };
            match workload.metadata.controller() {
                Some(above) => owner = above.clone(),
                None => return Ok(workload.spec.replicas != Some(0)),
            }
        }
        Ok(true)
    }

    async fn pods(&mut self, params: ListParams) -> Result<Page<Thing>, String> {
        let request = self.permitted(LIST_PODS).await?.list(&params.limit(MOST_PODS));
        self.api.fetch(request).await.map_err(|fault| self.explain(fault, LIST_PODS))
    }

    async fn get<T: DeserializeOwned>(&mut self, permission: Permission, name: &str) -> Result<Option<T>, String> {
        let request = self.permitted(permission).await?.get(name, &GetParams::default());
        match self.api.fetch(request).await {
            Ok(object) => Ok(Some(object)),
            Err(Fault::NoSuchObject) => Ok(None),
            Err(fault) => Err(self.explain(fault, permission)),
        }
    }

    /// These permissions are optional, so the agent asks first, and leaves no refusals in the cluster's audit log.
    async fn permitted(&mut self, permission: Permission) -> Result<Request, String> {
        let (namespace, Permission { group, resource, .. }) = (self.namespace, permission);
        if !self.granted.contains(&permission) {
            if !permission.is_granted(&self.api, namespace).await.map_err(|fault| self.explain(fault, permission))? {
                return Err(format!("permission is missing; grant {}", permission.describe(namespace)));
            }
            self.granted.insert(permission);
        }
        Ok(Request::new(match group {
            _ if permission == GET_NAMESPACES => "/api/v1/namespaces".into(),
            "" => format!("/api/v1/namespaces/{namespace}/{resource}"),
            group => format!("/apis/{group}/v1/namespaces/{namespace}/{resource}"),
        }))
    }

    fn explain(&self, fault: Fault, permission: Permission) -> String {
        self.api.explain(fault, &permission.describe(self.namespace)).to_string()
    }
}
