//! When a backend no longer keeps a new replica from being ready. One team's broken app must not hold up the others.

use super::managed::ManagedBackend;
use crate::engine::view::Fleet;
use crate::model::{PeerBackend, PeerServer, Phase, Time};
use crate::plan::Report;

impl ManagedBackend {
    pub fn has_first_fill(&self, report: &Report, fleet: &Fleet, now: Time) -> bool {
        // A backend that is serving when the agent starts has had its first fill before.
        let found_serving =
            self.report.is_none() && report.servers.iter().any(|server| server.up && server.phase.takes_new_clients());
        report.is_filled()
            || (found_serving && (!report.answered || report.capacity.is_met()))
            || (fleet.asked && self.lacks_nothing_that_peers_serve(report, &fleet.ready_on(&self.name, now)))
    }

    fn lacks_nothing_that_peers_serve(&self, report: &Report, ready_peers: &[&PeerBackend]) -> bool {
        let mut theirs = ready_peers.iter().flat_map(|peer| &peer.servers);
        let serves = |server: &PeerServer| server.phase == Phase::Serving && server.proven;
        match &self.source_error {
            // If a peer's source still lists it, this replica's config has the name wrong.
            Some(error) if !report.answered && error.is_absence() => !theirs.any(serves),
            _ if ready_peers.is_empty() => false,
            Some(_) if !report.answered => !theirs.any(|server| server.phase == Phase::Held || serves(server)),
            _ => {
                let joining = report.servers.iter().filter(|server| server.phase == Phase::Joining);
                let fails_on_the_peers_too = |address| {
                    let mut there = ready_peers.iter().filter_map(|peer| peer.get(address)).peekable();
                    there.peek().is_some() && there.all(|server| !server.proven)
                };
                report.settled && joining.filter_map(|server| server.address).all(fails_on_the_peers_too)
            }
        }
    }
}
