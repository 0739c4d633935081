//! Closes the connections of retired servers one by one, on a thread that runs only while there are any.
//!
//! The loop itself closes what a server still has at the end of its window, but only on its own row in the current
//! worker. For old workers and for rows that track it, this is the only way.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tokio::time::{Instant, sleep};
use tokio_util::sync::DropGuard;

use crate::api::{Handle, Scope, spawn_thread};
use crate::clock::now;
use crate::engine::Snapshot;
use crate::engine::closing::{Round, Turns, WATCHED, line_up};
use crate::haproxy::{Details, Row, ServerPath, SocketError, Stream, Worker, Workers};
use crate::model::{Address, BackendName, Time};
use crate::plan::RecordId;

const ROUND: Duration = Duration::from_secs(1);
/// The first round only watches, and one after the window has nothing to spread.
const SHORT_ROUND: Duration = Duration::from_millis(250);
/// HAProxy spends at most about a fifth of its time on listing its streams.
const ROUND_PER_LISTING: u32 = 5;
const MOST_CATCH_UP: Duration = Duration::from_millis(50);

pub struct Closer {
    handle: Handle,
    thread: Option<DropGuard>,
}

/// One server whose connections are to be closed.
struct Job {
    server: (BackendName, RecordId),
    /// Where its connections lead, unless a host name may have moved.
    address: Option<Address>,
    rows: BTreeSet<Row>,
    until: Time,
}

impl Closer {
    pub fn new(handle: Handle) -> Self {
        Self { handle, thread: None }
    }

    pub fn follow(&mut self, snapshot: &Snapshot) {
        if jobs(snapshot, now()).is_empty() {
            self.thread = None;
        } else if self.thread.is_none() {
            let started = spawn_thread("closer", run(self.handle.clone()));
            self.thread = started.inspect_err(|error| tracing::error!("cannot close connections: {error}")).ok();
        }
    }
}

fn jobs(snapshot: &Snapshot, now: Time) -> Vec<Job> {
    let mut jobs: Vec<Job> = Vec::new();
    for (backend, view) in snapshot.backends.iter() {
        for server in view.report.iter().filter(|report| report.is_closing).flat_map(|report| &report.servers) {
            let Some(closing) = server.closing(now) else { continue };
            let mut rows = snapshot.rows_of(backend, view, server);
            if let Some(name) = server.name.clone().filter(|_| closing.until <= now) {
                rows.remove(&(Worker::Current, ServerPath { backend: backend.clone(), server: name }));
            }
            let address = server.address.filter(|_| !server.declared_by_host);
            let job = Job { server: (backend.clone(), server.record), address, rows, until: closing.until };
            jobs.extend(Some(job).filter(|job| !job.rows.is_empty()));
        }
    }
    jobs
}

impl Job {
    /// An `undrain` or a `pause` may have come since the round began.
    fn stands(&self, snapshot: &Snapshot) -> bool {
        let (backend, record) = &self.server;
        let server = snapshot.backends.get(backend).and_then(|view| view.report.as_ref()?.server(*record));
        server.is_some_and(|server| server.closing(now()).is_some())
    }

    /// A slot of that name may have another occupant by now. A row in another backend has an address of its own.
    fn owns(&self, stream: &Stream, details: Details) -> bool {
        let is_tracker = stream.identity.row.1.backend != self.server.0;
        is_tracker || self.address.zip(details.server_address).is_none_or(|(own, seen)| own.socket() == seen)
    }
}

async fn run(handle: Handle) {
    let mut turns: BTreeMap<(BackendName, RecordId), Turns> = BTreeMap::new();
    let mut known_faults: BTreeMap<Worker, SocketError> = BTreeMap::new();
    loop {
        let jobs = jobs(&handle.snapshot(), now());
        turns.retain(|server, _| jobs.iter().any(|job| job.server == *server));
        // Old workers are asked only while somebody looks.
        let backends = Scope::Only(jobs.iter().map(|job| job.server.0.clone()).collect());
        let (faults, _) =
            tokio::join!(play_round(&handle, &jobs, &mut turns), handle.look(&backends, false, SHORT_ROUND));
        for (worker, error) in faults.iter().filter(|(worker, error)| known_faults.get(worker) != Some(error)) {
            tracing::warn!("cannot close every connection: {worker} {error}");
        }
        known_faults = faults;
    }
}

/// Returns the processes that could not be asked, or that have refused.
async fn play_round(
    handle: &Handle,
    jobs: &[Job],
    turns: &mut BTreeMap<(BackendName, RecordId), Turns>,
) -> BTreeMap<Worker, SocketError> {
    let routes = handle.snapshot().routes.clone();
    let began = Instant::now();
    let mut rows: BTreeSet<Row> = jobs.iter().flat_map(|job| job.rows.iter().cloned()).collect();
    let mut faults: BTreeMap<Worker, SocketError> = BTreeMap::new();
    // What cannot be closed must not use up the turns of the rest.
    let is_old = |(worker, _): &Row| *worker != Worker::Current;
    if rows.iter().any(is_old) && routes.master_forbids_closing().await {
        faults.extend(rows.extract_if(.., is_old).map(|(worker, _)| (worker, SocketError::MayNotClose)));
    }
    let listed = routes.list(&rows).await;
    let is_spreading = jobs.iter().any(|job| now() < job.until && turns.contains_key(&job.server));
    let length = (if is_spreading { ROUND } else { SHORT_ROUND }).max(ROUND_PER_LISTING * began.elapsed());

    let mut workers = Workers::by(routes);
    let by_row = listed.by_row();
    let mut due: Vec<(Time, &Stream, &Job)> = Vec::new();
    for job in jobs {
        let line = line_up(job.rows.iter().filter_map(|row| by_row.get(row)).flatten().copied().collect());
        let turns = turns.entry(job.server.clone()).or_default();
        let mut bytes: Vec<Option<u64>> = Vec::new();
        for stream in line.iter().take(if now() < job.until { WATCHED } else { 0 }) {
            let Ok(details) = workers.inspect(stream).await else { break };
            bytes.push(details.map(|details| details.bytes));
        }
        // No turn is taken while a round is prepared. Allowing for that keeps the pace from rising toward the end.
        let lost = job.until.since(now()).mul_f64(began.elapsed().div_duration_f64(began.elapsed() + length));
        let taken = turns.take(line, &bytes, job.until.before(lost), Round { now: now(), length });
        due.extend(taken.into_iter().map(|(at, stream)| (at, stream, job)));
    }
    let ends_at = now() + length;
    due.sort_by_key(|(at, ..)| *at);

    // After a stall the turns are put off, and not made up for in a burst.
    let mut delay = Duration::ZERO;
    for (at, stream, job) in due {
        let worker = stream.identity.row.0;
        if faults.contains_key(&worker) {
            continue;
        }
        delay = delay.max(now().since(at).saturating_sub(MOST_CATCH_UP));
        if at + delay > now() {
            sleep((at + delay).since(now())).await;
        }
        if job.stands(&handle.snapshot()) {
            // It is counted first, since the end of the last connection may be the end of the deploy.
            let may_close =
                |details| job.owns(stream, details).then(|| handle.journal.count_cut(job.server.0.clone())).is_some();
            let closed = workers.close(stream, may_close).await;
            faults.extend(closed.err().map(|error| (worker, error)));
        }
    }
    drop(workers);
    sleep(ends_at.since(now())).await;
    faults.extend(listed.gaps);
    // That is a reload, or a worker that has lost its last connection.
    faults.retain(|_, error| *error != SocketError::Closed);
    faults
}
