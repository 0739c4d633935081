//! Backends and servers of kinds that the agent cannot manage safely.

use std::collections::BTreeSet;

use super::subject::{LEAVE_ALONE, Rule, Subject};
use crate::model::{Mode, Server};
use crate::setup::check::Finding;
use crate::setup::check::finding::some_of;

pub(super) const RULES: &[Rule] =
    &[duplicate_name, reserved_name, dns_template, role_check, dispatch, log_backend, redirect];

impl Subject<'_> {
    fn manages_anything(&self) -> bool {
        self.mode == Mode::Dynamic || self.servers().next().is_some()
    }
}

fn duplicate_name(it: &Subject<'_>) -> Option<Finding> {
    // A `backup` counts too: a command finds the first server of a name, whatever its kind.
    let mut seen = BTreeSet::new();
    let mut repeated = BTreeSet::new();
    for server in &it.backend.servers {
        if !seen.insert(&server.name) {
            repeated.insert(&server.name);
        }
    }
    let server = it.servers().find(|server| repeated.contains(&server.name))?;
    let why = format!("several servers are called {}, and a command reaches only the first of them", server.name);
    let line = it.lines.iter().rfind(|line| line.name == server.name.as_str()).map(|line| line.line);
    Some(Finding::error("duplicate-name", why).fix("give each server a name of its own").at(line.or(it.header())))
}

fn reserved_name(it: &Subject<'_>) -> Option<Finding> {
    if it.preview.config.backend_file.is_some() {
        return None;
    }
    let lines = it.section?.servers();
    let line = lines.iter().find(|line| line.name.starts_with(Server::ADDED_PREFIX) && !it.ignores(line))?;
    let why = format!(
        "the agent takes {} for a server that it has added: it may delete it, and a reload undoes its drain",
        line.name
    );
    let fix = format!("give it a name that does not start with `{}`", Server::ADDED_PREFIX);
    Some(Finding::error("reserved-name", why).fix(fix).at(line.line))
}

fn dns_template(it: &Subject<'_>) -> Option<Finding> {
    let line = it.lines.iter().find(|line| line.reorders_addresses())?;
    let why = "after a reload DNS may fill these servers in another order, and a drained address then gets requests until \
        the agent has moved its drain";
    Some(Finding::warning("dns-template", why).fix("put `last,` before the methods of `init-addr`").at(line.line))
}

fn role_check(it: &Subject<'_>) -> Option<Finding> {
    if !it.manages_anything() || it.policy.checks_roles() {
        return None;
    }
    let line = it.role_check()?;
    let why = "this check seems to ask for a role. The agent takes DOWN for broken, so it refuses most drains, and an \
        undrained replica stays at weight 0, where a failover to it depends on the agent";
    Some(Finding::warning("role-check", why).fix("set `check_means = \"role\"` for this backend").at(line))
}

fn dispatch(it: &Subject<'_>) -> Option<Finding> {
    if it.algorithm() != "none" || !it.manages_anything() {
        return None;
    }
    let why = "it has no balance algorithm, so new clients go to an address that is no server, which the agent can \
        neither drain nor answer for";
    let line = ["dispatch", "option transparent", "transparent", "option http_proxy"]
        .into_iter()
        .find_map(|keywords| it.setting(keywords));
    Some(Finding::error("dispatch", why).fix(LEAVE_ALONE).at(line.or(it.header())))
}

fn log_backend(it: &Subject<'_>) -> Option<Finding> {
    let line = it.setting("mode").filter(|line| line.word(1) == Some("log"))?;
    if !it.manages_anything() {
        return None;
    }
    let why = "HAProxy keeps its connection to a TCP log server open, so a drain does not end; and a UDP server with \
        no check is never proven";
    Some(Finding::warning("log-backend", why).fix(LEAVE_ALONE).at(line))
}

fn redirect(it: &Subject<'_>) -> Option<Finding> {
    let setting = it.uses("redir").next()?;
    let redirected = it.lines.iter().filter(|line| line.options.has("redir"));
    let names = some_of(redirected.map(|line| line.name))?;
    let why =
        format!("with `redir`, clients of {names} go past HAProxy, so `wait --drained` cannot see their requests");
    Some(Finding::warning("redir", why).fix("name the server in `ignore`").at(setting.line))
}
