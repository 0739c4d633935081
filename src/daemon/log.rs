//! The log: one line for each of the engine's events that a person cares about, and silence at rest.

use std::fmt::Display;

use tracing::{debug, error, info, warn};

use crate::engine::{BackendEvent, Event, Fault, RolloutEvent, Subject};
use crate::model::BackendName;

pub fn write(event: &Event) {
    match event {
        Event::Connected { version, pid } => info!(%version, pid, "connected to HAProxy"),
        Event::Reloaded { version, pid } => info!(%version, pid, "HAProxy has been reloaded or restarted"),
        Event::FaultBegan(_, what) => error!("{what}"),
        Event::Ordered { what, given, .. } => {
            info!(by = given.by.as_str(), reason = given.reason.as_ref().map(|it| it.as_str()), "by command: {what}");
        }
        Event::Backend(backend, event) => of_backend(backend, event),
        // `Connected` tells of the first, and a fault that lasts of the second.
        Event::FaultEnded(Fault::Socket) | Event::PassFailed => {}
        Event::FaultEnded(fault) => info!("{}", fault.relief()),
    }
}

fn of_backend(backend: &BackendName, event: &BackendEvent) {
    match event {
        BackendEvent::Created => info!(%backend, "HAProxy has a new backend"),
        BackendEvent::Deleted => info!(%backend, "HAProxy no longer has this backend"),
        BackendEvent::SourceFailed { error, has_earlier_answer } => {
            let meanwhile = if *has_earlier_answer { "its last answer stays in force" } else { "nothing is changed" };
            error!(%backend, "the source fails, and {meanwhile}: {error}");
        }
        BackendEvent::SourceRecovered => info!(%backend, "the source answers again"),
        BackendEvent::Warned(notice) => warn!(%backend, "{notice}"),
        BackendEvent::StepSent(step) => {
            debug!(%backend, server = %step.server, reason = step.reason.to_string(), "{}", step.action);
        }
        BackendEvent::StepRefused { server, why, is_first_try: true } => {
            error!(%backend, %server, "{why}; trying again");
        }
        BackendEvent::PortMoved { server, to } => {
            info!(%backend, %server, "{backend}/{server} is moved to {to}, as haproxy.cfg says");
        }
        BackendEvent::PhaseChanged { server, from, to, reason } => {
            of_server(backend, server, from.map_or("new", |from| from.phase.as_str()), to.as_str(), reason);
        }
        BackendEvent::Removed { server, from } => {
            let reason = if server.name.is_some() { "no longer in HAProxy" } else { "no longer listed as ready" };
            of_server(backend, server, from.as_str(), "removed", &reason);
        }
        BackendEvent::Rollout(event) => of_rollout(backend, event),
        BackendEvent::StepRefused { is_first_try: false, .. }
        | BackendEvent::Dropped
        | BackendEvent::Reacted(_)
        | BackendEvent::Sighted(_) => {}
    }
}

fn of_server(backend: &BackendName, server: &Subject, from: &str, to: &str, reason: &dyn Display) {
    let name = server.name.as_ref().map_or("-", |name| name.as_str());
    let address = server.address.map_or("-".into(), |address| address.to_string());
    let endpoint = server.endpoint.as_ref().map(|name| name.as_str());
    let reason = reason.to_string();
    info!(%backend, server = %name, %address, endpoint, %from, %to, reason, "{backend}/{name} is {to}");
}

fn of_rollout(backend: &BackendName, event: &RolloutEvent) {
    match event {
        RolloutEvent::Promoted { why, .. } => info!(%backend, reason = %why, "{event}"),
        RolloutEvent::RolledBack { why, .. } => warn!(%backend, reason = %why, "{event}"),
        _ => info!(%backend, "{event}"),
    }
}
