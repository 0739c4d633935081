use clap::Args;

use super::check::CfgFlag;
use super::output::{Failure, say};
use crate::config::Pattern;
use crate::haproxy::Socket;

#[derive(Debug, Args)]
pub(super) struct Init {
    /// HAProxy's stats socket: a path, or tcp://HOST:PORT [default: the one in haproxy.cfg]
    #[arg(long, value_name = "PATH")]
    socket: Option<Socket>,
    /// Only this backend, or those that match this glob
    #[arg(long, value_name = "NAME", default_value = "*")]
    backend: Pattern,
    #[command(flatten)]
    cfg: CfgFlag,
}

impl Init {
    pub async fn run(self) -> Result<(), Failure> {
        let socket = self.socket.map(|socket| socket.relative_to(&std::env::current_dir().unwrap_or_default()));
        let text = crate::setup::init::init(socket, &self.backend.to_string(), self.cfg.read()?).await;
        say(text.map_err(Failure::Failed)?.trim_end());
        Ok(())
    }
}
