//! The thread that keeps the books, and how others reach it. It sleeps while nothing happens.

use std::collections::BTreeSet;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use tokio::sync::{Mutex, oneshot};
use tokio::time::timeout;

use super::books::{Books, Unsaved};
use super::deploy::Moment;
use super::entry::{Entry, Kind};
use crate::engine::Event;
use crate::model::BackendName;

const QUEUE: usize = 4096;
const PATIENCE: Duration = Duration::from_secs(2);
const LAST_WRITE: Duration = Duration::from_millis(500);
const SAVE_COUNTS: Duration = Duration::from_secs(5);
/// Saving the deploys under way takes at most a fiftieth of the time.
const REST_PER_SAVE: u32 = 50;
const RETRY: Duration = Duration::from_secs(5);

type Job = Box<dyn FnOnce(&mut Books) + Send>;

#[derive(Clone)]
pub struct Journal {
    jobs: SyncSender<Job>,
    has_lost_events: Arc<AtomicBool>,
    /// Questions take turns, so that they cannot crowd events out of the queue.
    turn: Arc<Mutex<()>>,
}

impl Journal {
    pub fn start(dir: PathBuf) -> io::Result<Self> {
        let (jobs, queue) = sync_channel(QUEUE);
        let journal = Self { jobs, has_lost_events: Arc::default(), turn: Arc::default() };
        let has_lost_events = journal.has_lost_events.clone();
        std::thread::Builder::new()
            .name("journal".into())
            .spawn(move || keep(Books::open(&dir), &queue, &has_lost_events))?;
        journal.note(Entry::new(
            Kind::Agent,
            concat!("drainward ", env!("CARGO_PKG_VERSION"), " has started"),
            Timestamp::now(),
        ));
        Ok(journal)
    }

    /// It never waits.
    fn send(&self, job: impl FnOnce(&mut Books) + Send + 'static) {
        if self.jobs.try_send(Box::new(job)).is_err() {
            self.has_lost_events.store(true, Ordering::Relaxed);
        }
    }

    pub fn tell(&self, events: Vec<Event>) {
        if !events.is_empty() {
            let now = Moment::now();
            self.send(move |books| events.into_iter().for_each(|event| books.follow(&event, now)));
        }
    }

    pub fn note(&self, entry: Entry) {
        self.send(move |books| books.note(&entry));
    }

    /// One connection is about to be closed.
    pub fn count_cut(&self, backend: BackendName) {
        self.send(move |books| books.count_cut(&backend, Moment::now()));
    }

    pub fn keep_only(&self, managed: BTreeSet<BackendName>) {
        self.send(move |books| books.keep_only(&managed, Moment::now()));
    }

    /// The books hold all that was told before this call.
    pub async fn ask<T: Send + 'static>(
        &self,
        question: impl FnOnce(&mut Books) -> T + Send + 'static,
    ) -> Result<T, String> {
        let asking = async {
            let turn = self.turn.clone().lock_owned().await;
            let (reply, answer) = oneshot::channel();
            let job = move |books: &mut Books| drop((reply.send(question(books)), turn));
            self.jobs.try_send(Box::new(job)).ok()?;
            answer.await.ok()
        };
        let answer = timeout(PATIENCE, asking).await.ok().flatten();
        answer.ok_or_else(|| "the history is slow to read; try again, or look at the disk of state_dir".into())
    }

    pub async fn close(&self) {
        self.note(Entry::new(Kind::Agent, "drainward has stopped", Timestamp::now()));
        let last_write = |books: &mut Books| {
            books.flush();
            books.save_deploys();
        };
        let _ = timeout(LAST_WRITE, self.ask(last_write)).await;
    }
}

fn keep(mut books: Books, queue: &Receiver<Job>, has_lost_events: &AtomicBool) {
    let (mut saved_at, mut rest) = (Instant::now(), Duration::ZERO);
    loop {
        let save_in = |books: &Books| match books.unsaved {
            Unsaved::Nothing => Duration::MAX,
            Unsaved::Counts => rest.max(SAVE_COUNTS).saturating_sub(saved_at.elapsed()),
            Unsaved::Events => rest.saturating_sub(saved_at.elapsed()),
        };
        match queue.recv_timeout(save_in(&books).min(books.fault().map_or(Duration::MAX, |_| RETRY))) {
            Ok(job) => job(&mut books),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return,
        }
        if has_lost_events.swap(false, Ordering::Relaxed) {
            books.note_lost_events(Moment::now());
        }
        books.flush();
        if save_in(&books).is_zero() {
            let began = Instant::now();
            books.save_deploys();
            (saved_at, rest) = (Instant::now(), (REST_PER_SAVE * began.elapsed()).min(SAVE_COUNTS));
        }
    }
}
