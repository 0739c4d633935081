//! Sticky users who take each request to a random replica.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, RwLock};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use drainward_rig::*;
use jiff::Timestamp;

pub const SESSION_IDLE: Duration = Duration::from_millis(1500);
const USERS: usize = 16;

pub struct Users {
    /// The replicas that get requests. A request holds the lock, so a change waits for those under way.
    fronts: Arc<RwLock<Vec<SocketAddr>>>,
    is_over: Arc<AtomicBool>,
    threads: Vec<JoinHandle<Vec<Sample>>>,
}

impl Users {
    pub fn start(fronts: Vec<SocketAddr>) -> Self {
        let mut users = Self { fronts: Arc::new(RwLock::new(fronts)), is_over: Arc::default(), threads: Vec::new() };
        for _ in 0..USERS {
            let (fronts, is_over) = (users.fronts.clone(), users.is_over.clone());
            let next = move || (!is_over.load(Ordering::Relaxed)).then(|| visit(&fronts));
            users.threads.push(thread::spawn(move || std::iter::from_fn(next).flatten().collect()));
        }
        users
    }

    pub fn send_to(&self, fronts: Vec<SocketAddr>) {
        *self.fronts.write().unwrap() = fronts;
    }

    pub fn stop(mut self) -> Tally {
        self.is_over.store(true, Ordering::Relaxed);
        let samples: Vec<Sample> = self.threads.drain(..).flat_map(|thread| thread.join().unwrap()).collect();
        Tally::of(&samples)
    }
}

impl Drop for Users {
    fn drop(&mut self) {
        self.is_over.store(true, Ordering::Relaxed);
    }
}

fn visit(fronts: &RwLock<Vec<SocketAddr>>) -> Vec<Sample> {
    let mut client = Client::new(fronts.read().unwrap()[0]);
    let mut last_click = Instant::now();
    let mut story = String::new();
    let click = |_| {
        thread::sleep(Duration::from_millis(fastrand::u64(..400)));
        let fronts = fronts.read().unwrap();
        let (before, started) = (client.last_served_by().map(str::to_owned), Instant::now());
        let front = fronts[fastrand::usize(..fronts.len())];
        let outcome = client.via(front).get_path(&format!("/slow/{}", fastrand::u8(..100)));
        // A user whom a busy machine has kept away for longer has no session left to lose.
        let away = std::mem::replace(&mut last_click, started).elapsed();
        let had_session = away < SESSION_IDLE;
        let moved_from = before.filter(|app| had_session && Some(app.as_str()) != client.last_served_by());
        story += &format!("  until {}, for {:.0?} on {front}: {outcome:?}\n", Timestamp::now(), started.elapsed());
        if moved_from.is_some() {
            println!("A user was moved:\n{story}");
        }
        Sample { started, took: started.elapsed(), outcome, moved_from }
    };
    (0..fastrand::u8(2..10)).map(click).collect()
}
