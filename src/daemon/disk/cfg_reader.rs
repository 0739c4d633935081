//! Follows haproxy.cfg on a thread of its own, since a disk may hang and the file may be large.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use tokio::sync::{Notify, watch};
use tokio::time::timeout;

use super::cfg_watch::CfgWatch;
use crate::clock;
use crate::config::Config;
use crate::haproxy::cfg::{self as haproxy_cfg, Context, Launch, Variables};
use crate::model::{Declarations, Time};

/// How often the files are looked at for edits.
const INTERVAL: Duration = Duration::from_secs(2);
/// The first reading decides how the state file is written, so it is worth a short wait.
const FIRST_PATIENCE: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct CfgReader {
    latest: watch::Sender<Arc<Reading>>,
    last_try: Option<Try>,
    reloading: Option<Arc<Notify>>,
}

struct Try {
    thread: thread::JoinHandle<()>,
    began: Instant,
    generation: u64,
    config: Arc<Config>,
}

#[derive(Default)]
struct Reading {
    declarations: Arc<Declarations>,
    /// Each file and folder that was read, and when it had last been changed.
    sources: BTreeMap<PathBuf, Option<SystemTime>>,
    watch: Option<CfgWatch>,
}

impl CfgReader {
    pub fn ringing(reloading: Arc<Notify>) -> Self {
        Self { reloading: Some(reloading), ..Self::default() }
    }

    pub fn is_watching(&self) -> bool {
        self.latest.borrow().watch.as_ref().is_some_and(CfgWatch::is_armed)
    }

    /// The latest reading, which may be of an earlier process. It starts the next one when that is due.
    pub async fn declarations(&mut self, config: &Arc<Config>, pid: u32, generation: u64) -> Arc<Declarations> {
        let is_first = self.last_try.is_none();
        let is_same = |it: &Try| it.generation == generation && Arc::ptr_eq(&it.config, config);
        let can_wait = |it: &Try| !it.thread.is_finished() || (is_same(it) && it.began.elapsed() < INTERVAL);
        if !self.last_try.as_ref().is_some_and(can_wait) {
            let only_if_edited = self.last_try.as_ref().is_some_and(is_same);
            let mut readings = self.latest.subscribe();
            self.start(config, pid, generation, only_if_edited);
            if is_first {
                let _ = timeout(FIRST_PATIENCE, readings.changed()).await;
            }
        }
        self.latest.borrow().declarations.clone()
    }

    fn start(&mut self, config: &Arc<Config>, pid: u32, generation: u64, only_if_edited: bool) {
        let latest = self.latest.clone();
        let its_config = config.clone();
        let bell = self.reloading.clone().filter(|_| config.master_socket.is_none());
        let work = move || {
            let before = latest.borrow().clone();
            let is_edited = || before.sources.iter().any(|(path, at)| edited_at(path) != *at);
            let has_rung = before.watch.as_ref().is_some_and(|watch| !watch.is_armed());
            if !only_if_edited || has_rung || is_edited() {
                before.watch.iter().for_each(CfgWatch::disarm);
                latest.send_replace(Arc::new(read(&its_config, pid, generation, &before, bell)));
            }
        };
        if let Ok(thread) = thread::Builder::new().name("haproxy.cfg".into()).spawn(work) {
            self.last_try = Some(Try { thread, began: Instant::now(), generation, config: config.clone() });
        }
    }
}

fn read(config: &Config, pid: u32, generation: u64, before: &Reading, bell: Option<Arc<Notify>>) -> Reading {
    let launch = Launch::of(pid);
    let on_command_line = launch.iter().flat_map(|launch| &launch.configs);
    let stamped = |path: &Path| (path.to_owned(), edited_at(path));
    let mut sources: BTreeMap<PathBuf, Option<SystemTime>> =
        config.haproxy_config.iter().chain(on_command_line).map(|path| stamped(path)).collect();
    let cfg = match config.haproxy_config.as_slice() {
        [] => {
            let context = Context { variables: Variables::of_process(pid).unwrap_or_default(), version: None };
            haproxy_cfg::of_process(launch.as_ref(), &config.socket, context)
        }
        // Here `pid` may be that of another container, so the variables of that process say nothing.
        paths => haproxy_cfg::read(paths, Context::default()),
    };
    // A file that only the agent's config names may be a copy, which HAProxy never opens.
    let is_haproxys = |file: &&Arc<Path>| launch.iter().flat_map(|it| &it.configs).any(|path| file.starts_with(path));
    let watched = cfg.as_ref().ok().and_then(|cfg| cfg.files.iter().find(is_haproxys));
    let watch = watched.zip(bell).and_then(|(file, bell)| CfgWatch::start(file, bell));
    let declarations = match cfg {
        Ok(cfg) => {
            // An edit during the reading leaves an older time here, and so leads to another reading.
            for (file, at) in cfg.files.iter().map(|file| stamped(file)) {
                sources.entry(file).or_insert(at);
            }
            let now_edited: BTreeMap<&Path, Time> =
                cfg.files.iter().filter_map(|file| Some((&**file, clock::of(edited_at(file)?)))).collect();
            let edited = |file: &Path| now_edited.get(file).copied().unwrap_or(Time::NEVER);
            Declarations { generation, ..cfg.declarations(launch.as_ref(), edited) }
        }
        // A worker can exit, and an editor can move a file, just as it is read. What it said before is the best guess.
        Err(why) => {
            tracing::debug!("haproxy.cfg is not read: {why}");
            Declarations::clone(&before.declarations)
        }
    };
    Reading { declarations: Arc::new(declarations), sources, watch }
}

fn edited_at(path: &Path) -> Option<SystemTime> {
    path.metadata().and_then(|found| found.modified()).ok()
}
