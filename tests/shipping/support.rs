use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use drainward_rig::*;
use serde_json::Value;

/// What the rig's HAProxy leaves out on purpose, and `check` asks for.
pub const REDISPATCH: &str = "retries 3\noption redispatch 1\n";

pub fn project(path: impl AsRef<Path>) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

pub fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(project(&path)).unwrap_or_else(|error| panic!("{}: {error}", path.as_ref().display()))
}

/// Every file of the project that ends so.
pub fn files(extension: &str) -> Vec<PathBuf> {
    let (mut found, mut folders) = (Vec::new(), vec![project("")]);
    while let Some(folder) = folders.pop() {
        for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
            let name = path.file_name().unwrap().to_string_lossy();
            if path.is_dir() && name != "target" && !name.starts_with('.') {
                folders.push(path);
            } else if path.extension().is_some_and(|it| it == extension) {
                found.push(path);
            }
        }
    }
    found.sort();
    found
}

pub fn run(command: &mut Command) -> Finished {
    Process::spawn(&command.get_program().to_string_lossy(), command).finish()
}

/// The words that stand between backticks.
pub fn code_spans(text: &str) -> impl Iterator<Item = &str> {
    text.lines().flat_map(|line| line.split('`').skip(1).step_by(2))
}

/// The part of a page from this heading to the next.
pub fn section(page: &str, heading: &str) -> String {
    let text = read(page);
    let rest = text.split_once(&format!("# {heading}\n")).unwrap_or_else(|| panic!("{page} has no {heading}")).1;
    rest.split("\n##").next().unwrap().to_owned()
}

pub fn concerns(finding: &Value, backend: &str) -> bool {
    finding["backends"].as_array().unwrap().iter().any(|name| name == backend)
}

/// The text of each line that a finding names.
pub fn places(finding: &Value) -> Vec<&str> {
    finding["places"].as_array().unwrap().iter().map(|place| place["text"].as_str().unwrap()).collect()
}

/// The findings of `check --json` that are not `ok`.
pub struct Findings(pub Vec<Value>);

impl Findings {
    #[track_caller]
    pub fn of(agent: &Agent, flags: &[&str]) -> Self {
        Self::in_output(agent.cli(&[&["check", "--json"], flags].concat()))
    }

    #[track_caller]
    pub fn in_output(finished: Finished) -> Self {
        let document = finished.json();
        let all = document["findings"].as_array().unwrap();
        let fails = all.iter().any(|finding| finding["level"] == "error");
        assert_eq!((finished.code, &document["ok"]), (Some(i32::from(fails)), &Value::from(!fails)), "{finished}");
        Self(all.iter().filter(|finding| finding["level"] != "ok").cloned().collect())
    }

    /// Asserts these and no others, each as `LEVEL CODE`.
    #[track_caller]
    pub fn are(self, expected: &[&str]) -> Self {
        let short = |it: &Value| format!("{} {}", it["level"].as_str().unwrap(), it["code"].as_str().unwrap());
        assert_eq!(self.0.iter().map(short).collect::<Vec<_>>(), expected, "{:#}", Value::from(self.0.clone()));
        self
    }

    /// Asserts that the first has this text in this field.
    #[track_caller]
    pub fn with(self, field: &str, text: &str) -> Self {
        let found = self.0[0].pointer(field).and_then(Value::as_str).unwrap_or_default();
        assert!(found.contains(text), "expected {text:?} in {field} of {:#}", self.0[0]);
        self
    }
}
