//! Decides what to tell the agent about each backend, from what the watches have seen. No I/O and no clock.

use std::collections::{BTreeMap, BTreeSet};

use tokio::time::Instant;

use super::agreement::{GatedPod, GatedPods};
use super::config::{KubernetesConfig, Namespace};
use super::listing::{Pods, Service};
use super::mirror::Mirror;
use super::objects::Uid;
use super::partial::{Burst, may_be_partial};
use super::pod::{Gate, PodFacts};
use super::slice::Slice;
use crate::model::{BackendName, Label, Listing};
use crate::source::{Proven, SourceError};

/// What is new about one backend. With neither field set, it confirms the last listing.
#[derive(Debug, PartialEq)]
pub struct Report {
    pub listing: Option<Listing>,
    pub error: Option<SourceError>,
}

pub struct Tracker<'a> {
    scope: Scope<'a>,
    pub slices: Mirror<Slice>,
    pub pods: Mirror<PodFacts>,
    /// Why gates do not open.
    pub gate_trouble: Option<Label>,
    backends: BTreeMap<BackendName, Shown>,
}

#[derive(Clone, Copy)]
struct Scope<'a> {
    config: &'a KubernetesConfig,
    namespace: &'a Namespace,
}

/// What the agent has been told about a backend.
#[derive(Default)]
struct Shown {
    listing: Option<Listing>,
    error: Option<SourceError>,
    held_back: Option<Burst>,
    repeat: bool,
}

type Services<'a> = BTreeMap<&'a str, Vec<&'a Slice>>;

static NO_PODS: BTreeMap<Uid, PodFacts> = BTreeMap::new();

impl<'a> Tracker<'a> {
    pub fn new(config: &'a KubernetesConfig, namespace: &'a Namespace) -> Self {
        Self {
            scope: Scope { config, namespace },
            slices: Mirror::default(),
            pods: Mirror::default(),
            gate_trouble: None,
            backends: BTreeMap::new(),
        }
    }

    pub fn follow(&mut self, backends: &BTreeSet<BackendName>) {
        self.backends.retain(|name, _| backends.contains(name));
        for name in backends {
            // It may have gone and come back unseen, and then the agent has forgotten what it was told.
            let shown = self.backends.entry(name.clone()).or_default();
            (shown.repeat, shown.error) = (true, None);
        }
    }

    /// When a listing that is being held back is due.
    pub fn wake_at(&self) -> Option<Instant> {
        self.backends.values().filter_map(|shown| shown.held_back.as_ref()).map(Burst::ends).min()
    }

    /// With `alive`, the watch of the slices has just proved to work, and unchanged listings are confirmed.
    pub fn reports(&mut self, now: Instant, alive: bool) -> Vec<(BackendName, Report)> {
        let (config, pods, pods_error) = (self.scope.config, self.pods.items(), self.pods.error());
        // Slices alone can carry traffic through a missing gate, but not through missing versions.
        let needs_pods = config.needs_pods() && (pods_error.is_none() || config.version_label.is_some());
        let usable = self.slices.error().is_none() && (pods.is_some() || !needs_pods);
        let services = self.slices.items().filter(|_| usable).map(|slices| by_service(slices.values()));
        let pods = Pods { by_uid: pods.unwrap_or(&NO_PODS), current: pods_error.is_none() };
        let watch_error = self.slices.error().or(pods_error);

        let mut reports = Vec::new();
        for (backend, shown) in &mut self.backends {
            let (mut listing, mut error) = (None, watch_error.cloned());
            match services.as_ref().map(|services| self.scope.read(backend, services, pods, shown.listing.as_ref())) {
                Some(Ok((mut next, whole))) => {
                    if self.gate_trouble.is_some() {
                        next.warning.clone_from(&self.gate_trouble);
                        next.warning_topic = None;
                    }
                    listing = shown.admit(next, whole, now);
                }
                Some(Err(cause)) => (shown.held_back, error) = (None, Some(SourceError::new(cause))),
                None => shown.held_back = None,
            }
            let confirms = alive && error.is_none();
            if (listing.is_some() || error != shown.error || confirms) && (error.is_some() || shown.listing.is_some()) {
                shown.error.clone_from(&error);
                reports.push((backend.clone(), Report { listing, error }));
            }
        }
        reports
    }

    /// For each pod at the gate, whether all of these backends that list it have proven it. None before both lists.
    pub fn gated_pods(&self, proven: &Proven) -> Option<GatedPods> {
        let pods = self.pods.items()?;
        let services = by_service(self.slices.items()?.values());
        let mut gated = GatedPods::new();
        for backend in self.backends.keys() {
            let Some(service) = self.scope.service(backend, &services) else { continue };
            for (member, address) in service.members() {
                let (Some(uid), Some(name)) = (&member.pod, &member.name) else { continue };
                if pods.get(uid).is_some_and(|pod| pod.gate == Gate::Shut) {
                    let waiting =
                        gated.entry(uid.clone()).or_insert_with(|| GatedPod { pod: name.clone(), proven: true });
                    waiting.proven &= address.zip(proven.get(backend)).is_some_and(|(one, all)| all.contains(&one));
                }
            }
        }
        Some(gated)
    }
}

fn by_service<'a>(slices: impl Iterator<Item = &'a Slice>) -> Services<'a> {
    let mut services = Services::new();
    for slice in slices {
        services.entry(&slice.service).or_default().push(slice);
    }
    services
}

impl<'a> Scope<'a> {
    fn service(self, backend: &BackendName, services: &Services<'a>) -> Option<Service<'a>> {
        let name = self.config.service.of(backend);
        let slices = services.get(name.as_str())?;
        Some(Service::new(self.config, format!("{}/{name}", self.namespace), slices))
    }

    /// The backend's listing, and whether it is sure to be whole.
    fn read(
        self,
        backend: &BackendName,
        services: &Services<'a>,
        pods: Pods<'_>,
        previous: Option<&Listing>,
    ) -> Result<(Listing, bool), String> {
        if let Some(service) = self.service(backend, services) {
            return Ok((service.listing(pods, previous)?, service.is_one_slice()));
        }
        // Even a Service with no pods has a slice, so this one does not exist.
        let (namespace, name) = (self.namespace, self.config.service.of(backend));
        if previous.is_some() {
            // An error would keep its addresses in force, and they will pass to other pods.
            let mut listing = Listing::default();
            listing.warning = Some(format!("Service {namespace}/{name} has been deleted").into());
            return Ok((listing, false));
        }
        let nearest = services.keys().map(|other| (strsim::damerau_levenshtein(&name, other), other)).min();
        let cure = match nearest {
            Some((..=2, other)) => format!("did you mean `{other}`?"),
            _ => format!("check `service` and `namespace` against `kubectl get endpointslices -n {namespace}`"),
        };
        Err(format!("there is no Service `{name}` in namespace `{namespace}`, or it has no EndpointSlice; {cure}"))
    }
}

impl Shown {
    /// Returns `next` if the agent should have it now.
    fn admit(&mut self, next: Listing, whole: bool, now: Instant) -> Option<Listing> {
        if !whole && self.listing.as_ref().is_some_and(|shown| may_be_partial(shown, &next)) {
            let burst = self.held_back.get_or_insert_with(|| Burst::new(&next, now));
            burst.note(&next, now);
            if now < burst.ends() {
                return None;
            }
        }
        self.held_back = None;
        let is_news = std::mem::take(&mut self.repeat) || self.listing.as_ref() != Some(&next);
        is_news.then(|| self.listing.insert(next).clone())
    }
}
