//! Opens the readiness gates that all config tables agree on. Nothing here, or anywhere, closes one.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::time::Duration;

use jiff::Timestamp;
use kube::api::{Patch, PatchParams};
use kube::core::Request;
use serde::de::IgnoredAny;
use serde_json::json;
use tokio::sync::watch;
use tokio::time::timeout;

use super::agreement::Registration;
use super::api::{Api, Fault};
use super::config::{Namespace, QualifiedName};
use super::connect::Connector;
use super::objects::Uid;
use super::permission::Permission;
use crate::model::Label;
use crate::source::{Backoff, SourceError};

const PATCH_STATUS: Permission = Permission { verb: "patch", group: "", resource: "pods/status" };
/// With no gate to open, how often to ask whether a trouble is over.
const RECHECK: Duration = Duration::from_secs(30);

pub struct Gatekeeper<'a> {
    pub connector: Connector,
    pub namespace: &'a Namespace,
    pub gate: &'a QualifiedName,
    pub registration: Registration,
    /// Why gates do not open.
    pub trouble: watch::Sender<Option<Label>>,
}

impl Gatekeeper<'_> {
    /// Finds a missing permission before a deploy does.
    pub async fn check_permission(&self) {
        let Ok((api, _)) = self.connector.connect().await else { return };
        if let Ok(allowed) = PATCH_STATUS.is_granted(&api, self.namespace).await {
            let missing = || SourceError::new(format!("permission is missing; grant {}", self.permission()));
            self.set_trouble((!allowed).then(missing));
        }
    }

    pub async fn run(&self) -> Infallible {
        let mut backoff = Backoff::default();
        // These are still reported until the watch shows them open.
        let mut opened = BTreeSet::<Uid>::new();
        loop {
            let work = self.registration.until_agreed(|pods| pods.keys().ne(&opened));
            if timeout(RECHECK, work).await.is_err() && self.trouble.borrow().is_some() {
                self.check_permission().await;
            }
            let mut pods = self.registration.agreed();
            opened.retain(|uid| pods.remove(uid).is_some());
            if pods.is_empty() {
                continue;
            }
            let trouble = match self.connector.connect().await {
                Ok((api, route)) => {
                    let trouble = self.open_all(&api, pods, &mut opened).await;
                    trouble.inspect(|error| self.connector.leave(route, error))
                }
                Err(error) => Some(error),
            };
            let failed = trouble.is_some();
            self.set_trouble(trouble);
            if failed { backoff.wait().await } else { backoff.reset() }
        }
    }

    async fn open_all(
        &self,
        api: &Api,
        pods: impl IntoIterator<Item = (Uid, Label)>,
        opened: &mut BTreeSet<Uid>,
    ) -> Option<SourceError> {
        let mut trouble = None;
        for (uid, pod) in pods {
            match self.open(api, &uid, &pod).await {
                Ok(()) => tracing::info!(%pod, gate = self.gate.as_str(), "opened a readiness gate"),
                // The pod has gone, or another has taken its name.
                Err(Fault::Refused { code: 404, .. } | Fault::NoSuchObject | Fault::Replaced) => {}
                // An admission rule may refuse one pod and not the next.
                Err(fault @ Fault::Refused { .. }) => {
                    trouble = Some(api.explain(fault, &self.permission()));
                    continue;
                }
                Err(fault) => return Some(api.explain(fault, &self.permission())),
            }
            opened.insert(uid);
        }
        trouble
    }

    async fn open(&self, api: &Api, uid: &Uid, pod: &Label) -> Result<(), Fault> {
        // Any other kind of patch would erase the pod's other conditions.
        let patch = Patch::Strategic(json!({
            "metadata": {"uid": uid},
            "status": {"conditions": [{
                "type": self.gate.as_str(),
                "status": "True",
                "reason": "UpInHAProxy",
                "lastTransitionTime": format!("{:.0}", Timestamp::now()),
            }]},
        }));
        let pods = Request::new(format!("/api/v1/namespaces/{}/pods", self.namespace));
        let request = pods.patch_subresource("status", pod.as_str(), &PatchParams::default(), &patch);
        api.fetch::<IgnoredAny>(request).await.map(drop)
    }

    fn permission(&self) -> String {
        PATCH_STATUS.describe(self.namespace)
    }

    fn set_trouble(&self, error: Option<SourceError>) {
        let gate = self.gate.as_str();
        self.trouble.send_replace(error.map(|error| format!("cannot open the readiness gate {gate}: {error}").into()));
    }
}
