use std::io::Write;
use std::path::PathBuf;

use clap::Args;

use super::check::CfgFlag;
use super::output::{Failure, note, say};
use crate::config::Pattern;
use crate::haproxy::Socket;
use crate::setup::init::{InitError, Request, init, patch};

#[derive(Debug, Args)]
pub(super) struct Init {
    /// Print the lines that haproxy.cfg lacks, as a unified diff. HAProxy does not have to be running
    #[arg(long)]
    patch: bool,
    /// HAProxy's stats socket: a path, or tcp://HOST:PORT [default: the one in haproxy.cfg]
    #[arg(long, value_name = "PATH")]
    socket: Option<Socket>,
    /// Only this backend, or those that match this glob
    #[arg(long, value_name = "NAME", default_value = "*")]
    backend: Pattern,
    /// The folder for the agent's state, and for the state file that HAProxy loads
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    #[command(flatten)]
    cfg: CfgFlag,
}

impl From<InitError> for Failure {
    fn from(error: InitError) -> Self {
        match error {
            InitError::Usage(why) => Self::Usage(why),
            InitError::Failed(why) => Self::Failed(why),
        }
    }
}

impl Init {
    pub async fn run(self) -> Result<(), Failure> {
        let here = std::env::current_dir().unwrap_or_default();
        let request = Request {
            socket: self.socket.map(|socket| socket.relative_to(&here)),
            backends: self.backend,
            files: self.cfg.haproxy_config.iter().map(|path| here.join(path)).collect(),
            state_dir: self.state_dir.map(|dir| here.join(dir)),
        };
        if !self.patch {
            say(init(&request).await?.trim_end());
            return Ok(());
        }
        let patch = patch(&request)?;
        // The diff has the bytes of the user's files, which need not be UTF-8.
        let mut stdout = std::io::stdout();
        let written = stdout.write_all(&patch.diff).and_then(|()| stdout.flush());
        written.map_err(|error| Failure::Failed(format!("cannot write the patch: {error}")))?;
        patch.notes.iter().for_each(|text| note(text));
        Ok(())
    }
}
