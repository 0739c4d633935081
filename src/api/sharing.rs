//! Costly work for clients. It is done once for all who wait for it, and at a pace that their number does not change.

use std::collections::BTreeSet;
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::{Mutex, mpsc, oneshot};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::handle::{Handle, Scope, Ticket};
use crate::engine::Snapshot;

pub(super) const LOOK_PATIENCE: Duration = Duration::from_secs(2);
/// How long the status waits for fresh counters before it shows the ones that it has.
const STATUS_PATIENCE: Duration = Duration::from_secs(1);
/// The average time between two looks, for each server that they read. It keeps them near a tenth of the loop's time.
const LOOK_SPACING: Duration = Duration::from_micros(40);
/// The same for a look that reads every counter.
const FULL_LOOK_SPACING: Duration = Duration::from_micros(200);
const LONGEST_SPACING: Duration = Duration::from_secs(1);
/// Work may run this far ahead of its pace, so that a lone client is not made to wait.
const CREDIT: Duration = Duration::from_millis(500);
const QUEUE: usize = 2048;

/// Keeps one kind of work to a fifth of the thread's time, after a first burst. Callers take turns.
#[derive(Default)]
pub(super) struct Budget {
    /// When the work so far will have been paid for.
    paid_at: Mutex<Option<Instant>>,
}

impl Budget {
    const TIME_PER_WORK: u32 = 5;

    pub async fn spend<T>(&self, work: impl FnOnce() -> T) -> T {
        let mut paid_at = self.paid_at.lock().await;
        let debt = paid_at.map_or(Duration::ZERO, |at| at.saturating_duration_since(Instant::now()));
        if debt > CREDIT {
            sleep((debt - CREDIT).min(CREDIT)).await;
        } else {
            tokio::task::yield_now().await;
        }
        let began = Instant::now();
        let outcome = work();
        let due = paid_at.unwrap_or(began).max(began) + began.elapsed() * Self::TIME_PER_WORK;
        // A process that was frozen in the middle of its work must not pay for that afterwards.
        *paid_at = Some(due.min(Instant::now() + 2 * CREDIT));
        outcome
    }
}

/// Lets one piece of work for HAProxy run at a time, and leaves it four times as long without.
#[derive(Default)]
pub(super) struct Turnstile {
    opens_at: Mutex<Option<Instant>>,
}

impl Turnstile {
    const REST_PER_WORK: u32 = 4;
    const PATIENCE: Duration = Duration::from_secs(3);

    /// Nothing if its turn does not come soon.
    pub async fn pass<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let mut opens_at = timeout(Self::PATIENCE, self.opens_at.lock()).await.ok()?;
        sleep_until(opens_at.unwrap_or_else(Instant::now)).await;
        let began = Instant::now();
        // A client that hangs up ends the work, and must not get the next turn any sooner for it.
        *opens_at = Some(began + Self::PATIENCE);
        let outcome = work.await;
        *opens_at = Some(Instant::now() + (Self::REST_PER_WORK * began.elapsed()).min(Self::PATIENCE));
        Some(outcome)
    }
}

/// Asks the loop for one look at a time, on behalf of every long poll that wants one.
pub(super) struct Looks(mpsc::Sender<(Scope, oneshot::Sender<Ticket>)>);

impl Looks {
    pub fn start(handle: Handle) -> Self {
        let (requests, mut queue) = mpsc::channel::<(Scope, oneshot::Sender<Ticket>)>(QUEUE);
        tokio::spawn(async move {
            let mut spacing = Spacing::new(LOOK_SPACING);
            let mut batch = Vec::new();
            while queue.recv_many(&mut batch, QUEUE).await > 0 {
                spacing.wait().await;
                // Those who came in the meantime need not wait for another look.
                batch.extend(std::iter::from_fn(|| queue.try_recv().ok()));
                let scope = union(batch.iter().map(|(scope, _)| scope), &handle.snapshot());
                spacing.charge(&handle.snapshot(), &scope);
                let ticket = handle.look(&scope, false, LOOK_PATIENCE).await;
                for (_, reply) in batch.drain(..) {
                    let _ = reply.send(ticket);
                }
            }
        });
        Self(requests)
    }

    /// Returns a ticket that was drawn after this call began, once its look is over or has been given up.
    pub async fn look(&self, scope: Scope) -> Option<Ticket> {
        let (reply, ticket) = oneshot::channel();
        self.0.send((scope, reply)).await.ok()?;
        ticket.await.ok()
    }
}

/// Names that the agent does not know are left out, since a client can make up any number of them.
fn union<'a>(scopes: impl Iterator<Item = &'a Scope>, snapshot: &Snapshot) -> Scope {
    let mut all = BTreeSet::new();
    for scope in scopes {
        let Scope::Only(names) = scope else { return Scope::All };
        all.extend(names.iter().filter(|name| snapshot.backends.contains_key(*name)).cloned());
    }
    Scope::Only(all)
}

/// The loop spaces out the looks at each backend. This does so for their sum, which counts when backends are many.
struct Spacing {
    per_server: Duration,
    /// When the looks so far will have been paid for.
    paid_at: Instant,
}

impl Spacing {
    fn new(per_server: Duration) -> Self {
        Self { per_server, paid_at: Instant::now() }
    }

    async fn wait(&self) {
        let debt = self.paid_at.saturating_duration_since(Instant::now());
        if debt > CREDIT {
            sleep(debt - CREDIT).await;
        }
    }

    fn charge(&mut self, snapshot: &Snapshot, scope: &Scope) {
        let servers = u32::try_from(servers_in(snapshot, scope)).unwrap_or(u32::MAX);
        let cost = self.per_server.saturating_mul(servers).min(LONGEST_SPACING);
        self.paid_at = self.paid_at.max(Instant::now()) + cost;
    }
}

fn servers_in(snapshot: &Snapshot, scope: &Scope) -> usize {
    let views = snapshot.backends.iter().filter(|(name, _)| scope.has(name));
    let reports = views.filter_map(|(_, view)| view.report.as_ref());
    reports.map(|report| report.servers.len() + report.free_slots.len()).sum()
}

/// What a page is made from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Freshness {
    AsKnown,
    FreshCounters,
}

/// A document about the whole agent. Each client gets one that was begun after it asked.
pub(super) struct Page(mpsc::Sender<oneshot::Sender<Bytes>>);

impl Page {
    pub fn start(handle: Handle, freshness: Freshness, render: fn(&Handle) -> Vec<u8>) -> Self {
        let (requests, mut queue) = mpsc::channel::<oneshot::Sender<Bytes>>(QUEUE);
        tokio::spawn(async move {
            let mut spacing = Spacing::new(FULL_LOOK_SPACING);
            let budget = Budget::default();
            while let Some(first) = queue.recv().await {
                spacing.wait().await;
                let mut batch = vec![first];
                batch.extend(std::iter::from_fn(|| queue.try_recv().ok()));
                if freshness == Freshness::FreshCounters {
                    spacing.charge(&handle.snapshot(), &Scope::All);
                    handle.look(&Scope::All, true, STATUS_PATIENCE).await;
                }
                let page = Bytes::from(budget.spend(|| render(&handle)).await.into_boxed_slice());
                for reply in batch {
                    let _ = reply.send(page.clone());
                }
            }
        });
        Self(requests)
    }

    /// Returns nothing if the agent is stopping.
    pub async fn get(&self) -> Option<Bytes> {
        let (reply, page) = oneshot::channel();
        self.0.send(reply).await.ok()?;
        page.await.ok()
    }
}
