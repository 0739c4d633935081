//! Which version each server is of, and how each version is doing.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::model::{Label, Peer, PeerBackend, Phase, RolloutState, Stage};
use crate::plan::backend::capacity;
use crate::plan::facts::Facts;
use crate::plan::server::member::Member;

/// The version of the servers that were there first, when the source gives none.
const UNVERSIONED: &str = "(first)";

pub struct Versions<'m, 'a> {
    pub members: &'m [Member<'a>],
    pub facts: &'m Facts<'m>,
    pub renamed: &'m [(Label, Label)],
}

impl<'a> Versions<'_, 'a> {
    fn of(&self, version: &Label) -> impl Iterator<Item = &Member<'a>> {
        self.members.iter().filter(move |member| member.record.is_of(version))
    }

    /// The version of each ready endpoint.
    pub fn listed_ready(&self) -> impl Iterator<Item = &Label> {
        let ready = self.members.iter().filter(|member| member.managed && member.record.listed.is_ready());
        ready.filter_map(|member| member.record.version.as_ref())
    }

    pub fn is_listed_ready(&self, version: &Label) -> bool {
        self.listed_ready().any(|listed| listed == version)
    }

    pub fn is_wanted(&self, version: &Label) -> bool {
        self.of(version).any(Member::is_wanted_in)
    }

    pub fn working(&self, version: &Label) -> usize {
        self.of(version).filter(|member| member.is_wanted_in() && member.works()).count()
    }

    /// Those of them whose `slowstart` is over. It runs on standby too.
    pub fn at_full_strength(&self, version: &Label) -> usize {
        self.of(version).filter(|member| member.is_wanted_in() && member.works() && !member.is_ramping()).count()
    }

    pub fn any_alive(&self, version: &Label) -> bool {
        self.of(version).any(|member| member.seems_alive() && member.phase() != Phase::Joining)
    }

    /// The floor as it would be with this version live.
    pub fn floor(&self, version: &Label) -> usize {
        self.facts.policy.floor(capacity::demand(self.facts, self.members, Some(version), self.renamed).servers).max(1)
    }

    /// A version that is gone for good is forgotten, so that its name can be deployed again.
    pub fn lingers(&self, version: &Label) -> bool {
        let lately = |since| self.facts.now.since(since) < self.facts.policy.shrink_delay;
        self.of(version)
            .any(|member| member.phase() != Phase::Retired || member.record.listed.unlisted_since().is_none_or(lately))
    }
}

/// Where the peers are; failing that, the version that has the traffic, or the most endpoints, or the first name.
pub fn first_state(facts: &Facts<'_>, members: &mut [Member<'_>]) -> Option<RolloutState> {
    let in_own_time = |peer: &Peer<'_>| {
        let mut rollout = peer.backend?.rollout.clone()?;
        rollout.decided_at = peer.to_own_clock(rollout.decided_at, facts.now);
        rollout.trial.iter_mut().for_each(|trial| trial.since = peer.to_own_clock(trial.since, facts.now));
        Some(rollout)
    };
    let told = facts.peers.all().iter().filter_map(|peer| peer.backend.zip(in_own_time(peer)));
    if let Some((peer, rollout)) = told.max_by_key(|(_, rollout)| rollout.decided_at) {
        for member in members.iter_mut().filter(|member| member.record.version.is_none()) {
            member.record.version = member.record.address.and_then(|address| peer.get(address)?.version.clone());
        }
        return Some(rollout);
    }
    let mut scores: BTreeMap<Label, (u64, usize)> = BTreeMap::new();
    for member in members.iter().filter(|member| member.managed && !member.is_backup()) {
        let weight = member.server.filter(|_| member.in_service()).map_or(0, |server| server.setting.weight);
        let score = scores.entry(member.record.version.clone().unwrap_or_else(|| UNVERSIONED.into())).or_default();
        *score = (score.0 + u64::from(weight), score.1 + usize::from(member.record.listed.is_ready()));
    }
    let (live, _) = scores.into_iter().max_by_key(|(version, score)| (*score, Reverse(version.clone())))?;
    // A server that is listed as ready and that the agent had retired belongs to a version that it had put aside.
    let put_aside = members.iter().filter(|member| member.phase() == Phase::Retired && member.record.listed.is_ready());
    let mut superseded: Vec<Label> = put_aside.filter_map(|member| member.record.version.clone()).collect();
    superseded.sort();
    superseded.dedup();
    superseded.retain(|version| *version != live);
    Some(RolloutState {
        decided_at: facts.now,
        live,
        previous: None,
        trial: None,
        superseded,
        rolled_back: None,
        verdict: None,
        unverified: false,
    })
}

/// Without a version from the source, the endpoints that are listed while all serving ones are leaving are the next one.
pub fn name_unversioned(rollout: &RolloutState, members: &mut [Member<'_>]) {
    let unnamed = |member: &Member<'_>| member.record.version.is_none() && !member.is_backup();
    if !members.iter().any(unnamed) {
        return;
    }
    let is_live = |member: &Member<'_>| member.record.version.as_ref().is_none_or(|version| *version == rollout.live);
    let mut serving =
        members.iter().filter(|member| member.managed && is_live(member) && member.life().is_serving()).peekable();
    let all_leaving = serving.peek().is_some() && serving.all(|member| !member.record.listed.is_ready());
    let is_newcomer = |member: &Member<'_>| member.record.listed.is_ready() && !member.life().is_serving();
    let first = members
        .iter()
        .filter(|member| unnamed(member) && is_newcomer(member))
        .filter_map(|member| member.record.address)
        .min();
    let on_trial =
        rollout.trial.as_ref().filter(|trial| trial.stage != Stage::Verifying).map(|trial| trial.new.clone());
    let next = on_trial.or(first.map(|address| format!("(from {address})").into())).filter(|_| all_leaving);
    for member in members.iter_mut().filter(|member| unnamed(member)) {
        member.record.version = next.clone().filter(|_| is_newcomer(member)).or(Some(rollout.live.clone()));
    }
}

/// Keeps the versions in the order in which they were first listed as ready.
pub fn note_arrivals(arrivals: &mut Vec<Label>, members: &[Member<'_>]) {
    arrivals.retain(|version| members.iter().any(|member| member.endpoint.is_some() && member.record.is_of(version)));
    let ready = members.iter().filter(|member| member.endpoint.is_some() && member.record.listed.is_ready());
    let versions = ready.filter_map(|member| member.record.version.as_ref());
    let mut new: Vec<Label> = versions.filter(|version| !arrivals.contains(version)).cloned().collect();
    new.sort_by(|a, b| with_numbers(a).cmp(with_numbers(b)));
    new.dedup();
    arrivals.append(&mut new);
}

/// For versions that came in one answer. In this order v9 comes before v10.
fn with_numbers(version: &Label) -> impl Iterator<Item = (usize, &[u8])> {
    let runs = version.as_str().as_bytes().chunk_by(|a, b| a.is_ascii_digit() && b.is_ascii_digit());
    runs.map(|run| (run.len(), run))
}

/// Two agents may have made up different names for one version. Its addresses tell.
pub fn translate(version: &Label, peer: &PeerBackend, members: &[Member<'_>]) -> Label {
    let theirs = |member: &&Member<'_>| {
        let there = member.record.address.and_then(|address| peer.get(address));
        there.is_some_and(|server| server.version.as_ref() == Some(version))
    };
    let made_up = members.iter().filter(|member| member.endpoint.is_none_or(|endpoint| endpoint.version.is_none()));
    made_up.filter(theirs).find_map(|member| member.record.version.clone()).unwrap_or_else(|| version.clone())
}
