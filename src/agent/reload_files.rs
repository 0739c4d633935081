//! Keeps `server_state_file` and each `backend_file` current, so that a reload finds the servers as they are.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use super::Edges;
use super::lasting::Lasting;
use super::managed::Managed;
use crate::config::{BackendFile, Config, Pattern};
use crate::haproxy::{STATE_FILE_HEADER, backend_file_line, state_file_line};
use crate::model::{Backend, BackendName, Origin, Server, ServerName, printable};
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
    /// The files may not say what `lines` do.
    stale: bool,
    pub fault: Lasting,
}

impl ReloadFiles {
    pub fn update(&mut self, config: &Config, managed: &Managed, backend: &Backend, report: &Report) {
        if config.server_state_file.is_none() && managed.table.backend_file.is_none() {
            return;
        }
        let servers: HashMap<&ServerName, &Server> =
            backend.servers.iter().map(|server| (&server.name, server)).collect();
        let mut lines = Lines::default();
        for kept in &report.servers {
            let Some((origin, keep)) = kept.keep else { continue };
            let server = kept.name.as_ref().and_then(|name| servers.get(name));
            match (origin, server, kept.address) {
                (Origin::Added, _, Some(address)) if managed.table.backend_file.is_some() => {
                    backend_file_line(
                        &mut lines.backend_file,
                        address,
                        server.map(|server| server.id),
                        &managed.table.options,
                        keep,
                    );
                }
                (_, Some(server), _) if config.server_state_file.is_some() => {
                    state_file_line(&mut lines.state_file, &managed.name, server, keep)
                }
                _ => {}
            }
        }
        self.stale |= self.lines.get(&managed.name) != Some(&lines);
        self.lines.insert(managed.name.clone(), lines);
    }

    pub fn keep_only(&mut self, active: impl Fn(&BackendName) -> bool) {
        self.lines.retain(|name, _| active(name));
        self.stale = true;
    }

    /// Someone else may have edited a template, or replaced or removed a file.
    pub fn doubt(&mut self) {
        self.stale = true;
    }

    /// Until `complete`, some backend has yet to be read, and the state file that is there is better than a new one.
    pub fn write(&mut self, config: &Config, complete: bool, edges: &mut impl Edges) {
        if !std::mem::take(&mut self.stale) {
            return;
        }
        let mut faults: Vec<String> = Vec::new();
        if let Some(path) = config.server_state_file.as_ref().filter(|_| complete) {
            let lines = self.lines.values().map(|lines| lines.state_file.as_str());
            let content: String = std::iter::once(STATE_FILE_HEADER).chain(lines).collect();
            faults.extend(replace(path, &content, false, edges).err());
        }
        for table in &config.tables {
            if let (Pattern::Name(name), Some(file)) = (&table.pattern, &table.backend_file) {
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
    replace(&file.path, &content, true, edges)
}

fn replace(path: &Path, content: &str, durable: bool, edges: &mut impl Edges) -> Result<(), String> {
    if edges.read_file(path).is_ok_and(|present| present == content.as_bytes()) {
        return Ok(());
    }
    edges.write_file(path, content.as_bytes(), durable).map_err(|error| {
        let shown = printable(&path.to_string_lossy());
        format!("cannot write {shown}: {error}; a reload would lose servers until the agent can write in its folder")
    })
}
