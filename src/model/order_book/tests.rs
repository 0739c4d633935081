use proptest::prelude::*;

use super::*;

const HOUR: Duration = Duration::from_secs(3600);

fn web() -> BackendName {
    "web".parse().unwrap()
}

fn server(number: u16) -> Matter {
    Matter::Server(web(), ServerKey::Name(format!("app{number}").parse().unwrap()))
}

fn drain() -> Word {
    let terms =
        DrainTerms { given: Attribution::new("root".into(), None), deadline: None, close_over: None, turn: None };
    Word::Drain(Box::new(FleetDrain { terms, is_forced: false, workload: None, lasts: HOUR, absent_since: None }))
}

fn give(book: &mut OrderBook, agent: u64, clock: u64, matter: Matter, word: Word) {
    let (stamp, given) = (book.next_stamp(agent, Time(clock)), Attribution::new("root".into(), None));
    book.give(vec![FleetOrder { matter, word, stamp, given, at: Time(clock) }]);
}

fn hear(book: &mut OrderBook, theirs: &OrderBook) {
    book.merge(theirs, |time| time);
}

fn is_drained(book: &OrderBook, number: u16) -> bool {
    book.get(&server(number)).is_some_and(|order| order.drain().is_some())
}

#[test]
fn the_later_order_wins_though_its_clock_is_far_behind() {
    let mut ahead = OrderBook::default();
    give(&mut ahead, 1, 9_000_000, server(1), drain());
    let mut behind = ahead.clone();
    give(&mut behind, 2, 5, server(1), Word::Undrain);

    hear(&mut behind, &ahead);
    hear(&mut ahead, &behind);
    assert!(!is_drained(&ahead, 1) && !is_drained(&behind, 1));
}

#[test]
fn an_order_that_is_over_takes_no_room_and_does_not_come_back() {
    let mut book = OrderBook::default();
    give(&mut book, 1, 10, server(0), drain());
    give(&mut book, 1, 10, server(1), drain());
    let mut away = book.clone();
    for number in 1..1000 {
        give(&mut book, number.into(), 10, server(number), drain());
        give(&mut book, number.into(), 10, server(number), Word::Undrain);
    }
    assert!(book.orders.len() <= MOST_WITHDRAWALS + 2 && book.seen.len() == MOST_AGENTS);
    book.drop_spent(&[], Time(10));
    assert_eq!(book.orders.len(), 1);

    hear(&mut book, &away);
    hear(&mut away, &book);
    assert_eq!((is_drained(&book, 0), is_drained(&book, 1)), (true, false));
    assert_eq!(away, book);
}

#[test]
fn an_order_of_an_agent_that_knows_no_other_is_not_taken_for_an_old_one() {
    let mut old = OrderBook::default();
    for agent in 1..300 {
        give(&mut old, agent, 1000 + agent, server(1), Word::Undrain);
    }
    let mut fresh = OrderBook::default();
    give(&mut fresh, 777, 5000, server(1), drain());
    hear(&mut fresh, &old);
    hear(&mut old, &fresh);
    assert!(is_drained(&fresh, 1) && is_drained(&old, 1));
}

#[test]
fn an_undrain_is_kept_for_a_peer_that_has_not_seen_it() {
    let (mut book, mut peer) = (OrderBook::default(), OrderBook::default());
    give(&mut book, 1, 10, server(1), Word::Undrain);
    book.drop_spent(&[&peer], Time(10));
    assert_eq!(book.orders.len(), 1);
    hear(&mut peer, &book);
    book.drop_spent(&[&peer], Time(10));
    assert_eq!(book.orders.len(), 0);
}

#[test]
fn a_drain_is_forgotten_only_once_no_replica_has_its_server() {
    let mut book = OrderBook::default();
    give(&mut book, 1, 0, server(1), drain());
    let mut peer = book.clone();
    book.follow_servers(|_, _| false, Time(0));
    book.drop_spent(&[&peer], Time(0) + HOUR);
    assert!(is_drained(&book, 1));
    peer.follow_servers(|_, _| false, Time(5));
    book.drop_spent(&[&peer], Time(5));
    assert!(is_drained(&book, 1));
    book.drop_spent(&[&peer], Time(0) + HOUR);
    assert!(!is_drained(&book, 1));
}

#[test]
fn one_backend_can_be_the_exception_to_a_pause_of_all() {
    let word = |book: &OrderBook, name: &str| book.pause_of(Some(&name.parse().unwrap())).map(|it| it.word.clone());
    let mut book = OrderBook::default();
    give(&mut book, 1, 0, Matter::All, Word::Pause);
    give(&mut book, 1, 0, Matter::Backend(web()), Word::Resume);
    book.drop_spent(&[], Time(0));
    assert_eq!((word(&book, "web"), word(&book, "api")), (Some(Word::Resume), Some(Word::Pause)));
    give(&mut book, 1, 0, Matter::Backend(web()), Word::Pause);
    give(&mut book, 1, 0, Matter::All, Word::Resume);
    book.drop_spent(&[], Time(0));
    assert_eq!(book.orders, []);
}

proptest! {
    #[test]
    fn books_agree_once_they_have_heard_each_other(events in prop::collection::vec((0..4_u8, 0..3_usize, 0..3_u16, 0..50_u64), 0..60)) {
        let mut books: [OrderBook; 3] = Default::default();
        for (kind, agent, number, clock) in events {
            match kind {
                0 => give(&mut books[agent], agent as u64, clock, server(number), drain()),
                1 => give(&mut books[agent], agent as u64, clock, server(number), Word::Undrain),
                2 => books[agent].drop_spent(&[], Time(clock)),
                _ => {
                    let theirs = books[usize::from(number)].clone();
                    hear(&mut books[agent], &theirs);
                }
            }
        }
        for (own, other) in [(0, 1), (0, 2), (1, 0), (2, 0)].repeat(3) {
            let theirs = books[other].clone();
            hear(&mut books[own], &theirs);
        }
        prop_assert!(books[0] == books[1] && books[1] == books[2]);
    }
}
