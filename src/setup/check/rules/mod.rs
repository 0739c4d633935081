//! What would break a guarantee. Each rule is a function from the evidence to at most one finding.

mod agent;
mod balance;
mod checks;
mod connections;
mod fleet;
mod floor;
mod reloads;
mod removals;
mod room;
mod source;
mod stickiness;
mod subject;
mod unsupported;

use self::subject::{Rule, Subject};
use super::evidence::Evidence;
use super::finding::merge;
use super::{Finding, Level};

const RULES: [&[Rule]; 10] = [
    source::RULES,
    floor::RULES,
    unsupported::RULES,
    room::RULES,
    checks::RULES,
    stickiness::RULES,
    balance::RULES,
    connections::RULES,
    reloads::RULES,
    removals::RULES,
];

pub fn judge(evidence: &Evidence) -> Vec<Finding> {
    let mut findings = agent::judge(evidence);
    findings.extend(reloads::grace(evidence));
    for preview in &evidence.live.backends {
        let mut own = source::of_answer(preview);
        if let Some(subject) = Subject::new(evidence, preview).filter(|subject| !subject.is_left_alone()) {
            own.extend(RULES.into_iter().flatten().filter_map(|rule| rule(&subject)));
        }
        own.sort_by_key(|finding| (finding.level != Level::Ok, std::cmp::Reverse(finding.level)));
        findings.extend(own.into_iter().map(|finding| finding.of(&preview.name)));
    }
    merge(findings)
}
