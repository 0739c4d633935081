//! A new replica in a fleet that is paused. Left alone it would stay empty, and by its source it would go on with the
//! deploy that the pause has stopped. So it takes the servers as its peers have them, and only then stands still.

use std::collections::BTreeMap;

use super::report::Report;
use crate::model::{Address, Endpoint, EndpointState, Listing, PeerServer, Peers, Phase};

/// What the peers have, as a source would list it. Nothing if they have no server at all.
pub fn listing_of_peers(peers: Peers<'_>, own: Option<&Listing>) -> Option<Listing> {
    let mut states: BTreeMap<Address, (EndpointState, &PeerServer)> = BTreeMap::new();
    for server in peers.answers().flat_map(|backend| &backend.servers) {
        match server.phase {
            Phase::Serving | Phase::Held | Phase::Standby => {
                states.insert(server.address, (EndpointState::Ready, server));
            }
            Phase::Draining => _ = states.entry(server.address).or_insert((EndpointState::Terminating, server)),
            Phase::Joining | Phase::Retired | Phase::Manual => {}
        }
    }
    let mirrored = states.into_iter().map(|(address, (state, server))| {
        let listed = own.and_then(|own| own.get(address)).cloned().unwrap_or_else(|| Endpoint::new(address, state));
        Endpoint { state, version: server.version.clone(), ..listed }
    });
    let mut listing = Listing::new(mirrored);
    listing.probe = own.and_then(|own| own.probe.clone());
    (!listing.endpoints().is_empty()).then_some(listing)
}

pub fn has_caught_up(report: &Report) -> bool {
    report.is_filled() && report.servers.iter().all(|server| server.phase == Phase::Retired || !server.promise.binds())
}
