//! What the agent does with haproxy.cfg: it completes the socket's view, and carries out edits of a port.

use std::net::SocketAddr;
use std::sync::Arc;

use crate::engine::backend::managed::Depth;
use crate::engine::event::BackendEvent;
use crate::engine::io::Io;
use crate::engine::state::Engine;
use crate::haproxy::{Command, Loader, ServerPath, SocketError, mark_dns_templates};
use crate::model::{Backend, BackendName, DeclaredPort, Destination, Origin, Server, SlotLoss, StartWarnings, Time};

impl Engine {
    pub(super) fn loader(&self) -> Option<Loader<'_>> {
        Some(Loader { version: &self.contact.process()?.version, warnings: self.declarations.warnings })
    }

    pub(super) async fn follow_haproxy_cfg(&mut self, io: &mut impl Io, pid: u32) {
        let latest = io.declarations(pid, self.store.overall().generation).await;
        if !Arc::ptr_eq(&latest, &self.declarations) && latest != self.declarations {
            self.declarations = latest;
            self.backends.change_all(|backend| backend.depth = Depth::All);
            self.list_unmanaged_servers();
        }
    }

    pub fn list_unmanaged_servers(&mut self) {
        let mut servers = self.catalog.servers_outside(|name| self.backends.contains(name));
        for (target, destination) in &mut servers {
            let declared = self.declarations.backends.get(&target.backend);
            if let Some((declared, address)) = declared.zip(destination.address())
                && declared.is_offset(&target.server, address.port())
            {
                *destination = Destination::AnyPort(address.ip());
            }
        }
        self.unmanaged = Arc::new(servers);
    }

    pub(super) fn add_declarations(&self, name: &BackendName, backend: &mut Backend) {
        let keeps_state_file = self.config.server_state_file.is_some();
        backend.reloads_drop_drain = keeps_state_file && self.loader().is_some_and(Loader::drops_drain);
        backend.slot_loss = if keeps_state_file { self.slot_loss(name, &backend.servers) } else { None };
        let declared = self.declarations.backends.get(name);
        backend.has_external_check |= declared.is_some_and(|declared| declared.has_external_check);
        if let Some(declared) = declared.filter(|declared| declared.has_relative_ports()) {
            for server in backend.servers.iter_mut().filter(|server| server.origin == Origin::Declared) {
                if declared.is_offset(&server.name, server.port) {
                    server.address = None;
                }
            }
        }
        mark_dns_templates(&mut backend.servers, declared);
    }

    fn slot_loss(&self, name: &BackendName, servers: &[Server]) -> Option<SlotLoss> {
        let mut slots = servers.iter().filter(|server| server.origin == Origin::Slot).peekable();
        let first = slots.peek()?;
        let lacks_port = match self.declarations.backends.get(name).and_then(|it| it.server(&first.name)) {
            Some(declared) => matches!(declared.port, DeclaredPort::Relative(_)),
            // From 3.5 a free slot can show port 0 whatever its line says.
            None => self.loader()?.version.release < (3, 5) && slots.any(|slot| slot.port == 0),
        };
        if lacks_port {
            Some(SlotLoss::NoPort)
        } else {
            (self.declarations.warnings == StartWarnings::Fatal).then_some(SlotLoss::ZeroWarning)
        }
    }

    /// A line in the state file beats an edit of the server's port. So once in each new process, the agent sets the
    /// port that haproxy.cfg gives to each server that has such a line.
    pub(super) async fn carry_out_port_edits(&mut self, io: &mut impl Io) -> Result<(), SocketError> {
        let generation = self.store.overall().generation;
        if self.ports_checked_in == 0 {
            // This process is older than the agent's state, so it has loaded no line of the agent's.
            self.ports_checked_in = generation;
        }
        let all_read = self.backends.sums().unread == 0;
        if self.ports_checked_in == generation || self.declarations.generation != generation || !all_read {
            return Ok(());
        }
        self.write_files(io);
        let started = self.store.overall().process.map_or(Time(0), |(_, at)| at);
        let mut edits: Vec<(ServerPath, SocketAddr)> = Vec::new();
        for (backend, server, address) in self.files.fixed_addresses() {
            let declared = self.declarations.backends.get(backend).and_then(|declared| declared.server(server));
            if let Some(declared) = declared.filter(|declared| declared.edited_at <= started)
                && let DeclaredPort::Fixed(port) = declared.port
                && port != address.port()
            {
                let target = ServerPath { backend: backend.clone(), server: server.clone() };
                edits.push((target, SocketAddr::new(address.ip(), port)));
            }
        }
        if !edits.is_empty() {
            let commands: Vec<Command> = edits.iter().map(|(it, to)| Command::SetAddress(it.clone(), *to)).collect();
            io.exchange(&commands).await?;
        }
        for (target, address) in edits {
            self.events.push_for(&target.backend, BackendEvent::PortMoved { server: target.server, to: address });
            if let Some(mut managed) = self.backends.get_mut(&target.backend) {
                managed.due_at = io.now();
            }
        }
        self.ports_checked_in = generation;
        Ok(())
    }
}
