//! `nbproc`: each process has its own servers, and a command reaches only one of them.

use std::fmt::Display;

use super::place::Place;
use crate::haproxy::cfg::{HaproxyCfg, Line};
use crate::model::printable;

pub fn cure(count: impl Display) -> String {
    format!(
        "replace `nbproc {count}` with `nbthread {count}`. Threads share each `maxconn`, so multiply those by {count}"
    )
}

pub fn line(cfg: &HaproxyCfg) -> Option<&Line> {
    cfg.global("nbproc").last()
}

/// Threads change what HAProxy's limits mean, so a patch leaves this edit to a person.
pub fn edit_by_hand(cfg: &HaproxyCfg) -> Option<String> {
    let line = line(cfg).filter(|line| line.word(1) != Some("1"))?;
    let (place, cure) = (Place::of(line), cure(printable(line.written_from(1).next()?)));
    Some(format!("{place} starts several processes, and the agent can reach only one. Make this edit yourself: {cure}"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::haproxy::cfg::Context;

    #[test]
    fn the_advice_quotes_the_line_as_it_is_written() {
        let advice = |count: &str| {
            let mut cfg = HaproxyCfg::new(Context::default());
            cfg.add("haproxy.cfg".as_ref(), &format!("global\nsetenv CORES {count}\nnbproc \"$CORES\"\n")).unwrap();
            edit_by_hand(&cfg)
        };
        assert_eq!(advice("1"), None);
        let advice = advice("4").unwrap();
        assert!(advice.starts_with("haproxy.cfg:3: nbproc \"$CORES\" starts"), "{advice}");
        assert!(advice.contains("replace `nbproc \"$CORES\"` with `nbthread \"$CORES\"`"), "{advice}");
    }
}
