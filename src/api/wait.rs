//! `/v1/wait`: a long poll that says yes only on a fresh look at this HAProxy and at every peer's.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use futures_util::future::join_all;
use serde::Deserialize;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, timeout};

use super::clients::{Client, Clients};
use super::error::error;
use super::handle::{Handle, Scope};
use super::judge::{comma_separated, parse_targets};
use super::parking::{Blocker, Parking};
use super::peers::questions::Asker;
use super::records::Records;
use super::sharing::{Budget, LOOK_PATIENCE, Looks};
use super::verdict::{Poll, Verdicts};
use super::{Goal, Question, WaitAnswer, judge};
use crate::engine::{Fleet, Rejection, Snapshot};
use crate::journal::ErrorLimit;
use crate::model::Label;
use crate::syntax::Span;

/// A question with more targets than this waits behind its own kind only.
const FEW_TARGETS: usize = 8;
/// This many polls may follow every look. The others are parked.
const MOST_EAGER: usize = 32;
/// In a crowd, only a poll that is younger than this is eager. Those of `drainward wait` always are.
const YOUNG: Duration = Duration::from_secs(2);

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Parameters {
    drained: Option<String>,
    up: Option<String>,
    deployed: Option<String>,
    timeout: Option<Span>,
    max_errors: Option<ErrorLimit>,
    /// For how long the caller has been asking about this deploy.
    waited: Option<Span>,
    #[serde(default)]
    must_exist: bool,
    /// Leave the peers out, as a peer does when it asks.
    #[serde(default)]
    local: bool,
}

enum Subject {
    Machine(Question),
    Deploy(Poll),
}

impl Parameters {
    fn subject(&self) -> Result<Subject, String> {
        let (goal, targets) = match (&self.drained, &self.up, &self.deployed) {
            (None, None, Some(deployment)) => {
                return Ok(Subject::Deploy(Poll {
                    deployment: deployment.parse()?,
                    limit: self.limit(),
                    waited: self.waited.map_or(Duration::ZERO, |Span(waited)| waited),
                    max_errors: self.max_errors,
                    local: self.local,
                }));
            }
            _ if self.max_errors.is_some() => return Err("max_errors goes with deployed=BACKEND alone".into()),
            (Some(targets), None, None) => (Goal::Drained, targets),
            (None, Some(targets), None) => (Goal::Up, targets),
            _ => return Err("give either drained=TARGET or up=TARGET, or deployed=BACKEND".into()),
        };
        Ok(Subject::Machine(Question { goal, targets: parse_targets(targets)?, must_exist: self.must_exist }))
    }

    fn limit(&self) -> Duration {
        self.timeout.map_or(Duration::MAX, |Span(limit)| limit)
    }
}

/// What the long polls of one socket share.
pub(super) struct Waits {
    handle: Handle,
    clients: Arc<Clients>,
    records: Arc<Records>,
    looks: Looks,
    parking: Parking,
    peers: Asker,
    eager: Semaphore,
    small_questions: Budget,
    large_questions: Budget,
}

pub(super) async fn route(
    State(waits): State<Arc<Waits>>,
    Extension(client): Extension<Arc<Client>>,
    parameters: Result<Query<Parameters>, QueryRejection>,
) -> Response {
    let parsed = parameters.map_err(|why| why.body_text()).and_then(|Query(it)| Ok((it.subject()?, it)));
    match parsed {
        Ok((Subject::Machine(question), it)) => waits.poll(&client, &question, &it).await.into_response(),
        Ok((Subject::Deploy(poll), _)) => {
            let Waits { handle, looks, large_questions: budget, peers, records, .. } = &*waits;
            Verdicts { handle, looks, budget, peers, records }.poll(&client, &poll).await.into_response()
        }
        Err(why) => error(StatusCode::BAD_REQUEST, why),
    }
}

impl Waits {
    pub fn start(handle: Handle, clients: Arc<Clients>) -> Arc<Self> {
        Arc::new(Self {
            records: Records::new(handle.clone()),
            looks: Looks::start(handle.clone()),
            parking: Parking::start(handle.clone()),
            peers: Asker::new(handle.peers.clone(), clients.limits.peer_questions),
            eager: Semaphore::new(MOST_EAGER),
            small_questions: Budget::default(),
            large_questions: Budget::default(),
            handle,
            clients,
        })
    }

    async fn poll(
        &self,
        client: &Arc<Client>,
        question: &Question,
        parameters: &Parameters,
    ) -> Result<Response, Rejection> {
        let began = Instant::now();
        let limit = parameters.limit();
        // Without a place the question is still asked once, so a crowd keeps no yes from anybody.
        let place = client.begin_long_poll();
        let named = question.targets.iter().map(|target| target.backend.clone()).collect::<Option<_>>();
        let mut scope = named.map_or(Scope::All, Scope::Only);
        let mut eager = None;
        loop {
            let verdict = self.ask(question, &scope, parameters.local).await?;
            let left = limit.saturating_sub(began.elapsed());
            if verdict.done {
                return Ok(Json(verdict).into_response());
            }
            if left.is_zero() {
                return Ok((StatusCode::REQUEST_TIMEOUT, Json(verdict)).into_response());
            }
            if place.is_none() {
                let why = format!("{} long polls are open already; try again", self.clients.limits.long_polls);
                return Ok(error(StatusCode::SERVICE_UNAVAILABLE, why));
            }
            let is_known = !verdict.backends.is_empty();
            // The looks are spaced out, so a wait that is near its end can ask again at once.
            let pause = Duration::from_millis(if verdict.distant || !is_known { 200 } else { 1 });
            if is_known {
                scope = Scope::Only(verdict.backends.iter().cloned().collect());
            }
            // A verdict can be large, and a poll can sleep for long.
            drop(verdict);

            if began.elapsed() >= YOUNG && self.clients.long_polls() > MOST_EAGER {
                eager = None;
            } else if eager.is_none() {
                eager = self.eager.try_acquire().ok();
            }
            if eager.is_some() {
                sleep(left.min(pause)).await;
            } else if is_known {
                let _ = timeout(left, self.park(question)).await;
            } else {
                let _ = timeout(left, self.parking.park(None)).await;
            }
        }
    }

    async fn park(&self, question: &Question) {
        let blocker = self.study(question, |snapshot| Blocker::find(snapshot, question)).await;
        self.parking.park(blocker).await;
    }

    /// Waits for the question's turn, and then gives `work` the latest snapshot.
    async fn study<T>(&self, question: &Question, work: impl FnOnce(&Snapshot) -> T) -> T {
        let budget = if question.targets.len() > FEW_TARGETS { &self.large_questions } else { &self.small_questions };
        budget.spend(|| work(&self.handle.snapshot())).await
    }

    async fn ask(&self, question: &Question, scope: &Scope, local: bool) -> Result<WaitAnswer, Rejection> {
        let slow = || Ok(WaitAnswer::not_yet("HAProxy is slow to answer".into()));
        let Ok(Some(ticket)) = timeout(LOOK_PATIENCE, self.looks.look(scope.clone())).await else { return slow() };
        let judging = self.study(question, |snapshot| {
            let verdict = if ticket.is_served(snapshot, scope) { judge(snapshot, question) } else { slow() };
            (verdict, snapshot.fleet.clone())
        });
        let (verdict, fleet) = judging.await;
        let mut verdict = verdict?;
        if !verdict.done {
            return Ok(verdict);
        }
        let mut has_waited = false;
        if !local && !verdict.for_peers.is_empty() {
            if !fleet.asked {
                return Ok(WaitAnswer::not_yet("the peers have not been asked yet".into()));
            }
            has_waited = !fleet.peers.is_empty();
            self.add_the_peers(fleet, question.goal, &mut verdict).await;
        }
        if verdict.done && !verdict.unpromised.is_empty() {
            has_waited = true;
            let _ = timeout(LOOK_PATIENCE, self.handle.promise(std::mem::take(&mut verdict.unpromised))).await;
        }
        if !has_waited {
            return Ok(verdict);
        }
        // That took time, in which the source may have listed the server again.
        let still = self.study(question, |snapshot| judge(snapshot, question)).await?;
        if verdict.done && !still.unpromised.is_empty() {
            return Ok(WaitAnswer::not_yet("the agent has not saved its yes yet".into()));
        }
        Ok(if still.done { verdict } else { still })
    }

    async fn add_the_peers(&self, fleet: Arc<Fleet>, goal: Goal, verdict: &mut WaitAnswer) {
        verdict.note_peers_left_out(&fleet);
        let counted: Vec<(Label, Option<String>)> =
            fleet.counted().map(|peer| (peer.name.clone(), peer.answer.as_ref().err().cloned())).collect();
        // The fleet holds every server of every peer, which no poll should keep alive.
        drop(fleet);
        let question = [(goal.as_str(), comma_separated(&verdict.for_peers))];
        let asking = counted.iter().map(async |(name, fault)| match fault {
            // The name of a group that does not resolve is no address to ask.
            Some(fault) => Err(fault.clone()),
            None => self.peers.ask(name, &question).await?.ok_or_else(|| "it refuses the question".into()),
        });
        let answers = join_all(asking).await;
        for ((name, _), theirs) in counted.iter().zip(answers) {
            verdict.add_peer(name, theirs);
        }
    }
}
