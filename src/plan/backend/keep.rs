//! Which servers are kept serving though they are not wanted to: one ranking, for the floor, reloads and takeovers.

use crate::model::{Capacity, Cause, Label, Phase};
use crate::plan::server::life::Aim;
use crate::plan::server::member::{Intent, Member};
use crate::plan::server::promise::Promise;

/// On what grounds a server may be kept serving, best first. All but the first count only while no other server works.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Claim {
    /// It is serving, or it works and could serve again.
    Fit,
    /// It works, but its version is not live. These three make a takeover.
    NextVersion,
    Superseded,
    RolledBack,
    /// A reload has put it in service, and no check has passed since. It may be dead, but it is better than nothing.
    Unproven,
    /// The same, of the next version.
    UnprovenNext,
    /// A reload has put it in service, and it has no business there. It bridges the moment until another is back.
    StandIn,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    claim: Claim,
    is_unproven: bool,
    is_of_other_version: bool,
    is_out_of_service: bool,
    cause: Option<Cause>,
}

#[derive(Clone, Copy, Debug)]
struct Candidate<'a> {
    rank: Rank,
    version: Option<&'a Label>,
    /// Among the members.
    index: usize,
}

/// What a backend needs in service.
#[derive(Clone, Copy, Debug)]
pub struct Need {
    pub capacity: Capacity,
    /// The source's answer is empty, and may be wrong.
    pub doubts_answer: bool,
    /// The backend has never served, and the first check of a live server is still out.
    pub awaits_first_check: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keeping {
    No,
    /// It is proven again, so that it can take over.
    Recalled,
    /// It stays in service until HAProxy shows there the servers that this plan puts in.
    ForNow,
    /// It serves on, or again, until enough others are proven.
    Held,
}

/// One answer for each member. They have their aims if they are wanted in, and none yet if they are leaving.
pub fn keep_serving(members: &[Member<'_>], need: Need, may_recall: bool) -> Vec<Keeping> {
    // Servers that this plan puts in service spare a draining one the trip back.
    let mut expected = need;
    for member in members.iter().filter(|member| is_entering(member)) {
        let Capacity { proven, ramping, .. } = &mut expected.capacity;
        *(if member.is_ramping() { ramping } else { proven }) += 1;
    }
    let has_uncounted = !expected.capacity.has_working_server() && members.iter().any(serves_uncounted);
    let candidate = |(index, member)| Candidate::of(member, index, has_uncounted);
    let mut ranked: Vec<Candidate<'_>> = members.iter().enumerate().filter_map(candidate).collect();
    // Which version's check comes back first is chance, and no reason for a takeover.
    ranked.retain(|candidate| !(need.awaits_first_check && candidate.rank.claim.is_takeover()));
    ranked.sort_by_key(|candidate| candidate.rank);
    let held = pick(ranked.iter().filter(|it| it.rank.claim != Claim::StandIn).copied().collect(), expected);

    // But they are not counted on until they are seen there, and neither is a held one that has to come back.
    let returning = held.iter().filter_map(|held| members.get(held.index)).filter(|member| is_returning(member));
    let mut coming = members.iter().filter(|member| is_entering(member)).chain(returning).peekable();
    let mut for_now: Vec<Candidate<'_>> = Vec::new();
    if coming.peek().is_some() {
        // Versions switch in one write, unless a reload has lost a server that would have to be part of it.
        let can_switch = coming.all(|member| member.server.is_some());
        let may_stay = |member: &Member<'_>| member.in_service() && (member.live || !can_switch);
        ranked.retain(|candidate| members.get(candidate.index).is_some_and(may_stay));
        for_now = pick(ranked, need);
    }

    let live_works =
        expected.capacity.has_working_server() || has_uncounted || held.iter().any(Candidate::is_live_and_fit);
    let taker = taker(&held);
    let recall = |member: &Member<'_>| may_recall && !live_works && should_recall(member, taker);
    let mut all: Vec<Keeping> =
        members.iter().map(|it| if recall(it) { Keeping::Recalled } else { Keeping::No }).collect();
    for (kept, keeping) in [(for_now, Keeping::ForNow), (held, Keeping::Held)] {
        for candidate in kept {
            all.get_mut(candidate.index).into_iter().for_each(|place| *place = keeping);
        }
    }
    all
}

fn is_entering(member: &Member<'_>) -> bool {
    let is_sent_in = member.aim == Some(Aim::Serving) && member.intent == Intent::Serve && member.live;
    is_sent_in && !member.counted && !member.is_backup() && member.works() && member.vitals.refusal.is_none()
}

fn is_returning(member: &Member<'_>) -> bool {
    !member.in_service() && member.vitals.refusal.is_none()
}

/// It takes the live version's clients, but awaits its first check or is a person's.
fn serves_uncounted(member: &Member<'_>) -> bool {
    let stays = member.intent == Intent::LeaveAlone || member.aim == Some(Aim::Serving);
    stays && member.live && member.takes_clients() && !member.is_backup()
}

/// A version that ranks better than the one that has taken over is still tried.
fn should_recall(member: &Member<'_>, taker: Option<Candidate<'_>>) -> bool {
    let Some(claim) = member.cause().map(Claim::of_leaving).filter(|claim| claim.is_takeover()) else { return false };
    let is_beaten = taker.is_some_and(|taker| {
        !taker.rank.is_unproven && taker.rank.claim <= claim && taker.version != member.record.version.as_ref()
    });
    member.record.is_asked_for() && member.record.promise == Promise::None && !member.record.is_proven() && !is_beaten
}

impl Claim {
    fn of_leaving(cause: Cause) -> Self {
        match cause {
            Cause::Superseded => Self::Superseded,
            Cause::RolledBack => Self::RolledBack,
            _ => Self::Fit,
        }
    }

    fn is_takeover(self) -> bool {
        matches!(self, Self::NextVersion | Self::Superseded | Self::RolledBack)
    }

    fn of(member: &Member<'_>, has_uncounted: bool) -> Option<Self> {
        let is_serving = || member.life().is_serving() && member.takes_clients();
        let was_told_to_stop = member.record.promise.binds() || member.record.is_withdrawn;
        let is_in_by_reload = member.life().is_put_back() || member.phase() == Phase::Joining;
        let claim = match member.intent {
            Intent::LeaveAlone | Intent::Leave(Cause::Forced) => return None,
            Intent::Leave(_) if was_told_to_stop && (has_uncounted || !member.in_service()) => return None,
            Intent::Serve if member.aim == Some(Aim::Serving) && (member.live || !member.works()) => return None,
            // One that is in service keeps the benefit of the doubt. One that is out comes back only with proof.
            Intent::Leave(cause) if is_serving() || (member.works() && member.phase() != Phase::Retired) => {
                Self::of_leaving(cause)
            }
            // It has taken over, or its version has changed under it.
            Intent::StandBy if is_serving() => Self::Fit,
            Intent::Serve | Intent::StandBy if !member.live && member.works() && !has_uncounted => Self::NextVersion,
            _ if !member.takes_clients() => return None,
            Intent::Leave(_) if is_in_by_reload => Self::Unproven,
            Intent::Serve if member.live => Self::Unproven,
            Intent::StandBy if is_in_by_reload && !has_uncounted => Self::UnprovenNext,
            Intent::Leave(_) | Intent::Serve | Intent::StandBy => Self::StandIn,
        };
        (!member.is_backup()).then_some(claim)
    }
}

impl<'a> Candidate<'a> {
    fn of(member: &'a Member<'_>, index: usize, has_uncounted: bool) -> Option<Self> {
        let rank = Rank {
            claim: Claim::of(member, has_uncounted)?,
            is_unproven: !member.works(),
            is_of_other_version: !member.live,
            is_out_of_service: !member.life().is_serving(),
            cause: member.cause(),
        };
        Some(Self { rank, version: member.record.version.as_ref(), index })
    }

    fn is_live_and_fit(&self) -> bool {
        self.rank.claim == Claim::Fit && !self.rank.is_unproven && !self.rank.is_of_other_version
    }
}

/// The best server of the one version that takes the clients while the live one cannot.
fn taker<'a>(ranked: &[Candidate<'a>]) -> Option<Candidate<'a>> {
    let others = ranked.iter().filter(|it| it.rank.is_of_other_version && it.rank.claim <= Claim::RolledBack);
    others.min_by_key(|it| it.rank.is_unproven).copied()
}

/// The best of the `ranked` candidates, as many as are needed beside the servers that count.
fn pick(mut ranked: Vec<Candidate<'_>>, Need { capacity, doubts_answer, .. }: Need) -> Vec<Candidate<'_>> {
    if capacity.is_met() && !doubts_answer {
        // Even a floor of 0 does not take out the only server that is wanted.
        ranked.retain(|candidate| !capacity.has_working_server() && candidate.rank.cause.is_none());
    }
    if capacity.has_working_server() {
        ranked.retain(|candidate| candidate.rank.claim == Claim::Fit);
        if !doubts_answer {
            ranked.truncate(capacity.demand.max(capacity.floor).saturating_sub(capacity.proven));
        }
    } else if let Some(best) = ranked.first().map(|candidate| candidate.rank.claim) {
        let taker = taker(&ranked).filter(|_| !ranked.iter().any(Candidate::is_live_and_fit));
        ranked.retain(|it| match it.rank.claim {
            claim if claim.is_takeover() => taker.is_some_and(|taker| taker.version == it.version),
            claim => claim == best,
        });
    }
    ranked
}

#[cfg(test)]
mod tests {
    use super::Claim::{Fit, NextVersion, RolledBack, StandIn, Superseded, Unproven};
    use super::*;

    /// The indexes that are picked, for a floor of 2 and a demand of 3. Each kind of claim is of a version of its own.
    fn picked(claims: &[(Claim, bool)], others: Capacity, doubts_answer: bool) -> Vec<usize> {
        let versions: Vec<Label> = claims.iter().map(|(claim, _)| format!("{claim:?}").into()).collect();
        let candidate = |(index, (claim, works)): (usize, &(Claim, bool))| {
            let (is_of_other_version, cause) = (claim.is_takeover(), Some(Cause::Terminating));
            let rank =
                Rank { claim: *claim, is_unproven: !works, is_out_of_service: false, is_of_other_version, cause };
            Candidate { rank, version: Some(&versions[index]), index }
        };
        let need =
            Need { capacity: Capacity { demand: 3, floor: 2, ..others }, doubts_answer, awaits_first_check: false };
        pick(claims.iter().enumerate().map(candidate).collect(), need).iter().map(|it| it.index).collect()
    }

    fn proven(proven: usize) -> Capacity {
        Capacity { proven, ..Capacity::default() }
    }

    #[test]
    fn beside_working_servers_only_fit_ones_are_kept_and_only_up_to_demand() {
        let claims = [(Fit, true), (Fit, true), (Fit, false), (Superseded, true), (Unproven, false)];
        assert_eq!(picked(&claims, proven(2), false), [0; 0]);
        assert_eq!(picked(&claims, proven(1), false), [0, 1]);
        assert_eq!(picked(&claims, proven(2), true), [0, 1, 2]);
        assert_eq!(picked(&claims[2..], Capacity { ramping: 1, ..proven(0) }, false), [0]);
    }

    #[test]
    fn with_no_working_server_all_of_the_best_claim_are_kept() {
        let alone = |claims: &[(Claim, bool)]| picked(claims, proven(0), false);
        assert_eq!(alone(&[&[(Fit, true); 4][..], &[(Superseded, true)]].concat()), [0, 1, 2, 3]);
        assert_eq!(alone(&[(Fit, false), (Superseded, true), (Unproven, false)]), [0, 1]);
        assert_eq!(alone(&[(Superseded, true), (Unproven, false)]), [0]);
        assert_eq!(alone(&[(Unproven, false), (Unproven, false), (StandIn, true)]), [0, 1]);
        assert_eq!(alone(&[(StandIn, true)]), [0]);
    }

    #[test]
    fn one_version_takes_over() {
        let alone = |claims: &[(Claim, bool)]| picked(claims, proven(0), false);
        assert_eq!(alone(&[(NextVersion, true), (NextVersion, true), (Superseded, true)]), [0, 1]);
        assert_eq!(alone(&[(Superseded, true), (RolledBack, true)]), [0]);
        assert_eq!(alone(&[(Superseded, false), (RolledBack, true)]), [1]);
    }
}
