//! Whether clients can tell that `why` is listing 50,000 streams.
//!
//! They are HTTP/2 requests that a second HAProxy never answers, which takes few open files. A stream costs the list the
//! same whatever carries it.

use std::io::Write;
use std::net::TcpStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Instant;

use drainward_rig::{Agent, Haproxy, free_address, until};

use super::Effort;
use super::traffic::{hammer, hammer_while};
use crate::figures::{Samples, figure, print_table};
use crate::list::PORT;
use crate::site;

const CONNECTIONS: usize = 50;
const STREAMS_EACH: u32 = 1000;
const HELD: &str = "timeout client 1h\ntimeout server 1h\ntimeout tarpit 1h";

pub fn run(effort: Effort) {
    let [front, sink] = [free_address(), free_address()];
    let setup = || {
        Haproxy::setup(site::version()).maxconn(9000).global(&format!("tune.h2.max-concurrent-streams {STREAMS_EACH}"))
    };
    let _sink = setup().sections(&format!("listen sink\nbind {sink} proto h2\n{HELD}\nhttp-request tarpit")).start();
    let held = format!("listen held\nbind {front} proto h2\n{HELD}\nhttp-reuse always\nserver sink {sink} proto h2");
    let haproxy = setup().backend("web", &format!("server origin 10.0.0.2:{PORT}")).sections(&held).start();
    let agent = Agent::setup(&haproxy).start("[backend.held]");
    let mut clients: Vec<TcpStream> = Vec::new();
    for opened in 1..=CONNECTIONS {
        clients.push(open_streams(TcpStream::connect(front).unwrap()));
        let all = opened as u64 * u64::from(STREAMS_EACH);
        until("its streams are open", || haproxy.server("held", sink).is_some_and(|row| row.number("scur") == all));
    }

    let (mut at_rest, mut during, mut answers) = <(Samples, Samples, Samples)>::default();
    for _ in 0..effort.pick(11, 3) {
        hammer(haproxy.front("web")).iter().for_each(|(took, _)| at_rest.add_time(*took));
        let is_answered = AtomicBool::new(false);
        thread::scope(|scope| {
            let client = scope.spawn(|| hammer_while(haproxy.front("web"), || !is_answered.load(Ordering::Relaxed)));
            let began = Instant::now();
            agent.cli(&["why", "sink"]).succeeded().saying("50000 open connections, the oldest of which are");
            answers.add_time(began.elapsed());
            is_answered.store(true, Ordering::Relaxed);
            for (took, answered) in client.join().unwrap() {
                assert!(answered);
                during.add_time(took);
            }
        });
    }
    let row = |(name, times): (&str, Samples)| {
        let cells = [0.5, 0.99, 1.0].map(|share| figure(times.quantile(share)));
        [name.into(), times.count().to_string()].into_iter().chain(cells).collect()
    };
    let rows = [("a request, at rest", at_rest), ("a request, during `why`", during), ("`why` itself", answers)];
    print_table(&["50,000 streams", "samples", "median, ms", "p99, ms", "longest, ms"], rows.map(row));
}

fn open_streams(mut connection: TcpStream) -> TcpStream {
    const EMPTY_SETTINGS: [u8; 9] = [0, 0, 0, 4, 0, 0, 0, 0, 0];
    // A HEADERS frame of six bytes that ends its stream, and `GET http://x/` in HPACK.
    let request = |id: u32| [&[0, 0, 6, 1, 5][..], &id.to_be_bytes(), &[0x82, 0x86, 0x84, 1, 1, b'x']].concat();
    let requests: Vec<u8> = (0..STREAMS_EACH).flat_map(|index| request(2 * index + 1)).collect();
    connection.write_all(&[&b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"[..], &EMPTY_SETTINGS, &requests].concat()).unwrap();
    connection
}
