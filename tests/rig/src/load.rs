//! Continuous traffic, and the count of what became of it.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crate::client::{Client, Outcome};
use crate::wait::until;

const LONGEST_CATCH_UP: Duration = Duration::from_millis(100);

/// Even a test that hangs stops sending.
const LONGEST_RUN: Duration = Duration::from_secs(600);

#[derive(Clone, Debug)]
pub struct Sample {
    pub started: Instant,
    pub took: Duration,
    pub outcome: Outcome,
    /// The app that had answered this client before, if another did now.
    pub moved_from: Option<String>,
}

#[derive(Clone, Debug, Default)]
pub struct Tally {
    /// Whole answers, by app.
    pub answered: BTreeMap<String, usize>,
    /// Failures, by cause.
    pub failed: BTreeMap<String, usize>,
    pub cut: usize,
    pub lost_sessions: usize,
}

impl Tally {
    pub fn of<'a>(samples: impl IntoIterator<Item = &'a Sample>) -> Self {
        let mut tally = Self::default();
        for sample in samples {
            match &sample.outcome {
                Outcome::Answered(app) => *tally.answered.entry(app.clone()).or_default() += 1,
                Outcome::Failed(cause) => *tally.failed.entry(cause.clone()).or_default() += 1,
                Outcome::Cut(_) => tally.cut += 1,
            }
            tally.lost_sessions += usize::from(sample.moved_from.is_some());
        }
        tally
    }

    /// Requests that failed or were cut.
    pub fn failures(&self) -> usize {
        self.failed.values().sum::<usize>() + self.cut
    }

    pub fn total(&self) -> usize {
        self.answered.values().sum::<usize>() + self.failures()
    }

    pub fn by(&self, app: &str) -> usize {
        self.answered.get(app).copied().unwrap_or(0)
    }

    /// The names of the apps that answered, sorted.
    pub fn apps(&self) -> Vec<&str> {
        self.answered.keys().map(String::as_str).collect()
    }

    /// There was traffic, and none of it failed, was cut or lost its session.
    #[track_caller]
    pub fn assert_clean(&self) -> &Self {
        assert!(self.total() > 0 && self.failures() == 0 && self.lost_sessions == 0, "traffic suffered: {self:?}");
        self
    }
}

/// Runs until stopped or dropped.
pub struct Load {
    samples: Arc<Mutex<Vec<Sample>>>,
    stopping: Arc<AtomicBool>,
    threads: Vec<JoinHandle<()>>,
}

impl Load {
    /// 100 requests a second, each from a client that has never been seen.
    pub fn newcomers(front: SocketAddr) -> Self {
        Self::newcomers_like(&Client::new(front), "/", 100)
    }

    pub fn newcomers_like(model: &Client, path: &str, per_second: u32) -> Self {
        let threads = (per_second / 50).clamp(4, 16);
        let pause = Duration::from_secs(1) * threads / per_second;
        Self::start(vec![model.clone(); threads as usize], path, pause, |client| *client = client.stranger())
    }

    /// Clients that each come back after `pause`. An answer from another app than the last is a lost session.
    pub fn regulars(clients: impl IntoIterator<Item = Client>, pause: Duration) -> Self {
        Self::start(clients.into_iter().collect(), "/", pause, |_| ())
    }

    /// Each client always has one request under way, which takes this long.
    pub fn always(clients: Vec<Client>, each_takes: Duration) -> Self {
        let path = format!("/slow/{}", each_takes.as_millis());
        Self::start(clients, &path, Duration::ZERO, |client| *client = client.stranger())
    }

    /// Regulars that take each request to a random one of these HAProxies.
    pub fn roaming(clients: impl IntoIterator<Item = Client>, pause: Duration, fronts: &[SocketAddr]) -> Self {
        let fronts = fronts.to_vec();
        Self::start(clients.into_iter().collect(), "/", pause, move |client| {
            client.via(fronts[fastrand::usize(..fronts.len())]);
        })
    }

    /// `count` users at a time. Each clicks every `pause`, leaves after some number of clicks, and makes way for a new one.
    pub fn visitors(front: SocketAddr, count: usize, pause: Duration, clicks: RangeInclusive<u32>) -> Self {
        let mut clicks_left = 0;
        Self::start(vec![Client::new(front); count], "/", pause, move |client| {
            if clicks_left == 0 {
                (*client, clicks_left) = (client.stranger(), fastrand::u32(clicks.clone()));
            }
            clicks_left -= 1;
        })
    }

    fn start(
        clients: Vec<Client>,
        path: &str,
        pause: Duration,
        prepare: impl FnMut(&mut Client) + Clone + Send + 'static,
    ) -> Self {
        let mut load = Self { samples: Arc::default(), stopping: Arc::default(), threads: Vec::new() };
        let count = clients.len() as u32;
        for (place, mut client) in (0..).zip(clients) {
            let (samples, stopping) = (load.samples.clone(), load.stopping.clone());
            let (path, mut prepare) = (path.to_owned(), prepare.clone());
            load.threads.push(thread::spawn(move || {
                thread::park_timeout(pause * place / count);
                let began = Instant::now();
                let mut due = began;
                while !stopping.load(Ordering::Relaxed) && began.elapsed() < LONGEST_RUN {
                    prepare(&mut client);
                    let sample = take_sample(&mut client, &path);
                    samples.lock().unwrap().push(sample);
                    // A late request is made up for, so the rate holds; a long stall is not, so no burst follows it.
                    due = (due + pause).max(Instant::now() - LONGEST_CATCH_UP);
                    thread::park_timeout(due.saturating_duration_since(Instant::now()));
                }
            }));
        }
        load
    }

    pub fn samples(&self) -> Vec<Sample> {
        self.samples.lock().unwrap().clone()
    }

    /// The requests a second that were really made.
    pub fn rate(&self) -> f64 {
        let samples = self.samples.lock().unwrap();
        samples.first().map_or(0.0, |first| samples.len() as f64 / first.started.elapsed().as_secs_f64())
    }

    /// Everything so far.
    pub fn tally(&self) -> Tally {
        Tally::of(self.samples.lock().unwrap().iter())
    }

    /// The requests that began after `moment` and have ended.
    pub fn since(&self, moment: Instant) -> Tally {
        Tally::of(self.samples.lock().unwrap().iter().filter(|sample| sample.started >= moment))
    }

    /// Waits for at least `count` requests that begin from now on, and counts those.
    #[track_caller]
    pub fn next(&self, count: usize) -> Tally {
        let now = Instant::now();
        until(&format!("{count} more requests are made"), || self.since(now).total() >= count);
        self.since(now)
    }

    /// Lets the requests in flight end, and counts everything.
    pub fn stop(mut self) -> Tally {
        self.tell_to_stop();
        self.threads.drain(..).for_each(|thread| thread.join().unwrap());
        self.tally()
    }

    fn tell_to_stop(&self) {
        self.stopping.store(true, Ordering::Relaxed);
        self.threads.iter().for_each(|thread| thread.thread().unpark());
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.tell_to_stop();
    }
}

fn take_sample(client: &mut Client, path: &str) -> Sample {
    let before = client.last_served_by().map(str::to_owned);
    let started = Instant::now();
    let outcome = client.get_path(path);
    let moved_from = before.filter(|app| Some(app.as_str()) != client.last_served_by());
    Sample { started, took: started.elapsed(), outcome, moved_from }
}
