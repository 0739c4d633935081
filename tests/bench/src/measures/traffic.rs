//! Whether clients can tell that servers are being replaced all the time.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use super::Effort;
use crate::figures::{Samples, figure, print_table};
use crate::journal::Journal;
use crate::list;
use crate::publishers::Publisher;
use crate::publishers::file::ListFile;
use crate::site;

const SERVERS: usize = 100;
const CLIENTS: usize = 8;
const SLICE: Duration = Duration::from_secs(1);
const REPLACEMENTS_A_SLICE: u32 = 10;

pub fn run(effort: Effort) {
    let list = list::ready(0..SERVERS);
    let (journal, mut file) = (Journal::open(), ListFile::text(&list));
    let lines = site::slots(2 * SERVERS, "check inter 1s fastinter 100ms downinter 250ms");
    let haproxies = [(); 3].map(|()| {
        site::start_filled(site::setup(&journal).master_worker().state_file().backend("web", &lines), &[("web", &list)])
    });
    let _agent = site::agent(&haproxies[2], &file.table("remove_after = \"0s\""), SERVERS);

    let mut oldest = 0;
    let mut results: [(Samples, Samples, usize); 3] = Default::default();
    for lane in (0..3).cycle().take(3 * effort.pick(11, 3)) {
        let front = haproxies[lane].front("web");
        let outcomes: Vec<(Duration, bool)> = thread::scope(|scope| {
            let clients = [(); CLIENTS].map(|()| scope.spawn(move || hammer(front)));
            for _ in (0..REPLACEMENTS_A_SLICE).filter(|_| lane == 2) {
                oldest += 1;
                file.publish(&[list::terminating(oldest - 1..oldest), list::ready(oldest..oldest + SERVERS)].concat());
                sleep(SLICE / REPLACEMENTS_A_SLICE);
            }
            clients.into_iter().flat_map(|client| client.join().unwrap()).collect()
        });
        let mut times = Samples::default();
        outcomes.iter().for_each(|(took, _)| times.add_time(*took));
        let (rates, tails, failed) = &mut results[lane];
        rates.add(outcomes.len() as f64 / SLICE.as_secs_f64());
        tails.add(times.quantile(0.99));
        *failed += outcomes.iter().filter(|(_, answered)| !answered).count();
    }

    let spread = |samples: &Samples| {
        let [median, least, most] = [0.5, 0.0, 1.0].map(|share| figure(samples.quantile(share)));
        format!("{median} ({least} to {most})")
    };
    let row = |(name, (rates, tails, failed)): (&str, &(Samples, Samples, usize))| {
        let ratios = [rates.median() / results[0].0.median(), tails.median() / results[0].1.median()].map(figure);
        vec![name.to_owned(), spread(rates), spread(tails), ratios.join(", "), failed.to_string()]
    };
    let names = ["no agent", "no agent, a second HAProxy", "drainward, 10 replacements a second"];
    let header = ["", "requests a second", "p99, ms", "both / first row's", "failed"];
    print_table(&header, names.into_iter().zip(&results).map(row));
}

pub fn hammer(front: SocketAddr) -> Vec<(Duration, bool)> {
    let end = Instant::now() + SLICE;
    hammer_while(front, || Instant::now() < end)
}

/// One request after another on one connection. Gives the time of each, and whether it got a 200.
pub fn hammer_while(front: SocketAddr, goes_on: impl Fn() -> bool) -> Vec<(Duration, bool)> {
    let mut stream = TcpStream::connect(front).unwrap();
    let (mut outcomes, mut reply) = (Vec::new(), [0; 1024]);
    while goes_on() {
        let start = Instant::now();
        let length = stream.write_all(b"GET / HTTP/1.1\r\nHost: web\r\n\r\n").and_then(|()| stream.read(&mut reply));
        let answered = length.is_ok_and(|length| reply[..length].starts_with(b"HTTP/1.1 200"));
        outcomes.push((start.elapsed(), answered));
        if !answered {
            stream = TcpStream::connect(front).unwrap();
        }
    }
    outcomes
}
