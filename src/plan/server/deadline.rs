//! When a drain ends at the latest, and when the connections that are left are closed.

use super::life::Life;
use super::member::Member;
use super::record::Record;
use crate::model::{Phase, Policy, Time};

/// The window in which a retired server's connections are closed one by one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Closing {
    pub from: Time,
    pub until: Time,
}

pub fn of_drain(record: &Record, began: Time, policy: &Policy) -> Time {
    record.deadline().unwrap_or(began + policy.drain_timeout)
}

/// Nothing if its connections are left to end by themselves. The server is in `maint` first, so that no client that
/// reconnects comes back to it.
pub fn closing(member: &Member<'_>, policy: &Policy) -> Option<Closing> {
    let Life::Retired { since, drain_since, .. } = member.life() else { return None };
    let own_window = member.record.terms.as_ref().and_then(|terms| terms.close_over);
    let closes = policy.kill_at_timeout || own_window.is_some() || member.record.deadline().is_some();
    let from = of_drain(member.record, drain_since.unwrap_or(since), policy).max(since);
    let until = from + own_window.unwrap_or(policy.close_over);
    (closes && member.managed && member.next_phase() == Phase::Retired).then_some(Closing { from, until })
}
