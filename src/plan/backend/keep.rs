//! Which servers are kept serving though they are not wanted to: one ranking, for the floor and for reloads.

use crate::model::{Capacity, Cause, Phase};
use crate::plan::server::life::Aim;
use crate::plan::server::member::{Intent, Member};

/// On what grounds a server may be kept serving, best first. All but the first count only while no other server works.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Claim {
    /// It is serving, or it works and could serve again.
    Fit,
    /// It is fit, but its version has been superseded or rolled back.
    PutAside,
    /// A reload has put it in service, and no check has passed since. It may be dead, but it is better than nothing.
    Unproven,
    /// A reload has put it in service, and it has no business there. It bridges the moment until another is back.
    StandIn,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    claim: Claim,
    is_unproven: bool,
    is_out_of_service: bool,
    is_of_other_version: bool,
    cause: Option<Cause>,
}

#[derive(Clone, Copy, Debug)]
struct Candidate {
    rank: Rank,
    /// It is of the live version, and works.
    makes_put_aside_needless: bool,
    /// Among the members.
    index: usize,
}

/// What a backend needs in service.
#[derive(Clone, Copy, Debug)]
pub struct Need {
    pub capacity: Capacity,
    /// The source's answer is empty, and may be wrong.
    pub doubts_answer: bool,
}

/// Indexes of members.
#[derive(Debug, Default)]
pub struct Kept {
    /// These serve on, or again, until enough others are proven.
    pub held: Vec<usize>,
    /// These stay in service until HAProxy shows there the servers that this plan puts in.
    pub for_now: Vec<usize>,
}

/// For members that have their aims if they are wanted in, and none yet if they are leaving.
pub fn keep_serving(members: &[Member<'_>], need: Need) -> Kept {
    let mut candidates: Vec<Candidate> = members.iter().enumerate().filter_map(candidate).collect();
    if candidates.is_empty() {
        return Kept::default();
    }
    candidates.sort_by_key(|candidate| candidate.rank);
    let proven = need.capacity.proven;

    // Servers that this plan puts in service spare a draining one the trip back.
    let entering: Vec<&Member<'_>> = members.iter().filter(|member| is_entering(member)).collect();
    let holdable = candidates.iter().filter(|candidate| candidate.rank.claim != Claim::StandIn);
    let held = pick(holdable.copied().collect(), proven + entering.len(), need);

    // But they are not counted on until they are seen there, and neither is a held one that has to come back.
    let returning = held.iter().filter_map(|index| members.get(*index)).filter(|member| is_returning(member));
    let coming: Vec<&Member<'_>> = entering.into_iter().chain(returning).collect();
    if coming.is_empty() {
        return Kept { held, for_now: Vec::new() };
    }
    // Versions switch in one write, unless a reload has lost a server that would have to be part of it.
    let can_switch = coming.iter().all(|member| member.server.is_some());
    let may_stay = |member: &Member<'_>| member.in_service() && (member.live || !can_switch);
    candidates.retain(|candidate| members.get(candidate.index).is_some_and(may_stay));
    Kept { held, for_now: pick(candidates, proven, need) }
}

fn is_entering(member: &Member<'_>) -> bool {
    let is_sent_in = member.aim == Some(Aim::Serving) && member.intent == Intent::Serve && member.live;
    is_sent_in && !member.counted && !member.is_backup() && member.works() && member.vitals.refusal.is_none()
}

fn is_returning(member: &Member<'_>) -> bool {
    !member.in_service() && member.vitals.refusal.is_none()
}

fn candidate((index, member): (usize, &Member<'_>)) -> Option<Candidate> {
    let rank = Rank {
        claim: claim(member)?,
        is_unproven: !member.record.is_proven(),
        is_out_of_service: !member.life().is_serving(),
        is_of_other_version: !member.live,
        cause: member.cause(),
    };
    Some(Candidate { rank, makes_put_aside_needless: member.live && member.works(), index })
}

fn claim(member: &Member<'_>) -> Option<Claim> {
    let takes_clients = || member.in_service() && member.seems_alive();
    let is_serving = || member.life().is_serving() && takes_clients();
    let claim = match member.intent {
        Intent::LeaveAlone | Intent::Leave(Cause::Forced) => return None,
        Intent::Serve if member.aim == Some(Aim::Serving) => return None,
        // One that is in service keeps the benefit of the doubt. One that is out comes back only with proof.
        Intent::Leave(cause) if is_serving() || (member.works() && member.phase() != Phase::Retired) => {
            if matches!(cause, Cause::Superseded | Cause::RolledBack) { Claim::PutAside } else { Claim::Fit }
        }
        // Its version has changed under it.
        Intent::StandBy if is_serving() => Claim::Fit,
        _ if !takes_clients() => return None,
        Intent::Leave(_) if member.life().is_put_back() => Claim::Unproven,
        Intent::Serve if member.live => Claim::Unproven,
        Intent::Leave(_) | Intent::Serve | Intent::StandBy => Claim::StandIn,
    };
    (!member.is_backup()).then_some(claim)
}

/// The best of the `ranked` candidates, as many as are needed beside this many `others` that work.
fn pick(mut ranked: Vec<Candidate>, others: usize, Need { capacity, doubts_answer }: Need) -> Vec<usize> {
    if others >= capacity.floor && !doubts_answer {
        // Even a floor of 0 does not take out the only server that is wanted.
        ranked.retain(|candidate| others == 0 && candidate.rank.cause.is_none());
    }
    if others > 0 {
        ranked.retain(|candidate| candidate.rank.claim == Claim::Fit);
        if !doubts_answer {
            ranked.truncate(capacity.demand.max(capacity.floor).saturating_sub(others));
        }
    } else if let Some(best) = ranked.first().map(|candidate| candidate.rank.claim) {
        let fit_may_all_fail = best == Claim::Fit && !ranked.iter().any(|candidate| candidate.makes_put_aside_needless);
        let worst = if fit_may_all_fail { Claim::PutAside } else { best };
        ranked.retain(|candidate| candidate.rank.claim <= worst);
    }
    ranked.into_iter().map(|candidate| candidate.index).collect()
}

#[cfg(test)]
mod tests {
    use super::Claim::{Fit, PutAside, StandIn, Unproven};
    use super::*;

    /// The indexes that are picked, for a floor of 2 and a demand of 3.
    fn picked(claims: &[(Claim, bool)], others: usize, doubts_answer: bool) -> Vec<usize> {
        let candidate = |(index, (claim, works)): (usize, &(Claim, bool))| {
            let (claim, cause) = (*claim, Some(Cause::Terminating));
            let rank = Rank { claim, is_unproven: !works, is_out_of_service: false, is_of_other_version: false, cause };
            Candidate { rank, makes_put_aside_needless: claim == Fit && *works, index }
        };
        let capacity = Capacity { demand: 3, floor: 2, ..Capacity::default() };
        pick(claims.iter().enumerate().map(candidate).collect(), others, Need { capacity, doubts_answer })
    }

    #[test]
    fn beside_working_servers_only_fit_ones_are_kept_and_only_up_to_demand() {
        let claims = [(Fit, true), (Fit, true), (Fit, false), (PutAside, true), (Unproven, false)];
        assert_eq!(picked(&claims, 2, false), [0; 0]);
        assert_eq!(picked(&claims, 1, false), [0, 1]);
        assert_eq!(picked(&claims, 2, true), [0, 1, 2]);
    }

    #[test]
    fn with_no_working_server_all_of_the_best_claim_are_kept() {
        let fit = [(Fit, true); 4];
        assert_eq!(picked(&[&fit[..], &[(PutAside, true)]].concat(), 0, false), [0, 1, 2, 3]);
        assert_eq!(picked(&[(Fit, false), (PutAside, true), (Unproven, false)], 0, false), [0, 1]);
        assert_eq!(picked(&[(PutAside, true), (Unproven, false)], 0, false), [0]);
        assert_eq!(picked(&[(Unproven, false), (Unproven, false), (StandIn, true)], 0, false), [0, 1]);
        assert_eq!(picked(&[(StandIn, true)], 0, false), [0]);
    }
}
