//! The open connections of one socket, and which of them has to go when room or memory runs out.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use super::limits::Limits;
use crate::lock::lock;

/// The most that large answers may take up while they wait to be read.
const MOST_UNREAD: usize = 32 << 20;
/// Smaller answers are bounded by the buffer of their connection.
const LARGE_ANSWER: usize = 16 << 10;
/// The least time between two requests on one connection, so that pipelining cannot crowd the others out.
const LEAST_SPACING: Duration = Duration::from_millis(10);
/// That time grows with the number of connections, which holds all of them together to 2,000 requests a second.
const SPACING_PER_CONNECTION: Duration = Duration::from_micros(500);
const MOST_SPACING: Duration = Duration::from_millis(500);

pub(super) struct Clients {
    pub limits: Limits,
    room: Arc<Semaphore>,
    table: Mutex<Table>,
}

#[derive(Default)]
struct Table {
    next_id: u64,
    open: BTreeMap<u64, Entry>,
    long_polls: usize,
}

struct Entry {
    close: CancellationToken,
    /// When it connected, or began its latest request.
    active_at: Instant,
    next_request_at: Instant,
    is_polling: bool,
    /// This lives until the answer has been handed to the kernel.
    large_answer: Weak<Bytes>,
}

impl Clients {
    pub fn new(limits: Limits) -> Arc<Self> {
        Arc::new(Self { limits, room: Arc::new(Semaphore::new(limits.connections)), table: Mutex::default() })
    }

    /// A newcomer is always let in, so that no crowd can keep out a health check or a peer.
    pub async fn admit(self: &Arc<Self>) -> Option<Client> {
        let place = self.room.clone().acquire_owned().await.ok()?;
        let close = CancellationToken::new();
        let now = Instant::now();
        let mut table = self.table();
        if table.open.len() >= self.limits.connections - self.limits.closing {
            table.close_the_stalest();
        }
        let id = table.next_id;
        table.next_id += 1;
        let entry = Entry {
            close: close.clone(),
            active_at: now,
            next_request_at: now,
            is_polling: false,
            large_answer: Weak::new(),
        };
        table.open.insert(id, entry);
        Some(Client { clients: self.clone(), id, close, _place: place })
    }

    pub fn long_polls(&self) -> usize {
        self.table().long_polls
    }

    fn table(&self) -> MutexGuard<'_, Table> {
        lock(&self.table)
    }
}

impl Table {
    fn close_the_stalest(&mut self) {
        let closable = self.open.iter().filter(|(_, entry)| !entry.is_polling);
        let stalest = closable.min_by_key(|(_, entry)| entry.active_at).map(|(id, _)| *id);
        if let Some(entry) = stalest.and_then(|id| self.open.remove(&id)) {
            entry.close.cancel();
        }
    }

    fn request_spacing(&self) -> Duration {
        let others = u32::try_from(self.open.len().saturating_sub(self.long_polls)).unwrap_or(u32::MAX);
        SPACING_PER_CONNECTION.saturating_mul(others).clamp(LEAST_SPACING, MOST_SPACING)
    }

    /// Keeps the newest answers that fit, and at least one. An answer that many clients share counts once.
    fn close_slow_readers(&self) {
        let mut readers: Vec<(&Entry, Arc<Bytes>)> =
            self.open.values().filter_map(|entry| Some((entry, entry.large_answer.upgrade()?))).collect();
        readers.sort_by_key(|(entry, _)| entry.active_at);
        let mut kept = BTreeSet::new();
        let mut unread = 0;
        for (entry, answer) in readers.iter().rev() {
            if kept.contains(&answer.as_ptr()) {
                continue;
            }
            if kept.is_empty() || unread + answer.len() <= MOST_UNREAD {
                kept.insert(answer.as_ptr());
                unread += answer.len();
            } else {
                entry.close.cancel();
            }
        }
    }
}

/// One connection's place.
pub(super) struct Client {
    clients: Arc<Clients>,
    id: u64,
    close: CancellationToken,
    _place: OwnedSemaphorePermit,
}

impl Client {
    /// Returns when the connection has to make room for others.
    pub async fn evicted(&self) {
        self.close.cancelled().await;
    }

    pub async fn begin_request(&self) {
        let now = Instant::now();
        let mut start = now;
        let spacing = self.clients.table().request_spacing();
        if let Some(entry) = self.clients.table().open.get_mut(&self.id) {
            start = entry.next_request_at.max(now);
            entry.active_at = now;
            entry.next_request_at = start + spacing;
        }
        if start > now {
            sleep_until(start).await;
        }
    }

    /// Protects the connection from eviction, unless too many long polls are open already.
    pub fn begin_long_poll(self: &Arc<Self>) -> Option<LongPoll> {
        let mut table = self.clients.table();
        if table.long_polls >= self.clients.limits.long_polls {
            return None;
        }
        table.open.get_mut(&self.id)?.is_polling = true;
        table.long_polls += 1;
        Some(LongPoll(self.clone()))
    }

    /// Returns the same bytes, which count against the limit on unread answers until they are dropped.
    pub fn track(&self, answer: Bytes) -> Bytes {
        if answer.len() < LARGE_ANSWER {
            return answer;
        }
        let answer = Arc::new(answer);
        let mut table = self.clients.table();
        if let Some(entry) = table.open.get_mut(&self.id) {
            entry.large_answer = Arc::downgrade(&answer);
        }
        table.close_slow_readers();
        Bytes::from_owner(Tracked(answer))
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.clients.table().open.remove(&self.id);
    }
}

pub(super) struct LongPoll(Arc<Client>);

impl Drop for LongPoll {
    fn drop(&mut self) {
        let mut table = self.0.clients.table();
        table.long_polls -= 1;
        if let Some(entry) = table.open.get_mut(&self.0.id) {
            entry.is_polling = false;
            entry.active_at = Instant::now();
        }
    }
}

struct Tracked(Arc<Bytes>);

impl AsRef<[u8]> for Tracked {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}
