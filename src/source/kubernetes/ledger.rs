//! Where config tables agree on a readiness gate.
//!
//! A pod can be behind backends of several tables, and each table's source runs by itself. Its gate must wait for all.

use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};

use tokio::sync::watch;

use super::config::{Namespace, QualifiedName};
use super::objects::Uid;
use crate::model::Label;

/// One table's word on each of its pods that wait at the gate.
pub type Ballot = BTreeMap<Uid, Vote>;

#[derive(Clone, Debug, PartialEq)]
pub struct Vote {
    pub pod: Label,
    pub proven: bool,
}

struct Entry {
    gate: (Namespace, QualifiedName),
    /// None while the table does not know its pods yet, which holds every gate.
    ballot: Option<Ballot>,
}

type Entries = BTreeMap<u64, Entry>;

static LEDGER: LazyLock<watch::Sender<Entries>> = LazyLock::new(watch::Sender::default);
static NEXT_SEAT: AtomicU64 = AtomicU64::new(0);

/// A table's place in the ledger, until it is dropped.
pub struct Seat(u64);

impl Seat {
    pub fn take(namespace: &Namespace, gate: &QualifiedName) -> Self {
        let id = NEXT_SEAT.fetch_add(1, Ordering::Relaxed);
        let entry = Entry { gate: (namespace.clone(), gate.clone()), ballot: None };
        LEDGER.send_modify(|entries| drop(entries.insert(id, entry)));
        Self(id)
    }

    pub fn cast(&self, ballot: Option<Ballot>) {
        LEDGER.send_if_modified(|entries| {
            let changed = entries.get_mut(&self.0).filter(|entry| entry.ballot != ballot);
            changed.map(|entry| entry.ballot = ballot).is_some()
        });
    }

    /// This table's pods that every table has proven, if it lists them at all.
    pub fn agreed(&self) -> BTreeMap<Uid, Label> {
        self.agreed_in(&LEDGER.borrow())
    }

    /// Waits until one of the agreed pods is `wanted`.
    pub async fn until_agreed(&self, wanted: impl Fn(&BTreeMap<Uid, Label>) -> bool) {
        // The sender is static, so the wait cannot fail.
        drop(LEDGER.subscribe().wait_for(|entries| wanted(&self.agreed_in(entries))).await);
    }

    fn agreed_in(&self, entries: &Entries) -> BTreeMap<Uid, Label> {
        let Some(Entry { gate, ballot: Some(own) }) = entries.get(&self.0) else { return BTreeMap::new() };
        let all_agree = |uid: &Uid| {
            let mut ballots = entries.values().filter(|entry| entry.gate == *gate).map(|entry| entry.ballot.as_ref());
            ballots.all(|ballot| ballot.is_some_and(|ballot| ballot.get(uid).is_none_or(|vote| vote.proven)))
        };
        own.iter().filter(|(uid, _)| all_agree(uid)).map(|(uid, vote)| (uid.clone(), vote.pod.clone())).collect()
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        LEDGER.send_modify(|entries| drop(entries.remove(&self.0)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn seat(namespace: &str, gate: &str) -> Seat {
        Seat::take(&namespace.to_owned().try_into().unwrap(), &gate.to_owned().try_into().unwrap())
    }

    fn vote(proven: bool) -> Option<Ballot> {
        Some([("uid".into(), Vote { pod: "web-1".into(), proven })].into())
    }

    #[test]
    fn a_gate_waits_for_every_table_that_may_list_its_pod() {
        let (web, api) = (seat("ledger", "drainward/up"), seat("ledger", "drainward/up"));
        let _unrelated = (seat("ledger-2", "drainward/up"), seat("ledger", "drainward/internal"));
        web.cast(vote(true));
        for (ballot, opens) in [(None, false), (vote(false), false), (vote(true), true), (Some(Ballot::new()), true)] {
            api.cast(ballot.clone());
            assert_eq!(web.agreed().contains_key("uid"), opens, "{ballot:?}");
        }
        api.cast(vote(false));
        drop(api);
        assert_eq!(web.agreed().len(), 1);
    }
}
