//! Reads as much of haproxy.cfg as `check`, `init` and the running agent need.

mod conditions;
mod context;
mod declarations;
mod find;
mod limits;
mod line;
mod options;
mod variables;
mod words;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use context::Context;
pub use find::{Launch, of_process, read, same_file};
pub use line::Line;
pub use options::{Options, Setting};
pub use variables::{Extent, Variables};
pub use words::{duration, escaped};

use self::conditions::{Branches, Truth};
use self::limits::{Load, MOST_LINES, MOST_LINES_WITH_DEFAULTS, MOST_WORDS_IN_A_LINE, beyond};
use crate::model::{Server, printable};

const SECTIONS: &[&str] = &[
    "global",
    "defaults",
    "frontend",
    "backend",
    "listen",
    "peers",
    "resolvers",
    "userlist",
    "mailers",
    "cache",
    "program",
    "http-errors",
    "ring",
    "log-forward",
    "fcgi-app",
    "crt-store",
    "traces",
    "acme",
    "healthcheck",
    "log-profile",
    "namespace_list",
];

#[derive(Clone, Debug)]
pub struct Section {
    pub header: Line,
    /// Those of its `defaults` section, then its own.
    lines: Vec<Arc<Line>>,
    /// The place of that `defaults` section.
    defaults: Option<usize>,
    load: Load,
}

/// A `server` or `server-template` line, with what `default-server` gives it.
#[derive(Clone, Debug)]
pub struct ServerLine<'a> {
    pub line: &'a Line,
    /// For a template, the prefix of its servers' names.
    pub name: &'a str,
    pub address: &'a str,
    pub is_template: bool,
    pub options: Options<'a>,
}

impl<'a> ServerLine<'a> {
    pub fn is_slot(&self) -> bool {
        self.address.split(':').next() == Some(Server::SLOT_HOST)
    }

    /// Whether the server of this name comes from this line.
    pub fn declares(&self, server: &str) -> bool {
        if self.is_template {
            server.strip_prefix(self.name).is_some_and(|number| number.parse::<u32>().is_ok())
        } else {
            server == self.name
        }
    }

    /// Nothing if its port depends on the client's, or is not known.
    pub fn port(&self) -> Option<&str> {
        let (_, port) = self.address.rsplit_once(':')?;
        port.parse::<u16>().is_ok_and(|number| number > 0 && !port.starts_with('+')).then_some(port)
    }

    /// The `port` of its check, unless that is the port for traffic.
    pub fn separate_check_port(&self) -> Option<Setting<'a>> {
        self.options.get("port").filter(|port| self.is_slot() || port.value != self.port())
    }
}

impl Section {
    /// The lines that start with these words.
    pub fn all<'a>(&'a self, keywords: &str) -> impl DoubleEndedIterator<Item = &'a Line> {
        self.lines.iter().map(|line| &**line).filter(move |line| line.starts_with(keywords))
    }

    /// The line that is in force, unless a later one says `no` to it.
    pub fn setting(&self, keywords: &str) -> Option<&Line> {
        let negation = format!("no {keywords}");
        let last = self.lines.iter().rfind(|line| line.starts_with(keywords) || line.starts_with(&negation))?;
        last.starts_with(keywords).then_some(last)
    }

    /// Whether this line of the section is its own, and not one of its `defaults`.
    pub fn owns(&self, line: &Line) -> bool {
        line.file == self.header.file && line.number > self.header.number
    }

    pub fn default_server(&self) -> Options<'_> {
        let mut options = Options::default();
        self.all("default-server").for_each(|line| options.add_line(line, 1));
        options
    }

    pub fn servers(&self) -> Vec<ServerLine<'_>> {
        let mut inherited = Options::default();
        let mut servers: Vec<ServerLine<'_>> = Vec::new();
        for line in &self.lines {
            let is_template = line.starts_with("server-template");
            if line.starts_with("default-server") {
                inherited.add_line(line, 1);
            } else if is_template || line.starts_with("server") {
                let at = if is_template { 3 } else { 2 };
                let mut options = inherited.clone();
                options.add_line(line, at + 1);
                let (name, address) = (line.word(1).unwrap_or_default(), line.word(at).unwrap_or_default());
                servers.push(ServerLine { line, name, address, is_template, options });
            }
        }
        servers
    }
}

#[derive(Clone, Debug, Default)]
pub struct HaproxyCfg {
    pub files: Vec<Arc<Path>>,
    /// The first condition that could not be decided. Each branch that may apply is read.
    pub condition: Option<Line>,
    context: Context,
    branches: Branches,
    sections: Vec<Section>,
    /// Places in `sections` by [`name_key`]: the latest `defaults` of each name, and the first of any other kind.
    by_name: HashMap<String, usize>,
    latest_defaults: Option<usize>,
    /// Rules ask for these once for each backend, so they are not searched for.
    globals: Vec<usize>,
    lines_read: usize,
    lines_inherited: usize,
}

fn name_key(kind: &str, name: &str) -> String {
    format!("{kind} {name}")
}

impl HaproxyCfg {
    pub fn new(context: Context) -> Self {
        Self { context, ..Self::default() }
    }

    /// Reads one more file, as one more `-f` does. It fails only at a limit.
    pub fn add(&mut self, file: &Path, text: &str) -> Result<(), String> {
        let file: Arc<Path> = file.into();
        self.context.variables.prepare_for(text);
        self.branches = Branches::default();
        for (number, text) in (1..).zip(text.lines()) {
            let at_line = |why| format!("{}: line {number}: {why}", printable(&file.to_string_lossy()));
            let too_many = || beyond(MOST_WORDS_IN_A_LINE, "words in a line", "HAProxy refuses it too, so shorten it");
            let words = words::split(text, MOST_WORDS_IN_A_LINE, &mut self.context.variables);
            let words = words.ok_or_else(|| at_line(too_many()))?;
            if words.count() > 0 {
                let is_conditional = self.branches.applies() == Truth::Maybe;
                self.add_line(Line { file: file.clone(), number, is_conditional, words }).map_err(at_line)?;
            }
        }
        self.files.push(file);
        Ok(())
    }

    fn add_line(&mut self, line: Line) -> Result<(), String> {
        let first = line.word(0).unwrap_or_default();
        if first.starts_with('.') {
            self.branches.follow(&line, &self.context);
            if self.branches.applies() == Truth::Maybe {
                self.condition.get_or_insert(line);
            }
        } else if self.branches.applies() != Truth::No {
            self.apply(line)?;
        }
        self.lines_read += 1;
        if self.lines_read > MOST_LINES {
            return Err(beyond(MOST_LINES, "lines", limits::NAME_FEWER_FILES));
        }
        if self.lines_read + self.lines_inherited > MOST_LINES_WITH_DEFAULTS {
            return Err(beyond(
                MOST_LINES_WITH_DEFAULTS,
                "lines with `defaults` written out",
                limits::NAME_FEWER_FILES,
            ));
        }
        Ok(())
    }

    fn apply(&mut self, line: Line) -> Result<(), String> {
        if SECTIONS.contains(&line.word(0).unwrap_or_default()) {
            self.open_section(line);
        } else if let Some(section) = self.sections.last_mut() {
            if section.header.word(0) == Some("global") {
                let is_certain = !line.is_conditional && !line.has_unknown_variable();
                self.context.variables.follow(&line.words_from(0).collect::<Vec<_>>(), is_certain);
            }
            section.load.add(&line)?;
            section.lines.push(line.into());
        }
        Ok(())
    }

    fn open_section(&mut self, header: Line) {
        let place_of_defaults = self.defaults_for(&header);
        let defaults = place_of_defaults.and_then(|place| self.sections.get(place));
        let lines = defaults.map(|section| section.lines.clone()).unwrap_or_default();
        let load = defaults.map(|section| section.load).unwrap_or_default();
        let place = self.sections.len();
        let kind = header.word(0).unwrap_or_default();
        let key = name_key(kind, header.word(1).unwrap_or_default());
        match kind {
            "global" => self.globals.push(place),
            "defaults" => {
                self.latest_defaults = Some(place);
                self.by_name.insert(key, place);
            }
            _ => {
                self.by_name.entry(key).or_insert(place);
            }
        }
        self.lines_inherited += lines.len();
        self.sections.push(Section { header, lines, defaults: place_of_defaults, load });
    }

    fn defaults_for(&self, header: &Line) -> Option<usize> {
        match (header.word(0), header.value("from")) {
            (_, Some(name)) => self.by_name.get(&name_key("defaults", name)).copied(),
            (Some("backend" | "listen"), None) => self.latest_defaults,
            _ => None,
        }
    }

    pub fn defaults_of(&self, section: &Section) -> Option<&Section> {
        self.sections.get(section.defaults?)
    }

    /// Every `backend` and `listen` section.
    pub fn backends(&self) -> impl Iterator<Item = &Section> {
        self.sections.iter().filter(|section| matches!(section.header.word(0), Some("backend" | "listen")))
    }

    pub fn sections<'a>(&'a self, kind: &str) -> impl DoubleEndedIterator<Item = &'a Section> {
        self.sections.iter().filter(move |section| section.header.word(0) == Some(kind))
    }

    pub fn section(&self, kind: &str, name: &str) -> Option<&Section> {
        self.sections.get(*self.by_name.get(&name_key(kind, name))?)
    }

    pub fn backend(&self, name: &str) -> Option<&Section> {
        self.section("backend", name).or_else(|| self.section("listen", name))
    }

    pub fn global<'a>(&'a self, keywords: &str) -> impl Iterator<Item = &'a Line> {
        self.globals.iter().flat_map(move |place| self.sections[*place].all(keywords))
    }

    /// The file that `load-server-state-from-file global` loads.
    pub fn state_file(&self) -> Option<(&Line, PathBuf)> {
        let line = self.global("server-state-file").last()?;
        Some((line, self.state_base().join(line.word(1)?)))
    }

    /// The file that a backend loads with `load-server-state-from-file local`.
    pub fn own_state_file(&self, backend: &str) -> Option<PathBuf> {
        let named = self.backend(backend)?.setting("server-state-file-name").and_then(|line| line.word(1));
        Some(self.state_base().join(named.filter(|name| *name != "use-backend-name").unwrap_or(backend)))
    }

    fn state_base(&self) -> &Path {
        Path::new(self.global("server-state-base").last().and_then(|line| line.word(1)).unwrap_or_default())
    }

    /// The line that declares a stick table, and the name of the `peers` section that shares it.
    pub fn table<'a>(&'a self, name: &'a str) -> Option<(&'a Line, Option<&'a str>)> {
        if let Some((peers, table)) = name.split_once('/') {
            let line = self.section("peers", peers)?.all("table").find(|line| line.word(1) == Some(table))?;
            return Some((line, Some(peers)));
        }
        let line = self.backend(name).or_else(|| self.section("frontend", name))?.setting("stick-table")?;
        Some((line, line.value("peers")))
    }
}

#[cfg(test)]
mod tests;
