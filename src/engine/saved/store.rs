//! Knows what the saved state holds, and writes what differs from it.
//!
//! A step is noted before it is taken, so the note is on the path from a source's change to HAProxy. Appending a line
//! takes microseconds, and survives `kill -9` without an fsync. The file is written anew once it has grown.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::Duration;

use foldhash::quality::FixedState;
use serde::Serialize;

use super::format::{AnswerDifference, Difference, FORMAT, Header, Line, Loaded, Overall, SavedBackend, SourceAnswer};
use crate::engine::io::Io;
use crate::memory::room_for_long_text;
use crate::model::{BackendName, Time};
use crate::plan::{BackendState, Memory, Record, RecordId};

const LEAST_GROWTH: usize = 1 << 20;
const BYTES_PER_RECORD: usize = 400;
const RETRY: Duration = Duration::from_secs(1);

/// A managed backend, as it is now.
#[derive(Clone, Copy)]
pub struct Current<'a> {
    pub name: &'a BackendName,
    pub memory: &'a Memory,
    pub answer: Option<&'a SourceAnswer>,
}

/// What the saved state holds of one backend. A digest stands for each record, at a tenth of its size.
#[derive(Debug, Default)]
struct Written {
    state: BackendState,
    /// Sorted by id.
    records: Vec<(RecordId, u64)>,
    answer: Option<SourceAnswer>,
}

#[derive(Debug, Default)]
pub struct Store {
    overall: Overall,
    managed: BTreeMap<BackendName, Written>,
    /// The backends that are saved and not managed.
    others: BTreeMap<BackendName, SavedBackend>,
    unwritten: Vec<u8>,
    /// How much more may be appended. With none, the file has to be written anew first.
    room: Option<usize>,
    retry_at: Time,
    pub fault: Option<String>,
}

impl Store {
    pub fn new(loaded: Loaded) -> Self {
        Self { overall: loaded.overall, others: loaded.backends, ..Self::default() }
    }

    pub fn overall(&self) -> &Overall {
        &self.overall
    }

    /// Hands over what is saved of a backend that is managed from now on.
    pub fn claim(&mut self, name: &BackendName) -> Option<SavedBackend> {
        let saved = self.others.remove(name)?;
        self.managed.entry(name.clone()).or_default().follow(name, &saved.state, &saved.records, saved.answer.as_ref());
        Some(saved)
    }

    /// Takes back a backend that is no longer managed.
    pub fn release(&mut self, backend: Current<'_>) {
        if self.managed.contains_key(backend.name) {
            self.note_backend(backend);
            self.managed.remove(backend.name);
            let Current { name, memory, answer } = backend;
            let records = memory.records().cloned().collect();
            self.others
                .insert(name.clone(), SavedBackend { state: memory.state.clone(), records, answer: answer.cloned() });
        }
    }

    /// Forgets the backends that are not managed, but not what a person decided for them.
    pub fn forget_others(&mut self) {
        for (name, _) in self.others.extract_if(.., |_, saved| !saved.has_orders()) {
            push(&mut self.unwritten, &<Line>::Drop(name));
        }
    }

    pub fn note_overall(&mut self, change: impl FnOnce(&mut Overall)) {
        let before = self.overall.clone();
        change(&mut self.overall);
        if self.overall != before {
            push(&mut self.unwritten, &<Line>::Agent(self.overall.clone()));
        }
    }

    /// Returns whether anything has changed.
    pub fn note_backend(&mut self, Current { name, memory, answer }: Current<'_>) -> bool {
        let written = self.managed.entry(name.clone()).or_default();
        let is_same_otherwise = written.state == memory.state && written.answer.as_ref() == answer;
        let difference = written.follow(name, &memory.state, memory.records(), answer);
        if is_same_otherwise && difference.records.is_empty() && difference.forget.is_empty() {
            return false;
        }
        if self.room.is_some() {
            push(&mut self.unwritten, &Line::Backend(Box::new(difference)));
        }
        true
    }

    /// Puts what has been noted on disk. A failure is reported and stops nothing: HAProxy matters more.
    pub fn flush<'a>(&mut self, backends: impl Iterator<Item = Current<'a>>, io: &mut impl Io) {
        let lines = std::mem::take(&mut self.unwritten);
        match self.room {
            Some(_) if lines.is_empty() => {}
            Some(room) => {
                let outcome = io.append_state(&lines);
                self.settle(outcome.map(|()| room.saturating_sub(lines.len())), io.now());
            }
            None if io.now() >= self.retry_at => self.rewrite(backends, io),
            None => {}
        }
    }

    /// For when no step is waiting.
    pub fn tidy<'a>(&mut self, backends: impl Iterator<Item = Current<'a>>, io: &mut impl Io) {
        if self.room == Some(0) { self.rewrite(backends, io) } else { self.flush(backends, io) }
    }

    /// Writes the whole state anew, and safe from a power cut. `backends` are all that are managed.
    pub fn rewrite<'a>(&mut self, backends: impl Iterator<Item = Current<'a>>, io: &mut impl Io) {
        let records: usize = self.managed.values().map(|written| written.records.len()).sum();
        let mut whole: Vec<u8> = Vec::with_capacity(room_for_long_text(records * BYTES_PER_RECORD).unwrap_or(0));
        push(&mut whole, &Header { format: FORMAT });
        push(&mut whole, &<Line>::Agent(self.overall.clone()));
        for Current { name, memory, answer } in backends {
            let Some(written) = self.managed.get_mut(name) else { continue };
            *written = Written::default();
            push(&mut whole, &Line::Backend(Box::new(written.follow(name, &memory.state, memory.records(), answer))));
        }
        for (name, saved) in &self.others {
            let all = Written::default().follow(name, &saved.state, &saved.records, saved.answer.as_ref());
            push(&mut whole, &Line::Backend(Box::new(all)));
        }
        self.unwritten.clear();
        let outcome = io.replace_state(&whole);
        self.settle(outcome.map(|()| LEAST_GROWTH.max(2 * whole.len())), io.now());
    }

    fn settle(&mut self, room: std::io::Result<usize>, now: Time) {
        self.retry_at = now + RETRY;
        self.fault = room.as_ref().err().map(|error| {
            format!(
                "cannot save the state: {error}; make room in state_dir, or a restart will forget drains and pauses"
            )
        });
        self.room = room.ok();
    }
}

impl Written {
    /// Becomes a note of this backend, and returns how that differs from what it was.
    fn follow<'a>(
        &mut self,
        name: &BackendName,
        state: &BackendState,
        records: impl IntoIterator<Item = &'a Record>,
        answer: Option<&SourceAnswer>,
    ) -> Difference<&'a Record> {
        let records: Vec<&Record> = records.into_iter().collect();
        let digests: Vec<(RecordId, u64)> =
            records.iter().map(|it| (it.id, FixedState::default().hash_one(it))).collect();
        let (changed, forget) = changes(&self.records, &digests, |(id, _)| *id);
        let difference = Difference {
            name: name.clone(),
            state: state.clone(),
            records: changed.into_iter().filter_map(|index| records.get(index).copied()).collect(),
            forget,
            answer: answer.map(|answer| answer_difference(self.answer.as_ref(), answer)),
        };
        *self = Self { state: state.clone(), records: digests, answer: answer.cloned() };
        difference
    }
}

fn answer_difference(before: Option<&SourceAnswer>, (source, listing): &SourceAnswer) -> AnswerDifference {
    let endpoints = listing.endpoints();
    let (changed, unlisted) = match before {
        Some((_, before)) if Arc::ptr_eq(before, listing) => (Vec::new(), Vec::new()),
        Some((_, before)) => changes(before.endpoints(), endpoints, |endpoint| endpoint.address),
        None => changes(&[], endpoints, |endpoint| endpoint.address),
    };
    let listed = changed.into_iter().filter_map(|index| endpoints.get(index).cloned()).collect();
    let (wanted, probe, hints) = (listing.wanted, listing.probe.clone(), listing.hints.clone());
    AnswerDifference { source: *source, listed, unlisted, wanted, probe, hints }
}

/// The indexes of the entries of `new` that `old` lacks or has otherwise, and the keys that only `old` has. Both are
/// sorted by key.
fn changes<T: PartialEq, K: Ord>(old: &[T], new: &[T], key: impl Fn(&T) -> K) -> (Vec<usize>, Vec<K>) {
    let (mut changed, mut removed): (Vec<usize>, Vec<K>) = (Vec::new(), Vec::new());
    let mut old = old.iter().peekable();
    for (index, entry) in new.iter().enumerate() {
        removed.extend(std::iter::from_fn(|| old.next_if(|before| key(before) < key(entry))).map(&key));
        if old.next_if(|before| key(before) == key(entry)) != Some(entry) {
            changed.push(index);
        }
    }
    removed.extend(old.map(key));
    (changed, removed)
}

fn push(buffer: &mut Vec<u8>, line: &impl Serialize) {
    // These types have no map with keys that are not strings, so this cannot fail.
    let _ = serde_json::to_writer(&mut *buffer, line);
    buffer.push(b'\n');
}
