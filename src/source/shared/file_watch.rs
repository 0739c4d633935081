//! File events for every file source, from one inotify instance and one thread.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::{fmt, fs, io};

use notify::event::{AccessKind, AccessMode, ModifyKind, RenameMode};
use notify::{Config, Event, EventKind, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};
use tokio::runtime::Handle;
use tokio::sync::watch;

use super::error::SourceError;
use super::offload::offload;
use crate::lock::lock;

/// The latest thing that happened to a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    /// A whole file was renamed into place.
    Replaced,
    /// It was written to, and is not closed yet.
    Writing,
    /// It was closed, created or removed, and more may follow.
    Touched,
}

impl Change {
    /// `None` for an event that is no news.
    fn after(self, event: EventKind) -> Option<Self> {
        Some(match event {
            EventKind::Modify(ModifyKind::Name(RenameMode::Both)) => return None,
            EventKind::Modify(ModifyKind::Name(RenameMode::To)) => Self::Replaced,
            EventKind::Modify(ModifyKind::Data(_)) if cfg!(target_os = "linux") => Self::Writing,
            // A `chmod` says nothing of whether the writer is done.
            EventKind::Modify(ModifyKind::Metadata(_)) => self,
            // Many writers rename first and close afterwards.
            EventKind::Access(AccessKind::Close(AccessMode::Write)) if self == Self::Replaced => self,
            EventKind::Access(kind) if kind != AccessKind::Close(AccessMode::Write) => return None,
            _ => Self::Touched,
        })
    }
}

/// All that is watched. Its clones share one inotify instance, which starts with the first watch.
#[derive(Clone, Default)]
pub struct FileEvents {
    /// Who wants to hear of each path. The event thread takes this lock, so it is never held while calling the watcher.
    listeners: Arc<Mutex<Listeners>>,
    directories: Arc<Mutex<Directories>>,
    next_id: Arc<AtomicU64>,
}

impl fmt::Debug for FileEvents {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FileEvents").finish_non_exhaustive()
    }
}

#[derive(Default)]
struct Listeners {
    by_path: HashMap<PathBuf, BTreeMap<u64, watch::Sender<Change>>>,
    /// Directories that were moved or removed. A new one may well get the old one's inode number.
    lost: BTreeSet<PathBuf>,
}

#[derive(Default)]
struct Directories {
    watcher: Option<RecommendedWatcher>,
    inodes: BTreeMap<PathBuf, (u64, u64)>,
}

fn dispatch(listeners: &Mutex<Listeners>, event: notify::Result<Event>) {
    let mut listeners = lock(listeners);
    let Some(event) = event.ok().filter(|event| !event.need_rescan()) else {
        return listeners.by_path.values().flat_map(BTreeMap::values).for_each(|to| _ = to.send(Change::Touched));
    };
    for path in event.paths {
        let Some(interested) = listeners.by_path.get(&path) else { continue };
        for listener in interested.values() {
            listener.send_if_modified(|last| last.after(event.kind).map(|next| *last = next).is_some());
        }
        if matches!(event.kind, EventKind::Remove(_) | EventKind::Modify(ModifyKind::Name(_))) {
            listeners.lost.insert(path);
        }
    }
}

impl Directories {
    /// Says whether the watch is a new one.
    fn watch(&mut self, directory: &Path, listeners: &Arc<Mutex<Listeners>>) -> notify::Result<bool> {
        let inode = directory.metadata().map(|found| (found.dev(), found.ino()))?;
        let lost = lock(listeners).lost.remove(directory);
        if !lost && self.inodes.get(directory) == Some(&inode) {
            return Ok(false);
        }
        self.unwatch(directory);
        let events = Config::default().with_event_kinds(EventKindMask::CORE | EventKindMask::ACCESS_CLOSE);
        let watcher = match &mut self.watcher {
            Some(watcher) => watcher,
            none => {
                let listeners = listeners.clone();
                none.insert(RecommendedWatcher::new(move |event| dispatch(&listeners, event), events)?)
            }
        };
        watcher.watch(directory, RecursiveMode::NonRecursive)?;
        self.inodes.insert(directory.to_owned(), inode);
        // Other files in this directory may have changed while it had no watch.
        if lost {
            let listeners = lock(listeners);
            let others = listeners.by_path.get(directory).into_iter().flat_map(BTreeMap::values);
            others.for_each(|listener| listener.send_modify(|_| {}));
        }
        Ok(true)
    }

    fn unwatch(&mut self, directory: &Path) {
        if let (Some(_), Some(watcher)) = (self.inodes.remove(directory), &mut self.watcher) {
            // It fails for a directory that is gone, which has no watch left.
            _ = watcher.unwatch(directory);
        }
    }
}

/// The paths that one source listens to.
struct Subscription {
    events: FileEvents,
    id: u64,
    sender: watch::Sender<Change>,
    paths: BTreeSet<PathBuf>,
}

impl Subscription {
    /// Says whether a new watch has begun.
    fn renew(&mut self, path: &Path) -> notify::Result<bool> {
        let places = links_and_target(path);
        let parents: BTreeSet<PathBuf> = places.iter().filter_map(|path| Some(path.parent()?.to_owned())).collect();
        let mut is_new = self.listen_to(places.into_iter().chain(parents.iter().cloned()).collect());
        for parent in &parents {
            is_new |= lock(&self.events.directories).watch(parent, &self.events.listeners)?;
        }
        Ok(is_new)
    }

    /// Says whether `paths` differ from before.
    fn listen_to(&mut self, paths: BTreeSet<PathBuf>) -> bool {
        if paths == self.paths {
            return false;
        }
        let mut directories = lock(&self.events.directories);
        let mut listeners = lock(&self.events.listeners);
        for path in &paths {
            listeners.by_path.entry(path.clone()).or_default().insert(self.id, self.sender.clone());
        }
        let mut unwanted = Vec::new();
        for path in self.paths.difference(&paths) {
            let interested = listeners.by_path.entry(path.clone()).or_default();
            interested.remove(&self.id);
            if interested.is_empty() {
                listeners.by_path.remove(path);
                listeners.lost.remove(path);
                unwanted.push(path);
            }
        }
        drop(listeners);
        unwanted.into_iter().for_each(|path| directories.unwatch(path));
        self.paths = paths;
        true
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.listen_to(BTreeSet::new());
    }
}

/// The places where a change can change what `path` holds: each symbolic link on the way, and the file at its end.
fn links_and_target(path: &Path) -> Vec<PathBuf> {
    const MOST_LINKS: usize = 40;
    let mut found = Vec::new();
    let mut reached = PathBuf::new();
    let mut ahead: Vec<_> = path.iter().rev().map(ToOwned::to_owned).collect();
    while let Some(part) = ahead.pop().filter(|_| found.len() < MOST_LINKS) {
        if part == ".." {
            reached.pop();
        } else if part != "." {
            reached.push(part);
        }
        match fs::read_link(&reached) {
            Ok(target) => {
                found.push(reached.clone());
                reached.pop();
                ahead.extend(target.iter().rev().map(ToOwned::to_owned));
            }
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => {}
            Err(_) => break,
        }
    }
    found.push(reached);
    found
}

pub struct FileWatch {
    /// Absent only while it is dropped.
    subscription: Option<Arc<Mutex<Subscription>>>,
    changes: watch::Receiver<Change>,
    warned: bool,
}

impl Drop for FileWatch {
    /// Ending a subscription waits for any other source that is renewing its own, perhaps on a file system that hangs.
    fn drop(&mut self) {
        let subscription = self.subscription.take();
        if let Ok(runtime) = Handle::try_current() {
            // `offload` keeps thousands of sources that end together from starting a thread each.
            runtime.spawn(offload(move || {
                drop(subscription);
                Ok(())
            }));
        }
    }
}

impl FileWatch {
    pub fn new(events: FileEvents) -> Self {
        let (sender, changes) = watch::channel(Change::Touched);
        let id = events.next_id.fetch_add(1, Ordering::Relaxed);
        let subscription = Some(Arc::new(Mutex::new(Subscription { events, id, sender, paths: BTreeSet::new() })));
        Self { subscription, changes, warned: false }
    }

    /// Watches `path`, and the links that lead to it now. Says whether that began a new watch.
    pub async fn renew(&mut self, path: Arc<Path>) -> Result<bool, SourceError> {
        let Some(subscription) = self.subscription.clone() else { return Ok(false) };
        let renewed = offload(move || {
            let failed = |error| SourceError::new(format!("cannot watch {}: {error}", path.display()));
            lock(&subscription).renew(&path).map_err(failed)
        })
        .await;
        if let (Err(error), false) = (&renewed, std::mem::replace(&mut self.warned, renewed.is_err())) {
            tracing::warn!("{error}; polling it instead. Check its directory's permissions and the fs.inotify limits");
        }
        renewed
    }

    pub async fn changed(&mut self) -> Change {
        // It cannot fail: the subscription holds a sender.
        _ = self.changes.changed().await;
        *self.changes.borrow_and_update()
    }

    /// A write in place has begun since the last change was taken.
    pub fn is_being_written(&self) -> bool {
        let latest = self.changes.borrow();
        latest.has_changed() && *latest != Change::Replaced
    }
}

#[cfg(test)]
mod tests {
    use notify::event::{DataChange, MetadataKind};

    use super::*;

    #[test]
    fn only_a_rename_is_whole_at_once_and_only_a_close_ends_a_write() {
        let rename = EventKind::Modify(ModifyKind::Name(RenameMode::To));
        let write = EventKind::Modify(ModifyKind::Data(DataChange::Any));
        let chmod = EventKind::Modify(ModifyKind::Metadata(MetadataKind::Any));
        let close = EventKind::Access(AccessKind::Close(AccessMode::Write));
        let after = |events: &[EventKind]| events.iter().try_fold(Change::Touched, |last, event| last.after(*event));
        assert_eq!(after(&[rename, chmod, close]), Some(Change::Replaced));
        assert_eq!(after(&[rename, write, chmod]), Some(Change::Writing));
        assert_eq!(after(&[rename, write, close]), Some(Change::Touched));
    }
}
