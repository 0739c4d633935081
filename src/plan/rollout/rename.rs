//! A source may give serving servers a new version where they stand, as Nomad does when a job is scaled. Nothing has
//! been deployed then, so the live version takes the new name, and no rollout starts.

use super::super::member::Member;
use super::super::memory::BackendState;
use crate::model::{EndpointState, Label, Listing, RolloutState};

/// The name by which the planner knows a version that the source lists.
pub(in crate::plan) fn present_name<'a>(renamed: &'a [(Label, Label)], listed: &'a Label) -> &'a Label {
    renamed.iter().find(|(former, _)| former == listed).map_or(listed, |(_, present)| present)
}

pub(in crate::plan) fn follow_renaming(head: &mut BackendState, listing: &Listing, members: &mut [Member<'_>]) {
    let Some(standing) = &mut head.rollout else { return };
    if let Some(name) = members.iter().filter_map(|member| new_name(member, standing, &head.renamed)).max().cloned() {
        let former = standing.live.clone();
        let of_members = members.iter_mut().filter_map(|member| member.record.notes.version.as_mut());
        let of_trial = standing.trial.iter_mut().flat_map(|trial| [&mut trial.old, &mut trial.new]);
        let of_verdict = standing.verdict.iter_mut().flat_map(|verdict| [&mut verdict.version, &mut verdict.over]);
        let earlier = head.renamed.iter_mut().map(|(_, present)| present);
        for version in of_members.chain(of_trial).chain(of_verdict).chain(earlier).chain([&mut standing.live]) {
            if *version == former {
                version.clone_from(&name);
            }
        }
        head.renamed.push((former, name));
    }
    let listed =
        |version: &Label| listing.endpoints().iter().any(|endpoint| endpoint.version.as_ref() == Some(version));
    head.renamed.retain(|(former, _)| listed(former) || listing.endpoints().is_empty());
}

fn new_name<'a>(member: &Member<'a>, standing: &RolloutState, renamed: &[(Label, Label)]) -> Option<&'a Label> {
    let notes = &member.record.notes;
    let endpoint = member.endpoint.filter(|endpoint| endpoint.state == EndpointState::Ready)?;
    let in_place = member.phase().takes_new_clients() && notes.cause.is_none() && notes.endpoint == endpoint.name;
    let is_unknown = |name: &&Label| {
        let on_trial = standing.trial.iter().map(|trial| &trial.new);
        let mut known = on_trial.chain(&standing.superseded).chain(&standing.rolled_back).chain([&standing.live]);
        !known.any(|known| known == *name) && present_name(renamed, name) == *name
    };
    endpoint.version.as_ref().filter(|_| in_place && notes.version.as_ref() == Some(&standing.live)).filter(is_unknown)
}
