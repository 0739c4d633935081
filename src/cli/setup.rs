use std::path::{Path, PathBuf};

use clap::Args;

use crate::api::try_access_files;
use crate::config::{Config, ConfigError, DEFAULT_PATH, Listen};
use crate::haproxy::Socket;

/// The flags that stand in for a config file, or override it.
#[derive(Clone, Debug, Args)]
pub(super) struct Setup {
    /// HAProxy's stats socket: a path, or tcp://HOST:PORT
    #[arg(long, value_name = "PATH")]
    socket: Option<Socket>,
    /// Manage this backend, or those that match this glob, without a config file
    #[arg(long, value_name = "NAME")]
    backend: Option<String>,
    /// Where its endpoints come from, such as file:web.yaml, consul:web or kubernetes:shop/web
    #[arg(long, value_name = "KIND:VALUE", requires = "backend")]
    source: Option<String>,
    /// The folder for the lock, the state and the control socket
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// Where to serve HTTP, or `off`
    #[arg(long, value_name = "ADDRESS")]
    listen: Option<Listen>,
}

impl Setup {
    pub fn load(&self, path: Option<&Path>) -> Result<Config, ConfigError> {
        let here = std::env::current_dir().unwrap_or_default();
        let mut config = match (&self.backend, path) {
            (Some(_), Some(_)) => {
                return Err(ConfigError::new(
                    "--backend is for running without a config file; give it or --config, not both",
                ));
            }
            (Some(backend), None) => Config::from_flags(backend, self.source.as_deref(), &here)?,
            (None, path) => Config::load(path.unwrap_or(Path::new(DEFAULT_PATH)))?,
        };
        if let Some(socket) = &self.socket {
            config.socket = socket.clone().relative_to(&here);
        }
        if let Some(dir) = &self.state_dir {
            config.state_dir = here.join(dir);
        }
        config.listen = self.listen.map_or(config.listen, |listen| listen.0);
        Ok(config)
    }

    /// An agent that runs also needs the tokens and certificates that its config names.
    pub fn load_to_run(&self, path: Option<&Path>) -> Result<Config, ConfigError> {
        let config = self.load(path)?;
        try_access_files(&config).map_err(|why| ConfigError::new(&why))?;
        Ok(config)
    }
}
