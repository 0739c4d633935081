//! `/v1/wait?deployed=`: a long poll for the end of a deploy on every replica.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use futures_util::future::join_all;
use tokio::time::{Instant, sleep, timeout};

use super::clients::Client;
use super::deployed::{self, Deployment};
use super::error::error;
use super::handle::{Handle, Scope};
use super::judge::WaitAnswer;
use super::peers::questions::Asker;
use super::records::Records;
use super::sharing::{Budget, LOOK_PATIENCE, Looks};
use crate::engine::{PeerView, Rejection, Snapshot};
use crate::journal::ErrorLimit;

const PAUSE: Duration = Duration::from_millis(200);

pub(super) struct Poll {
    pub deployment: Deployment,
    pub limit: Duration,
    /// For how long the caller has been asking before this poll.
    pub waited: Duration,
    pub max_errors: Option<ErrorLimit>,
    pub local: bool,
}

/// What these polls share with the others of their socket.
pub(super) struct Verdicts<'a> {
    pub handle: &'a Handle,
    pub looks: &'a Looks,
    pub budget: &'a Budget,
    pub peers: &'a Asker,
    pub records: &'a Records,
}

impl Verdicts<'_> {
    pub async fn poll(&self, client: &Arc<Client>, poll: &Poll) -> Result<Response, Rejection> {
        let began = Instant::now();
        let place = client.begin_long_poll();
        loop {
            let answer = self.ask(poll, poll.waited + began.elapsed()).await?;
            let left = poll.limit.saturating_sub(began.elapsed());
            let code = match &answer {
                WaitAnswer { done: true, .. } => StatusCode::OK,
                WaitAnswer { error: Some(_), .. } => StatusCode::FAILED_DEPENDENCY,
                _ if left.is_zero() => StatusCode::REQUEST_TIMEOUT,
                _ if place.is_none() => {
                    return Ok(error(
                        StatusCode::SERVICE_UNAVAILABLE,
                        "too many long polls are open already; try again",
                    ));
                }
                _ => {
                    sleep(left.min(PAUSE)).await;
                    continue;
                }
            };
            return Ok((code, Json(answer)).into_response());
        }
    }

    async fn ask(&self, poll: &Poll, waited: Duration) -> Result<WaitAnswer, Rejection> {
        let backend = &poll.deployment.backend;
        let scope = Scope::Only([backend.clone()].into());
        let ticket = timeout(LOOK_PATIENCE, self.looks.look(scope.clone())).await.ok().flatten();
        let snapshot = self.handle.snapshot();
        if !ticket.is_some_and(|ticket| ticket.is_served(&snapshot, &scope)) {
            return Ok(WaitAnswer::not_yet("HAProxy is slow to answer".into()));
        }
        let latest = match self.records.receipts(Some(backend), 1, true).await {
            Ok(mut receipts) => receipts.pop(),
            Err(why) => return Ok(WaitAnswer::not_yet(why.to_string())),
        };
        let mut answer =
            self.budget.spend(|| deployed::judge(&snapshot, &poll.deployment, latest.as_ref(), waited)).await?;
        if answer.done && !poll.local {
            self.add_the_peers(&snapshot, poll, waited, &mut answer).await;
        }
        if !answer.done && answer.error.is_none() {
            return Ok(answer);
        }
        answer.receipt = match self.records.receipts(Some(backend), 1, poll.local).await {
            Ok(mut receipts) => receipts.pop().map(Box::new),
            Err(why) => return Ok(WaitAnswer::not_yet(why.to_string())),
        };
        poll.max_errors.into_iter().for_each(|limit| answer.hold_to(limit));
        Ok(answer)
    }

    async fn add_the_peers(&self, snapshot: &Snapshot, poll: &Poll, waited: Duration, answer: &mut WaitAnswer) {
        if !snapshot.fleet.asked {
            *answer = WaitAnswer::not_yet("the peers have not been asked yet".into());
            return;
        }
        answer.note_peers_left_out(&snapshot.fleet);
        let asking = snapshot.fleet.counted().map(|peer| self.ask_peer(snapshot, peer, &poll.deployment, waited));
        for (peer, theirs) in snapshot.fleet.counted().zip(join_all(asking).await) {
            answer.add_peer(&peer.name, theirs);
        }
    }

    async fn ask_peer(
        &self,
        snapshot: &Snapshot,
        peer: &PeerView,
        deployment: &Deployment,
        waited: Duration,
    ) -> Result<WaitAnswer, String> {
        let backend = &deployment.backend;
        let there = peer.answer.as_ref().map_err(String::clone)?.get(backend);
        let Some((view, there)) = snapshot.backends.get(backend).zip(there) else {
            return Ok(WaitAnswer { done: true, ..WaitAnswer::default() });
        };
        let query = [("deployed", deployment.to_string()), ("waited", format!("{}ms", waited.as_millis()))];
        let theirs = match self.peers.ask(&peer.name, &query).await? {
            Some(theirs) => theirs,
            None => deployed::judge_earlier_release(there),
        };
        Ok(deployed::lag_of_peer(view, there).filter(|_| theirs.done).map_or(theirs, WaitAnswer::not_yet))
    }
}
