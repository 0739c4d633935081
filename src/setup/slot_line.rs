//! The line that gives a backend slots which behave as its servers do.

use std::collections::BTreeSet;

use crate::haproxy::cfg::{Section, ServerLine, Setting};
use crate::model::Server;

/// How every slot's line has to end.
pub const SLOT_OPTIONS: &str = "disabled init-addr last,127.0.0.1";
pub const QUICK_CHECK: &str = "check inter 1s fastinter 100ms downinter 250ms";

pub struct SlotLine {
    pub text: String,
    /// What a person has to look at before using it, in whole sentences.
    pub cautions: Vec<String>,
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
    let is_active = |server: &&ServerLine<'_>| !server.options.has("backup") && weight_of(server) != Some("0");
    let servers: Vec<&ServerLine<'_>> = all.iter().filter(is_active).collect();
    let options = servers.first().copied().map(shared_options).unwrap_or_default();
    let word_for = |setting: &Setting<'_>| match (setting.keyword, setting.value) {
        // With one pass, a check of a slot's last occupant could prove the next.
        ("rise", Some("1")) => "rise 2".to_owned(),
        _ => setting.to_string(),
    };
    let mut words: Vec<String> = options.iter().map(word_for).collect();
    // Slots serve beside the servers for a while, so they need the same share.
    if has_one_weight(&servers) {
        words.extend(servers.first().and_then(|server| server.options.get("weight")).map(|it| it.to_string()));
    }
    let has = |keyword: &str| options.iter().any(|setting| setting.keyword == keyword);
    if !has("check") {
        words.push(if has("inter") { "check" } else { QUICK_CHECK }.into());
    }
    let text =
        format!("server-template {} 64 {}:80 {} {SLOT_OPTIONS}", free_prefix(&all), Server::SLOT_HOST, words.join(" "));
    SlotLine { text, cautions: cautions(&servers, section) }
}

fn weight_of<'a>(server: &ServerLine<'a>) -> Option<&'a str> {
    server.options.get("weight")?.value
}

fn has_one_weight(servers: &[&ServerLine<'_>]) -> bool {
    servers.windows(2).all(|pair| weight_of(pair[0]) == weight_of(pair[1]))
}

fn cautions(servers: &[&ServerLine<'_>], section: Option<&Section>) -> Vec<String> {
    let mut cautions: Vec<String> = Vec::new();
    let mut differences: BTreeSet<&str> = BTreeSet::new();
    for pair in servers.windows(2) {
        let [one, other]: [BTreeSet<(&str, Option<&str>)>; 2] = [pair[0], pair[1]]
            .map(|server| shared_options(server).iter().map(|setting| (setting.keyword, setting.value)).collect());
        differences.extend(one.symmetric_difference(&other).map(|(keyword, _)| *keyword));
    }
    if !differences.is_empty() {
        let keywords = Vec::from_iter(differences).join("`, `");
        cautions.push(format!("Its servers differ in `{keywords}`. That line has the options of the first one."));
    }
    if !has_one_weight(servers) {
        cautions.push("Its servers differ in `weight`, so have the source give each endpoint its weight.".into());
    }
    for keyword in ["addr", "agent-addr", "track", "redir"] {
        if servers.iter().any(|server| server.options.has(keyword)) {
            cautions.push(format!("Slots cannot have `{keyword}`, so they would not behave as these servers do."));
        }
    }
    if section.is_some_and(|section| section.default_server().has("resolvers")) {
        cautions.push("Slots must not inherit `resolvers`, so move that from `default-server` to the servers.".into());
    }
    cautions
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
