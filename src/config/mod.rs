//! The config file: its keys as written (`file`), and its meaning with every default filled in (here).

mod access;
mod annotation_limits;
mod annotations;
mod backend;
mod explain;
mod file;
mod limits;
pub mod reference;
mod state_file;
mod tls;
mod values;

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use toml::Spanned;
use toml::de::{DeTable, DeValue, ValueDeserializer};

pub use access::{Access, Reach};
pub use backend::{BackendConfig, Pattern};
pub use file::{BackendFile, ConfigFile};
pub use state_file::StateFile;
pub use tls::AgentTls;
pub use values::{Listen, PeerAddress, Scheme};

use self::file::BackendKeys;
use crate::haproxy::{Socket, SocketError};
use crate::model::{BackendName, printable};
use crate::source::SourceConfig;
use crate::syntax::{self, excerpt, line_of, plain_lines};

pub const DEFAULT_PATH: &str = "/etc/drainward/drainward.toml";
pub const DEFAULT_SOCKET: &str = "/run/haproxy/admin.sock";

/// One line that names the file, the place in it, the cause and the cure.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(String);

impl ConfigError {
    pub fn new(message: &str) -> Self {
        Self(message.into())
    }
}

#[derive(Clone, Debug)]
pub struct Config {
    /// What relative paths are relative to.
    pub dir: Arc<Path>,
    pub socket: Socket,
    pub master_socket: Option<Socket>,
    pub server_state_file: Option<StateFile>,
    /// Empty where HAProxy's process is left to tell.
    pub haproxy_config: Vec<PathBuf>,
    pub state_dir: PathBuf,
    pub listen: Option<SocketAddr>,
    pub startup_timeout: Duration,
    pub peers: Vec<PeerAddress>,
    pub peer_timeout: Option<Duration>,
    pub peer_token_file: Option<PathBuf>,
    pub tls: AgentTls,
    pub access: Vec<Access>,
    /// Names in their order, then globs, with longer ones first. The first that matches a backend applies.
    pub tables: Vec<Arc<BackendConfig>>,
    /// A spot check of one server takes as long as reading this many. No key sets it; the simulation's backends are small.
    pub servers_per_spot_check: usize,
}

impl Config {
    pub fn load(path: &Path) -> Result<Self, ConfigError> {
        let (path, bytes) = Self::read(path)?;
        let config = Self::parse(&bytes, path.parent().unwrap_or(&path));
        config.map_err(|ConfigError(why)| ConfigError(format!("{}: {why}", printable(&path.to_string_lossy()))))
    }

    /// Finds the running agent even while its config has a mistake, so that a bad edit breaks no deploy script.
    pub fn state_dir_in(path: &Path) -> Result<PathBuf, ConfigError> {
        match Self::agent_path_in(path, &["state_dir"])? {
            Some(dir) => Ok(dir),
            None => Self::load(path)
                .map(|config| config.state_dir)
                .or_else(|error| Some(default_state_dir()).filter(|dir| dir.exists()).ok_or(error)),
        }
    }

    pub fn ca_file_in(path: &Path) -> Result<Option<PathBuf>, ConfigError> {
        Self::agent_path_in(path, &["tls", "ca_file"])
    }

    fn agent_path_in(path: &Path, keys: &[&str]) -> Result<Option<PathBuf>, ConfigError> {
        let (path, bytes) = Self::read(path)?;
        let text = plain_lines(encoding_rs::UTF_8.decode(&bytes).0);
        Ok(syntax::toml::salvage(&text).and_then(|document| {
            let value = keys.iter().try_fold(document.get("agent")?, |table, key| table.get_ref().get(*key))?;
            Some(path.parent().unwrap_or(&path).join(value.get_ref().as_str()?))
        }))
    }

    fn read(path: &Path) -> Result<(PathBuf, Vec<u8>), ConfigError> {
        let shown = printable(&path.to_string_lossy());
        let unreadable = |error: std::io::Error| {
            ConfigError(format!("cannot read {shown}: {error}; name the config with --config FILE"))
        };
        let path = std::path::absolute(path).map_err(unreadable)?;
        let mut bytes: Vec<u8> = Vec::new();
        let file = std::fs::File::open(&path).map_err(unreadable)?;
        file.take(syntax::toml::MOST_BYTES as u64 + 1).read_to_end(&mut bytes).map_err(unreadable)?;
        if bytes.len() > syntax::toml::MOST_BYTES {
            let limit = syntax::toml::MOST_BYTES >> 20;
            return Err(ConfigError(format!(
                "{shown} is beyond the limit of {limit} MiB for a config; check the path"
            )));
        }
        Ok((path, bytes))
    }

    pub fn parse(bytes: &[u8], dir: &Path) -> Result<Self, ConfigError> {
        let text = plain_lines(encoding_rs::UTF_8.decode(bytes).0);
        let document = syntax::toml::parse(&text, limits::USE_A_GLOB).map_err(|why| ConfigError(printable(&why)))?;
        limits::check(document.get_ref(), &text).map_err(ConfigError)?;
        let source_texts = source_texts(document.get_ref());
        let file = ConfigFile::deserialize(toml::Deserializer::from(document))
            .map_err(|error| ConfigError(explain::toml_error(&error, &text)))?;
        let mut tables: Vec<Arc<BackendConfig>> = Vec::new();
        for (pattern, keys) in &file.backend {
            let name = pattern.get_ref();
            let at_table = |why: String| {
                ConfigError(format!(
                    "line {}: [backend.{}]: {why}",
                    line_of(pattern.span().start, &text),
                    excerpt(name)
                ))
            };
            let source_text = source_texts.get(name).map_or("", String::as_str);
            tables.push(Arc::new(BackendConfig::new(name, keys, &file.defaults, source_text, dir).map_err(at_table)?));
        }
        if tables.is_empty() {
            return Err(ConfigError(
                "it names no backend; add a table such as [backend.web], or start from `drainward init`".into(),
            ));
        }
        let mut written: BTreeSet<&Path> = BTreeSet::new();
        for file in tables.iter().filter_map(|table| table.backend_file.as_ref()) {
            if !written.insert(&file.path) {
                let shown = printable(&file.path.to_string_lossy());
                return Err(ConfigError(format!("two backends write {shown}; give each a `backend_file` of its own")));
            }
        }
        if file.agent.tls.key_file.is_some() && file.agent.tls.cert_file.is_none() {
            return Err(ConfigError("`tls.key_file` needs its certificate; add `cert_file`".into()));
        }
        let access = file.access.iter().map(|(name, keys)| {
            Access::new(name.get_ref(), keys, dir).map_err(|why| {
                let line = line_of(name.span().start, &text);
                ConfigError(format!("line {line}: [access.{}]: {why}", excerpt(name.get_ref())))
            })
        });
        let config = Self { access: access.collect::<Result<_, _>>()?, ..Self::assemble(file, tables, dir) };
        config.server_state_file.iter().try_for_each(|file| file.validate(&config.state_dir)).map_err(ConfigError)?;
        Ok(config)
    }

    /// A config of one table, with the defaults for all else.
    pub fn from_flags(backend: &str, source: Option<&str>, dir: &Path) -> Result<Self, ConfigError> {
        let parsed =
            source.map(SourceConfig::from_flag).transpose().map_err(|why| ConfigError(format!("--source: {why}")))?;
        let keys = BackendKeys { source: parsed, ..BackendKeys::default() };
        let table = BackendConfig::new(backend, &keys, &BackendKeys::default(), source.unwrap_or_default(), dir);
        let table = table.map_err(|why| ConfigError(format!("--backend: {why}")))?;
        Ok(Self::assemble(ConfigFile::default(), vec![Arc::new(table)], dir))
    }

    fn assemble(file: ConfigFile, mut tables: Vec<Arc<BackendConfig>>, dir: &Path) -> Self {
        let ConfigFile { haproxy, agent, .. } = file;
        tables.sort_by_cached_key(|table| match &table.pattern {
            Pattern::Name(name) => (None, Some(name.clone())),
            Pattern::Glob(glob) => (Some(std::cmp::Reverse(glob.to_string().replace('*', "").len())), None),
        });
        Self {
            dir: dir.into(),
            socket: haproxy.socket.map_or(Socket::Unix(DEFAULT_SOCKET.into()), |socket| socket.0.relative_to(dir)),
            master_socket: haproxy.master_socket.map(|socket| socket.0.relative_to(dir)),
            server_state_file: haproxy.server_state_file.map(|path| StateFile::new(dir.join(path))),
            haproxy_config: haproxy.config.iter().map(|path| dir.join(path)).collect(),
            state_dir: agent.state_dir.map_or_else(default_state_dir, |path| dir.join(path)),
            listen: agent.listen.map_or(Listen::default(), |listen| listen.0).0,
            startup_timeout: agent.startup_timeout.map_or(Duration::from_secs(30), |span| span.0),
            peers: agent.peers.into_iter().map(|peer| peer.0).collect(),
            peer_timeout: agent.peer_timeout.map(|span| span.0),
            peer_token_file: agent.peer_token_file.map(|path| dir.join(path)),
            tls: agent.tls.relative_to(dir),
            access: Vec::new(),
            tables,
            servers_per_spot_check: 128,
        }
    }

    /// A fault of the stats socket, with its name and its cure.
    pub fn explain(&self, error: &SocketError) -> String {
        let sources = self.tables.iter().filter_map(|table| table.source.as_ref());
        let cure =
            sources.filter(|_| matches!(error, SocketError::LevelTooLow(_))).find_map(SourceConfig::admin_level_cure);
        format!("HAProxy's socket {} {error}{}", self.socket, cure.map(|cure| format!(": {cure}")).unwrap_or_default())
    }

    pub fn table_for(&self, backend: &BackendName) -> Option<&Arc<BackendConfig>> {
        let is_earlier_name =
            |table: &Arc<BackendConfig>| matches!(&table.pattern, Pattern::Name(name) if name < backend);
        let named = self.tables.get(self.tables.partition_point(is_earlier_name));
        let first_glob = self.tables.partition_point(|table| matches!(table.pattern, Pattern::Name(_)));
        named.into_iter().chain(&self.tables[first_glob..]).find(|table| table.pattern.matches(backend))
    }
}

/// /var/lib/drainward for root, and for whoever it has been set up for; else a folder of the user's own.
pub fn default_state_dir() -> PathBuf {
    const SYSTEM: &str = "/var/lib/drainward";
    let absolute = |name: &str| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let user = rustix::process::geteuid();
    if user.is_root() || rustix::fs::access(SYSTEM, rustix::fs::Access::EXEC_OK).is_ok() {
        return SYSTEM.into();
    }
    let own = absolute("XDG_STATE_HOME").or_else(|| Some(absolute("HOME")?.join(".local/state")));
    own.map_or(SYSTEM.into(), |dir| dir.join("drainward"))
}

/// For each backend table, its source's settings in one spelling.
fn source_texts(document: &DeTable<'_>) -> BTreeMap<String, String> {
    let text_in = |table: &Spanned<DeValue<'_>>| {
        let source = table.get_ref().get("source")?.clone();
        let source = toml::Value::deserialize(ValueDeserializer::from(source)).ok()?;
        Some(serde_json::json!(source).to_string())
    };
    let inherited = document.get("defaults").and_then(text_in).unwrap_or_default();
    let tables = document.get("backend").and_then(|tables| tables.get_ref().as_table()).into_iter().flatten();
    tables
        .map(|(name, table)| (name.get_ref().to_string(), text_in(table).unwrap_or_else(|| inherited.clone())))
        .collect()
}

#[cfg(test)]
mod tests;
