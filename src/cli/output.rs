//! What a command prints, and how it fails.

use std::io::Write;

use crate::config::ConfigError;
use crate::log_queue::LogQueue;
use crate::model::printable;

/// Why a command did not succeed. The kind is the exit status.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Failure {
    #[error("{0}")]
    Failed(String),
    #[error("{0}")]
    Usage(String),
    #[error("{0}")]
    TimedOut(String),
}

impl From<ConfigError> for Failure {
    fn from(error: ConfigError) -> Self {
        Self::Usage(error.to_string())
    }
}

/// Prints a result. `println!` would panic if the reader has gone, as `head` does.
pub fn say(text: &str) {
    let _ = writeln!(std::io::stdout(), "{text}");
}

pub fn say_json(value: &impl serde::Serialize) {
    say(&serde_json::to_string_pretty(value).unwrap_or_default());
}

/// Prints one line of progress, warning or failure.
pub fn note(text: &str) {
    let line = format!("drainward: {}\n", printable(text));
    let _ = if LogQueue::is_started() {
        LogQueue.write_all(line.as_bytes())
    } else {
        std::io::stderr().write_all(line.as_bytes())
    };
}
