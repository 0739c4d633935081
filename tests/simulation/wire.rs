//! The engine's edges for one pass: its connection to the model HAProxy, its disk, and the faults that strike there.

use std::io;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use drainward::internals::engine::Io;
use drainward::internals::haproxy::{Command, Progress, SocketError};
use drainward::internals::model::{Declarations, StartWarnings, Time};

use crate::haproxy::Worker;
use crate::story::*;
use crate::world::{Replica, World};

pub struct Wire<'a> {
    world: &'a mut World,
    lb: Lb,
    /// The pid of the worker that it is connected to.
    connected: Option<u32>,
}

impl<'a> Wire<'a> {
    pub fn new(world: &'a mut World, lb: Lb) -> Self {
        Self { world, lb, connected: None }
    }

    fn replica(&mut self) -> &mut Replica {
        &mut self.world.replicas[self.lb]
    }

    /// Returns the fault that is due, and counts a command off the armed one if `sent`.
    fn fault(&mut self, sent: bool) -> Option<Fault> {
        let armed = &mut self.replica().armed;
        armed.iter_mut().for_each(|(left, _)| *left = left.saturating_sub(sent.into()));
        armed.take_if(|(left, _)| *left == 0).map(|(_, fault)| fault)
    }

    fn run(&mut self, pid: u32, command: &str) -> String {
        let lb = self.lb;
        let Replica { worker, old_workers, .. } = self.replica();
        let worker = worker.iter_mut().chain(old_workers).find(|worker| worker.pid == pid).unwrap();
        if worker.stopping {
            return worker.run(command);
        }
        if command.starts_with("show") {
            let reply = worker.run(command);
            self.world.after_read(lb, command);
            return reply;
        }
        let before = worker.clone();
        let reply = worker.run(command);
        self.world.note(|| format!("lb{lb} > {command}"));
        self.world.after_command(lb, command, &before);
        reply
    }

    /// Returns nothing if the agent is killed meanwhile.
    fn send(&mut self, pid: u32, commands: &[Command]) -> Option<Result<Vec<Bytes>, SocketError>> {
        let lines: Vec<String> = commands.iter().map(ToString::to_string).collect();
        if lines.iter().all(|line| line.starts_with("show")) {
            let replies = lines.iter().map(|line| self.run(pid, line).into()).collect();
            // So an address that is set late is missed by exactly one read.
            self.replica().worker.iter_mut().for_each(Worker::apply_addresses);
            return Some(Ok(replies));
        }
        self.world.before_batch(self.lb, &lines);
        let (mut replies, mut lost) = (Vec::new(), false);
        for sent in 0..=lines.len() {
            if let Some(fault) = self.fault(sent > 0) {
                let lb = self.lb;
                self.world.note(|| format!("lb{lb} {fault:?}"));
                match fault {
                    Fault::Killed(span, damage) => {
                        self.world.crash(lb, span, damage);
                        return None;
                    }
                    Fault::Cut => return Some(Err(SocketError::Closed)),
                    Fault::ReplyLost => lost = true,
                    Fault::Reloaded => self.world.start_worker(lb),
                }
            }
            replies.extend(lines.get(sent).map(|line| Bytes::from(self.run(pid, line))));
        }
        Some(if lost { Err(SocketError::Closed) } else { Ok(replies) })
    }

    fn write(&mut self) -> io::Result<()> {
        if self.world.now < self.replica().full_until { Err(io::ErrorKind::StorageFull.into()) } else { Ok(()) }
    }

    fn write_state(&mut self, lines: &[u8], is_whole: bool) -> io::Result<()> {
        if let Err(error) = self.write() {
            if let Some(state) = &mut self.replica().state {
                state.pop_if(|byte| *byte == b'\n');
            }
            self.world.lose_sight_of_versions(self.lb);
            return Err(error);
        }
        let state = self.replica().state.get_or_insert_default();
        if is_whole {
            state.clear();
        }
        state.extend(lines);
        self.world.after_save(self.lb, lines, is_whole);
        Ok(())
    }
}

impl Io for Wire<'_> {
    fn now(&self) -> Time {
        self.world.time(self.lb)
    }

    async fn exchange_with(&mut self, commands: &[Command], progress: Progress<'_>) -> Result<Vec<Bytes>, SocketError> {
        let current = self.replica().worker.as_ref().ok_or(SocketError::Refused)?.pid;
        if self.world.now < self.replica().hangs_until {
            return Err(SocketError::Silent);
        }
        let pid = *self.connected.get_or_insert(current);
        match self.send(pid, commands) {
            Some(outcome) => outcome.inspect(|replies| {
                replies.iter().enumerate().for_each(|(index, reply)| progress(index, &reply[..reply.len() * 7 / 8]));
            }),
            None => std::future::pending().await,
        }
    }

    fn hang_up(&mut self) {
        self.connected = None;
    }

    async fn declarations(&mut self, _: u32, generation: u64) -> Arc<Declarations> {
        let warnings = if self.world.setup.sees_haproxy_cfg { StartWarnings::Allowed } else { StartWarnings::Unknown };
        Arc::new(Declarations { generation, warnings, ..Declarations::default() })
    }

    fn append_state(&mut self, line: &[u8]) -> io::Result<()> {
        self.write_state(line, false)
    }

    fn replace_state(&mut self, whole: &[u8]) -> io::Result<()> {
        self.write_state(whole, true)
    }

    fn read_file(&mut self, path: &Path) -> io::Result<Vec<u8>> {
        self.replica().files.get(path).cloned().ok_or(io::ErrorKind::NotFound.into())
    }

    fn write_file(&mut self, path: &Path, content: &[u8], _: bool) -> io::Result<()> {
        self.write().map(|()| drop(self.replica().files.insert(path.into(), content.into())))
    }
}
