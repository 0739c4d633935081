//! Without a master socket, the first sign of a reload is that a process opens haproxy.cfg.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use notify::{Config, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};
use tokio::sync::Notify;

/// It rings once. Whoever reads the file next makes a new one, and so does not ring it.
pub struct CfgWatch {
    is_armed: Arc<AtomicBool>,
    _watcher: RecommendedWatcher,
}

impl CfgWatch {
    /// Nothing where the system has no events for an open, or no room for another watch.
    pub fn start(file: &Path, bell: Arc<Notify>) -> Option<Self> {
        if !cfg!(target_os = "linux") {
            return None;
        }
        let is_armed = Arc::new(AtomicBool::new(true));
        let its_flag = is_armed.clone();
        let ring = move |_| {
            if its_flag.swap(false, Ordering::Relaxed) {
                bell.notify_one();
            }
        };
        // An edit counts too, since the watch does not pass to a file that is renamed into place.
        let events = Config::default().with_event_kinds(EventKindMask::CORE | EventKindMask::ACCESS_OPEN);
        let mut watcher = RecommendedWatcher::new(ring, events).ok()?;
        watcher.watch(file, RecursiveMode::NonRecursive).ok()?;
        Some(Self { is_armed, _watcher: watcher })
    }

    pub fn is_armed(&self) -> bool {
        self.is_armed.load(Ordering::Relaxed)
    }

    pub fn disarm(&self) {
        self.is_armed.store(false, Ordering::Relaxed);
    }
}
