//! The orders that hold for a whole fleet. Each agent has a copy, and merges those of its peers into it.
//!
//! A book also knows which orders it has seen. One that a peer has seen and no longer holds is over, so an order that is
//! over needs no entry to keep it from coming back. These fields are stored, and told to peers.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Attribution, BackendName, DrainTerms, Label, ServerKey, Stamp, Time};

/// So many orders that only end another wait for a peer that is away.
const MOST_WITHDRAWALS: usize = 256;
/// So many agents are told apart. Of those before them, only one count is kept.
const MOST_AGENTS: usize = 128;

/// What an order is about.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Matter {
    All,
    Backend(BackendName),
    Server(BackendName, ServerKey),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FleetOrder {
    pub matter: Matter,
    pub word: Word,
    pub stamp: Stamp,
    pub given: Attribution,
    /// Like every time in a book, by the clock of the agent that holds it.
    pub at: Time,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Word {
    Drain(Box<FleetDrain>),
    Undrain,
    Pause,
    Resume,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FleetDrain {
    pub terms: DrainTerms,
    pub is_forced: bool,
    /// It does not hold for another workload at the same address.
    pub workload: Option<Label>,
    /// How long it outlasts its server.
    pub lasts: Duration,
    /// Since when the holder of this book has had no such server.
    pub absent_since: Option<Time>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Unchecked")]
pub struct OrderBook {
    /// Sorted by their matter, one for each.
    orders: Vec<FleetOrder>,
    /// For each agent, the count of its latest order that has been seen.
    seen: BTreeMap<u64, u64>,
    /// Every order up to this count is taken to have been seen.
    seen_up_to: u64,
}

#[derive(Deserialize)]
struct Unchecked {
    orders: Vec<FleetOrder>,
    seen: BTreeMap<u64, u64>,
    seen_up_to: u64,
}

impl From<Unchecked> for OrderBook {
    fn from(Unchecked { orders, seen, seen_up_to }: Unchecked) -> Self {
        let mut book = Self { orders, seen, seen_up_to };
        book.tidy();
        book
    }
}

impl OrderBook {
    /// It has never seen an order.
    pub fn is_blank(&self) -> bool {
        self.seen.is_empty() && self.seen_up_to == 0
    }

    pub fn orders(&self) -> &[FleetOrder] {
        &self.orders
    }

    pub fn get(&self, matter: &Matter) -> Option<&FleetOrder> {
        self.orders.get(self.orders.binary_search_by(|order| order.matter.cmp(matter)).ok()?)
    }

    /// The orders for the servers of one backend, sorted by their key.
    pub fn for_servers_of(&self, backend: &BackendName) -> &[FleetOrder] {
        let place = |order: &FleetOrder| match &order.matter {
            Matter::Server(own, _) => own.cmp(backend),
            Matter::All | Matter::Backend(_) => std::cmp::Ordering::Less,
        };
        let from = self.orders.partition_point(|order| place(order).is_lt());
        &self.orders[from..self.orders.partition_point(|order| place(order).is_le())]
    }

    /// The latest pause or resume that covers this backend; with none, the one for all.
    pub fn pause_of(&self, backend: Option<&BackendName>) -> Option<&FleetOrder> {
        let own = backend.and_then(|backend| self.get(&Matter::Backend(backend.clone())));
        own.into_iter().chain(self.get(&Matter::All)).max_by_key(|order| order.stamp)
    }

    pub fn has_seen(&self, stamp: Stamp) -> bool {
        stamp.count <= self.seen.get(&stamp.agent).copied().unwrap_or(self.seen_up_to)
    }

    pub fn has_seen_all_of(&self, other: &Self) -> bool {
        other.seen.iter().all(|(&agent, &count)| self.has_seen(Stamp { count, agent }))
    }

    /// It comes after every order that has been seen, whatever the clocks say. They only rank orders that were given
    /// without knowing of each other.
    pub fn next_stamp(&self, agent: u64, now: Time) -> Stamp {
        let latest = self.seen.values().copied().fold(self.seen_up_to, u64::max);
        Stamp { count: latest.saturating_add(1).max(now.0), agent }
    }

    pub fn give(&mut self, orders: Vec<FleetOrder>) {
        for order in &orders {
            self.seen.insert(order.stamp.agent, order.stamp.count);
            if order.matter == Matter::All {
                self.orders.retain(|earlier| !matches!(earlier.matter, Matter::Backend(_)));
            }
        }
        self.orders.extend(orders);
        self.tidy();
    }

    /// `to_own_clock` turns a time of the other agent into one of this.
    pub fn merge(&mut self, theirs: &Self, to_own_clock: impl Fn(Time) -> Time) {
        self.orders.retain(|own| {
            !theirs.has_seen(own.stamp) || theirs.get(&own.matter).is_some_and(|it| it.stamp == own.stamp)
        });
        let news = theirs.orders.iter().filter(|order| !self.has_seen(order.stamp));
        let news: Vec<FleetOrder> = news.map(|order| order.clone().with_times(&to_own_clock)).collect();
        self.orders.extend(news);
        for (agent, count) in &theirs.seen {
            let own = self.seen.entry(*agent).or_default();
            *own = (*own).max(*count);
        }
        self.seen_up_to = self.seen_up_to.max(theirs.seen_up_to);
        self.tidy();
    }

    /// Notes for each drain whether this agent has its server.
    pub fn follow_servers(&mut self, is_present: impl Fn(&BackendName, &ServerKey) -> bool, now: Time) {
        for order in &mut self.orders {
            if let (Matter::Server(backend, server), Word::Drain(drain)) = (&order.matter, &mut order.word) {
                drain.absent_since = (!is_present(backend, server)).then(|| drain.absent_since.unwrap_or(now));
            }
        }
    }

    /// Drops the orders that are over. `peers` are the books of all that could have a use for one.
    pub fn drop_spent(&mut self, peers: &[&Self], now: Time) {
        let is_all_paused = self.is_all_paused();
        self.orders.retain(|order| {
            let is_absent = |peer: &&Self| peer.get(&order.matter).and_then(FleetOrder::absent_since).is_some();
            let is_spent = match &order.word {
                Word::Drain(drain) => {
                    drain.absent_since.is_some_and(|since| now.since(since) >= drain.lasts)
                        && peers.iter().all(is_absent)
                }
                _ => order.only_withdraws(is_all_paused),
            };
            !is_spent || !peers.iter().all(|peer| peer.has_seen(order.stamp))
        });
    }

    fn is_all_paused(&self) -> bool {
        self.get(&Matter::All).is_some_and(|order| order.word == Word::Pause)
    }

    /// Keeps the latest order for each matter, and keeps the book within its bounds.
    fn tidy(&mut self) {
        self.orders.sort_by(|one, other| one.matter.cmp(&other.matter).then(other.stamp.cmp(&one.stamp)));
        self.orders.dedup_by(|later, kept| later.matter == kept.matter);

        let is_all_paused = self.is_all_paused();
        let withdrawals = self.orders.iter().filter(|order| order.only_withdraws(is_all_paused));
        if let Some(oldest) = first_beyond(MOST_WITHDRAWALS, withdrawals.map(|order| order.stamp)) {
            self.orders.retain(|order| !order.only_withdraws(is_all_paused) || order.stamp >= oldest);
        }
        self.seen_up_to = first_beyond(MOST_AGENTS, self.seen.values().copied()).unwrap_or(0).max(self.seen_up_to);
        self.seen.retain(|_, count| *count > self.seen_up_to);
    }
}

/// The greatest value that is not among the `most` greatest.
fn first_beyond<T: Ord>(most: usize, values: impl Iterator<Item = T>) -> Option<T> {
    let mut values: Vec<T> = values.collect();
    values.sort_unstable();
    values.into_iter().nth_back(most)
}

impl FleetOrder {
    pub fn drain(&self) -> Option<&FleetDrain> {
        if let Word::Drain(drain) = &self.word { Some(drain) } else { None }
    }

    pub fn server(&self) -> Option<&ServerKey> {
        if let Matter::Server(_, server) = &self.matter { Some(server) } else { None }
    }

    fn absent_since(&self) -> Option<Time> {
        self.drain()?.absent_since
    }

    /// A resume of one backend has to stay for as long as it is the exception to a pause of all.
    fn only_withdraws(&self, is_all_paused: bool) -> bool {
        self.word == Word::Undrain || (self.word == Word::Resume && !is_all_paused)
    }

    fn with_times(mut self, change: impl Fn(Time) -> Time) -> Self {
        self.at = change(self.at);
        if let Word::Drain(drain) = &mut self.word {
            drain.terms.deadline = drain.terms.deadline.map(&change);
            drain.absent_since = drain.absent_since.map(&change);
        }
        self
    }
}

impl fmt::Display for Matter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::All => f.write_str("every backend"),
            Self::Backend(backend) => backend.fmt(f),
            Self::Server(backend, server) => write!(f, "{backend}/{server}"),
        }
    }
}

#[cfg(test)]
mod tests;
