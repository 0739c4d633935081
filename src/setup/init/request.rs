//! What a person asks of `init`, and how that can fail.

use std::path::PathBuf;

use crate::config::{Pattern, default_state_dir};
use crate::haproxy::Socket;
use crate::haproxy::cfg::{self as haproxy_cfg, Context, HaproxyCfg};

/// All paths are absolute.
pub struct Request {
    pub socket: Option<Socket>,
    pub backends: Pattern,
    /// HAProxy's files and folders.
    pub files: Vec<PathBuf>,
    pub state_dir: Option<PathBuf>,
}

pub enum InitError {
    Usage(String),
    Failed(String),
}

impl Request {
    pub(super) fn state_dir(&self) -> PathBuf {
        self.state_dir.clone().unwrap_or_else(default_state_dir)
    }

    pub(super) fn read(&self, paths: &[PathBuf], context: Context) -> Result<HaproxyCfg, InitError> {
        let flag = if self.files.is_empty() { "" } else { "--haproxy-config: " };
        haproxy_cfg::read(paths, context).map_err(|why| InitError::Usage(format!("{flag}{why}")))
    }
}
