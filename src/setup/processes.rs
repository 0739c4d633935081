//! `nbproc`: each process has its own servers, and a command reaches only one of them.

use std::fmt::Display;

use crate::haproxy::cfg::HaproxyCfg;

pub fn cure(count: impl Display) -> String {
    format!(
        "replace `nbproc {count}` with `nbthread {count}`. Threads share each `maxconn`, so multiply those by {count}"
    )
}

/// Threads change what HAProxy's limits mean, so a patch leaves this edit to a person.
pub fn edit_by_hand(cfg: &HaproxyCfg) -> Option<String> {
    let line = cfg.global("nbproc").last()?;
    let count = line.word(1).filter(|count| *count != "1")?;
    Some(format!(
        "{}:{} starts several processes, and the agent can reach only one. Make this edit yourself: {}",
        line.file.display(),
        line.number,
        cure(count)
    ))
}
