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

/// One table's pods that wait at the gate.
pub type GatedPods = BTreeMap<Uid, GatedPod>;

#[derive(Clone, Debug, PartialEq)]
pub struct GatedPod {
    pub pod: Label,
    pub proven: bool,
}

struct Table {
    gate: (Namespace, QualifiedName),
    /// None while the table does not know its pods yet, which holds every gate.
    gated: Option<GatedPods>,
}

type Tables = BTreeMap<u64, Table>;

static TABLES: LazyLock<watch::Sender<Tables>> = LazyLock::new(watch::Sender::default);
static NEXT_ID: AtomicU64 = AtomicU64::new(0);

/// A table has a say in a gate until this is dropped.
pub struct Registration(u64);

impl Registration {
    pub fn new(namespace: &Namespace, gate: &QualifiedName) -> Self {
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        let table = Table { gate: (namespace.clone(), gate.clone()), gated: None };
        TABLES.send_modify(|tables| drop(tables.insert(id, table)));
        Self(id)
    }

    pub fn report(&self, gated: Option<GatedPods>) {
        TABLES.send_if_modified(|tables| {
            let changed = tables.get_mut(&self.0).filter(|table| table.gated != gated);
            changed.map(|table| table.gated = gated).is_some()
        });
    }

    /// This table's pods that every table has proven, if it lists them at all.
    pub fn agreed(&self) -> BTreeMap<Uid, Label> {
        self.agreed_in(&TABLES.borrow())
    }

    /// Waits until one of the agreed pods is `wanted`.
    pub async fn until_agreed(&self, wanted: impl Fn(&BTreeMap<Uid, Label>) -> bool) {
        // The sender is static, so the wait cannot fail.
        drop(TABLES.subscribe().wait_for(|tables| wanted(&self.agreed_in(tables))).await);
    }

    fn agreed_in(&self, tables: &Tables) -> BTreeMap<Uid, Label> {
        let Some(Table { gate, gated: Some(own) }) = tables.get(&self.0) else { return BTreeMap::new() };
        let all_agree = |uid: &Uid| {
            let mut of_tables = tables.values().filter(|table| table.gate == *gate).map(|table| table.gated.as_ref());
            of_tables.all(|gated| gated.is_some_and(|gated| gated.get(uid).is_none_or(|waiting| waiting.proven)))
        };
        own.iter().filter(|(uid, _)| all_agree(uid)).map(|(uid, waiting)| (uid.clone(), waiting.pod.clone())).collect()
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        TABLES.send_modify(|tables| drop(tables.remove(&self.0)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn registration(namespace: &str, gate: &str) -> Registration {
        Registration::new(&namespace.to_owned().try_into().unwrap(), &gate.to_owned().try_into().unwrap())
    }

    fn waiting(proven: bool) -> Option<GatedPods> {
        Some([("uid".into(), GatedPod { pod: "web-1".into(), proven })].into())
    }

    #[test]
    fn a_gate_waits_for_every_table_that_may_list_its_pod() {
        let (web, api) = (registration("agreement", "drainward/up"), registration("agreement", "drainward/up"));
        let _unrelated = (registration("agreement-2", "drainward/up"), registration("agreement", "drainward/internal"));
        web.report(waiting(true));
        for (gated, opens) in
            [(None, false), (waiting(false), false), (waiting(true), true), (Some(GatedPods::new()), true)]
        {
            api.report(gated.clone());
            assert_eq!(web.agreed().contains_key("uid"), opens, "{gated:?}");
        }
        api.report(waiting(false));
        drop(api);
        assert_eq!(web.agreed().len(), 1);
    }
}
