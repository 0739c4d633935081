//! The environment in which HAProxy reads its config, as far as it is known.

use std::collections::HashMap;

/// `setenv` can double a value with each line. Past this sum, variables are left as they are written.
const MOST_EXPANDED_BYTES: usize = 16 << 20;

/// HAProxy gives itself these, so they may be set though the environment that it started with lacks them.
const OWN: [&str; 7] = ["BRANCH", "CFGFILES", "CLI", "LOCALPEER", "MASTER_CLI", "MWORKER", "STARTUP_VERSION"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value<'a> {
    Set(&'a str),
    Unset,
    Unknown,
}

/// What it means that a name is not among the variables.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Extent {
    /// Nothing: HAProxy may have others.
    #[default]
    Some,
    /// It was not set when HAProxy started.
    AllAtStart,
    /// It is not set now, though it may have been before an `unsetenv`.
    AllAtPresent,
}

#[derive(Clone)]
enum Entry {
    Set(String),
    Unset,
    Unknown,
}

#[derive(Clone, Default)]
pub struct Variables {
    entries: HashMap<String, Entry>,
    extent: Extent,
    expanded_bytes: usize,
}

/// The values may be secrets.
impl std::fmt::Debug for Variables {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list().entries(self.entries.keys()).finish()
    }
}

impl Variables {
    /// From texts of the form `NAME=VALUE`.
    pub fn new<'a>(assignments: impl IntoIterator<Item = &'a str>, extent: Extent) -> Self {
        let pairs = assignments.into_iter().filter_map(|assignment| assignment.split_once('='));
        let entries = pairs.map(|(name, value)| (name.to_owned(), Entry::Set(value.to_owned()))).collect();
        Self { entries, extent, expanded_bytes: 0 }
    }

    /// Those of a process on this machine. Only root and the process's own user can read them.
    pub fn of_process(pid: u32) -> Option<Self> {
        let bytes = std::fs::read(format!("/proc/{pid}/environ")).ok().filter(|bytes| !bytes.is_empty())?;
        Some(Self::new(String::from_utf8_lossy(&bytes).split('\0'), Extent::AllAtStart))
    }

    pub fn get(&self, name: &str) -> Value<'_> {
        let is_own = name.strip_prefix("HAPROXY_").is_some_and(|it| OWN.contains(&it) || it.ends_with("_LOG_FMT"));
        match self.entries.get(name) {
            Some(Entry::Set(value)) => Value::Set(value),
            Some(Entry::Unset) => Value::Unset,
            None if self.extent != Extent::Some && !is_own && !name.starts_with('.') => Value::Unset,
            Some(Entry::Unknown) | None => Value::Unknown,
        }
    }

    pub fn known(&self) -> impl Iterator<Item = (&str, &str)> {
        self.entries.iter().filter_map(|(name, entry)| match entry {
            Entry::Set(value) => Some((name.as_str(), value.as_str())),
            Entry::Unset | Entry::Unknown => None,
        })
    }

    /// What `${NAME-default}` stands for, if that is known.
    pub(super) fn expand(&mut self, name: &str, default: &str) -> Option<String> {
        let value = match self.get(name) {
            Value::Set(value) => value,
            Value::Unset => default,
            Value::Unknown => return None,
        };
        let total = self.expanded_bytes + value.len();
        if total > MOST_EXPANDED_BYTES {
            return None;
        }
        let value = value.to_owned();
        self.expanded_bytes = total;
        Some(value)
    }

    /// A file that removes variables may have used them before.
    pub(super) fn prepare_for(&mut self, text: &str) {
        let removes = |line: &str| matches!(line.split_whitespace().next(), Some("unsetenv" | "resetenv"));
        if self.extent == Extent::AllAtPresent && text.lines().any(removes) {
            self.extent = Extent::Some;
        }
    }

    /// Follows a line of `global`. Unless it `is_certain`, the line may not apply, or has a value that is not known.
    pub(super) fn follow(&mut self, words: &[&str], is_certain: bool) {
        let if_certain = |entry: Entry| if is_certain { entry } else { Entry::Unknown };
        match *words {
            ["setenv", name, value] => {
                self.entries.insert(name.into(), if_certain(Entry::Set(value.into())));
            }
            ["presetenv", name, value] if self.get(name) == Value::Unset => {
                self.entries.insert(name.into(), if_certain(Entry::Set(value.into())));
            }
            ["unsetenv", ref names @ ..] => {
                self.entries.extend(names.iter().map(|name| ((*name).to_owned(), if_certain(Entry::Unset))));
            }
            ["resetenv", ref kept @ ..] => {
                self.entries = kept.iter().filter_map(|name| self.entries.remove_entry(*name)).collect();
                if !is_certain {
                    self.extent = Extent::Some;
                }
            }
            _ => {}
        }
    }
}
