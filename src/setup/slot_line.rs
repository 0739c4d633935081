//! The line that gives a backend slots which behave as its servers do.

use std::collections::BTreeSet;

use crate::haproxy::cfg::{Section, ServerLine, Setting};
use crate::model::Server;

/// How every slot's line has to end.
pub const SLOT_OPTIONS: &str = "disabled init-addr last,127.0.0.1";
pub const QUICK_CHECK: &str = "check inter 1s fastinter 100ms downinter 250ms";

pub struct SlotLine {
    pub text: String,
    /// The keywords in which the servers differ. The line has those of the first.
    pub differences: BTreeSet<String>,
}

/// It is about one server, or about how HAProxy finds its address.
fn is_personal(setting: &Setting<'_>) -> bool {
    const PERSONAL: &str = "addr agent-addr backup cookie disabled enabled guid id init-addr init-state no-check \
        redir resolve-net resolve-opts resolve-prefer resolvers track weight";
    PERSONAL.split(' ').any(|keyword| keyword == setting.keyword)
}

/// It says how to reach any server of the backend, and is not about the pace or the effect of checks.
pub fn is_common(setting: &Setting<'_>) -> bool {
    const OF_CHECKS: &str =
        "agent-check agent-inter agent-port agent-send check downinter fall fastinter inter on-marked-down port rise";
    let is_of_checks = OF_CHECKS.split(' ').any(|keyword| keyword == setting.keyword);
    !is_personal(setting) && !is_of_checks && !setting.keyword.starts_with("no-")
}

/// The options that a slot needs to stand in for this server.
fn shared_options<'a>(server: &ServerLine<'a>) -> Vec<Setting<'a>> {
    let is_shared = |setting: &Setting<'_>| match setting.keyword {
        "port" => server.separate_check_port().is_some(),
        _ => !is_personal(setting),
    };
    server.options.iter().filter(is_shared).collect()
}

pub fn slot_line(section: Option<&Section>) -> SlotLine {
    let all = section.map(Section::servers).unwrap_or_default();
    let mut servers = all.iter().filter(|server| !server.options.has("backup"));
    let options = servers.next().map(shared_options).unwrap_or_default();
    let mut differences = BTreeSet::new();
    let meanings = |options: &[Setting<'_>]| -> BTreeSet<(String, Option<String>)> {
        options.iter().map(|setting| (setting.keyword.into(), setting.value.map(Into::into))).collect()
    };
    let first = meanings(&options);
    for server in servers {
        let other = meanings(&shared_options(server));
        differences.extend(first.symmetric_difference(&other).map(|(keyword, _)| keyword.clone()));
    }

    let word_for = |setting: &Setting<'_>| match (setting.keyword, setting.value) {
        // With one pass, a check of a slot's last occupant could prove the next.
        ("rise", Some("1")) => "rise 2".to_owned(),
        _ => setting.to_string(),
    };
    let mut words: Vec<String> = options.iter().map(word_for).collect();
    let has = |keyword: &str| options.iter().any(|setting| setting.keyword == keyword);
    if !has("check") {
        words.push(if has("inter") { "check" } else { QUICK_CHECK }.into());
    }
    let text =
        format!("server-template {} 64 {}:80 {} {SLOT_OPTIONS}", free_prefix(&all), Server::SLOT_HOST, words.join(" "));
    SlotLine { text, differences }
}

/// Slots called `s1` and `s2` would clash with servers of those names.
fn free_prefix(servers: &[ServerLine<'_>]) -> String {
    let is_taken = |prefix: &str| {
        let mut rests = servers.iter().filter_map(|server| server.name.strip_prefix(prefix));
        rests.any(|rest| rest.bytes().all(|byte| byte.is_ascii_digit()))
    };
    let mut prefix = String::from("s");
    while is_taken(&prefix) {
        prefix = if prefix == "s" { "slot".into() } else { prefix + "-" };
    }
    prefix
}
