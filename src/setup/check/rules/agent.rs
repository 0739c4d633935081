//! What concerns no one backend: HAProxy's process, the master socket, files and peers.

use std::io::ErrorKind;

use super::fleet;
use crate::config::Pattern;
use crate::haproxy;
use crate::model::Policy;
use crate::setup::check::evidence::{Evidence, Unwritable};
use crate::setup::check::finding::some_of;
use crate::setup::check::{Finding, Level};
use crate::setup::processes;

pub fn judge(evidence: &Evidence) -> Vec<Finding> {
    let (config, live) = (&evidence.config, &evidence.live);
    let answers = format!("HAProxy {} answers on {} with level admin", live.info.version.text, config.socket);
    let saved_state = live.state_problem.as_ref().map(|problem| {
        Finding::warning("saved-state", format!("the saved state in {} {problem}", config.state_dir.display()))
            .fix("run `check` as the agent's user; a damaged state needs nothing, as the agent goes on from what HAProxy has")
    });
    let single =
        [Some(Finding::ok("socket", answers)), processes(evidence), master(evidence), closing(evidence), saved_state];
    let mut findings: Vec<Finding> = single.into_iter().flatten().collect();
    findings.extend(haproxy_cfg(evidence));
    findings.extend(evidence.unwritable.iter().map(unwritable));
    findings.extend(fleet::judge(evidence));
    findings.extend(idle_globs(evidence));
    findings
}

fn processes(evidence: &Evidence) -> Option<Finding> {
    let count = evidence.live.info.processes;
    (count > 1).then(|| {
        Finding::error("nbproc", format!("HAProxy runs {count} processes, and a command reaches only one of them"))
            .fix(processes::cure(count))
            .at(evidence.cfg.as_ref().ok().and_then(processes::line))
    })
}

/// Any drain may be given a deadline, but only a config that closes connections by itself is worth a warning.
fn closing(evidence: &Evidence) -> Option<Finding> {
    let (lack, fix) = match &evidence.master {
        Some(Ok(Some(level @ (haproxy::Level::User | haproxy::Level::Operator)))) => (
            format!("the master socket has level {level}"),
            "write `level,admin` after its path in HAProxy's `-S` option",
        ),
        Some(_) => return None,
        None => ("there is no master socket".into(), "start HAProxy with `-W -S PATH`, and set `master_socket` to it"),
    };
    let why = format!("{lack}, so after a reload no deadline can close the connections of an old worker");
    let closes = |policy: &Policy| policy.kill_at_timeout || !policy.close_over.is_zero();
    Some(if evidence.live.backends.iter().any(|backend| closes(&backend.policy)) {
        Finding::warning("old-connections", why).fix(fix)
    } else {
        Finding::ok("old-connections", why)
    })
}

fn master(evidence: &Evidence) -> Option<Finding> {
    match &evidence.master {
        Some(Ok(_)) => Some(Finding::ok("master-socket", "the master socket answers")),
        Some(Err(why)) => Some(Finding::relayed(Level::Error, "master-socket", why)),
        None => evidence.launch.is_none().then(|| {
            let why = "HAProxy's processes are not visible from here, so after a reload `wait --drained` cannot see \
                the requests that old workers still hold";
            Finding::warning("master-socket", why).fix("start HAProxy with `-W -S PATH`, and set `master_socket` to it")
        }),
    }
}

fn haproxy_cfg(evidence: &Evidence) -> Vec<Finding> {
    let cfg = match &evidence.cfg {
        Ok(cfg) => cfg,
        Err(why) => {
            let what = "check ports, `on-marked-down`, `option persist`, `option redispatch`, `default-server`, cookie \
                modes, `hash-type`, stick rules and what a reload loads";
            let message = format!("haproxy.cfg was not read ({why}), and the socket does not show {what}");
            return vec![Finding::unseen("haproxy-config", message).fix("add --haproxy-config FILE")];
        }
    };
    let read = some_of(cfg.files.iter().map(|file| file.display()));
    let edited = some_of(evidence.edited.iter().map(|file| file.display())).map(|files| {
        Finding::unseen("haproxy-config", format!("HAProxy may run an older config: {files} changed after it started"))
            .fix("reload HAProxy, and check again")
    });
    let condition = cfg.condition.as_ref().map(|line| {
        Finding::unseen("haproxy-config", "it is not known whether this condition holds, so its branches all count")
            .at(line)
    });
    let read = read.map(|files| Finding::ok("haproxy-config", format!("read {files}")));
    let lines = evidence.live.backends.iter().filter_map(|backend| cfg.backend(backend.name.as_str()));
    let mut lines = lines.flat_map(|section| section.all("server").chain(section.all("default-server")));
    let variable = lines.find(|line| line.has_unknown_variable()).map(|line| {
        Finding::unseen("haproxy-config", "the value of a variable is not known, so this line is not checked in full")
            .at(line)
    });
    [read, edited, condition, variable].into_iter().flatten().collect()
}

fn unwritable(Unwritable { key, folder, error }: &Unwritable) -> Finding {
    let message = format!("cannot write in {}, for `{key}`: {error}", folder.display());
    match error.kind() {
        ErrorKind::PermissionDenied => Finding::warning("folder", message)
            .fix("run `check` as the agent's user; if this is that user, give it the folder"),
        _ => Finding::error("folder", message).fix(format!("make the folder, or set `{key}` to a path in another")),
    }
}

fn idle_globs(evidence: &Evidence) -> impl Iterator<Item = Finding> {
    let globs = evidence.config.tables.iter().filter(|table| matches!(table.pattern, Pattern::Glob(_)));
    let idle = globs.filter(|table| !evidence.live.backends.iter().any(|it| it.config.pattern == table.pattern));
    idle.map(|table| {
        Finding::warning("backend", format!("[backend.\"{}\"] applies to no backend at present", table.pattern))
            .fix("correct the glob, unless its backends are still to come")
    })
}
