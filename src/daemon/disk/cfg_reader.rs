//! Follows haproxy.cfg on a thread of its own, since a disk may hang and the file may be large.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use tokio::sync::watch;
use tokio::time::timeout;

use crate::config::Config;
use crate::haproxy::cfg::{self as haproxy_cfg, Launch};
use crate::model::{Declarations, Time};

/// How often the files are looked at for edits.
const INTERVAL: Duration = Duration::from_secs(2);
/// The first reading decides how the state file is written, so it is worth a short wait.
const FIRST_PATIENCE: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct CfgReader {
    latest: watch::Sender<Arc<Reading>>,
    last_try: Option<Try>,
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
    sources: BTreeMap<PathBuf, Time>,
}

impl CfgReader {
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
        let work = move || {
            let before = latest.borrow().clone();
            let is_edited = || before.sources.iter().any(|(path, at)| edited_at(path) != *at);
            if !only_if_edited || is_edited() {
                latest.send_replace(Arc::new(read(&its_config, pid, generation, &before)));
            }
        };
        if let Ok(thread) = thread::Builder::new().name("haproxy.cfg".into()).spawn(work) {
            self.last_try = Some(Try { thread, began: Instant::now(), generation, config: config.clone() });
        }
    }
}

fn read(config: &Config, pid: u32, generation: u64, before: &Reading) -> Reading {
    let launch = Launch::of(pid);
    let on_command_line = launch.iter().flat_map(|launch| &launch.configs);
    let stamped = |path: &Path| (path.to_owned(), edited_at(path));
    let mut sources: BTreeMap<PathBuf, Time> =
        config.haproxy_config.iter().chain(on_command_line).map(|path| stamped(path)).collect();
    let cfg = match config.haproxy_config.as_slice() {
        [] => haproxy_cfg::of_process(launch.as_ref(), &config.socket),
        paths => haproxy_cfg::read(paths),
    };
    let declarations = match cfg {
        Ok(cfg) => {
            // An edit during the reading leaves an older time here, and so leads to another reading.
            for (file, at) in cfg.files.iter().map(|file| stamped(file)) {
                sources.entry(file).or_insert(at);
            }
            let now_edited: BTreeMap<&Path, Time> = cfg.files.iter().map(|file| (&**file, edited_at(file))).collect();
            let edited = |file: &Path| now_edited.get(file).copied().unwrap_or(Time::NEVER);
            Declarations { generation, ..cfg.declarations(launch.as_ref(), edited) }
        }
        // A worker can exit, and an editor can move a file, just as it is read. What it said before is the best guess.
        Err(why) => {
            tracing::debug!("haproxy.cfg is not read: {why}");
            Declarations::clone(&before.declarations)
        }
    };
    Reading { declarations: Arc::new(declarations), sources }
}

fn edited_at(path: &Path) -> Time {
    let modified = path.metadata().and_then(|found| found.modified()).ok();
    let since_1970 = modified.and_then(|at| at.duration_since(SystemTime::UNIX_EPOCH).ok());
    since_1970.map_or(Time::NEVER, |span| Time(0) + span)
}
