use std::collections::{HashMap, HashSet};

use serde::Serialize;

use crate::haproxy::cfg::Line;
use crate::model::{BackendName, printable};
use crate::setup::place::Place;

const MOST_BACKENDS_SHOWN: usize = 12;
const MOST_PLACES_SHOWN: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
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
    /// Absent unless it concerns exactly one backend.
    pub backend: Option<BackendName>,
    pub backends: Vec<BackendName>,
    pub message: String,
    pub fix: Option<String>,
    /// The line of haproxy.cfg to change, or the section to add one to.
    pub at: Option<Place>,
    /// All such lines. `at` is the first.
    pub places: Vec<Place>,
}

impl Finding {
    pub fn new(level: Level, code: &'static str, message: impl AsRef<str>) -> Self {
        let message = printable(message.as_ref());
        Self { level, code, backend: None, backends: Vec::new(), message, fix: None, at: None, places: Vec::new() }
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
        self.at_each(line.into())
    }

    pub fn at_each<'a>(self, lines: impl IntoIterator<Item = &'a Line>) -> Self {
        let places: Vec<Place> = lines.into_iter().map(Place::of).collect();
        Self { at: places.first().cloned(), places, ..self }
    }

    /// For what only this line shows, which may stand in a branch that is off.
    pub fn caused_by(self, line: &Line) -> Self {
        if !line.is_conditional {
            return self.at(line);
        }
        Self { level: Level::Unseen, message: format!("if this branch applies: {}", self.message), ..self }.at(line)
    }

    pub fn of(self, backend: &BackendName) -> Self {
        Self { backend: Some(backend.clone()), backends: vec![backend.clone()], ..self }
    }

    /// The message, after the backends that it concerns.
    pub fn headline(&self) -> String {
        match first_of(MOST_BACKENDS_SHOWN, &self.backends) {
            Some(backends) => format!("{backends}: {}", self.message),
            None => self.message.clone(),
        }
    }

    /// The lines that follow the headline.
    pub fn details(&self) -> impl Iterator<Item = String> {
        let shown = self.places.iter().take(MOST_PLACES_SHOWN).map(|place| format!("at:  {place}"));
        let more = self.places.len().saturating_sub(MOST_PLACES_SHOWN);
        let rest = (more > 0).then(|| format!("     and {more} more, which `drainward check --json` lists"));
        shown.chain(rest).chain(self.fix.iter().map(|fix| format!("fix: {fix}")))
    }

    /// An error that has a line of its own stays with its backend. The state file is one matter, wherever its lines go.
    fn cause(&self) -> Cause {
        let place = if self.level == Level::Error && self.code != "state-file" { self.at.clone() } else { None };
        Cause { level: self.level, code: self.code, message: self.message.clone(), fix: self.fix.clone(), place }
    }
}

#[derive(PartialEq, Eq, Hash)]
struct Cause {
    level: Level,
    code: &'static str,
    message: String,
    fix: Option<String>,
    place: Option<Place>,
}

/// Makes one finding of all that have the same cause, where the first of them stood.
pub fn merge(findings: Vec<Finding>) -> Vec<Finding> {
    let mut merged: Vec<Finding> = Vec::new();
    let mut positions: HashMap<Cause, usize> = HashMap::new();
    for finding in findings {
        let position = *positions.entry(finding.cause()).or_insert(merged.len());
        match merged.get_mut(position) {
            Some(first) => {
                first.backend = None;
                first.backends.extend(finding.backends);
                first.places.extend(finding.places);
            }
            None => merged.push(finding),
        }
    }
    for finding in &mut merged {
        let mut seen: HashSet<Place> = HashSet::new();
        finding.places.retain(|place| seen.insert(place.clone()));
        finding.at = finding.places.first().cloned();
    }
    merged
}

/// `a, b, c and 4 more`
pub fn some_of(names: impl IntoIterator<Item: ToString>) -> Option<String> {
    first_of(3, names)
}

fn first_of(most: usize, names: impl IntoIterator<Item: ToString>) -> Option<String> {
    let mut names = names.into_iter();
    let first: Vec<String> = names.by_ref().take(most).map(|name| name.to_string()).collect();
    match names.count() {
        0 => (!first.is_empty()).then(|| first.join(", ")),
        more => Some(format!("{} and {more} more", first.join(", "))),
    }
}
