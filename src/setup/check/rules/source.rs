//! What the source says, and how that compares with the servers that HAProxy has.

use std::collections::BTreeSet;

use super::subject::{Rule, Subject};
use crate::daemon::Preview;
use crate::model::{Address, Destination, EndpointState, Listing, Mode, Origin, Server, counted};
use crate::setup::check::finding::some_of;
use crate::setup::check::{Finding, Level};

pub(super) const RULES: &[Rule] = &[not_in_cfg, empty, vanished, unlistable, undeclared];

pub(super) fn of_answer(preview: &Preview) -> Vec<Finding> {
    let view = &preview.view;
    if view.missing {
        return view.warnings.iter().map(|why| Finding::relayed(Level::Error, "backend", why)).collect();
    }
    let answer = view.source.as_ref().map(|source| match (&source.error, &view.listing) {
        (Some(error), _) => {
            Finding::relayed(Level::Error, "source", &format!("its {} source fails: {error}", source.kind))
        }
        (None, listing) => {
            let listed = listing.as_deref().map(summary).unwrap_or_default();
            Finding::ok("source", format!("its {} source lists {listed}", source.kind))
        }
    });
    let answer = answer.unwrap_or_else(|| Finding::ok("source", "no source: the servers in haproxy.cfg are the list"));
    // The planner's own warnings come once harm is near. The rules give the same ones sooner, with their lines.
    let planned: Vec<String> = view.report.iter().flat_map(|it| &it.warnings).map(ToString::to_string).collect();
    let warnings = view.warnings.iter().filter(|warning| !planned.contains(warning));
    [answer].into_iter().chain(warnings.map(|why| Finding::relayed(Level::Warning, "source", why))).collect()
}

fn summary(listing: &Listing) -> String {
    let count = |state| listing.endpoints().iter().filter(|endpoint| endpoint.state == state).count();
    format!("{}, {} ready", counted(listing.endpoints().len(), "endpoint"), count(EndpointState::Ready))
}

fn not_in_cfg(it: &Subject<'_>) -> Option<Finding> {
    (it.cfg.is_some() && it.section.is_none()).then(|| {
        Finding::unseen("haproxy-config", "its section is in none of the files that were read")
            .fix("give --haproxy-config once for each `-f` of HAProxy")
    })
}

fn empty(it: &Subject<'_>) -> Option<Finding> {
    let listing = it.preview.view.listing.as_ref()?;
    (listing.endpoints().is_empty() && listing.warning.is_none() && !it.policy.allow_empty).then(|| {
        Finding::warning("empty", "the source lists nothing, which is also how it answers to a misspelt name")
            .fix("check the source's settings, or set `allow_empty = true` if it is meant to be empty")
    })
}

/// In a slot or added, a server that has vanished is only a deploy under way.
fn vanished(it: &Subject<'_>) -> Option<Finding> {
    let listing = it.preview.view.listing.as_ref().filter(|_| !it.is_another_tools())?;
    let unlisted = |server: &&Server| {
        let serves = server.origin == Origin::Declared && server.setting.in_service();
        serves && server.address.is_some_and(|address| listing.get(address).is_none())
    };
    let names = some_of(it.servers().filter(unlisted).map(|server| &server.name))?;
    let first = it.servers().find(unlisted)?;
    let finding = Finding::warning("vanished", format!("the source does not list {names}, which the agent will drain"));
    let line = it.lines.iter().find(|line| line.name == first.name.as_str()).map(|line| line.line);
    Some(finding.fix("to keep a server, list it in the source or name it in `ignore`").at(line))
}

fn unlistable(it: &Subject<'_>) -> Option<Finding> {
    if !it.has_source() || it.is_another_tools() {
        return None;
    }
    let has_no_ip = |server: &&Server| {
        let is_named_host = server.host.is_some();
        let has_ip = matches!(server.destination(), Destination::Fixed(_) | Destination::AnyPort(_));
        server.origin == Origin::Declared && !is_named_host && !has_ip
    };
    let names = some_of(it.servers().filter(has_no_ip).map(|server| &server.name))?;
    let first = it.servers().find(has_no_ip)?;
    let why = format!("a source cannot list {names}, for want of an IP address, so no deploy drains it");
    let line = it.lines.iter().find(|line| line.name == first.name.as_str()).map(|line| line.line);
    Some(Finding::warning("unlistable", why).fix("if it is meant to stay, name it in `ignore`").at(line))
}

fn undeclared(it: &Subject<'_>) -> Option<Finding> {
    let declared = it.policy.mode == Mode::Declared && !it.is_another_tools();
    let listing = it.preview.view.listing.as_ref().filter(|_| declared)?;
    let present: BTreeSet<Address> = it.backend.servers.iter().filter_map(|server| server.address).collect();
    let ready = listing.endpoints().iter().filter(|endpoint| endpoint.state == EndpointState::Ready);
    let absent = some_of(ready.map(|endpoint| endpoint.address).filter(|address| !present.contains(address)))?;
    let finding = Finding::warning("undeclared", format!("the source lists {absent}, where HAProxy has no server"));
    Some(finding.fix("add a `server` line for each, or use slots and `servers = \"auto\"`").at(it.header()))
}
