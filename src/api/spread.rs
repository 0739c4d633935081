//! Before an order is taken, the agent catches up with its peers. Afterwards it sees to it that they have the order.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;

use super::handle::Handle;
use crate::clock::now;
use crate::engine::{Fleet, PeerOrders, PeerView};
use crate::model::OrderBook;

/// It allows for a round that is under way and one more, each with a peer that does not answer.
const PATIENCE: Duration = Duration::from_millis(2500);
const MOST_ROUNDS: usize = 10;

/// So an order comes after every one that was given before it, on whichever replica.
pub(super) async fn catch_up(handle: &Handle) {
    let _ = timeout(PATIENCE, next_round(handle)).await;
}

/// Returns a warning for each peer that does not have the orders of this agent.
pub(super) async fn spread(handle: &Handle) -> Vec<String> {
    let book = handle.snapshot().orders.clone();
    let may_yet_take = |peer: &PeerView| peer.orders.book().is_some_and(|theirs| !theirs.has_seen_all_of(&book));
    let telling = async {
        for _ in 0..MOST_ROUNDS {
            handle.peers.announce();
            if !next_round(handle).await.is_some_and(|fleet| fleet.peers.iter().any(may_yet_take)) {
                break;
            }
        }
    };
    let _ = timeout(PATIENCE, telling).await;
    handle.snapshot().fleet.peers.iter().filter_map(|peer| lacks_order(peer, &book)).collect()
}

fn lacks_order(peer: &PeerView, book: &OrderBook) -> Option<String> {
    let why = match &peer.orders {
        PeerOrders::Told(told) if told.book.has_seen_all_of(book) => return None,
        PeerOrders::Told(_) => "has not taken this order yet; its status says whether it can ask this agent",
        PeerOrders::Unknown => "cannot be asked, and gets this order when it is back",
        PeerOrders::FirstRelease => "runs the first release, so give it this order too",
        PeerOrders::Unproven { .. } => {
            "has not proven itself, so it might ignore this order; give both agents the same `peer_token_file`"
        }
    };
    Some(format!("peer {} {why}", peer.name))
}

/// The answers to questions that were put after this call began, once the loop has taken them in.
async fn next_round(handle: &Handle) -> Option<Arc<Fleet>> {
    let (began, mut handle) = (now(), handle.clone());
    let mut rung_after: Option<Arc<Fleet>> = None;
    loop {
        let fleet = handle.snapshot().fleet.clone();
        if fleet.asked && fleet.peers.iter().all(|peer| peer.asked_at > began) {
            return Some(fleet);
        }
        if rung_after.as_ref().is_none_or(|known| !Arc::ptr_eq(known, &fleet)) {
            handle.peers.bell.notify_one();
            rung_after = Some(fleet);
        }
        handle.next_snapshot().await?;
    }
}
