//! Decides what to tell the agent about each backend, from what the watches have seen. No I/O and no clock.

use std::collections::{BTreeMap, BTreeSet};

use tokio::time::Instant;

use super::agreement::{GatedPod, GatedPods};
use super::annotations::Annotated;
use super::app::{App, Presence};
use super::config::{KubernetesConfig, Namespace};
use super::ending::{Ending, Endings, Questions};
use super::listing::{Pods, Service};
use super::mirror::Mirror;
use super::objects::Uid;
use super::partial::{Burst, may_be_partial};
use super::pod::{Gate, PodFacts};
use super::slice::Slice;
use crate::model::{BackendName, Label, Listing};
use crate::source::{Placeholders, SourceError, Standings};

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
    pub services: Mirror<Annotated>,
    pub endings: Endings,
    /// Why gates do not open.
    pub gate_trouble: Option<Label>,
    /// Why Events are not written.
    pub event_trouble: Option<Label>,
    placeholders: Placeholders,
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
    app: App,
    listing: Option<Listing>,
    error: Option<SourceError>,
    held_back: Option<Burst>,
    repeat: bool,
}

type Services<'a> = BTreeMap<&'a str, Vec<&'a Slice>>;

static NO_PODS: BTreeMap<Uid, PodFacts> = BTreeMap::new();

impl<'a> Tracker<'a> {
    pub fn new(config: &'a KubernetesConfig, namespace: &'a Namespace, placeholders: Placeholders) -> Self {
        Self {
            scope: Scope { config, namespace },
            slices: Mirror::default(),
            pods: Mirror::default(),
            services: Mirror::default(),
            endings: Endings::new(),
            gate_trouble: None,
            event_trouble: None,
            placeholders,
            backends: BTreeMap::new(),
        }
    }

    pub fn follow(&mut self, backends: &BTreeSet<BackendName>) {
        self.backends.retain(|name, _| backends.contains(name));
        for name in backends {
            // It may have gone and come back unseen, and then the agent has forgotten what it was told.
            let shown = self.backends.entry(name.clone()).or_default();
            (shown.repeat, shown.error) = (true, None);
            shown.app.service = self.scope.config.service.0.of(name, &self.placeholders);
        }
    }

    pub fn app_of(&self, backend: &BackendName) -> Option<&App> {
        self.backends.get(backend).map(|shown| &shown.app)
    }

    pub fn apps_that_may_have_ended(&self) -> Questions {
        let ask = |app: &App| Some((app.service.clone(), app.question(self.endings.get(&app.service))?));
        self.backends.values().filter_map(|shown| ask(&shown.app)).collect()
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
        // A drain under the wrong `session_idle` would lose sessions.
        let knows_policies = !config.annotations || self.services.items().is_some();
        let usable = self.slices.error().is_none() && (pods.is_some() || !needs_pods) && knows_policies;
        let annotated = self.services.items().into_iter().flat_map(BTreeMap::values);
        let annotations: BTreeMap<&str, _> = annotated.map(|it| (it.service.as_str(), &it.annotations)).collect();
        let services = self.slices.items().filter(|_| usable).map(|slices| by_service(slices.values()));
        let pods = Pods { by_uid: pods.unwrap_or(&NO_PODS), current: pods_error.is_none() };
        let watch_error = self.slices.error().or(pods_error).or(self.services.error());

        let mut reports = Vec::new();
        for (backend, shown) in &mut self.backends {
            let (mut listing, mut error) = (None, watch_error.cloned());
            match services.as_ref().map(|services| self.scope.read(shown, services, pods)) {
                Some(Ok((mut next, whole))) => {
                    // The pods of a deleted Service drain under its own settings.
                    let earlier = shown.listing.as_ref().map(|listing| &listing.hints.annotations);
                    next.hints.annotations =
                        annotations.get(shown.app.service.as_str()).copied().or(earlier).cloned().unwrap_or_default();
                    note_ending(&mut next, &shown.app, self.endings.get(&shown.app.service));
                    for trouble in self.gate_trouble.iter().chain(&self.event_trouble) {
                        add_warning(&mut next, trouble);
                    }
                    listing = shown.admit(next, whole, now);
                }
                Some(Err(cause)) => (shown.held_back, error) = (None, Some(cause)),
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

    /// For each pod at the gate, whether all of these backends that list it let it through. None before both lists.
    pub fn gated_pods(&self, standings: &Standings) -> Option<GatedPods> {
        let pods = self.pods.items()?;
        let services = by_service(self.slices.items()?.values());
        let mut gated = GatedPods::new();
        for (backend, shown) in &self.backends {
            let Some(service) = self.scope.service(&shown.app.service, &services) else { continue };
            for (member, address) in service.members() {
                let (Some(uid), Some(name)) = (&member.pod, &member.name) else { continue };
                if let Some(pod) = pods.get(uid).filter(|pod| pod.gate == Gate::Shut) {
                    let passed =
                        standings.get(backend).map(|it| if pod.is_ready_when_live { &it.live } else { &it.proven });
                    let waiting =
                        gated.entry(uid.clone()).or_insert_with(|| GatedPod { pod: name.clone(), proven: true });
                    waiting.proven &= address.zip(passed).is_some_and(|(one, all)| all.contains(&one));
                }
            }
        }
        Some(gated)
    }
}

fn note_ending(listing: &mut Listing, app: &App, ending: Option<&Ending>) {
    listing.hints.has_ended = app.has_ended(ending);
    if listing.hints.has_ended && app.presence == Presence::NoPods {
        listing.warning = None;
    }
    if !listing.hints.has_ended && app.question(ending).is_some() {
        ending.and_then(|ending| ending.trouble.as_ref()).inspect(|trouble| add_warning(listing, trouble));
    }
}

fn add_warning(listing: &mut Listing, warning: &Label) {
    listing.warning_topic = None;
    listing.warning =
        Some(listing.warning.as_ref().map_or(warning.clone(), |first| format!("{first}. {warning}").into()));
}

fn by_service<'a>(slices: impl Iterator<Item = &'a Slice>) -> Services<'a> {
    let mut services = Services::new();
    for slice in slices {
        services.entry(&slice.service).or_default().push(slice);
    }
    services
}

impl<'a> Scope<'a> {
    fn service(self, name: &str, services: &Services<'a>) -> Option<Service<'a>> {
        let slices = services.get(name)?;
        Some(Service::new(self.config, format!("{}/{name}", self.namespace), slices))
    }

    /// The backend's listing, and whether it is sure to be whole.
    fn read(
        self,
        Shown { app, listing: previous, .. }: &mut Shown,
        services: &Services<'a>,
        pods: Pods<'_>,
    ) -> Result<(Listing, bool), SourceError> {
        if let Some(service) = self.service(&app.service, services) {
            let listing = service.listing(pods, previous.as_ref()).map_err(SourceError::new)?;
            app.see(&service, &listing);
            return Ok((listing, service.is_one_slice()));
        }
        app.presence = Presence::NoService;
        // Even a Service with no pods has a slice, so this one does not exist.
        let (namespace, name) = (self.namespace, &app.service);
        if previous.is_some() {
            // An error would keep its addresses in force, and they will pass to other pods.
            let mut listing = Listing::default();
            listing.warning = Some(format!("Service {namespace}/{name} has been deleted").into());
            return Ok((listing, false));
        }
        let nearest = services.keys().map(|other| (strsim::damerau_levenshtein(name, other), other)).min();
        let cure = match nearest {
            Some((..=2, other)) => format!("did you mean `{other}`?"),
            _ => format!("check `service` and `namespace` against `kubectl get endpointslices -n {namespace}`"),
        };
        Err(SourceError::absence(format!(
            "there is no Service `{name}` in namespace `{namespace}`, or it has no EndpointSlice; {cure}"
        )))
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
