//! The task that watches the peers.

use std::sync::Arc;

use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use crate::api::{self, PeerLink, PeerSettings};
use crate::config::Config;
use crate::engine::Fleet;

pub struct PeerWatch {
    pub fleet: watch::Receiver<Arc<Fleet>>,
    /// Whether the peers are to be asked often.
    pub hurry: watch::Sender<bool>,
    settings: PeerSettings,
    instance: u64,
    link: Arc<PeerLink>,
    _task: Option<AbortOnDropHandle<()>>,
}

impl PeerWatch {
    pub fn start(config: &Config, instance: u64, link: Arc<PeerLink>) -> Self {
        let (answers, fleet) = watch::channel(Arc::new(Fleet::alone()));
        let (settings, hurry) = (PeerSettings::of(config), watch::Sender::new(true));
        let polling = api::follow_peers(settings.clone(), instance, link.clone(), hurry.subscribe(), answers);
        let task = settings.need_polling().then(|| AbortOnDropHandle::new(tokio::spawn(polling)));
        Self { fleet, hurry, settings, instance, link, _task: task }
    }

    pub fn reconfigure(&mut self, config: &Config) {
        if PeerSettings::of(config) != self.settings {
            self.link.set_token(None);
            *self = Self::start(config, self.instance, self.link.clone());
        }
    }
}
