//! The checks that the agent runs itself, for as long as the planner asks for them.

use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::sync::{Semaphore, mpsc};
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use crate::engine::Engine;
use crate::model::{Address, BackendName, Probe};

const PATIENCE: Duration = Duration::from_secs(2);
const AFTER_FAILURE: Duration = Duration::from_millis(100);
const AFTER_PASS: Duration = Duration::from_millis(500);
/// Well below the usual limit of 1,024 open files.
static AT_ONCE: Semaphore = Semaphore::const_new(128);

pub type ProbeResult = (BackendName, Address, Probe, bool);

pub struct Probes {
    running: BTreeMap<(BackendName, Address), (Probe, AbortOnDropHandle<()>)>,
    outcomes: mpsc::Sender<ProbeResult>,
}

impl Probes {
    pub fn new() -> (Self, mpsc::Receiver<ProbeResult>) {
        let (outcomes, receiver) = mpsc::channel(1024);
        (Self { running: BTreeMap::new(), outcomes }, receiver)
    }

    pub fn follow(&mut self, engine: &Engine) {
        let mut before = std::mem::take(&mut self.running);
        for (backend, address, probe) in engine.probes() {
            let key = (backend.clone(), address);
            let running = before.remove(&key).filter(|(running, _)| running == probe).unwrap_or_else(|| {
                let task = repeat(backend.clone(), address, probe.clone(), self.outcomes.clone());
                (probe.clone(), AbortOnDropHandle::new(tokio::spawn(task)))
            });
            self.running.insert(key, running);
        }
    }
}

async fn repeat(backend: BackendName, address: Address, probe: Probe, outcomes: mpsc::Sender<ProbeResult>) {
    let mut failures: u32 = 0;
    loop {
        failures = if passes(address, &probe).await { 0 } else { failures.saturating_add(1) };
        // One lost packet should not send a draining server's clients away.
        if failures != 1 && outcomes.send((backend.clone(), address, probe.clone(), failures == 0)).await.is_err() {
            return;
        }
        sleep(if failures == 0 { AFTER_PASS } else { AFTER_FAILURE * (1 + failures / 50).min(10) }).await;
    }
}

pub async fn passes(address: Address, probe: &Probe) -> bool {
    let _turn = AT_ONCE.acquire().await;
    let attempt = async {
        let Probe::Http { path, tls, port } = probe else { return TcpStream::connect(address.socket()).await.is_ok() };
        let at = std::net::SocketAddr::new(address.ip(), port.unwrap_or(address.port()));
        // The slash ends the host, so that no path can redirect the request.
        let url = format!("{}://{at}/{}", if *tls { "https" } else { "http" }, path.strip_prefix('/').unwrap_or(path));
        let Some(client) = HTTP.as_ref() else { return false };
        client.get(url).send().await.is_ok_and(|reply| reply.status().is_success() || reply.status().is_redirection())
    };
    timeout(PATIENCE, attempt).await.unwrap_or(false)
}

static HTTP: LazyLock<Option<reqwest::Client>> =
    LazyLock::new(|| crate::api::probe_client().pool_max_idle_per_host(0).build().ok());
