//! One line of the history. These fields are a public contract, and part of the stored format.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::receipt::{Outcome, Receipt};
use crate::engine::{BackendEvent, Event, RolloutEvent, Subject};
use crate::model::{Action, Address, Attribution, BackendName, Label, Phase, ServerName, counted};
use crate::plan::Step;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Agent,
    Reload,
    Fault,
    Source,
    Warning,
    Order,
    Phase,
    Rollout,
    Verdict,
    Deploy,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub at: Timestamp,
    /// Absent if it concerns them all.
    pub backend: Option<BackendName>,
    pub kind: Kind,
    pub what: Label,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub by: Option<Label>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<Label>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub server: Option<ServerName>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<Address>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub phase: Option<Phase>,
}

impl Entry {
    pub fn new(kind: Kind, what: impl Into<Label>, at: Timestamp) -> Self {
        let what = what.into();
        Self { at, backend: None, kind, what, by: None, reason: None, server: None, address: None, phase: None }
    }

    pub fn order(what: &str, given: &Attribution, at: Timestamp) -> Self {
        Self { by: Some(given.by.clone()), reason: given.reason.clone(), ..Self::new(Kind::Order, what, at) }
    }

    pub(super) fn of_event(event: &Event, at: Timestamp) -> Vec<Self> {
        let entry = match event {
            Event::Connected { version, pid } => {
                Self::new(Kind::Agent, format!("connected to HAProxy {version}, pid {pid}"), at)
            }
            Event::Reloaded { version, pid } => {
                Self::new(Kind::Reload, format!("HAProxy has been reloaded or restarted: {version}, pid {pid}"), at)
            }
            Event::FaultBegan(_, what) => Self::new(Kind::Fault, what.as_str(), at),
            Event::FaultEnded(fault) => Self::new(Kind::Fault, fault.relief(), at),
            Event::Ordered { what, given, backends: Some(backends) } => {
                let of =
                    |backend: &BackendName| Self { backend: Some(backend.clone()), ..Self::order(what, given, at) };
                return backends.iter().map(of).collect();
            }
            Event::Ordered { what, given, backends: None } => Self::order(what, given, at),
            Event::Backend(backend, event) => {
                let entry = Self::of_backend(event, at);
                return entry.map(|entry| Self { backend: Some(backend.clone()), ..entry }).into_iter().collect();
            }
            Event::PassFailed => return Vec::new(),
        };
        vec![entry]
    }

    fn of_backend(event: &BackendEvent, at: Timestamp) -> Option<Self> {
        let plain = |kind, what: &str| Self::new(kind, what, at);
        Some(match event {
            BackendEvent::Created => plain(Kind::Agent, "HAProxy has been given this backend"),
            BackendEvent::Deleted => plain(Kind::Agent, "HAProxy no longer has this backend"),
            BackendEvent::Dropped => plain(Kind::Agent, "the agent no longer manages this backend"),
            BackendEvent::SourceFailed { error, .. } => plain(Kind::Source, "the source fails").because(error),
            BackendEvent::SourceRecovered => plain(Kind::Source, "the source answers again"),
            BackendEvent::Warned(notice) => plain(Kind::Warning, &notice.to_string()),
            BackendEvent::StepRefused { why, is_first_try: true, .. } => plain(Kind::Fault, why.as_str()),
            BackendEvent::StepSent(Step { action: Action::CloseSessions { open }, server, .. }) if *open > 0 => {
                plain(Kind::Phase, &format!("closed {} of {server}", counted(*open, "connection")))
            }
            BackendEvent::PortMoved { server, to } => plain(Kind::Phase, &format!("{server} is moved to {to}")),
            BackendEvent::PhaseChanged { server, to, reason, .. } => {
                Self { phase: Some(*to), ..Self::of_server(server, to.as_str(), at).because(reason) }
            }
            BackendEvent::Removed { server, .. } => Self::of_server(server, "removed", at),
            BackendEvent::Rollout(
                event @ (RolloutEvent::Promoted { why, .. } | RolloutEvent::RolledBack { why, .. }),
            ) => plain(Kind::Verdict, &event.to_string()).because(why),
            BackendEvent::Rollout(event) => plain(Kind::Rollout, &event.to_string()),
            BackendEvent::StepRefused { .. }
            | BackendEvent::StepSent(_)
            | BackendEvent::Reacted(_)
            | BackendEvent::Sighted(_) => return None,
        })
    }

    fn of_server(server: &Subject, state: &str, at: Timestamp) -> Self {
        let name = server.endpoint.as_ref().map(Label::as_str).or(server.name.as_ref().map(ServerName::as_str));
        let what = match (name, server.address) {
            (Some(name), Some(address)) => format!("{name} ({address}) is {state}"),
            (None, Some(address)) => format!("{address} is {state}"),
            (name, None) => format!("{} is {state}", name.unwrap_or("a server")),
        };
        Self { server: server.name.clone(), address: server.address, ..Self::new(Kind::Phase, what, at) }
    }

    pub(super) fn of_receipt(receipt: &Receipt, at: Timestamp) -> Self {
        let end = if receipt.outcome == Outcome::RolledBack { "rolled back" } else { "done" };
        let (errors, requests) = (counted(receipt.errors, "error"), counted(receipt.requests, "request"));
        let least = if receipt.complete { "" } else { "at least " };
        let what = format!("the deploy is {end}, with {least}{errors} in {requests} on this replica");
        Self { backend: Some(receipt.backend.clone()), ..Self::new(Kind::Deploy, what, at) }
    }

    fn because(self, reason: &impl ToString) -> Self {
        Self { reason: Some(reason.to_string().into()), ..self }
    }
}
