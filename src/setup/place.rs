//! A line of haproxy.cfg, as it is shown to a person.

use serde::Serialize;

use crate::haproxy::cfg::Line;
use crate::model::printable;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Place {
    pub file: String,
    pub line: usize,
    pub text: String,
}

impl Place {
    pub fn of(line: &Line) -> Self {
        Self {
            file: printable(&line.file.to_string_lossy()),
            line: line.number,
            text: printable(&line.written_from(0).collect::<Vec<_>>().join(" ")),
        }
    }
}

impl std::fmt::Display for Place {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}:{}: {}", self.file, self.line, self.text)
    }
}
