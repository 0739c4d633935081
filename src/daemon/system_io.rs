//! The real world behind [`Io`].

use std::path::Path;
use std::sync::Arc;
use std::{fs, io};

use bytes::Bytes;
use tokio::sync::Notify;

use super::disk::cfg_reader::CfgReader;
use super::disk::reserve::write_with_reserve;
use super::disk::state_dir::{StateDir, write_durably};
use crate::clock::now;
use crate::config::Config;
use crate::engine::Io;
use crate::haproxy::{Command, Connection, Progress, Socket, SocketError};
use crate::model::{Declarations, Time};
use crate::plain_file;

pub struct SystemIo {
    pub config: Arc<Config>,
    /// Absent under `plan` and `check`, which write nothing.
    state_dir: Option<StateDir>,
    connection: Connection,
    cfg_reader: CfgReader,
}

impl SystemIo {
    pub fn read_only(config: Arc<Config>) -> Self {
        Self { connection: Connection::to(&config.socket), config, state_dir: None, cfg_reader: CfgReader::default() }
    }

    /// It rings `reloading` when haproxy.cfg is opened.
    pub fn running(config: Arc<Config>, state_dir: StateDir, reloading: Arc<Notify>) -> Self {
        Self { state_dir: Some(state_dir), cfg_reader: CfgReader::ringing(reloading), ..Self::read_only(config) }
    }

    /// The one in the config, or else `socket` if that has turned out to be one.
    pub fn master_socket(&self) -> Option<&Socket> {
        let found = self.is_through_master().then(|| self.connection.socket());
        self.config.master_socket.as_ref().or(found)
    }

    fn state_dir(&mut self) -> io::Result<&mut StateDir> {
        self.state_dir.as_mut().ok_or(io::ErrorKind::ReadOnlyFilesystem.into())
    }
}

impl Io for SystemIo {
    fn now(&self) -> Time {
        now()
    }

    async fn exchange_with(&mut self, commands: &[Command], progress: Progress<'_>) -> Result<Vec<Bytes>, SocketError> {
        if *self.connection.socket() != self.config.socket {
            self.connection = Connection::to(&self.config.socket);
        }
        self.connection.exchange_with(commands, progress).await
    }

    fn hang_up(&mut self) {
        self.connection.hang_up();
    }

    fn is_through_master(&self) -> bool {
        self.connection.is_through_master()
    }

    fn watches_haproxy_cfg(&self) -> bool {
        self.cfg_reader.is_watching()
    }

    async fn declarations(&mut self, pid: u32, generation: u64) -> Arc<Declarations> {
        self.cfg_reader.declarations(&self.config, pid, generation).await
    }

    fn append_state(&mut self, line: &[u8]) -> io::Result<()> {
        self.state_dir()?.append(line)
    }

    fn replace_state(&mut self, whole: &[u8]) -> io::Result<()> {
        self.state_dir()?.replace(whole)
    }

    fn read_file(&mut self, path: &Path) -> io::Result<Vec<u8>> {
        plain_file::read(path)
    }

    fn write_file(&mut self, path: &Path, content: &[u8], durable: bool) -> io::Result<()> {
        // A rename would replace a symlink, and HAProxy may be reading what it points to.
        let path = fs::canonicalize(path).unwrap_or_else(|_| path.into());
        let replace = if durable { write_durably } else { write_quickly };
        write_with_reserve(&path, content.len(), || replace(&path, content))
    }
}

fn write_quickly(path: &Path, content: &[u8]) -> io::Result<()> {
    let draft = path.with_file_name(format!(".{}.new", path.file_name().unwrap_or_default().display()));
    plain_file::create(&draft, content)
        .and_then(|()| fs::rename(&draft, path))
        .inspect_err(|_| drop(fs::remove_file(&draft)))
}
