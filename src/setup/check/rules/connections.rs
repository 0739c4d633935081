//! What becomes of connections when a server comes in or makes way for another.

use super::subject::{Rule, Subject, home_of};
use crate::haproxy::cfg::{Line, Setting};
use crate::setup::check::Finding;

pub(super) const RULES: &[Rule] = &[private_connections, on_marked_up, slowstart];

impl<'a> Subject<'a> {
    /// The last of these options decides.
    fn closes_server_connections(&self) -> bool {
        let Some(section) = self.section else { return false };
        let mut options = section.all("option").filter_map(|line| line.word(1));
        match options.rfind(|option| matches!(*option, "http-keep-alive" | "http-server-close" | "httpclose")) {
            None | Some("http-keep-alive") => false,
            Some(option) => section.setting(&format!("option {option}")).is_some(),
        }
    }

    /// What ties a connection to a server to one client's connection, and the line that says so.
    fn cause_of_private_connections(&self) -> Option<(String, Option<&'a Line>)> {
        if let Some(line) = self.setting("http-reuse").filter(|line| line.word(1) == Some("never")) {
            return Some(("http-reuse never".into(), Some(line)));
        }
        if self.release() >= (2, 4) {
            return None;
        }
        let is_private = |setting: &Setting<'_>| {
            matches!(setting.keyword, "sni" | "usesrc") || setting.keyword.starts_with("send-proxy")
        };
        let setting = self.newcomers().flat_map(|options| options.iter()).find(is_private)?;
        Some((setting.keyword.into(), setting.line))
    }
}

/// Before 3.0, neither a new address nor `del server` closes an idle connection that belongs to one client.
fn private_connections(it: &Subject<'_>) -> Option<Finding> {
    if it.release() >= (3, 0) || !it.is_http() || !it.brings_servers_in() || it.closes_server_connections() {
        return None;
    }
    let (cause, line) = it.cause_of_private_connections()?;
    let why = format!(
        "with `{cause}`, a keep-alive client keeps its connection to a retired server, and uses it again when another \
         server takes that place"
    );
    let fix = "add `option http-server-close` to the backend, or run HAProxy 3.0 or later";
    Some(Finding::warning("private-connections", why).fix(fix).at(line))
}

fn on_marked_up(it: &Subject<'_>) -> Option<Finding> {
    let setting = it.uses("on-marked-up").next()?;
    it.backend.servers.iter().find(|server| server.backup)?;
    let why = format!(
        "`{setting}` does nothing when the agent brings a server in, since that comes UP at weight 0: the backups keep \
         their connections"
    );
    let fix = "send `shutdown sessions server` for each backup after an `undrain`, or name the server in `ignore`";
    Some(Finding::warning("on-marked-up", why).fix(fix).at(setting.line))
}

/// Without `maxconn` the ramp lowers only weights, and those of new servers all alike.
fn slowstart(it: &Subject<'_>) -> Option<Finding> {
    if !it.has_static_balance() {
        return None;
    }
    let mut limited = it.all_options().filter(|options| options.has("maxconn"));
    let setting = limited.find_map(|options| options.get("slowstart"))?;
    let why = format!(
        "with `{setting}` a new server begins with a small share of its `maxconn`. Under this balance algorithm HAProxy \
         does not show how small, so the old servers may drain too soon"
    );
    let fix = format!("remove `slowstart` from {}, or choose an algorithm that takes weights", home_of(setting));
    Some(Finding::warning("slowstart", why).fix(fix).at(setting.line))
}
