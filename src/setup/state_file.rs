//! Where haproxy.cfg has to ask for the state file.

use crate::haproxy::cfg::{HaproxyCfg, Line, Section};

pub const LOAD: &str = "load-server-state-from-file";

/// The line after which a backend needs `load-server-state-from-file SCOPE`, unless it has that already.
pub fn place_to_load<'a>(cfg: &'a HaproxyCfg, backend: &'a Section, scope: &str) -> Option<&'a Line> {
    let Some(line) = backend.setting(LOAD) else {
        let defaults = cfg.defaults_of(backend).filter(|defaults| !defaults.header.is_conditional);
        return Some(&defaults.unwrap_or(backend).header);
    };
    // What `defaults` says may be meant for other backends, so it is overruled for this one alone.
    let place = if backend.owns(line) { line } else { &backend.header };
    (line.word(1) != Some(scope)).then_some(place)
}
