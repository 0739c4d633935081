//! All that `check` reads, beyond what `plan` does.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rustix::fs::{Access, access};
use tokio::time::timeout;

use crate::api::try_access_files;
use crate::config::{BackendConfig, Config};
use crate::daemon::{Inspection, describe_master_fault};
use crate::haproxy::cfg::{self as haproxy_cfg, Context, HaproxyCfg, Launch, same_file};
use crate::haproxy::{Command, Connection, Level, Master, Socket, SocketError, StatRow, parse_stat};
use crate::model::BackendName;

const MASTER_PATIENCE: Duration = Duration::from_secs(5);

pub struct Evidence {
    pub config: Arc<Config>,
    pub live: Inspection,
    /// Every row of `show stat`.
    pub rows: Vec<StatRow>,
    /// Or why it could not be found.
    pub cfg: Result<HaproxyCfg, String>,
    /// The files of `cfg` that are newer than HAProxy's process.
    pub edited: Vec<Arc<Path>>,
    /// Absent where HAProxy's process is not visible.
    pub launch: Option<Launch>,
    /// Absent without a master socket. Its level, if it shows one.
    pub master: Option<Result<Option<Level>, String>>,
    pub unwritable: Vec<Unwritable>,
    /// Whether the tokens and certificates can be used.
    pub access_files: Result<(), String>,
    /// The backends for which haproxy.cfg names the very state file that the agent keeps.
    pub sharing_state_file: BTreeSet<BackendName>,
    /// The backends that HAProxy reads from their `backend_file`.
    pub from_backend_file: BTreeSet<BackendName>,
}

pub struct Unwritable {
    pub key: &'static str,
    pub folder: PathBuf,
    pub error: std::io::Error,
}

pub async fn gather(config: Arc<Config>, live: Inspection, given: Option<HaproxyCfg>, context: Context) -> Evidence {
    let launch = Launch::of(live.info.pid);
    let cfg = given.map_or_else(|| haproxy_cfg::of_process(launch.as_ref(), &config.socket, context), Ok);
    let found = live.through_master.then_some(&config.socket);
    let master = match config.master_socket.as_ref().or(found) {
        Some(socket) => Some(ask_master(socket, live.info.pid).await),
        None => None,
    };
    let shares_state_file = |name: &BackendName| {
        let (cfg, kept) = cfg.as_ref().ok().zip(config.server_state_file.as_ref())?;
        let loaded = if kept.is_per_backend() { cfg.own_state_file(name.as_str())? } else { cfg.state_file()?.1 };
        let loaded = launch.as_ref().map_or(Path::new(""), |launch| &launch.folder).join(loaded);
        same_file(&loaded, &kept.path_for(name)).then(|| name.clone())
    };
    let is_from_its_file = |name: &BackendName, table: &BackendConfig| {
        Some(same_file(&cfg.as_ref().ok()?.backend(name.as_str())?.header.file, &table.backend_file.as_ref()?.path))
    };
    let from_their_files = live.backends.iter().filter(|it| is_from_its_file(&it.name, &it.config) == Some(true));
    Evidence {
        rows: rows(&config).await.unwrap_or_default(),
        edited: cfg.as_ref().map(|cfg| edited(cfg, &config, live.info.uptime)).unwrap_or_default(),
        unwritable: unwritable(&config),
        access_files: try_access_files(&config),
        sharing_state_file: live.backends.iter().filter_map(|it| shares_state_file(&it.name)).collect(),
        from_backend_file: from_their_files.map(|it| it.name.clone()).collect(),
        config,
        live,
        cfg,
        launch,
        master,
    }
}

async fn ask_master(socket: &Socket, current: u32) -> Result<Option<Level>, String> {
    let asking = async {
        Master(socket).old_workers(current).await?;
        Master(socket).level().await
    };
    let answer = timeout(MASTER_PATIENCE, asking).await;
    answer.unwrap_or(Err(SocketError::Silent)).map_err(|error| describe_master_fault(socket, &error))
}

async fn rows(config: &Config) -> Option<Vec<StatRow>> {
    let replies = Connection::to(&config.socket).exchange(&[Command::ShowAllStats]).await.ok()?;
    parse_stat(replies.first()?).ok()
}

fn backend_files(config: &Config) -> impl Iterator<Item = &PathBuf> {
    config.tables.iter().filter_map(|table| Some(&table.backend_file.as_ref()?.path))
}

fn edited(cfg: &HaproxyCfg, config: &Config, uptime: Duration) -> Vec<Arc<Path>> {
    let is_newer = |file: &Path| {
        let age = file.metadata().ok().and_then(|found| found.modified().ok()?.elapsed().ok());
        age.is_some_and(|age| age + Duration::from_secs(1) < uptime)
    };
    let is_ours = |file: &Path| backend_files(config).any(|ours| same_file(ours, file));
    cfg.files.iter().filter(|file| is_newer(file) && !is_ours(file)).cloned().collect()
}

fn unwritable(config: &Config) -> Vec<Unwritable> {
    // The agent makes its `state_dir`, and replaces the other files by renaming.
    let made_by_agent = config.state_dir.ancestors().find(|folder| folder.exists());
    let files = (config.server_state_file.iter().map(|file| ("server_state_file", file.pattern())))
        .chain(backend_files(config).map(|file| ("backend_file", file.as_path())));
    let folders = files.filter_map(|(key, file)| Some((key, file.parent().filter(|it| *it != config.state_dir)?)));
    let tried = made_by_agent.map(|folder| ("state_dir", folder)).into_iter().chain(folders);
    let fault = |(key, folder): (&'static str, &Path)| {
        let error = access(folder, Access::WRITE_OK | Access::EXEC_OK).err()?;
        Some(Unwritable { key, folder: folder.into(), error: error.into() })
    };
    tried.filter_map(fault).collect()
}
