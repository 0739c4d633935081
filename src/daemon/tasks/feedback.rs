//! What sources are told of the agent's work, so that they can tell their orchestrators.

use std::collections::BTreeSet;

use crate::engine::{BackendEvent, BackendView, Notice, RolloutEvent};
use crate::model::{Address, BackendName, EndpointState, Label, Peer, Phase, RolloutState};
use crate::plan::{Report, ServerReport, Warning};
use crate::source::{Incident, IncidentKind, Standing};

/// Also returns whether a peer's answer could add to it.
pub fn standing(view: &BackendView, report: &Report, peers: &[Peer<'_>]) -> (Standing, bool) {
    let rollout = report.rollout.as_ref().map(|rollout| &rollout.state);
    let mut awaits_peer = false;
    let mut everywhere = |counts: fn(Place<'_>) -> bool| -> BTreeSet<Address> {
        let on_peer = |address: Address, peer: &Peer<'_>| Place::on_peer(address, peer).is_some_and(counts);
        let here = report.servers.iter().filter(|server| counts(Place::here(server, rollout)));
        let agreed = here.filter_map(|server| server.address).filter(|address| {
            let all = peers.iter().all(|peer| on_peer(*address, peer));
            awaits_peer |= !all;
            all
        });
        agreed.collect()
    };
    let (proven, live) = (everywhere(|place| place.proven), everywhere(|place| place.is_live()));
    let is_listed = |version: &Label| {
        let mut endpoints = view.listing.iter().flat_map(|listing| listing.endpoints());
        endpoints.any(|it| it.state == EndpointState::Ready && it.version.as_ref() == Some(version))
    };
    let rolled_back = rollout.and_then(|rollout| rollout.rolled_back.clone()).filter(is_listed);
    (Standing { proven, live, rolled_back }, awaits_peer)
}

/// A server on one replica.
#[derive(Clone, Copy)]
struct Place<'a> {
    proven: bool,
    phase: Phase,
    version: Option<&'a Label>,
    rollout: Option<&'a RolloutState>,
}

impl<'a> Place<'a> {
    fn here(server: &'a ServerReport, rollout: Option<&'a RolloutState>) -> Self {
        Self { proven: server.proven, phase: server.phase, version: server.version.as_ref(), rollout }
    }

    fn on_peer(address: Address, peer: &Peer<'a>) -> Option<Self> {
        let (server, rollout) = (peer.backend?.get(address)?, peer.backend?.rollout.as_ref());
        Some(Self { proven: server.proven, phase: server.phase, version: server.version.as_ref(), rollout })
    }

    fn is_live(self) -> bool {
        let has_won = |rollout: &RolloutState| {
            self.version == Some(&rollout.live) && rollout.trial.as_ref().is_none_or(|trial| trial.new != rollout.live)
        };
        self.proven && self.phase == Phase::Serving && self.rollout.is_none_or(has_won)
    }
}

pub fn incident(backend: &BackendName, event: &BackendEvent) -> Option<Incident> {
    let (kind, message) = match event {
        BackendEvent::PhaseChanged { server, to: Phase::Draining, reason, .. } => {
            let endpoint = server.endpoint.clone()?;
            let message = format!("{endpoint} takes no new clients, and keeps those that it has: {reason}");
            (IncidentKind::Draining { endpoint }, message)
        }
        BackendEvent::PhaseChanged { server, to: Phase::Held, reason, .. } => {
            let endpoint = server.endpoint.clone()?;
            let message = format!("{endpoint} has to go on taking clients: {reason}");
            (IncidentKind::Held { endpoint }, message)
        }
        BackendEvent::Rollout(event @ RolloutEvent::RolledBack { version, why, .. }) => {
            (IncidentKind::RolledBack { version: version.clone() }, format!("{event}: {why}"))
        }
        BackendEvent::Warned(Notice::Planned(warning @ Warning::Takeover { by, .. })) => {
            (IncidentKind::Takeover { version: by.clone() }, warning.to_string())
        }
        BackendEvent::Warned(Notice::BadAnnotation(why)) => (IncidentKind::BadAnnotation, why.to_string()),
        _ => return None,
    };
    Some(Incident { backend: backend.clone(), kind, message: format!("In HAProxy's backend {backend}, {message}") })
}
