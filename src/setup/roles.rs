//! Tells a check that asks for a role from one that asks for health, by its usual wordings.

use crate::haproxy::cfg::{HaproxyCfg, Line, Options, Section, ServerLine};

/// Those of Patroni and of the programs that imitate it.
const PATHS: &str = "/primary /master /leader /read-write /replica /slave /standby-leader /sync /synchronous /async \
    /asynchronous /quorum /read-only-sync /read-only-quorum";
/// What the checks of Redis, MongoDB, PostgreSQL, MySQL and Hadoop ask or expect, in lower case.
const PHRASES: [&str; 7] =
    ["role:master", "role:slave", "ismaster", "isactivemaster", "pg_is_in_recovery", "@@read_only", "hastate"];
const PATRONI_PORT: &str = "8008";

/// The lines that say what a check does, in the backend and in the `healthcheck` sections of its servers.
pub fn check_rules<'a: 'b, 'b>(
    cfg: &'a HaproxyCfg,
    section: &'a Section,
    servers: impl Iterator<Item = &'b Options<'a>>,
) -> Vec<&'a Line> {
    let mut rules: Vec<&Line> = section.setting("option httpchk").into_iter().collect();
    let named = servers.filter_map(|options| cfg.section("healthcheck", options.get("healthcheck")?.value?));
    for section in [section].into_iter().chain(named) {
        rules.extend(section.all("type").chain(section.all("http-check")).chain(section.all("tcp-check")));
    }
    rules
}

/// The line that asks for a role.
pub fn role_check<'a>(cfg: &'a HaproxyCfg, section: &'a Section) -> Option<&'a Line> {
    let servers = section.servers();
    let rules = check_rules(cfg, section, servers.iter().map(|server| &server.options));
    let worded = rules.iter().copied().find(|rule| rule.words_from(2).any(names_a_role));
    // Patroni answers a request for `/` as one for `/primary`.
    let names_a_path = |rule: &&Line| rule.words_from(2).any(|word| word.starts_with('/') && word != "/");
    let has_patronis_port =
        |server: &ServerLine<'_>| server.separate_check_port().is_some_and(|port| port.value == Some(PATRONI_PORT));
    let asks_patroni = servers.iter().any(has_patronis_port) && !rules.iter().any(names_a_path);
    worded.or(section.setting("option httpchk").filter(|_| asks_patroni))
}

fn names_a_role(word: &str) -> bool {
    let word = word.to_ascii_lowercase();
    let (path, query) = word.split_once('?').unwrap_or((&word, ""));
    // Only the active node of Vault passes this, unless it is told to let the others pass.
    let asks_vault = path == "/v1/sys/health" && !query.contains("standbyok") && !query.contains("standbycode");
    asks_vault || PATHS.split(' ').any(|known| known == path) || PHRASES.iter().any(|phrase| word.contains(phrase))
}
