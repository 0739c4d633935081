//! What deleting a `server` line would cost, as on the way from such lines to slots.

use std::collections::HashSet;

use super::subject::{Rule, Subject};
use crate::model::{Origin, Server};
use crate::setup::check::Finding;
use crate::setup::check::finding::some_of;

pub(super) const RULES: &[Rule] = &[listed_beside_slots, deleted_line];

impl<'a> Subject<'a> {
    /// Only `maint` keeps sticky clients away.
    fn declared_with_clients(&self) -> impl Iterator<Item = &'a Server> {
        self.servers().filter(|server| server.origin == Origin::Declared && !server.in_maint())
    }
}

/// The source lists these servers, so it looks as if their lines were no longer needed.
fn listed_beside_slots(it: &Subject<'_>) -> Option<Finding> {
    let listing = it.preview.view.listing.as_ref().filter(|_| it.brings_servers_in())?;
    let is_listed = |server: &&Server| server.address.is_some_and(|address| listing.get(address).is_some());
    let has_line = |server: &&Server| it.section.is_none() || it.line_of(server).is_some();
    let servers: Vec<&Server> = it.declared_with_clients().filter(is_listed).filter(has_line).collect();
    let why = format!(
        "the source's endpoints still have `server` lines ({}). If you delete those now, the reload drops these \
         servers before the agent can put them back, so requests fail and sessions are lost",
        some_of(servers.iter().map(|server| &server.name))?
    );
    let fix =
        "move one server at a time: `drain --wait` it, delete its line, reload HAProxy, and `undrain` its address";
    let lines = servers.iter().filter_map(|server| Some(it.line_of(server)?.line));
    Some(Finding::warning("server-lines", why).fix(fix).at_each(lines))
}

fn deleted_line(it: &Subject<'_>) -> Option<Finding> {
    let lines = it.section.filter(|_| !it.is_another_tools())?.servers();
    if lines.iter().any(|line| line.name.contains('$')) {
        return None;
    }
    let names: HashSet<&str> = lines.iter().map(|line| line.name).collect();
    let templates: Vec<_> = lines.iter().filter(|line| line.is_template).collect();
    let has_line = |name: &str| names.contains(name) || templates.iter().any(|line| line.declares(name));
    let gone = it.declared_with_clients().filter(|server| !has_line(server.name.as_str()));
    let why = format!(
        "HAProxy still sends clients to {}, which haproxy.cfg no longer has, so the next reload loses their sessions",
        some_of(gone.map(|server| &server.name))?
    );
    let fix = "put the lines back before you reload, and delete each one only after `drain --wait` of its server";
    Some(Finding::warning("deleted-server", why).fix(fix).at(it.header()))
}
