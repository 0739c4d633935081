//! Users who name a host, keep their cookie, may keep their connection, and never try twice.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use drainward_rig::{Outcome, PATIENCE, Sample, Tally, until};

const PAUSE: Duration = Duration::from_millis(200);
/// A visit takes five seconds, so that it outlasts a pod that does not wait.
const CLICKS_IN_A_VISIT: usize = 25;
/// Even a test that hangs stops sending.
const LONGEST_RUN: Duration = Duration::from_secs(600);

pub struct User {
    front: SocketAddr,
    host: String,
    keeps_alive: bool,
    connection: Option<BufReader<TcpStream>>,
    cookie: Option<String>,
    served_by: Option<String>,
}

impl User {
    pub fn new(front: SocketAddr, host: &str) -> Self {
        Self { front, host: host.into(), keeps_alive: false, connection: None, cookie: None, served_by: None }
    }

    /// One of the same site, who has no session yet.
    pub fn stranger(&self) -> Self {
        Self::new(self.front, &self.host)
    }

    /// Keeps the connection until a response says `Connection: close`. If it ends without that, a request fails.
    pub fn keeping_alive(self) -> Self {
        Self { keeps_alive: true, ..self }
    }

    /// The name of the pod that answers.
    #[track_caller]
    pub fn pod(&mut self) -> String {
        self.click().outcome.served_by().to_owned()
    }

    pub fn is_served(&mut self) -> bool {
        matches!(self.click().outcome, Outcome::Answered(_))
    }

    fn end_session(&mut self) {
        self.cookie = None;
        self.served_by = None;
    }

    fn click(&mut self) -> Sample {
        let started = Instant::now();
        let outcome = self.request().unwrap_or_else(|error| Outcome::Failed(format!("{}: {error}", self.host)));
        let mut moved_from = None;
        if let Outcome::Answered(pod) = &outcome {
            moved_from = self.served_by.replace(pod.clone()).filter(|before| before != pod);
        }
        Sample { started, took: started.elapsed(), outcome, moved_from }
    }

    fn request(&mut self) -> io::Result<Outcome> {
        let mut connection = match self.connection.take() {
            Some(open) => open,
            None => connect(self.front)?,
        };
        let cookie = self.cookie.as_ref().map(|cookie| format!("Cookie: {cookie}\r\n")).unwrap_or_default();
        let request = format!("GET / HTTP/1.1\r\nHost: {}\r\n{cookie}\r\n", self.host);
        connection.get_mut().write_all(request.as_bytes())?;

        let head = read_head(&mut connection)?;
        let header = |name: &str| head.iter().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "));
        let length = header("content-length").and_then(|length| length.parse().ok()).unwrap_or(0);
        connection.read_exact(&mut vec![0; length])?;

        if let Some(cookie) = header("set-cookie") {
            self.cookie = cookie.split(';').next().map(str::to_owned);
        }
        if self.keeps_alive && header("connection") != Some("close") {
            self.connection = Some(connection);
        }
        Ok(match (head[0].split(' ').nth(1).unwrap_or_default(), header("x-app")) {
            ("200", Some(pod)) => Outcome::Answered(pod.to_owned()),
            (status, pod) => Outcome::Failed(format!("{}: {status} from {}", self.host, pod.unwrap_or("HAProxy"))),
        })
    }
}

fn connect(front: SocketAddr) -> io::Result<BufReader<TcpStream>> {
    let stream = TcpStream::connect_timeout(&front, PATIENCE)?;
    stream.set_read_timeout(Some(PATIENCE))?;
    Ok(BufReader::new(stream))
}

/// The status line and the headers, whose names HAProxy sends in lower case.
fn read_head(connection: &mut impl BufRead) -> io::Result<Vec<String>> {
    let mut head = Vec::new();
    for line in connection.lines() {
        let line = line?;
        if line.is_empty() && !head.is_empty() {
            return Ok(head);
        }
        head.push(line);
    }
    Err(io::ErrorKind::UnexpectedEof.into())
}

/// Users who click five times a second, until this is stopped or dropped.
pub struct Traffic {
    samples: Arc<Mutex<Vec<Sample>>>,
    stopping: Arc<AtomicBool>,
    threads: Vec<JoinHandle<()>>,
}

impl Traffic {
    /// For each of these sites two users at a time, one of them on a kept connection. Their sessions begin and end.
    pub fn visitors(sites: impl IntoIterator<Item = User>) -> Self {
        let users = sites.into_iter().flat_map(|user| [user.stranger().keeping_alive(), user]);
        Self::start(users.collect(), CLICKS_IN_A_VISIT)
    }

    /// Their sessions never end.
    pub fn regulars(users: impl IntoIterator<Item = User>) -> Self {
        Self::start(users.into_iter().collect(), usize::MAX)
    }

    /// 50 requests a second, none of them with a cookie.
    pub fn newcomers(site: &User) -> Self {
        Self::start((0..10).map(|_| site.stranger()).collect(), 1)
    }

    fn start(users: Vec<User>, clicks_in_a_visit: usize) -> Self {
        let mut traffic = Self { samples: Arc::default(), stopping: Arc::default(), threads: Vec::new() };
        let count = users.len();
        for (place, mut user) in users.into_iter().enumerate() {
            let (samples, stopping) = (traffic.samples.clone(), traffic.stopping.clone());
            traffic.threads.push(thread::spawn(move || {
                // Neither the clicks nor the ends of the visits all come at one moment.
                thread::sleep(PAUSE.mul_f64(place as f64 / count as f64));
                let mut clicks = place * 11;
                let began = Instant::now();
                while !stopping.load(Ordering::Relaxed) && began.elapsed() < LONGEST_RUN {
                    let sample = user.click();
                    samples.lock().unwrap().push(sample);
                    clicks += 1;
                    if clicks.is_multiple_of(clicks_in_a_visit) {
                        user.end_session();
                    }
                    thread::sleep(PAUSE);
                }
            }));
        }
        traffic
    }

    /// Waits for some more requests of each user, and counts everything so far.
    #[track_caller]
    pub fn so_far(&self) -> Tally {
        let count = || self.samples.lock().unwrap().len();
        let enough = count() + 3 * self.threads.len();
        until("more requests are made", || count() >= enough);
        Tally::of(self.samples.lock().unwrap().iter())
    }

    #[track_caller]
    pub fn stop(mut self) -> Tally {
        self.so_far();
        self.stopping.store(true, Ordering::Relaxed);
        self.threads.drain(..).for_each(|thread| thread.join().unwrap());
        Tally::of(self.samples.lock().unwrap().iter())
    }
}

impl Drop for Traffic {
    fn drop(&mut self) {
        self.stopping.store(true, Ordering::Relaxed);
    }
}
