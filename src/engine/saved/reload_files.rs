//! Keeps `server_state_file` and each `backend_file` current, so that a reload finds the servers as they are.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::Path;

use crate::config::{BackendFile, Config, Pattern};
use crate::engine::backend::managed::ManagedBackend;
use crate::engine::io::Io;
use crate::haproxy::{Loader, STATE_FILE_HEADER, StateLine, backend_file, backend_file_line, foreign_lines};
use crate::model::{
    Address, Backend, BackendName, Check, DeclaredBackend, Finder, Health, Origin, Server, ServerName, SlotLoss,
    printable,
};
use crate::plan::Report;

#[derive(Debug, Default, PartialEq)]
struct Lines {
    state_file: String,
    backend_file: String,
    /// The declared servers that have a line, which fixes their port.
    fixed_addresses: Vec<(ServerName, Address)>,
    /// Some line can change without any change in the planner's memory.
    volatile: bool,
}

/// What a backend's lines depend on, beside its servers.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    /// The backend's id in HAProxy.
    pub id: u32,
    pub declared: Option<&'a DeclaredBackend>,
    pub loader: Loader<'a>,
}

fn is_volatile(server: &Server) -> bool {
    let is_switched_off = server.check == Check::Off || server.agent_check == Check::Off;
    !server.in_maint() && (server.is_ramping || server.health == Health::Stopping || is_switched_off)
}

#[derive(Debug, Default)]
pub struct ReloadFiles {
    lines: BTreeMap<BackendName, Lines>,
    /// The backends whose files are known to lack their latest `lines`.
    behind: BTreeSet<BackendName>,
    /// Any file may differ from what it should hold.
    in_doubt: bool,
    /// Backends that are no longer managed, and may still have a state file of their own.
    dropped: BTreeSet<BackendName>,
    dump: Dump,
    pub fault: Option<String>,
}

/// The lines that a dump of `show servers state` has left in the shared state file for other backends.
#[derive(Debug, Default)]
struct Dump {
    lines: String,
    /// A new process has started since they were first seen. They would be out of date for the one after it.
    is_spent: bool,
}

impl ReloadFiles {
    pub fn update(
        &mut self,
        config: &Config,
        managed: &ManagedBackend,
        context: Context<'_>,
        backend: &Backend,
        report: &Report,
    ) {
        if config.server_state_file.is_none() && managed.config.backend_file.is_none() {
            return;
        }
        let id = config.server_state_file.as_ref().map(|file| if file.is_per_backend() { context.id } else { 0 });
        let mut servers = Finder::new(&backend.servers);
        let mut lines = Lines { volatile: backend.servers.iter().any(is_volatile), ..Lines::default() };
        for kept in &report.servers {
            let server = kept.name.as_ref().and_then(|name| backend.servers.get(servers.position_of(name)?));
            let Some((origin, keep)) = kept.keep else { continue };
            match (origin, server, kept.address, id) {
                (Origin::Added, _, Some(address), _) if managed.config.backend_file.is_some() => {
                    backend_file_line(
                        &mut lines.backend_file,
                        address,
                        server.map(|server| server.id),
                        &managed.config.options,
                        keep,
                    );
                }
                (Origin::Slot, ..) if backend.slot_loss == Some(SlotLoss::NoPort) => {}
                (_, Some(server), _, Some(id)) => {
                    let declared = context.declared.and_then(|declared| declared.server(&server.name));
                    let Some(line) = StateLine::of(server, keep, declared, context.loader) else { continue };
                    line.write(&mut lines.state_file, id, &managed.name);
                    if origin == Origin::Declared {
                        lines.fixed_addresses.extend(server.address.map(|address| (server.name.clone(), address)));
                    }
                }
                _ => {}
            }
        }
        match self.lines.get(&managed.name) {
            Some(before) if *before == lines => return,
            Some(_) => _ = self.behind.insert(managed.name.clone()),
            None => self.in_doubt = true,
        }
        self.dropped.remove(&managed.name);
        self.lines.insert(managed.name.clone(), lines);
    }

    /// Whether the backend's lines may have changed, though the planner's memory has not.
    pub fn may_be_behind(&self, name: &BackendName, backend: &Backend) -> bool {
        self.lines.get(name).is_some_and(|lines| lines.volatile || backend.servers.iter().any(is_volatile))
    }

    pub fn are_kept(&self) -> bool {
        !self.lines.is_empty()
    }

    pub fn fixed_addresses(&self) -> impl Iterator<Item = (&BackendName, &ServerName, Address)> {
        self.lines.iter().flat_map(|(backend, lines)| {
            lines.fixed_addresses.iter().map(move |(server, address)| (backend, server, *address))
        })
    }

    pub fn keep_only(&mut self, active: impl Fn(&BackendName) -> bool) {
        self.dropped.extend(self.lines.extract_if(.., |name, _| !active(name)).map(|(name, _)| name));
        self.in_doubt = true;
    }

    pub fn note_new_process(&mut self) {
        self.dump.is_spent = true;
    }

    /// Someone else may have edited a template, or replaced or removed a file.
    pub fn doubt(&mut self) {
        self.in_doubt = true;
    }

    /// Until `complete`, some backend has yet to be read, and a shared state file that is there is better than a new one.
    pub fn write(&mut self, config: &Config, complete: bool, io: &mut impl Io) {
        if self.behind.is_empty() && !self.in_doubt {
            return;
        }
        let behind = std::mem::take(&mut self.behind);
        let all = std::mem::take(&mut self.in_doubt) || self.fault.is_some();
        let mut faults: Vec<String> = Vec::new();
        match &config.server_state_file {
            Some(file) if file.is_per_backend() => {
                let names: Vec<&BackendName> = if all { self.lines.keys().collect() } else { behind.iter().collect() };
                for name in names {
                    faults.extend(write_own_state_file(&file.path_for(name), self.lines.get(name), io).err());
                }
                self.dropped.retain(|name| {
                    let outcome = write_own_state_file(&file.path_for(name), None, io);
                    outcome.map_err(|fault| faults.push(fault)).is_err()
                });
            }
            shared => {
                self.dropped.clear();
                if let Some(file) = shared {
                    faults.extend(self.write_shared_state_file(file.pattern(), complete, io).err());
                }
            }
        }
        for table in &config.tables {
            if let (Some(file), Pattern::Name(name)) = (&table.backend_file, &table.pattern)
                && (all || behind.contains(name))
            {
                faults.extend(write_backend_file(name, file, self.lines.get(name), io).err());
            }
        }
        self.fault = faults.into_iter().next();
    }

    fn write_shared_state_file(&mut self, path: &Path, complete: bool, io: &mut impl Io) -> Result<(), String> {
        let present = io.read_file(path);
        let is_missing = present.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::NotFound);
        // Before 3.0 a missing file is a warning, with which `zero-warning` keeps HAProxy from starting.
        if !complete && !is_missing {
            return Ok(());
        }
        let present = present.unwrap_or_default();
        let mut content = String::from(STATE_FILE_HEADER);
        content.extend(self.lines.values().map(|lines| &*lines.state_file));
        let is_ours = |backend: &str| self.lines.contains_key(backend);
        let dumped: String = foreign_lines(&String::from_utf8_lossy(&present), is_ours).collect();
        if dumped != self.dump.lines {
            self.dump = Dump { lines: dumped, is_spent: false };
        }
        if !self.dump.is_spent {
            content += &self.dump.lines;
        }
        if present == content.as_bytes() { Ok(()) } else { write(path, content.as_bytes(), false, io) }
    }
}

fn write_own_state_file(path: &Path, lines: Option<&Lines>, io: &mut impl Io) -> Result<(), String> {
    let content = [STATE_FILE_HEADER, lines.map_or("", |lines| &lines.state_file)].concat();
    replace(path, content.as_bytes(), false, io)
}

fn write_backend_file(
    name: &BackendName,
    file: &BackendFile,
    lines: Option<&Lines>,
    io: &mut impl Io,
) -> Result<(), String> {
    // HAProxy cannot start without the file, but the servers in one that is there may be all that is known of them.
    if lines.is_none() && io.read_file(&file.path).is_ok() {
        return Ok(());
    }
    let shown = printable(&file.template.to_string_lossy());
    let template =
        io.read_file(&file.template).map_err(|error| format!("cannot read the template {shown}: {error}"))?;
    let text = encoding_rs::UTF_8.decode(&template).0;
    // HAProxy cannot read a byte order mark, so a template that has one is copied as its text.
    let template = if encoding_rs::Encoding::for_bom(&template).is_some() { text.as_bytes() } else { &template };
    let opens = |line: &str| {
        let mut words = line.split_whitespace();
        matches!(words.next(), Some("backend" | "listen")).then(|| words.next().map(str::to_owned))
    };
    if text.lines().filter_map(opens).next_back().flatten().as_deref() != Some(name.as_str()) {
        return Err(format!("the template {shown} has to end with the section `backend {name}`"));
    }
    let content = backend_file(template, &shown, lines.map_or("", |lines| &lines.backend_file));
    // An empty file after a power cut would keep HAProxy from starting.
    replace(&file.path, &content, true, io)
}

fn replace(path: &Path, content: &[u8], durably: bool, io: &mut impl Io) -> Result<(), String> {
    if io.read_file(path).is_ok_and(|present| present == content) {
        return Ok(());
    }
    write(path, content, durably, io)
}

fn write(path: &Path, content: &[u8], durably: bool, io: &mut impl Io) -> Result<(), String> {
    io.write_file(path, content, durably).map_err(|error| {
        let shown = printable(&path.to_string_lossy());
        format!("cannot write {shown}: {error}; a reload would lose servers until the agent can write in its folder")
    })
}
