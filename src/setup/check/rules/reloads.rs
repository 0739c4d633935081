//! Whether a reload of HAProxy finds the servers as they are.

use super::subject::{Rule, Subject};
use crate::haproxy::cfg::{duration, escaped};
use crate::model::Mode;
use crate::setup::check::evidence::Evidence;
use crate::setup::check::{Finding, Level};
use crate::setup::state_file::{LOAD, place_to_load};

pub(super) const RULES: &[Rule] =
    &[no_state_file, state_file_not_loaded, zero_warning, starts_down, no_backend_file, backend_file_not_loaded];

/// It is a global keyword from 2.5, and one of a proxy before.
pub(super) fn grace(evidence: &Evidence) -> Option<Finding> {
    let cfg = evidence.cfg.as_ref().ok()?;
    let sections = ["global", "defaults", "frontend", "listen"].into_iter().flat_map(|kind| cfg.sections(kind));
    let mut lines = sections.filter_map(|section| section.setting("grace"));
    let line = lines.find(|line| line.word(1).and_then(duration).is_none_or(|time| !time.is_zero()))?;
    let why = "with `grace`, an old worker still takes new clients after a reload, and sends them to servers that have \
        been drained since";
    Some(
        Finding::error("grace", why)
            .fix("remove `grace`, which is not meant for an HAProxy that is reloaded")
            .caused_by(line),
    )
}

fn needs_state_file(it: &Subject<'_>) -> bool {
    it.mode != Mode::Dynamic && !it.is_another_tools()
}

fn no_state_file(it: &Subject<'_>) -> Option<Finding> {
    if !needs_state_file(it) || it.evidence.config.server_state_file.is_some() {
        return None;
    }
    let why = match it.mode {
        Mode::Slots => "a reload empties its slots, and requests fail until the agent has filled them again",
        _ => "a reload puts its drained servers back in service, until the agent has taken them out again",
    };
    let finding = Finding::warning("reload-gap", why);
    Some(match it.cfg.and_then(|cfg| cfg.state_file()) {
        Some((line, path)) => finding.fix(format!("set `server_state_file = {path:?}` under [haproxy]")).at(line),
        None => finding.fix(format!(
            "set `server_state_file` under [haproxy]; in haproxy.cfg name that file in a global `server-state-file` \
             line, and add `{LOAD} global`"
        )),
    })
}

fn state_file_not_loaded(it: &Subject<'_>) -> Option<Finding> {
    let file = it.evidence.config.server_state_file.as_ref().filter(|_| needs_state_file(it))?;
    let path = file.path_for(&it.preview.name);
    let kept = path.display();
    let (cfg, section) = it.cfg.zip(it.section)?;
    let finding =
        |level, why: &str| Finding::new(level, "state-file", format!("a reload would not load {kept}: {why}"));
    let (scope, which, line, loaded, fix) = if file.is_per_backend() {
        let fix = format!("write `server-state-file-name {kept}`, or set `server-state-base` to its folder");
        ("local", "the backend's own", it.line_for(LOAD), cfg.own_state_file(it.preview.name.as_str())?, fix)
    } else if let Some((line, loaded)) = cfg.state_file() {
        let fix = "give `server-state-file` and `server_state_file` the same path".into();
        ("global", "the global", Some(line), loaded, fix)
    } else {
        let fix = format!(
            "add `server-state-file {}` to `global`, and `{LOAD} global` below each line that is named here. \
             `drainward init --patch` prints such lines",
            escaped(&path.to_string_lossy())
        );
        let finding = finding(Level::Error, "haproxy.cfg names no state file");
        return Some(finding.fix(fix).at(place_to_load(cfg, section, "global")));
    };
    if let Some(place) = place_to_load(cfg, section, scope) {
        let finding = finding(Level::Error, &format!("haproxy.cfg does not ask for {which} state file"));
        return Some(finding.fix(format!("add `{LOAD} {scope}` below each line that is named here")).at(place));
    }
    let why = format!("haproxy.cfg names {}", loaded.display());
    let finding = match () {
        () if it.evidence.sharing_state_file.contains(&it.preview.name) => return None,
        () if it.evidence.launch.is_some() && !why.contains('$') => finding(Level::Error, &why),
        // A variable, or another container's mounts, can make two paths one file.
        () => Finding::unseen("state-file", format!("{why}, which may or may not be {kept} as seen from here")),
    };
    Some(finding.fix(fix).at(line))
}

fn zero_warning(it: &Subject<'_>) -> Option<Finding> {
    let file = it.evidence.config.server_state_file.as_ref()?;
    let cfg = it.cfg.filter(|cfg| cfg.forbids_warnings(it.evidence.launch.as_ref()))?;
    let line = cfg.global("zero-warning").next();
    let name = if line.is_some() { "`zero-warning`" } else { "HAProxy's flag `-dW`" };
    let (why, fix) = if it.mode == Mode::Slots {
        (
            "the state file has to keep filled slots out, since HAProxy warns of each one that it loads. So requests \
             fail after a reload until the agent has put them back",
            format!("remove {name}, or use added servers with a `backend_file` in place of slots"),
        )
    } else if file.is_per_backend() {
        (
            "HAProxy does not start if a backend's own state file is missing, or names a server that is gone",
            format!("use one state file for all backends, or remove {name}"),
        )
    } else {
        return None;
    };
    let finding = Finding::error("zero-warning", format!("with {name}, {why}")).fix(fix);
    Some(match line {
        Some(line) => finding.caused_by(line),
        None => finding,
    })
}

fn starts_down(it: &Subject<'_>) -> Option<Finding> {
    if !it.cfg?.forbids_warnings(it.evidence.launch.as_ref()) {
        return None;
    }
    let declared = it.lines.iter().filter(|line| !line.is_slot());
    let mut settings = declared.filter_map(|line| line.options.get("init-state"));
    let setting = settings.find(|setting| matches!(setting.value, Some("down" | "fully-down")))?;
    let why = format!(
        "with `{setting}` its servers are DOWN after each reload, and a state file that keeps them UP would raise a \
         warning, which this HAProxy does not allow"
    );
    Some(Finding::error("zero-warning", why).fix("remove `init-state`, or allow warnings").at(setting.line))
}

fn no_backend_file(it: &Subject<'_>) -> Option<Finding> {
    (it.mode == Mode::Dynamic && it.preview.config.backend_file.is_none()).then(|| {
        let why = "a reload forgets added servers, and requests fail until the agent has put them back";
        Finding::warning("reload-gap", why)
            .fix("use slots with `server_state_file`, or set `backend_file`")
            .at(it.header())
    })
}

fn backend_file_not_loaded(it: &Subject<'_>) -> Option<Finding> {
    let (file, header) = it.preview.config.backend_file.as_ref().zip(it.header())?;
    let (path, template) = (file.path.display(), file.template.display());
    (!it.evidence.from_backend_file.contains(&it.preview.name)).then(|| {
        Finding::error(
            "backend-file",
            format!("HAProxy does not read this backend from {path}, so a reload empties it"),
        )
        .fix(format!("keep the section in {template} alone, and start HAProxy with `-f {path}`"))
        .at(header)
    })
}
