//! How far a drain has got, and how it will end.

use std::time::Duration;

use crate::model::{DrainTerms, Time, counted, format_duration};
use crate::plan::facts::Facts;
use crate::plan::reason::{Reason, Wait};
use crate::plan::server::deadline::{self, Closing};
use crate::plan::server::life::Life;
use crate::plan::server::member::Member;
use crate::plan::server::visits::Visits;

/// A count that began within this time of the drain has missed next to nothing.
const FROM_THE_START: Duration = Duration::from_secs(2);

#[derive(Clone, Debug)]
pub struct DrainReport {
    pub terms: Option<DrainTerms>,
    pub visits: Option<Visits>,
    began: Option<Time>,
    /// When it is retired at the latest. Absent while something else than its clients holds it.
    pub ends_at: Option<Time>,
    /// Absent while the agent is not acting.
    pub closing: Option<Closing>,
}

impl DrainReport {
    pub(super) fn of(member: &Member<'_>, paused: bool, facts: &Facts<'_>) -> Option<Box<Self>> {
        let began = if let Life::Draining { since } = member.life() { Some(since) } else { None };
        let closing = deadline::closing(member, facts.policy).filter(|_| facts.has_answer() && !paused);
        if began.is_none() && closing.is_none() && member.record.terms.is_none() {
            return None;
        }
        let waits_for_clients = match &member.reason {
            Reason::Draining { waiting_for, .. } => {
                !matches!(waiting_for, Wait::Floor(_) | Wait::Joining(_) | Wait::Verification(_))
            }
            _ => false,
        };
        let ends_at = |began| deadline::of_drain(member.record, began, facts.policy);
        Some(Box::new(Self {
            terms: member.record.terms.as_deref().cloned(),
            visits: member.vitals.visits.as_deref().cloned(),
            began,
            ends_at: began.filter(|_| waits_for_clients).map(ends_at),
            closing,
        }))
    }

    /// What a person needs beside the server's reason.
    pub fn remarks(&self, has_connections: bool, now: Time) -> impl Iterator<Item = String> {
        let left = |until: Time| whole_seconds(until.since(now) + Duration::from_millis(999));
        let closing = self.closing.filter(|_| has_connections).map(|Closing { from, until }| match now {
            now if now < from => format!("its connections are closed in {}", left(from)),
            now if now < until => format!("its connections are being closed, for {} more", left(until)),
            _ => "its connections are being closed".into(),
        });
        let remarks = [
            self.visits.as_ref().map(|visits| self.requests(visits, now)),
            self.ends_at.map(|at| format!("ends in {} at the latest", left(at))),
            closing,
            self.terms.as_ref().map(|terms| format!("ordered {}", terms.given)),
        ];
        remarks.into_iter().flatten()
    }

    fn requests(&self, visits: &Visits, now: Time) -> String {
        let when = if self.began.is_some_and(|began| visits.counted_since.since(began) <= FROM_THE_START) {
            "since the drain began".into()
        } else {
            format!("in the last {}", whole_seconds(now.since(visits.counted_since)))
        };
        let Some(last) = visits.last() else { return format!("no request {when}") };
        format!("{} {when}, the last {} ago", counted(visits.count, "request"), whole_seconds(now.since(last)))
    }
}

fn whole_seconds(span: Duration) -> String {
    format_duration(Duration::from_secs(span.as_secs()))
}
