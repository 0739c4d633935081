//! What keeps a backend's clients on their servers, and for how long.

use std::time::Duration;

use crate::haproxy::cfg::{HaproxyCfg, Line, Section, duration};

/// A stick table that keeps a backend's clients on their servers.
pub struct Table<'a> {
    pub name: &'a str,
    pub rule: &'a Line,
    pub declaration: &'a Line,
    pub peers: Option<&'a str>,
}

pub fn tables<'a>(cfg: &'a HaproxyCfg, section: &'a Section) -> impl Iterator<Item = Table<'a>> {
    section.all("stick").filter_map(|rule| {
        let name = rule.value("table").or(section.header.word(1))?;
        let (declaration, peers) = cfg.table(name)?;
        Some(Table { name, rule, declaration, peers })
    })
}

/// The longest that HAProxy keeps an unused session, if a line says so.
pub fn lifetime<'a>(cfg: &'a HaproxyCfg, section: &'a Section) -> Option<(&'a Line, Duration)> {
    let of_cookie = section.setting("cookie").and_then(|line| {
        // Here a bare number is in seconds.
        let word = line.value("maxidle")?;
        Some((line, word.parse().ok().map(Duration::from_secs).or_else(|| duration(word))?))
    });
    let of_table = |table: Table<'a>| Some((table.declaration, duration(table.declaration.value("expire")?)?));
    tables(cfg, section).filter_map(of_table).chain(of_cookie).max_by_key(|(_, lasts)| *lasts)
}

/// A rule such as `stick on dst` has one key for all clients, and so keeps them all on one server.
pub fn pins_all_clients(section: &Section) -> bool {
    let is_constant = |key: &str| {
        let fetch = key.split(['(', ',']).next().unwrap_or_default();
        matches!(fetch, "dst" | "dst_port" | "be_id" | "be_name" | "fe_id" | "fe_name" | "int" | "str")
    };
    section.all("stick").any(|rule| rule.word(2).is_some_and(is_constant))
}

/// Takes the name of a balance algorithm, without its arguments.
pub fn is_hash(algorithm: &str) -> bool {
    matches!(algorithm, "source" | "uri" | "url_param" | "hdr" | "rdp-cookie" | "hash")
}
