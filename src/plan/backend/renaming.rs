//! A source may give serving servers a new version where they stand, as Nomad does when a job is scaled. Nothing has
//! been deployed then, so the live version takes the new name, and no rollout starts.

use crate::model::{EndpointState, Label, Listing, RolloutState};
use crate::plan::backend::state::BackendState;
use crate::plan::server::member::Member;

/// The name by which the planner knows a version that the source lists.
pub fn present_name<'a>(renamed: &'a [(Label, Label)], listed: &'a Label) -> &'a Label {
    renamed.iter().find(|(former, _)| former == listed).map_or(listed, |(_, present)| present)
}

pub fn follow_renaming(state: &mut BackendState, listing: &Listing, members: &mut [Member<'_>]) {
    let Some(rollout) = &mut state.rollout else { return };
    if let Some(name) = members.iter().filter_map(|member| new_name(member, rollout, &state.renamed)).max().cloned() {
        let former = rollout.live.clone();
        let of_members = members.iter_mut().filter_map(|member| member.record.version.as_mut());
        let of_trial = rollout.trial.iter_mut().flat_map(|trial| [&mut trial.old, &mut trial.new]);
        let of_verdict = rollout.verdict.iter_mut().flat_map(|verdict| [&mut verdict.version, &mut verdict.over]);
        let earlier = state.renamed.iter_mut().map(|(_, present)| present);
        for version in of_members.chain(of_trial).chain(of_verdict).chain(earlier).chain([&mut rollout.live]) {
            if *version == former {
                version.clone_from(&name);
            }
        }
        state.renamed.push((former, name));
    }
    let listed =
        |version: &Label| listing.endpoints().iter().any(|endpoint| endpoint.version.as_ref() == Some(version));
    state.renamed.retain(|(former, _)| listed(former) || listing.endpoints().is_empty());
}

fn new_name<'a>(member: &Member<'a>, rollout: &RolloutState, renamed: &[(Label, Label)]) -> Option<&'a Label> {
    let record = &member.record;
    let endpoint = member.endpoint.filter(|endpoint| endpoint.state == EndpointState::Ready)?;
    let name = endpoint.version.as_ref().filter(|_| endpoint.version != record.version)?;
    let in_place = member.life().is_serving() && record.listed.is_ready() && record.endpoint == endpoint.name;
    let is_unknown = |name: &&Label| {
        let on_trial = rollout.trial.iter().map(|trial| &trial.new);
        let mut known = on_trial.chain(&rollout.superseded).chain(&rollout.rolled_back).chain([&rollout.live]);
        !known.any(|known| known == *name) && present_name(renamed, name) == *name
    };
    Some(name).filter(|_| in_place && record.is_of(&rollout.live)).filter(is_unknown)
}
