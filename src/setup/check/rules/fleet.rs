//! The peers, and who may give orders over the network.

use crate::config::{PeerAddress, Scheme};
use crate::engine::{PeerOrders, PeerView};
use crate::setup::check::evidence::Evidence;
use crate::setup::check::{Finding, Level};

pub fn judge(evidence: &Evidence) -> Vec<Finding> {
    let files = evidence.access_files.as_ref().err().map(|why| Finding::relayed(Level::Error, "access", why));
    let single = [listen(evidence), proof(evidence), files, tokens(evidence)];
    evidence.live.fleet.peers.iter().map(peer).chain(single.into_iter().flatten()).collect()
}

fn peer(peer: &PeerView) -> Finding {
    let name = &peer.name;
    match (&peer.answer, peer.lack_of_proof()) {
        (Err(why), _) => {
            Finding::error("peer", format!("peer {name} cannot be asked, which holds up every drain: {why}"))
                .fix("start its agent, with a `listen` address that this machine can reach, or take it out of `peers`")
        }
        (Ok(_), Some(why)) => Finding::relayed(Level::Warning, "peer-proof", &why),
        (Ok(_), None) if peer.orders == PeerOrders::FirstRelease => {
            Finding::ok("peer", format!("peer {name} answers; it is of the first release, so give it each order too"))
        }
        (Ok(_), None) => Finding::ok("peer", format!("peer {name} answers")),
    }
}

fn listen(Evidence { config, .. }: &Evidence) -> Option<Finding> {
    let is_remote =
        |peer: &PeerAddress| !["127.", "[::1]", "localhost:"].iter().any(|local| peer.authority.starts_with(local));
    let unreachable = match config.listen {
        None => !config.peers.is_empty(),
        Some(address) => address.ip().is_loopback() && config.peers.iter().any(is_remote),
    };
    unreachable.then(|| {
        Finding::error("listen", "the peers cannot ask this agent, since it does not listen where they can reach it")
            .fix("set `listen = \"0.0.0.0:9180\"`, or this machine's address")
    })
}

fn proof(Evidence { config, .. }: &Evidence) -> Option<Finding> {
    let is_plain = |peer: &PeerAddress| peer.scheme.map_or(config.tls.ca_file.is_none(), |it| it == Scheme::Http);
    (config.peer_token_file.is_none() && config.peers.iter().any(is_plain)).then(|| {
        Finding::warning("peer-proof", "whatever answers at a peer's address can give this agent orders")
            .fix("give every replica the same `peer_token_file`, made with `openssl rand -hex 32`")
    })
}

fn tokens(Evidence { config, .. }: &Evidence) -> Option<Finding> {
    match config.listen {
        _ if config.access.is_empty() => None,
        None => Some(Finding::warning("access", "no token is of use, since `listen` is off").fix("set `listen`")),
        Some(address) if !address.ip().to_canonical().is_loopback() && config.tls.cert_file.is_none() => Some(
            Finding::warning("access-tls", format!("tokens reach {address} without TLS, so the network can read them"))
                .fix("set `tls = { cert_file = \"…\", key_file = \"…\" }` under [agent]"),
        ),
        Some(_) => None,
    }
}
