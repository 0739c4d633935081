//! The records of one DNS name, from answers that may each hold only a sample of them.
//!
//! Nothing in an answer says that it is a sample. So before a record is dropped, the question is repeated: a whole
//! answer stays the same, and samples bring back records that had gone. One poll and its repeats are a round.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::limits::MOST_ENDPOINTS;

/// How long a record outlasts its last sighting once the answers are known to be samples.
const USUAL_KEEP: Duration = Duration::from_secs(60);
/// How long a dropped record is remembered, so that its return is noticed. It spans several TTLs of a cache.
const MEMORY: Duration = Duration::from_secs(600);
/// The size of the samples of Route 53 and Cloud Map.
const ROUTE_53_SAMPLE: usize = 8;
/// A round goes on until a record that exists would have been seen about this many times.
const REPEATS: usize = 8;
const MOST_ANSWERS_IN_A_ROUND: usize = 200;
const LONGEST_ROUND: Duration = Duration::from_secs(1);

struct Sighting<V> {
    value: V,
    at: Instant,
    in_last_answer: bool,
    /// A record that has been dropped stays out until an answer has it again.
    dropped: bool,
}

struct Round {
    began: Instant,
    answers: usize,
    answers_without_news: usize,
    found_news: bool,
    is_first: bool,
}

/// `K` tells one record from another, and `V` is the rest of it.
pub struct Sightings<K, V = ()> {
    /// The user's time, which holds whether or not the answers look like samples.
    keep: Option<Duration>,
    records: BTreeMap<K, Sighting<V>>,
    last_size: Option<usize>,
    sampled_until: Option<Instant>,
    round: Option<Round>,
}

impl<K: Ord, V> Sightings<K, V> {
    pub fn new(keep: Option<Duration>) -> Self {
        Self { keep, records: BTreeMap::new(), last_size: None, sampled_until: None, round: None }
    }

    /// Takes in an answer. The first after `end_round` begins a round.
    pub fn note(&mut self, answer: impl IntoIterator<Item = (K, V)>, now: Instant) {
        let answer: BTreeMap<K, V> = answer.into_iter().collect();
        self.judge(&answer, now);
        let has_news = answer.keys().any(|key| self.records.get(key).is_none_or(|known| known.dropped));
        let is_first = self.last_size.replace(answer.len()).is_none();
        let fresh = Round { began: now, answers: 0, answers_without_news: 0, found_news: false, is_first };
        let round = self.round.get_or_insert(fresh);
        round.answers += 1;
        round.found_news |= has_news;
        round.answers_without_news = if has_news { 0 } else { round.answers_without_news + 1 };

        for record in self.records.values_mut() {
            record.in_last_answer = false;
        }
        for (key, value) in answer {
            self.records.insert(key, Sighting { value, at: now, in_last_answer: true, dropped: false });
        }
    }

    /// Decides from one more answer whether the answers are samples.
    fn judge(&mut self, answer: &BTreeMap<K, V>, now: Instant) {
        let is_repeat = self.round.is_some();
        let resized = self.last_size != Some(answer.len());
        let expired = self.sampled_until.is_some_and(|until| until <= now);
        // Samples are all of one size, so a shorter answer means that every record now fits.
        if !is_repeat && (resized || expired) {
            self.sampled_until = None;
        }
        let known = || answer.keys().filter_map(|key| self.records.get(key));
        if known().all(|record| record.in_last_answer) {
            return;
        }
        // A cache repeats one sample, and then only the size and the overlap tell the next one from a rollback.
        let like_route_53 = !resized && answer.len() == ROUTE_53_SAMPLE && known().any(|record| record.in_last_answer);
        if like_route_53 {
            self.sampled_until = Some(now + MEMORY);
        } else if is_repeat || self.is_sampled() {
            self.sampled_until = Some(now + USUAL_KEEP);
        }
    }

    /// Whether to repeat the question before the round ends.
    pub fn is_in_doubt(&self, now: Instant) -> bool {
        let Some(round) = &self.round else { return false };
        let exhausted = round.answers >= MOST_ANSWERS_IN_A_ROUND || now >= round.began + LONGEST_ROUND;
        if exhausted || self.keep == Some(Duration::ZERO) {
            return false;
        }
        let size = self.last_size.unwrap_or_default().max(1);
        let mut enough = REPEATS;
        if self.is_sampled() {
            enough *= self.current().count().div_ceil(size);
        }
        // After a restart, a lone sample would drain the servers that it leaves out.
        let may_lack_some = (round.is_first && size > 1) || (round.found_news && self.is_sampled());
        let keep = self.time_to_keep();
        let would_drop_some = self.records.values().any(|record| record.is_overdue(keep, now));
        round.answers_without_news < enough && (may_lack_some || would_drop_some)
    }

    /// Drops the records that have been unseen for too long.
    pub fn end_round(&mut self, now: Instant) {
        self.round = None;
        let keep = self.time_to_keep();
        let crowded = self.records.len() > MOST_ENDPOINTS;
        self.records.retain(|_, record| {
            record.dropped |= record.is_overdue(keep, now);
            let forgotten = record.dropped && (crowded || now >= record.at + MEMORY);
            !forgotten
        });
    }

    pub fn current(&self) -> impl Iterator<Item = (&K, &V)> {
        self.records.iter().filter(|(_, record)| !record.dropped).map(|(key, record)| (key, &record.value))
    }

    /// Whether the last answer had this record.
    pub fn has_just_seen(&self, key: &K) -> bool {
        self.records.get(key).is_some_and(|record| record.in_last_answer)
    }

    /// Says that records are kept for a time that the user has not chosen.
    pub fn warning(&self, name: impl std::fmt::Display) -> Option<String> {
        if self.keep.is_some() || !self.is_sampled() {
            return None;
        }
        let keep = USUAL_KEEP.as_secs();
        Some(format!(
            "each DNS answer holds only some records of `{name}`, so one stays until it is unseen for {keep}s"
        ))
    }

    fn is_sampled(&self) -> bool {
        self.sampled_until.is_some()
    }

    fn time_to_keep(&self) -> Duration {
        match self.keep {
            Some(keep) => keep,
            None if self.is_sampled() => USUAL_KEEP,
            None => Duration::ZERO,
        }
    }
}

impl<V> Sighting<V> {
    fn is_overdue(&self, keep: Duration, now: Instant) -> bool {
        !self.dropped && !self.in_last_answer && now >= self.at + keep
    }
}

#[cfg(test)]
mod tests {
    use std::ops::Range;

    use super::*;

    /// Polls once a second, by a clock of its own.
    struct Poller {
        sightings: Sightings<u32>,
        now: Instant,
        random: fastrand::Rng,
        questions: usize,
    }

    impl Poller {
        fn new(keep: Option<Duration>) -> Self {
            let random = fastrand::Rng::with_seed(1);
            Self { sightings: Sightings::new(keep), now: Instant::now(), random, questions: 0 }
        }

        fn draw(&mut self, records: &[u32], size: usize) -> Vec<u32> {
            let mut answer = records.to_vec();
            self.random.shuffle(&mut answer);
            answer.truncate(size);
            answer
        }

        fn poll_samples(&mut self, records: &[u32], size: usize) -> Vec<u32> {
            self.now += Duration::from_secs(1);
            loop {
                let answer = self.draw(records, size);
                self.questions += 1;
                self.sightings.note(answer.into_iter().map(|record| (record, ())), self.now);
                if !self.sightings.is_in_doubt(self.now) {
                    break;
                }
            }
            self.sightings.end_round(self.now);
            self.sightings.current().map(|(record, ())| *record).collect()
        }

        fn poll_whole(&mut self, records: &[u32]) -> Vec<u32> {
            self.poll_samples(records, usize::MAX)
        }
    }

    fn all(records: Range<u32>) -> Vec<u32> {
        records.collect()
    }

    #[test]
    fn samples_of_any_size_add_up_and_stay_whole() {
        for (size, count) in [(8, 16), (8, 9), (8, 100), (3, 20), (1, 3)] {
            let mut poller = Poller::new(None);
            for second in 0..2000 {
                let found = poller.poll_samples(&all(0..count), size);
                assert!(second < 10 || found == all(0..count), "{size} of {count} after {second}s: {found:?}");
            }
            assert!(poller.questions < 4000, "{} questions for {size} of {count}", poller.questions);
        }
    }

    #[test]
    fn the_first_round_finds_every_record() {
        assert_eq!(Poller::new(None).poll_samples(&all(0..16), 8), all(0..16));
    }

    #[test]
    fn whole_answers_count_at_once_through_switches_and_rollbacks() {
        let mut poller = Poller::new(None);
        for records in [0..8, 8..16, 0..8, 8..16, 9..17, 9..16, 0..0, 0..1, 1..2, 0..1, 0..3, 1..4, 0..3] {
            assert_eq!(poller.poll_whole(&all(records.clone())), all(records));
            assert_eq!(poller.sightings.warning("web"), None);
        }
        poller.questions = 0;
        poller.poll_whole(&all(0..3));
        assert_eq!(poller.questions, 1);
    }

    #[test]
    fn a_record_that_leaves_the_samples_goes_after_the_set_time() {
        for (keep, seconds) in [(None, 60), (Some(Duration::from_secs(20)), 20)] {
            let mut poller = Poller::new(keep);
            poller.poll_samples(&all(0..16), 8);
            for _ in 1..seconds {
                assert_eq!(poller.poll_samples(&all(1..16), 8), all(0..16));
            }
            assert_eq!(poller.poll_samples(&all(1..16), 8), all(1..16));
        }
    }

    #[test]
    fn a_shorter_answer_is_whole_and_what_it_drops_stays_out() {
        let mut poller = Poller::new(None);
        poller.poll_samples(&all(0..16), 8);
        assert_eq!(poller.poll_samples(&all(0..5), 8), all(0..5));
        let regrown = [all(0..5), all(20..30)].concat();
        assert_eq!(poller.poll_samples(&regrown, 8), regrown);
    }

    #[test]
    fn samples_that_a_cache_repeats_add_up_too() {
        let mut poller = Poller::new(None);
        for draw in 0..100 {
            let cached = poller.draw(&all(0..16), 8);
            for _ in 0..3 {
                let found = poller.poll_whole(&cached);
                assert!(draw < 15 || found == all(0..16), "after {draw} draws: {found:?}");
            }
        }
    }

    #[test]
    fn a_set_time_holds_for_every_answer() {
        let mut poller = Poller::new(Some(Duration::from_secs(2)));
        poller.poll_whole(&[1]);
        assert_eq!(poller.poll_whole(&[2]), [1, 2]);
        assert_eq!(poller.poll_whole(&[2]), [2]);
        assert_eq!(Poller::new(Some(Duration::ZERO)).poll_samples(&all(0..16), 8).len(), 8);
    }
}
