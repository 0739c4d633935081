//! The tasks that watch the master socket and the peers.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use super::lasting::Lasting;
use super::{Fleet, workers};
use crate::api;
use crate::config::Config;
use crate::haproxy::{Master, Socket};

pub struct Watchers {
    pub reloading: Arc<Notify>,
    pub fleet: watch::Receiver<Arc<Fleet>>,
    /// Whether the peers are to be asked often.
    pub hurry: watch::Sender<bool>,
    _tasks: Vec<AbortOnDropHandle<()>>,
}

impl Watchers {
    pub fn start(config: &Config, instance: u64) -> Self {
        let reloading: Arc<Notify> = Arc::default();
        let (answers, fleet) = watch::channel(Arc::new(Fleet::alone()));
        let hurry = watch::Sender::new(true);
        let master = config.master_socket.clone().map(|socket| tokio::spawn(watch_master(socket, reloading.clone())));
        let peers = (!config.peers.is_empty()).then(|| {
            tokio::spawn(api::follow_peers(
                config.peers.clone(),
                config.peer_timeout,
                instance,
                hurry.subscribe(),
                answers,
            ))
        });
        Self { reloading, fleet, hurry, _tasks: master.into_iter().chain(peers).map(AbortOnDropHandle::new).collect() }
    }
}

async fn watch_master(socket: Socket, reloading: Arc<Notify>) {
    const RETRY: Duration = Duration::from_millis(10);
    /// The master is away for a moment in a restart, which is not worth a line in the log.
    const QUIET_TRIES: u32 = 30;
    /// Something that hangs up sooner than this, time after time, is not announcing reloads.
    const BRIEF: Duration = Duration::from_millis(20);
    let mut fault = Lasting::default();
    let mut tries: u32 = 0;
    loop {
        let began = Instant::now();
        match Master(&socket).until_closed(|| fault.log(None, "the master socket answers again")).await {
            Ok(()) => {
                if began.elapsed() >= BRIEF {
                    tries = 0;
                }
                if tries < QUIET_TRIES {
                    reloading.notify_one();
                }
            }
            Err(error) if tries >= QUIET_TRIES => fault.log(Some(workers::describe(&socket, &error)), ""),
            Err(_) => {}
        }
        tries = QUIET_TRIES.min(tries + 1);
        sleep(RETRY * tries).await;
    }
}
