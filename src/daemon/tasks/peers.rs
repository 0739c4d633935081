//! The task that watches the peers.

use std::sync::Arc;

use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use crate::api;
use crate::config::Config;
use crate::engine::Fleet;

pub struct PeerWatch {
    pub fleet: watch::Receiver<Arc<Fleet>>,
    /// Whether the peers are to be asked often.
    pub hurry: watch::Sender<bool>,
    _task: Option<AbortOnDropHandle<()>>,
}

impl PeerWatch {
    pub fn start(config: &Config, instance: u64) -> Self {
        let (answers, fleet) = watch::channel(Arc::new(Fleet::alone()));
        let hurry = watch::Sender::new(true);
        let peers = (!config.peers.is_empty()).then(|| {
            tokio::spawn(api::follow_peers(
                config.peers.clone(),
                config.peer_timeout,
                instance,
                hurry.subscribe(),
                answers,
            ))
        });
        Self { fleet, hurry, _task: peers.map(AbortOnDropHandle::new) }
    }
}
