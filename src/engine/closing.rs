//! Which of a server's connections is closed when: evenly over its window, and the longest idle first.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::time::Duration;

use crate::haproxy::{Identity, Stream};
use crate::model::Time;

/// A younger stream is most likely a request that is about to end, after which another would take its id.
const LEAST_AGE: Duration = Duration::from_secs(1);
/// Timers can be coarse or absent, so the bytes of this many at the front of the line are watched too.
pub const WATCHED: usize = 48;

/// The closing of one server's connections, from one round to the next.
#[derive(Debug, Default)]
pub struct Turns {
    next_at: Time,
    /// For the streams whose turn is near: their count of bytes, and since when that has been the same.
    watched: HashMap<Identity, (u64, Time)>,
}

/// One listing of the streams, and the time until the next.
#[derive(Clone, Copy, Debug)]
pub struct Round {
    pub now: Time,
    pub length: Duration,
}

/// The longest idle first, as far as HAProxy's timers tell.
pub fn line_up(mut streams: Vec<&Stream>) -> Vec<&Stream> {
    streams.sort_by_key(|stream| (stream.time_left, Reverse(stream.age)));
    streams
}

impl Turns {
    /// `bytes` has the counts of the streams at the front of the line. Returns the turns in this round.
    pub fn take<'a>(
        &mut self,
        mut line: Vec<&'a Stream>,
        bytes: &[Option<u64>],
        until: Time,
        round: Round,
    ) -> Vec<(Time, &'a Stream)> {
        let before = std::mem::take(&mut self.watched);
        for (stream, bytes) in line.iter().zip(bytes).filter_map(|(stream, bytes)| Some((stream, (*bytes)?))) {
            let since = match before.get(&stream.identity) {
                Some((earlier, since)) if *earlier == bytes => *since,
                // It is busy, and goes after those of which nothing is known.
                Some(_) => round.now + Duration::from_millis(1),
                None => round.now,
            };
            self.watched.insert(stream.identity.clone(), (bytes, since));
        }
        // A first count tells nothing yet.
        if before.is_empty() && !self.watched.is_empty() {
            return Vec::new();
        }
        // A stream that is too young keeps its share of the window, and uses up no turn.
        let in_line = line.len();
        line.retain(|stream| stream.age >= LEAST_AGE);
        line.sort_by_key(|stream| self.watched.get(&stream.identity).map_or(round.now, |(_, since)| *since));
        let turns: Vec<(Time, &Stream)> = self.times(in_line, until, round).zip(line).collect();
        self.next_at = self.time_of(turns.len(), in_line, until, round);
        turns
    }

    fn times(&self, in_line: usize, until: Time, round: Round) -> impl Iterator<Item = Time> {
        let all = (0..in_line).map(move |turn| self.time_of(turn, in_line, until, round));
        all.take_while(move |at| *at < round.now + round.length)
    }

    fn time_of(&self, turn: usize, in_line: usize, until: Time, round: Round) -> Time {
        let first = self.next_at.min(until).max(round.now);
        first + until.since(first).mul_f64(turn as f64 / in_line.max(1) as f64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::haproxy::Worker;

    const SECOND: Duration = Duration::from_secs(1);

    fn stream(number: usize, timer: &str) -> Stream {
        let line = format!("{number:#x}: src=10.9.0.1:{number} be=web srv=s1 age=9s scb=[8,rex={timer},wex=]");
        Stream::parse(Worker::Current, &line).unwrap()
    }

    /// Each stream's number and the millisecond of its turn, in a window of ten seconds.
    fn play(mut streams: Vec<Stream>, is_busy: fn(u64) -> bool) -> Vec<(u64, u64)> {
        let (mut turns, mut closed, until) = (Turns::default(), Vec::new(), Time(10_000));
        for now in (0..=10_000).step_by(1000) {
            let (line, round) = (line_up(streams.iter().collect()), Round { now: Time(now), length: SECOND });
            let front = line.iter().take(WATCHED);
            let bytes: Vec<_> = front.map(|it| Some(if is_busy(it.identity.id.0) { now } else { 0 })).collect();
            closed.extend(turns.take(line, &bytes, until, round).iter().map(|(at, it)| (it.identity.id.0, at.0)));
            streams.retain(|it| closed.iter().all(|(number, _)| *number != it.identity.id.0));
        }
        closed
    }

    #[test]
    fn the_turns_are_spread_evenly_whether_the_streams_are_few_or_many_or_all_busy() {
        let few = play((0..3).map(|number| stream(number, "")).collect(), |_| false);
        assert_eq!(few, [(0, 1000), (1, 4000), (2, 7000)]);

        let many = play((0..900).map(|number| stream(number, "")).collect(), |_| true);
        let in_second = |second| many.iter().filter(|(_, at)| at / 1000 == second).count();
        assert!((1..10).all(|second| (99..=101).contains(&in_second(second))) && many.len() == 900);
    }

    #[test]
    fn one_that_has_only_just_begun_is_left_alone_until_it_is_older() {
        assert_eq!(play(vec![Stream { age: Duration::ZERO, ..stream(0, "") }], |_| false), []);

        let mut turns = Turns::default();
        let mut take = |seconds: u64| {
            let stream = Stream { age: Duration::from_secs(seconds), ..stream(0, "") };
            turns.take(vec![&stream], &[], Time(60_000), Round { now: Time(1000 * seconds), length: SECOND }).len()
        };
        assert_eq!([take(0), take(1)], [0, 1]);
    }

    #[test]
    fn the_idle_ones_go_first_by_their_timers_or_else_by_their_bytes() {
        let order = |timers: [&str; 3], is_busy| {
            let closed = play((0..).zip(timers).map(|(number, timer)| stream(number, timer)).collect(), is_busy);
            closed.into_iter().map(|(number, _)| number).collect::<Vec<_>>()
        };
        assert_eq!(order(["29m50s", "29m10s", "29m30s"], |_| false), [1, 2, 0]);
        assert_eq!(order(["23h59m"; 3], |number| number == 0), [1, 2, 0]);
    }
}
