//! The weight at which a server takes new clients.

use std::collections::BTreeMap;

use super::member::Member;
use crate::model::{Origin, Strategy, Weight};
use crate::plan::facts::Facts;

pub struct Weights {
    /// For a server that has none of its own: that of most servers in haproxy.cfg.
    pub usual: Weight,
    /// The balance algorithm refuses any but the configured ones.
    are_fixed: bool,
    /// A canary sets weights itself, so one that is found changed may be left over from a step.
    keeps_tuned: bool,
}

impl Weights {
    pub fn new(facts: &Facts<'_>, are_fixed: bool) -> Self {
        let mut counts: BTreeMap<u16, usize> = BTreeMap::new();
        for server in &facts.backend.servers {
            if server.origin != Origin::Added && server.configured_weight > 0 {
                *counts.entry(server.configured_weight).or_default() += 1;
            }
        }
        let commonest = counts.into_iter().max_by_key(|(_, count)| *count).map(|(weight, _)| weight);
        let usual = facts.policy.added_weight.or(commonest.map(|weight| Weight::nearest(weight.into())));
        let keeps_tuned = facts.policy.strategy != Strategy::Canary;
        Self { usual: usual.unwrap_or(Weight::USUAL), are_fixed, keeps_tuned }
    }

    pub fn tuned(&self, member: &Member<'_>) -> Option<Weight> {
        if self.keeps_tuned { member.record.tuned_weight } else { None }
    }

    pub fn of(&self, member: &Member<'_>) -> Weight {
        let is_fixed = self.are_fixed || member.server.is_some_and(|server| server.srv_record.is_some());
        let chosen = if is_fixed { None } else { self.tuned(member).or(member.record.source_weight) };
        let declared = member.server.filter(|server| server.origin != Origin::Added);
        let configured = declared.and_then(|server| Weight::new(server.configured_weight.into()));
        chosen.or(configured).unwrap_or(self.usual)
    }
}
