//! The saved state: a header line, then one JSON line for each change, where later lines override earlier ones.

use std::collections::BTreeMap;
use std::io::{self, BufRead, Read};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::model::{Address, BackendName, Boot, Endpoint, Hints, Listing, OrderBook, Probe, SystemClock, Time};
use crate::plan::{BackendState, Record, RecordId};

pub const FORMAT: u32 = 1;
/// A line holds one backend. With the longest list and the longest names, it takes less than half of this.
const LONGEST_LINE: usize = 256 << 20;

#[derive(Serialize, Deserialize)]
pub struct Header {
    pub format: u32,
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
    #[serde(skip_serializing_if = "Option::is_none")]
    pub boot: Option<Boot>,
    #[serde(skip_serializing_if = "OrderBook::is_blank")]
    pub orders: Arc<OrderBook>,
    /// It has started in a fleet with no saved state, and has yet to learn the orders.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_newcomer: bool,
}

/// The last good answer, after the digest of the source that gave it.
pub type SourceAnswer = (u64, Arc<Listing>);

#[derive(Clone, Debug, Default)]
pub struct SavedBackend {
    pub state: BackendState,
    /// Sorted by id.
    pub records: Vec<Record>,
    pub answer: Option<SourceAnswer>,
}

impl SavedBackend {
    /// It holds a person's decision, which is kept even while the config leaves the backend out.
    pub fn has_orders(&self) -> bool {
        self.state.paused || self.records.iter().any(|record| record.order.is_some())
    }
}

/// It is read with records, and written with references to them.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Line<R = Record> {
    Agent(Overall),
    Backend(Box<Difference<R>>),
    Drop(BackendName),
}

#[derive(Serialize, Deserialize)]
pub struct Difference<R = Record> {
    pub name: BackendName,
    #[serde(rename = "head")]
    pub state: BackendState,
    #[serde(default = "Vec::new", skip_serializing_if = "Vec::is_empty")]
    pub records: Vec<R>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub forget: Vec<RecordId>,
    /// Absent when the backend has no answer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub answer: Option<AnswerDifference>,
}

#[derive(Serialize, Deserialize)]
pub struct AnswerDifference {
    pub source: u64,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub listed: Vec<Endpoint>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unlisted: Vec<Address>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wanted: Option<usize>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub probe: Option<Probe>,
    #[serde(default, skip_serializing_if = "Hints::is_blank")]
    pub hints: Hints,
}

#[derive(Clone, Debug, Default)]
pub struct Loaded {
    pub overall: Overall,
    pub backends: BTreeMap<BackendName, SavedBackend>,
    /// Why some or all of the file could not be used.
    pub problem: Option<String>,
}

impl Loaded {
    /// Returns the time at which the agent's clock goes on.
    pub fn resume_clock(&mut self, system: &SystemClock) -> Time {
        let records = self.backends.values().flat_map(|backend| &backend.records);
        let latest = records.map(Record::last_changed).max().unwrap_or_default();
        let (now, boot) = system.resume(self.overall.boot.as_ref(), latest);
        self.overall.boot = boot;
        now
    }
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

    fn finish(mut self, whole: bool) -> SavedBackend {
        let mut records: Vec<Record> = self.records.into_values().collect();
        if !whole {
            self.state.doubt();
            records.iter_mut().for_each(Record::doubt);
        }
        // An answer that may not be the last one would undo what the last one did.
        let answer = self.answer.filter(|_| whole).map(|answer| {
            let mut listing = Listing::new(self.endpoints.into_values());
            (listing.wanted, listing.probe, listing.hints) = (answer.wanted, answer.probe, answer.hints);
            (answer.source, Arc::new(listing))
        });
        SavedBackend { state: self.state, records, answer }
    }
}
