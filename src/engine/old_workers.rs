//! What is known of HAProxy's old workers, and how old that knowledge is.
//!
//! The master or an old worker may be frozen, so no pass waits for them. The engine hands out a [`Question`], and hears
//! the answer whenever it comes.

use std::sync::Arc;
use std::time::Duration;

use crate::haproxy::{OldLoad, OldWorker, ServerPath};
use crate::model::{Address, Backend, BackendName, OldWorkersCount, ServerName, Time};

/// After this long without an answer, a `wait` is told why there is none.
const SLOW: Duration = Duration::from_secs(1);
/// After this long, old workers count as busy with every server, and the agent warns.
const LOST: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum OldWorkers {
    /// There are none.
    Gone,
    /// The master socket shows all that they hold.
    Holding(Arc<[OldWorker]>),
    /// These processes still run, and what they hold cannot be seen.
    Running(Vec<u32>),
    /// This process is about to take over, from files that it may have read some time ago.
    Starting(u32),
    /// Not even their pids can be seen.
    Unseen { after_reload: bool },
    /// The master socket does not answer.
    Unreachable(String),
}

impl OldWorkers {
    /// Those that the master shows.
    pub fn shown(&self) -> &[OldWorker] {
        if let Self::Holding(workers) = self { workers } else { &[] }
    }

    pub fn loads(&self) -> impl Iterator<Item = &OldLoad> {
        self.shown().iter().flat_map(|worker| &worker.loads)
    }

    /// What they are seen to hold of one server, on its own row or on those of its `trackers`, each with its pid.
    pub fn loads_of(
        &self,
        backend: &BackendName,
        name: Option<&ServerName>,
        address: Option<Address>,
        trackers: &[(ServerPath, ServerPath)],
    ) -> impl Iterator<Item = (u32, &OldLoad)> {
        let counts = move |(_, load): &(u32, &OldLoad)| {
            let same = match load.address.zip(address) {
                Some((theirs, ours)) => theirs == ours,
                None => name == Some(&load.target.server),
            };
            let tracks = |(tracker, tracked): &(ServerPath, ServerPath)| {
                *tracker == load.target && name == Some(&tracked.server)
            };
            (load.target.backend == *backend && same) || trackers.iter().any(tracks)
        };
        self.shown().iter().flat_map(|worker| worker.loads.iter().map(|load| (worker.pid, load))).filter(counts)
    }

    pub fn connections_to(
        &self,
        backend: &BackendName,
        name: Option<&ServerName>,
        address: Option<Address>,
        trackers: &[(ServerPath, ServerPath)],
    ) -> u64 {
        self.loads_of(backend, name, address, trackers).fold(0, |sum, (_, load)| sum.saturating_add(load.connections))
    }
}

/// What is left of the processes that came before the current one?
#[derive(Clone, Debug)]
pub struct Question {
    pub current: u32,
    /// The pids that the agent knows to have come before.
    pub earlier: Vec<u32>,
    /// The old workers whose clients need no counting: none could send a request, and no new one comes.
    pub without_open_clients: Vec<u32>,
    /// An old worker closes a client's connection once its response is over.
    pub closes_after_response: bool,
    /// Of the process that is meant. A pid does not tell, since each one in a container can get the same.
    generation: u64,
    asked_at: Time,
    /// The newest ticket that had been drawn by then.
    ticket: u64,
}

#[derive(Clone, Debug)]
pub struct Answer {
    pub workers: OldWorkers,
    /// Even where the master cannot be asked, the list of processes can show this.
    pub none_left: bool,
}

impl From<OldWorkers> for Answer {
    fn from(workers: OldWorkers) -> Self {
        Self { none_left: workers == OldWorkers::Gone, workers }
    }
}

/// How the wait for an answer stands. Only an answer that is no failure ends it.
#[derive(Clone, Debug)]
enum Delay {
    None,
    Brief { since: Time },
    Failing { since: Time, why: String },
    Lost { why: String },
}

#[derive(Debug)]
pub struct Inquiry {
    generation: u64,
    /// The latest answer about the current process that was no failure, and when it was asked for.
    latest: Option<(OldWorkers, Time)>,
    /// This stays true until the next reload, whatever becomes of the master.
    none_left: bool,
    ticket: u64,
    wanted: bool,
    /// When the question that is out was put.
    asking_since: Option<Time>,
    delay: Delay,
    /// How long the latest answer took. Many large old workers take long, without being stuck.
    took: Duration,
    /// They have been lost since the latest answer.
    pub fault: Option<String>,
}

impl Inquiry {
    pub fn new() -> Self {
        Self {
            generation: 0,
            latest: None,
            none_left: false,
            ticket: 0,
            wanted: false,
            asking_since: None,
            delay: Delay::None,
            took: Duration::ZERO,
            fault: None,
        }
    }

    /// HAProxy has a new process, and the one before may have become an old worker.
    pub fn start_over(&mut self, generation: u64, now: Time) {
        self.generation = generation;
        self.latest = None;
        self.none_left = false;
        self.delay = Delay::None;
        self.want(now);
    }

    pub fn want(&mut self, now: Time) {
        self.wanted = true;
        if matches!(self.delay, Delay::None) {
            self.delay = Delay::Brief { since: now };
        }
    }

    pub fn take_question(&mut self, current: u32, earlier: &[u32], ticket: u64, now: Time) -> Option<Question> {
        if !self.wanted {
            return None;
        }
        self.wanted = false;
        self.asking_since = Some(now);
        let known = self.latest.iter().flat_map(|(workers, _)| workers.shown());
        Some(Question {
            current,
            earlier: earlier.into(),
            without_open_clients: known.filter(|worker| worker.open_clients == 0).map(|worker| worker.pid).collect(),
            closes_after_response: false,
            generation: self.generation,
            asked_at: now,
            ticket,
        })
    }

    /// Returns the answer if it is about the current process, and no failure.
    pub fn hear(&mut self, question: &Question, answer: Answer, now: Time) -> Option<&OldWorkers> {
        self.asking_since = None;
        if question.generation != self.generation {
            return None;
        }
        self.none_left |= answer.none_left;
        let was_visible = self.latest.as_ref().is_some_and(|(seen, _)| !matches!(seen, OldWorkers::Unseen { .. }));
        let workers = match answer.workers {
            // It has exited since it was read, so another has taken its place.
            OldWorkers::Unseen { .. } if was_visible => OldWorkers::Unreachable("HAProxy is reloading".into()),
            workers => workers,
        };
        if let OldWorkers::Unreachable(why) = workers {
            self.delay = match self.delay {
                Delay::None => Delay::Failing { since: question.asked_at, why },
                Delay::Brief { since } | Delay::Failing { since, .. } => Delay::Failing { since, why },
                Delay::Lost { .. } => Delay::Lost { why },
            };
            return None;
        }
        self.fault = None;
        self.ticket = question.ticket;
        self.took = now.since(question.asked_at);
        self.delay = if self.wanted { Delay::Brief { since: now } } else { Delay::None };
        Some(&self.latest.insert((workers, question.asked_at)).0)
    }

    /// When [`Self::review`] has something to do.
    pub fn wake_at(&self) -> Time {
        match self.delay {
            Delay::Brief { since } => since + (2 * self.took).clamp(SLOW, LOST),
            Delay::Failing { since, .. } => since + LOST,
            Delay::None | Delay::Lost { .. } => Time::NEVER,
        }
    }

    /// Notes how late the answer is by now, and asks again after a failure.
    pub fn review(&mut self, now: Time) {
        if now >= self.wake_at() {
            self.delay = match std::mem::replace(&mut self.delay, Delay::None) {
                Delay::Brief { since } => Delay::Failing { since, why: no_answer() },
                Delay::Failing { why, .. } | Delay::Lost { why } => Delay::Lost { why },
                Delay::None => Delay::None,
            };
        }
        // The failure before it, such as that of a reload, no longer says what is wrong.
        if self.asking_since.is_some_and(|since| now.since(since) >= SLOW)
            && let Delay::Failing { why, .. } | Delay::Lost { why } = &mut self.delay
        {
            *why = no_answer();
        }
        if let Delay::Lost { why } = &self.delay {
            self.fault = Some(format!("old workers cannot be asked, so `wait --drained` gives no yes: {why}"));
        }
        self.wanted |= self.failure().is_some();
    }

    fn failure(&self) -> Option<&String> {
        match &self.delay {
            Delay::Failing { why, .. } | Delay::Lost { why } => Some(why),
            Delay::None | Delay::Brief { .. } => None,
        }
    }

    /// What a `wait` is told.
    pub fn shown(&self) -> OldWorkers {
        match (self.failure(), &self.latest) {
            (Some(why), _) => OldWorkers::Unreachable(why.clone()),
            (None, Some((workers, _))) => workers.clone(),
            (None, None) => OldWorkers::Unreachable("HAProxy has just been reloaded".into()),
        }
    }

    /// The newest ticket for which [`Self::shown`] is fresh. A failure is fresh for all, since it is never a yes.
    pub fn ticket(&self) -> u64 {
        if self.failure().is_some() { u64::MAX } else { self.ticket }
    }

    /// The newest ticket that has had an answer.
    pub fn answered_ticket(&self) -> u64 {
        self.ticket
    }

    pub fn may_be_left(&self) -> bool {
        !self.none_left
    }

    /// Why no drain can end, if that has lasted.
    pub fn lost(&self) -> Option<&String> {
        match &self.delay {
            Delay::Lost { why } if self.may_be_left() => Some(why),
            _ => None,
        }
    }

    /// A server is not idle while an old worker has a connection to it, or may have one.
    pub fn add_load(&self, name: &BackendName, backend: &mut Backend, trackers: &[(ServerPath, ServerPath)]) {
        if self.none_left {
            return;
        }
        let count = match (self.lost(), &self.latest) {
            (Some(_), _) => OldWorkersCount::Lost,
            (None, Some((_, asked_at))) => OldWorkersCount::Until(*asked_at),
            (None, None) => OldWorkersCount::NotYet,
        };
        // The first answer is about to come. Should it fail to, slots are freed without it: that cuts no connection.
        let awaits_first = count == OldWorkersCount::NotYet;
        for server in &mut backend.servers {
            if awaits_first && server.in_maint() {
                server.load = None;
            }
            let Some(load) = &mut server.load else { continue };
            load.old_workers = count;
            if let Some((workers, _)) = &self.latest {
                let held = workers.connections_to(name, Some(&server.name), server.address, trackers);
                load.connections = load.connections.saturating_add(held);
            }
        }
    }
}

fn no_answer() -> String {
    format!(
        "HAProxy's master or an old worker does not answer (the limit is {} seconds); find the frozen one with \
         `show proc` on the master socket, and continue or kill it",
        LOST.as_secs()
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ask(inquiry: &mut Inquiry, ticket: u64, now: u64) -> Question {
        inquiry.want(Time(now));
        inquiry.take_question(7, &[], ticket, Time(now)).unwrap()
    }

    #[test]
    fn an_answer_about_the_process_before_is_no_answer() {
        let mut inquiry = Inquiry::new();
        inquiry.start_over(1, Time(0));
        let question = ask(&mut inquiry, 3, 0);

        inquiry.start_over(2, Time(5));
        inquiry.hear(&question, OldWorkers::Gone.into(), Time(10));

        assert!(inquiry.may_be_left());
        assert!(matches!(inquiry.shown(), OldWorkers::Unreachable(_)));
        assert_eq!(inquiry.ticket(), 0);
    }

    #[test]
    fn a_late_answer_does_not_serve_a_ticket_that_was_drawn_after_its_question() {
        let mut inquiry = Inquiry::new();
        inquiry.start_over(1, Time(0));
        let question = ask(&mut inquiry, 3, 0);
        inquiry.review(Time(0) + SLOW);
        assert!(inquiry.ticket() >= 9 && matches!(inquiry.shown(), OldWorkers::Unreachable(_)));
        assert_eq!(inquiry.lost(), None);
        inquiry.review(Time(0) + LOST);
        assert!(inquiry.lost().is_some());

        inquiry.hear(&question, OldWorkers::Holding(Arc::new([])).into(), Time(60_000));

        assert_eq!((inquiry.ticket(), inquiry.lost()), (3, None));
        assert!(inquiry.take_question(7, &[], 9, Time(60_000)).is_some());
    }
}
