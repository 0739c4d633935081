//! Keeps `server_state_file` and each `backend_file` current, so that a reload finds the servers as they are.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::Edges;
use super::lasting::Lasting;
use super::managed::Managed;
use crate::config::{BackendFile, Config, Pattern};
use crate::haproxy::{STATE_FILE_HEADER, backend_file_line, state_file_line};
use crate::model::{Backend, BackendName, Finder, Origin, printable};
use crate::plan::Report;
use crate::source::document::decode;

#[derive(Debug, Default, PartialEq)]
struct Lines {
    state_file: String,
    backend_file: String,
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
    pub fault: Lasting,
}

impl ReloadFiles {
    /// `id` is the backend's in HAProxy.
    pub fn update(&mut self, config: &Config, managed: &Managed, id: u32, backend: &Backend, report: &Report) {
        if config.server_state_file.is_none() && managed.table.backend_file.is_none() {
            return;
        }
        let id = config.server_state_file.as_ref().map(|file| if file.is_per_backend() { id } else { 0 });
        let mut servers = Finder::new(&backend.servers);
        let mut lines = Lines::default();
        for kept in &report.servers {
            let server = kept.name.as_ref().and_then(|name| backend.servers.get(servers.position_of(name)?));
            let Some((origin, keep)) = kept.keep else { continue };
            match (origin, server, kept.address, id) {
                (Origin::Added, _, Some(address), _) if managed.table.backend_file.is_some() => {
                    backend_file_line(
                        &mut lines.backend_file,
                        address,
                        server.map(|server| server.id),
                        &managed.table.options,
                        keep,
                    );
                }
                (_, Some(server), _, Some(id)) => {
                    state_file_line(&mut lines.state_file, (id, &managed.name), server, keep)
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

    pub fn keep_only(&mut self, active: impl Fn(&BackendName) -> bool) {
        self.dropped.extend(self.lines.extract_if(.., |name, _| !active(name)).map(|(name, _)| name));
        self.in_doubt = true;
    }

    /// Someone else may have edited a template, or replaced or removed a file.
    pub fn doubt(&mut self) {
        self.in_doubt = true;
    }

    /// Until `complete`, some backend has yet to be read, and a shared state file that is there is better than a new one.
    pub fn write(&mut self, config: &Config, complete: bool, edges: &mut impl Edges) {
        if self.behind.is_empty() && !self.in_doubt {
            return;
        }
        let behind = std::mem::take(&mut self.behind);
        let all = std::mem::take(&mut self.in_doubt) || self.fault.get().is_some();
        let mut faults: Vec<String> = Vec::new();
        let mut write_state = |path: &Path, lines: &mut dyn Iterator<Item = &Lines>| {
            let parts: Vec<&str> = [STATE_FILE_HEADER].into_iter().chain(lines.map(|it| &*it.state_file)).collect();
            let outcome = replace(path, &parts.concat(), Replacing { durably: false, unread: !all }, edges);
            outcome.map_err(|fault| faults.push(fault)).is_ok()
        };
        match &config.server_state_file {
            Some(file) if file.is_per_backend() => {
                let names: Vec<&BackendName> = if all { self.lines.keys().collect() } else { behind.iter().collect() };
                for name in names {
                    write_state(&file.path_for(name), &mut self.lines.get(name).into_iter());
                }
                self.dropped.retain(|name| !write_state(&file.path_for(name), &mut std::iter::empty()));
            }
            shared => {
                self.dropped.clear();
                if let Some(file) = shared.as_ref().filter(|_| complete) {
                    write_state(file.pattern(), &mut self.lines.values());
                }
            }
        }
        for table in &config.tables {
            if let (Some(file), Pattern::Name(name)) = (&table.backend_file, &table.pattern)
                && (all || behind.contains(name))
            {
                faults.extend(write_backend_file(name, file, self.lines.get(name), edges).err());
            }
        }
        self.fault.log(faults.into_iter().next(), "the files for a reload are current again");
    }
}

fn write_backend_file(
    name: &BackendName,
    file: &BackendFile,
    lines: Option<&Lines>,
    edges: &mut impl Edges,
) -> Result<(), String> {
    // HAProxy cannot start without the file, but the servers in one that is there may be all that is known of them.
    if lines.is_none() && edges.read_file(&file.path).is_ok() {
        return Ok(());
    }
    let shown = printable(&file.template.to_string_lossy());
    let template =
        edges.read_file(&file.template).map_err(|error| format!("cannot read the template {shown}: {error}"))?;
    let template = decode::text(&template);
    let opens = |line: &str| {
        let mut words = line.split_whitespace();
        matches!(words.next(), Some("backend" | "listen")).then(|| words.next().map(str::to_owned))
    };
    if template.lines().filter_map(opens).next_back().flatten().as_deref() != Some(name.as_str()) {
        return Err(format!("the template {shown} has to end with the section `backend {name}`"));
    }
    let servers = lines.map_or("", |lines| &lines.backend_file);
    let content =
        format!("# Written by drainward from {shown}. Edit that file instead.\n{}\n{servers}", template.trim_end());
    // An empty file after a power cut would keep HAProxy from starting.
    replace(&file.path, &content, Replacing { durably: true, unread: false }, edges)
}

struct Replacing {
    durably: bool,
    /// Without a look at whether the file has this content already.
    unread: bool,
}

fn replace(path: &Path, content: &str, how: Replacing, edges: &mut impl Edges) -> Result<(), String> {
    if !how.unread && edges.read_file(path).is_ok_and(|present| present == content.as_bytes()) {
        return Ok(());
    }
    edges.write_file(path, content.as_bytes(), how.durably).map_err(|error| {
        let shown = printable(&path.to_string_lossy());
        format!("cannot write {shown}: {error}; a reload would lose servers until the agent can write in its folder")
    })
}
