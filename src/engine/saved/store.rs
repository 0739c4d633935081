//! The saved state: a header line, then one JSON line for each change, where later lines override earlier ones.
//!
//! A step is noted before it is taken, so the note is on the path from a source's change to HAProxy. Appending a line
//! takes microseconds, and survives `kill -9` without an fsync. The file is written anew once it has grown.

use std::collections::BTreeMap;
use std::io::{self, BufRead, Read};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::engine::io::Io;
use crate::model::{Address, BackendName, Endpoint, Listing, Probe, Time};
use crate::plan::{BackendState, Memory, Record, RecordId};

const FORMAT: u32 = 1;
const LEAST_GROWTH: usize = 1 << 20;
/// A line holds one backend. With the longest list and the longest names, it takes less than half of this.
const LONGEST_LINE: usize = 256 << 20;

#[derive(Serialize, Deserialize)]
struct Header {
    format: u32,
}

/// What is saved of the agent as a whole.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Overall {
    /// HAProxy's pid, and when that process started.
    pub process: Option<(u32, Time)>,
    pub generation: u64,
    /// `pause` with no backend, which also covers those that a glob finds later.
    pub paused: bool,
    /// Pids of earlier HAProxy processes that may still run.
    pub earlier_pids: Vec<u32>,
}

#[derive(Clone, Debug, Default)]
pub struct SavedBackend {
    pub state: BackendState,
    /// Sorted by id.
    pub records: Vec<Record>,
    /// The last good answer, and the digest of the source that gave it.
    pub answer: Option<(u64, Arc<Listing>)>,
}

impl SavedBackend {
    pub fn memory(&self) -> Memory {
        Memory::restore(self.state.clone(), self.records.iter().cloned())
    }

    /// It holds a person's decision, which is kept even while the config leaves the backend out.
    pub fn has_orders(&self) -> bool {
        self.state.paused || self.records.iter().any(|record| record.order.is_some())
    }
}

/// It is read with records, and written with references to them.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Line<R = Record> {
    Agent(Overall),
    Backend(Box<Difference<R>>),
    Drop(BackendName),
}

#[derive(Serialize, Deserialize)]
struct Difference<R = Record> {
    name: BackendName,
    #[serde(rename = "head")]
    state: BackendState,
    #[serde(default = "Vec::new", skip_serializing_if = "Vec::is_empty")]
    records: Vec<R>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    forget: Vec<RecordId>,
    /// Absent when the backend has no answer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    answer: Option<AnswerDifference>,
}

#[derive(Serialize, Deserialize)]
struct AnswerDifference {
    source: u64,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    listed: Vec<Endpoint>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    unlisted: Vec<Address>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    wanted: Option<usize>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    probe: Option<Probe>,
}

#[derive(Clone, Debug, Default)]
pub struct Loaded {
    pub overall: Overall,
    pub backends: BTreeMap<BackendName, SavedBackend>,
    /// Why some or all of the file could not be used.
    pub problem: Option<String>,
}

/// For a state that is in memory, which cannot fail to be read.
#[cfg(feature = "internals")]
pub fn load_state(bytes: &[u8]) -> Loaded {
    read_state(bytes).unwrap_or_default()
}

/// Whatever cannot be understood is left out, and the agent goes by what HAProxy has.
/// Lines are read one by one, so that a damaged file of any size takes bounded memory.
pub fn read_state(mut file: impl BufRead) -> io::Result<Loaded> {
    let refused = |problem: String| Ok(Loaded { problem: Some(problem), ..Loaded::default() });
    let mut line: Vec<u8> = Vec::new();
    read_line(&mut file, &mut line)?;
    match serde_json::from_slice(&line) {
        Ok(Header { format: FORMAT }) => {}
        Ok(Header { format }) => return refused(format!("has format {format}, from a newer release")),
        Err(_) => return refused("is damaged".into()),
    }
    let mut loaded = Loaded::default();
    let mut parts: BTreeMap<BackendName, Parts> = BTreeMap::new();
    let mut whole = line.ends_with(b"\n");
    while whole && read_line(&mut file, &mut line)? > 0 {
        whole = line.ends_with(b"\n");
        match serde_json::from_slice(&line) {
            Ok(Line::Agent(overall)) => loaded.overall = overall,
            Ok(Line::Backend(difference)) => parts.entry(difference.name.clone()).or_default().apply(*difference),
            Ok(Line::Drop(name)) => drop(parts.remove(&name)),
            Err(_) => whole = false,
        }
    }
    loaded.backends = parts.into_iter().map(|(name, parts)| (name, parts.finish(whole))).collect();
    if !whole {
        loaded.problem = Some(if line.len() == LONGEST_LINE {
            format!("has a line beyond the limit of {} MiB, so it is damaged", LONGEST_LINE >> 20)
        } else {
            "lacks its latest changes".into()
        });
    }
    Ok(loaded)
}

fn read_line(file: &mut impl BufRead, line: &mut Vec<u8>) -> io::Result<usize> {
    line.clear();
    file.take(LONGEST_LINE as u64).read_until(b'\n', line)
}

#[derive(Default)]
struct Parts {
    state: BackendState,
    records: BTreeMap<RecordId, Record>,
    endpoints: BTreeMap<Address, Endpoint>,
    answer: Option<AnswerDifference>,
}

impl Parts {
    fn apply(&mut self, mut difference: Difference) {
        self.records.extend(difference.records.into_iter().map(|record| (record.id, record)));
        difference.forget.iter().for_each(|id| drop(self.records.remove(id)));
        match &mut difference.answer {
            Some(answer) => {
                self.endpoints.extend(answer.listed.drain(..).map(|endpoint| (endpoint.address, endpoint)));
                answer.unlisted.iter().for_each(|address| drop(self.endpoints.remove(address)));
            }
            None => self.endpoints.clear(),
        }
        self.state = difference.state;
        self.answer = difference.answer;
    }

    fn finish(self, whole: bool) -> SavedBackend {
        let mut records: Vec<Record> = self.records.into_values().collect();
        if !whole {
            records.iter_mut().for_each(Record::doubt);
        }
        // An answer that may not be the last one would undo what the last one did.
        let answer = self.answer.filter(|_| whole).map(|answer| {
            let mut listing = Listing::new(self.endpoints.into_values());
            (listing.wanted, listing.probe) = (answer.wanted, answer.probe);
            (answer.source, Arc::new(listing))
        });
        SavedBackend { state: self.state, records, answer }
    }
}

/// The entries of `new` that `old` lacks or has otherwise, and the keys that only `old` has. Both are sorted by key.
fn changes<'a, T: PartialEq, K: Ord>(
    old: &[T],
    new: impl IntoIterator<Item = &'a T>,
    key: impl Fn(&T) -> K,
) -> (Vec<&'a T>, Vec<K>) {
    let (mut changed, mut removed): (Vec<&T>, Vec<K>) = (Vec::new(), Vec::new());
    let mut old = old.iter().peekable();
    for entry in new {
        removed.extend(std::iter::from_fn(|| old.next_if(|before| key(before) < key(entry))).map(&key));
        if old.next_if(|before| key(before) == key(entry)) != Some(entry) {
            changed.push(entry);
        }
    }
    removed.extend(old.map(key));
    (changed, removed)
}

fn difference<'a>(
    name: &BackendName,
    old: &SavedBackend,
    state: &BackendState,
    records: impl IntoIterator<Item = &'a Record>,
    answer: Option<&(u64, Arc<Listing>)>,
) -> Difference<&'a Record> {
    let (records, forget) = changes(&old.records, records, |record| record.id);
    let answer = answer.map(|(source, listing)| {
        let (listed, unlisted) = match &old.answer {
            Some((_, before)) if Arc::ptr_eq(before, listing) => (Vec::new(), Vec::new()),
            before => {
                changes(before.as_ref().map_or(&[], |(_, before)| before.endpoints()), listing.endpoints(), |at| {
                    at.address
                })
            }
        };
        let listed = listed.into_iter().cloned().collect();
        AnswerDifference { source: *source, listed, unlisted, wanted: listing.wanted, probe: listing.probe.clone() }
    });
    Difference { name: name.clone(), state: state.clone(), records, forget, answer }
}

/// Knows what is on disk, and writes what differs from it.
#[derive(Debug, Default)]
pub struct Store {
    overall: Overall,
    backends: BTreeMap<BackendName, SavedBackend>,
    unwritten: Vec<u8>,
    /// How much more may be appended. With none, the file has to be written anew first.
    room: Option<usize>,
    retry_at: Time,
    pub fault: Option<String>,
}

impl Store {
    pub fn new(loaded: Loaded) -> Self {
        Self { overall: loaded.overall, backends: loaded.backends, ..Self::default() }
    }

    pub fn overall(&self) -> &Overall {
        &self.overall
    }

    pub fn backend(&self, name: &BackendName) -> Option<&SavedBackend> {
        self.backends.get(name)
    }

    pub fn note_overall(&mut self, change: impl FnOnce(&mut Overall)) {
        let before = self.overall.clone();
        change(&mut self.overall);
        if self.overall != before {
            push(&mut self.unwritten, &<Line>::Agent(self.overall.clone()));
        }
    }

    /// Returns whether anything has changed.
    pub fn note_backend(&mut self, name: &BackendName, memory: &Memory, answer: Option<&(u64, Arc<Listing>)>) -> bool {
        let saved = self.backends.entry(name.clone()).or_default();
        let difference = difference(name, saved, &memory.state, memory.records(), answer);
        let same_records = difference.records.is_empty() && difference.forget.is_empty();
        if same_records && saved.state == memory.state && saved.answer.as_ref() == answer {
            return false;
        }
        let records = &mut saved.records;
        if !difference.forget.is_empty() {
            records.retain(|record| difference.forget.binary_search(&record.id).is_err());
        }
        records.reserve_exact(memory.records().len().saturating_sub(records.len()));
        for &record in &difference.records {
            match records.binary_search_by_key(&record.id, |saved| saved.id) {
                Ok(index) => records[index].clone_from(record),
                Err(index) => records.insert(index, record.clone()),
            }
        }
        saved.state.clone_from(&memory.state);
        saved.answer = answer.cloned();
        if self.room.is_some() {
            push(&mut self.unwritten, &Line::Backend(Box::new(difference)));
        }
        true
    }

    /// Forgets the backends that are no longer managed, but not what a person decided for them.
    pub fn keep_only(&mut self, managed: impl Fn(&BackendName) -> bool) {
        for (name, _) in self.backends.extract_if(.., |name, saved| !managed(name) && !saved.has_orders()) {
            push(&mut self.unwritten, &<Line>::Drop(name));
        }
    }

    /// Puts what has been noted on disk. A failure is reported and stops nothing: HAProxy matters more.
    pub fn flush(&mut self, io: &mut impl Io) {
        let lines = std::mem::take(&mut self.unwritten);
        match self.room {
            Some(_) if lines.is_empty() => {}
            Some(room) => {
                let outcome = io.append_state(&lines);
                self.settle(outcome.map(|()| room.saturating_sub(lines.len())), io.now());
            }
            None if io.now() >= self.retry_at => self.rewrite(io),
            None => {}
        }
    }

    /// For when no step is waiting.
    pub fn tidy(&mut self, io: &mut impl Io) {
        if self.room == Some(0) { self.rewrite(io) } else { self.flush(io) }
    }

    /// Writes the whole state anew, and safe from a power cut.
    pub fn rewrite(&mut self, io: &mut impl Io) {
        let mut whole: Vec<u8> = Vec::new();
        push(&mut whole, &Header { format: FORMAT });
        push(&mut whole, &<Line>::Agent(self.overall.clone()));
        for (name, saved) in &self.backends {
            let all = difference(name, &SavedBackend::default(), &saved.state, &saved.records, saved.answer.as_ref());
            push(&mut whole, &Line::Backend(Box::new(all)));
        }
        self.unwritten.clear();
        let outcome = io.replace_state(&whole);
        self.settle(outcome.map(|()| LEAST_GROWTH.max(2 * whole.len())), io.now());
    }

    fn settle(&mut self, room: std::io::Result<usize>, now: Time) {
        self.retry_at = now + std::time::Duration::from_secs(1);
        self.fault = room.as_ref().err().map(|error| {
            format!(
                "cannot save the state: {error}; make room in state_dir, or a restart will forget drains and pauses"
            )
        });
        self.room = room.ok();
    }
}

fn push(buffer: &mut Vec<u8>, line: &impl Serialize) {
    // These types have no map with keys that are not strings, so this cannot fail.
    let _ = serde_json::to_writer(&mut *buffer, line);
    buffer.push(b'\n');
}
