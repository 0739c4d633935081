//! Keeps the fleet's order book: writes a person's orders into it, takes in those of the peers, and drops spent ones.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::backend::managed::ManagedBackend;
use super::event::Event;
use super::state::Engine;
use super::view::{PeerOrders, PeerView};
use crate::model::{Attribution, BackendName, FleetOrder, LastOrder, Matter, OrderBook, ServerKey, Stamp, Time, Word};

const REVIEW: Duration = Duration::from_secs(1);

impl Engine {
    /// Nothing for an agent that has never been part of a fleet.
    pub(super) fn next_stamp(&self, now: Time) -> Option<Stamp> {
        let book = &self.store.overall().orders;
        (!self.config.peers.is_empty() || !book.is_blank()).then(|| book.next_stamp(self.instance, now))
    }

    /// For orders that have been carried out here.
    pub(super) fn tell_fleet(&mut self, words: Vec<(Matter, Word)>, given: &Attribution, now: Time) {
        let Some(stamp) = self.next_stamp(now).filter(|_| !words.is_empty()) else { return };
        let order = |(matter, word)| FleetOrder { matter, word, stamp, given: given.clone(), at: now };
        self.store
            .note_overall(|overall| Arc::make_mut(&mut overall.orders).give(words.into_iter().map(order).collect()));
    }

    pub(super) fn hear_orders(&mut self, now: Time) {
        let before = self.store.overall().orders.clone();
        let mut book = OrderBook::clone(&before);
        for peer in &self.fleet.peers {
            if let PeerOrders::Told(told) = &peer.orders {
                book.merge(&told.book, |time| time.moved(told.now, peer.asked_at));
            }
        }
        if book != *before {
            self.carry_out_pauses(&before, &book);
            self.carry_out_for_servers(&before, &book, now);
            self.store.note_overall(|overall| overall.orders = Arc::new(book));
        }
        self.review_orders(now);
    }

    fn carry_out_pauses(&mut self, before: &OrderBook, book: &OrderBook) {
        let is_newcomer = self.store.overall().is_newcomer;
        if let Some(PauseNews { paused, .. }) = PauseNews::of(None, before, book) {
            self.store.note_overall(|overall| overall.paused = paused);
        }
        self.backends.change_all(|backend| {
            let Some(news) = PauseNews::of(Some(&backend.name), before, book) else { return };
            let state = &mut backend.memory.state;
            let is_later = |own: &LastOrder| news.order.is_some_and(|order| own.at > order.at);
            // A resume that comes late does not lift a pause that a person has given here since.
            if state.paused && !news.was_paused && state.last_order.as_deref().is_some_and(is_later) {
                return;
            }
            state.catches_up = news.paused && (state.catches_up || (is_newcomer && !state.paused));
            state.paused = news.paused;
            state.last_order = news.order.map(|order| {
                Box::new(LastOrder { outcome: describe(order).into(), given: order.given.clone(), at: order.at })
            });
            backend.meet_orders(is_newcomer);
            self.store.note_backend(backend.current());
        });
    }

    /// The planner does the rest, by comparing each server with the book.
    fn carry_out_for_servers(&mut self, before: &OrderBook, book: &OrderBook, now: Time) {
        let is_newcomer = self.store.overall().is_newcomer;
        let matters: BTreeSet<&Matter> = before.orders().iter().chain(book.orders()).map(|it| &it.matter).collect();
        for matter in matters {
            let (earlier, order) = (before.get(matter), book.get(matter));
            if earlier.map(|it| it.stamp) == order.map(|it| it.stamp) {
                continue;
            }
            let stands = |order: &FleetOrder| matches!(order.word, Word::Drain(_) | Word::Pause);
            let mut is_news = earlier.is_some_and(stands) || order.is_some_and(|it| it.word != Word::Undrain);
            let backend = match matter {
                Matter::All => None,
                Matter::Backend(name) | Matter::Server(name, _) => Some(name),
            };
            if let (Matter::Server(_, server), Some(mut managed)) =
                (matter, backend.and_then(|it| self.backends.get_mut(it)))
            {
                if let Some(undrain) = order.filter(|order| order.word == Word::Undrain) {
                    is_news |= managed.memory.hear_undrain(server, undrain.at, now);
                }
                managed.meet_orders(is_newcomer);
                self.store.note_backend(managed.current());
            }
            if is_news && backend.is_none_or(|name| self.backends.get(name).is_some()) {
                let what = order.map_or_else(|| format!("the fleet's order for {matter} is over"), describe);
                let given = order.map_or_else(|| Attribution::new("a peer".into(), None), |order| order.given.clone());
                self.events.push(Event::Ordered { what, given, backends: backend.map(|name| vec![name.clone()]) });
            }
        }
    }

    pub(super) fn review_orders(&mut self, now: Time) {
        if self.store.overall().is_newcomer && (self.has_heard_the_fleet() || self.is_past_startup(now)) {
            self.store.note_overall(|overall| overall.is_newcomer = false);
        }
        if self.store.overall().orders.orders().is_empty() || now.since(self.orders_reviewed_at) < REVIEW {
            return;
        }
        self.orders_reviewed_at = now;
        let mut book = OrderBook::clone(&self.store.overall().orders);
        book.follow_servers(|backend, server| self.backends.get(backend).is_some_and(|it| it.may_have(server)), now);
        if self.fleet.asked && self.fleet.counted().all(|peer| peer.orders != PeerOrders::Unknown) {
            let peers: Vec<&OrderBook> = self.fleet.counted().filter_map(|peer| peer.orders.book()).collect();
            book.drop_spent(&peers, now);
        }
        self.store.note_overall(|overall| overall.orders = Arc::new(book));
    }

    /// One peer that knows the orders is enough. In a fleet that starts all at once, none does.
    fn has_heard_the_fleet(&self) -> bool {
        let knows = |peer: &PeerView| matches!(&peer.orders, PeerOrders::Told(told) if !told.is_newcomer);
        let has_told_all =
            |peer: &PeerView| !matches!(peer.orders, PeerOrders::Unknown | PeerOrders::Unproven { has_orders: true });
        self.fleet.asked && (self.fleet.peers.iter().any(knows) || self.fleet.counted().all(has_told_all))
    }
}

/// What a change of the book means for the pause of one backend, or of all.
struct PauseNews<'a> {
    paused: bool,
    was_paused: bool,
    /// Absent if the resume is spent already.
    order: Option<&'a FleetOrder>,
}

impl<'a> PauseNews<'a> {
    fn of(backend: Option<&BackendName>, before: &OrderBook, book: &'a OrderBook) -> Option<Self> {
        let (earlier, order) = (before.pause_of(backend), book.pause_of(backend));
        let pauses = |order: Option<&FleetOrder>| order.is_some_and(|order| order.word == Word::Pause);
        let (was_paused, paused) = (pauses(earlier), pauses(order));
        let is_new = order.is_some_and(|order| !before.has_seen(order.stamp));
        (is_new || was_paused != paused).then_some(Self { paused, was_paused, order })
    }
}

fn describe(FleetOrder { matter, word, .. }: &FleetOrder) -> String {
    match word {
        Word::Drain(_) => format!("drain {matter}, as ordered on a peer"),
        Word::Undrain => format!("undrain {matter}, as ordered on a peer"),
        Word::Pause => format!("{matter} is paused, as ordered on a peer"),
        Word::Resume => format!("{matter} is resumed, as ordered on a peer"),
    }
}

impl ManagedBackend {
    /// A new replica is not ready before it has carried them out.
    fn meet_orders(&mut self, is_newcomer: bool) {
        (self.due_at, self.counted_at) = (Time(0), None);
        self.filled &= !is_newcomer;
        self.meets_orders |= is_newcomer;
    }

    /// Until it has been read and its source has answered, it may have any server.
    fn may_have(&self, server: &ServerKey) -> bool {
        let is_known = self.report.as_ref().is_some_and(|report| report.answered) && self.due_at > Time(0);
        self.is_active() && (!is_known || self.memory.has_drained(server))
    }
}
