//! The demand on a backend, its floor, and how many servers meet it.

use super::renaming::present_name;
use super::state::BackendState;
use crate::model::{Capacity, Cause, EndpointState, Label, Time};
use crate::plan::facts::Facts;
use crate::plan::server::life::Life;
use crate::plan::server::listed::Departure;
use crate::plan::server::member::{Intent, Member};

pub struct Demand {
    pub servers: usize,
    /// How many of the endpoints that it counts are unready.
    pub unready: usize,
}

/// Also marks each member that counts toward the floor.
pub fn measure(facts: &Facts<'_>, state: &BackendState, members: &mut [Member<'_>]) -> Capacity {
    let (mut percent, mut ramping) = (0, 0);
    // `allow_empty` is for a service that is meant to be empty, which one with another version ready is not.
    let mut least_floor = 0;
    for member in members.iter_mut() {
        let is_staying = member.intent == Intent::Serve || (!member.managed && member.is_backup());
        let is_eligible = member.live && (!member.is_backup() || facts.policy.count_backups);
        member.counted = is_staying && is_eligible && member.in_service() && member.works();
        if member.counted {
            percent += if member.is_ramping() { usize::from(member.vitals.ramp_percent) } else { 100 };
            ramping += usize::from(member.is_ramping());
        }
        if !member.live && member.managed && member.record.listed.is_ready() {
            least_floor = 1;
        }
    }
    let live = state.rollout.as_ref().map(|rollout| &rollout.live);
    let Demand { servers, unready } = demand(facts, members, live, &state.renamed);
    let floor = facts.policy.floor(servers).max(least_floor);
    Capacity { demand: servers, floor, proven: percent / 100, ramping, unready }
}

/// The demand on one version, or on all.
pub fn demand(
    facts: &Facts<'_>,
    members: &[Member<'_>],
    version: Option<&Label>,
    renamed: &[(Label, Label)],
) -> Demand {
    let is_of_version = |other: &Option<Label>| {
        version.zip(other.as_ref()).is_none_or(|(own, other)| own == present_name(renamed, other))
    };
    let mut ready = 0;
    let mut longest_serving = Time::NEVER;
    let mut departed: Vec<(Departure, Option<Cause>)> = Vec::new();
    for member in members.iter().filter(|member| member.managed && !member.is_backup()) {
        let listed = member.record.listed;
        let is_needed = member.record.has_role || !facts.policy.checks_roles();
        ready += usize::from(listed.is_ready() && is_needed && is_of_version(&member.record.version));
        departed.extend(listed.departure().map(|departure| (departure, listed.cause())));
        let stays = member.intent == Intent::Serve && member.live && is_needed && member.seems_alive();
        if let (Life::Serving { since }, true) = (member.life(), stays) {
            longest_serving = longest_serving.min(since.max(member.record.in_service_since));
        }
    }
    // A source does not know who has which role.
    let listing = facts.listing().filter(|_| !facts.policy.checks_roles());
    // Unready endpoints that never served have no member.
    let listed = listing.map(|listing| listing.endpoints()).unwrap_or_default();
    let unready = listed.iter().filter(|it| it.state == EndpointState::Unready && is_of_version(&it.version)).count();
    let wanted = listing.and_then(|listing| listing.wanted).unwrap_or(ready + unready);

    // A server that terminates beside one that goes on serving is a scale-down, and gets no replacement.
    departed.retain(|(departure, cause)| *cause != Some(Cause::Terminating) || departure.at <= longest_serving);
    Demand { servers: wanted.max(most_at_once(departed.into_iter().map(|(departure, _)| departure))), unready }
}

/// How many of these servers were working at the same time, at the most. A server and the one that replaced it are one
/// unit of demand: were both counted, quick deploys in a row would raise the floor above all that was ever wanted.
fn most_at_once(departures: impl Iterator<Item = Departure>) -> usize {
    let (mut starts, mut ends): (Vec<Time>, Vec<Time>) =
        departures.map(|it| (it.worked_since.min(it.at), it.at)).unzip();
    starts.sort_unstable();
    ends.sort_unstable();
    let (mut started, mut most) = (0, 0);
    for (ended, end) in ends.iter().enumerate() {
        started += starts.iter().skip(started).take_while(|start| *start <= end).count();
        most = most.max(started.saturating_sub(ended));
    }
    most
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_and_its_replacement_are_one_unit_of_demand() {
        let at_once = |spans: &[(u64, u64)]| {
            most_at_once(spans.iter().map(|(start, end)| Departure { worked_since: Time(*start), at: Time(*end) }))
        };
        assert_eq!(at_once(&[]), 0);
        assert_eq!(at_once(&[(0, 10), (0, 10), (5, 12)]), 3);
        assert_eq!(at_once(&[(0, 10), (0, 10), (11, 20), (11, 20)]), 2);
    }
}
