use serde::Serialize;

use crate::haproxy::cfg::Line;
use crate::model::{BackendName, printable};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Ok,
    /// `check` could not tell.
    Unseen,
    /// The guarantees hold until something else goes wrong, or hold in a weaker form.
    Warning,
    /// The agent cannot work, or a guarantee does not hold.
    Error,
}

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub level: Level,
    /// Scripts match on it, so it never changes.
    pub code: &'static str,
    pub backend: Option<BackendName>,
    pub message: String,
    pub fix: Option<String>,
    /// The line of haproxy.cfg to change, or the section to add one to.
    pub at: Option<Place>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Place {
    pub file: String,
    pub line: usize,
    pub text: String,
}

impl std::fmt::Display for Place {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}:{}: {}", self.file, self.line, self.text)
    }
}

impl Finding {
    pub fn new(level: Level, code: &'static str, message: impl AsRef<str>) -> Self {
        Self { level, code, backend: None, message: printable(message.as_ref()), fix: None, at: None }
    }

    pub fn ok(code: &'static str, message: impl AsRef<str>) -> Self {
        Self::new(Level::Ok, code, message)
    }

    pub fn unseen(code: &'static str, message: impl AsRef<str>) -> Self {
        Self::new(Level::Unseen, code, message)
    }

    pub fn warning(code: &'static str, message: impl AsRef<str>) -> Self {
        Self::new(Level::Warning, code, message)
    }

    pub fn error(code: &'static str, message: impl AsRef<str>) -> Self {
        Self::new(Level::Error, code, message)
    }

    /// From a message of the agent, which reads `cause; cure`.
    pub fn relayed(level: Level, code: &'static str, text: &str) -> Self {
        match text.split_once("; ") {
            Some((cause, cure)) => Self::new(level, code, cause).fix(cure),
            None => Self::new(level, code, text),
        }
    }

    pub fn fix(self, fix: impl AsRef<str>) -> Self {
        Self { fix: Some(printable(fix.as_ref())), ..self }
    }

    pub fn at<'a>(self, line: impl Into<Option<&'a Line>>) -> Self {
        let place = |line: &Line| Place {
            file: printable(&line.file.to_string_lossy()),
            line: line.number,
            text: printable(&line.words_from(0).collect::<Vec<_>>().join(" ")),
        };
        Self { at: line.into().map(place), ..self }
    }
}

/// `a, b, c and 4 more`
pub fn some_of(names: impl IntoIterator<Item: ToString>) -> Option<String> {
    let mut names = names.into_iter();
    let first: Vec<String> = names.by_ref().take(3).map(|name| name.to_string()).collect();
    match names.count() {
        0 => (!first.is_empty()).then(|| first.join(", ")),
        more => Some(format!("{} and {more} more", first.join(", "))),
    }
}
