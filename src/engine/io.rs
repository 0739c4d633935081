//! All the I/O of the agent's loop. The simulation puts a model of HAProxy and of the disk behind it.

use std::io;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;

use crate::haproxy::{Command, Progress, SocketError};
use crate::model::{Declarations, Time};

pub trait Io {
    fn now(&self) -> Time;

    /// Connects unless connected. Until `hang_up`, every exchange reaches the same HAProxy process.
    fn exchange_with(
        &mut self,
        commands: &[Command],
        progress: Progress<'_>,
    ) -> impl Future<Output = Result<Vec<Bytes>, SocketError>>;

    fn exchange(&mut self, commands: &[Command]) -> impl Future<Output = Result<Vec<Bytes>, SocketError>> {
        async { self.exchange_with(commands, &mut |_, _| {}).await }
    }

    fn hang_up(&mut self);

    /// The latest connection went through the master socket.
    fn is_through_master(&self) -> bool {
        false
    }

    /// [`Engine::expect_reload`](super::Engine::expect_reload) is called whenever a process opens haproxy.cfg.
    fn watches_haproxy_cfg(&self) -> bool {
        false
    }

    /// What haproxy.cfg said when it was last read. Only the first call may wait for the disk.
    fn declarations(&mut self, pid: u32, generation: u64) -> impl Future<Output = Arc<Declarations>>;

    /// If this or `replace_state` fails, the saved state is left without its final newline, which marks it as behind.
    fn append_state(&mut self, line: &[u8]) -> io::Result<()>;

    fn replace_state(&mut self, whole: &[u8]) -> io::Result<()>;

    fn read_file(&mut self, path: &Path) -> io::Result<Vec<u8>>;

    /// Replaces the file at once. A `durable` one also survives a power cut whole.
    fn write_file(&mut self, path: &Path, content: &[u8], durable: bool) -> io::Result<()>;
}
