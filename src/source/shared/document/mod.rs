//! The documents that the file and HTTP sources read. The content decides the format, never a name or a header.

mod json;
mod line;
mod shape;
#[cfg(test)]
mod tests;
mod yaml;
mod yaml_copies;

use std::net::Ipv6Addr;
use std::sync::Mutex;

use serde::de::DeserializeSeed;

use self::shape::Document;
use super::limits::{MOST_BYTES, MOST_ENDPOINTS, too_large, too_many_endpoints};
use crate::lock::lock;
use crate::model::printable;
use crate::source::Entry;
use crate::syntax::{self, encoding_fault, in_plain_words, plain_lines};

/// Reads a whole document. An error is one printable line, with the line number where there is one.
pub fn parse(bytes: &[u8]) -> Result<Vec<Entry>, String> {
    let text = encoding_rs::UTF_8.decode(bytes).0;
    if bytes.len().max(text.len()) > MOST_BYTES {
        return Err(too_large("the document").to_string());
    }
    let text = plain_lines(text);
    entries(&text).map_err(|error| printable(&error))
}

fn entries(text: &str) -> Result<Vec<Entry>, String> {
    let Some((number, first)) = significant_lines(text).next() else {
        return Err("it is blank, as a half-written one would be; write `endpoints: []` for an empty list".into());
    };
    if first.starts_with('<') {
        return Err("it is HTML or XML, not a list of endpoints".into());
    }
    if first.starts_with(['/', ';', '`']) {
        return Err(format!("line {number}: this is no part of a list; remove it, or start it with # as a comment"));
    }
    let entries = match format_of(first) {
        Format::Plain => plain(text),
        Format::Json => json::read(text),
        Format::Yaml => yaml::read(text).map_err(|mistake| mistake.message),
        Format::Toml => toml(text),
    };
    // Zero bytes are the cause of whatever a parser has made of them.
    entries.map_err(|error| match encoding_fault(first) {
        Some(fault) if first.contains('\0') => format!("line {number}: {fault}"),
        _ => error,
    })
}

/// The lines that hold more than a comment, without it, and their numbers.
fn significant_lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let commented = text.contains('#');
    let content = move |line| if commented { str::split_once(line, '#').map_or(line, |it| it.0) } else { line };
    let lines = text.lines().map(content).map(str::trim);
    (1..).zip(lines).filter(|(_, line)| !line.is_empty())
}

enum Format {
    Plain,
    Json,
    Yaml,
    Toml,
}

fn format_of(first_line: &str) -> Format {
    let in_brackets = first_line.strip_prefix('[').and_then(|rest| rest.split_once(']')).map(|(inside, _)| inside);
    let key_end = first_line.find([':', '=']).unwrap_or(first_line.len());
    let after_key = &first_line[key_end..];
    if in_brackets.is_some_and(|inside| inside.parse::<Ipv6Addr>().is_ok()) {
        Format::Plain
    } else if in_brackets.is_some_and(|inside| inside.trim_matches(['[', ' ']) == "endpoints") {
        Format::Toml
    } else if first_line.starts_with(['[', '{']) {
        Format::Json
    } else if first_line.starts_with(['-', '%']) || after_key == ":" || after_key.starts_with(": ") {
        Format::Yaml
    } else if after_key.starts_with('=') {
        Format::Toml
    } else if first_line.starts_with("endpoints") && after_key.starts_with(":\t") {
        Format::Yaml
    } else {
        Format::Plain
    }
}

fn plain(text: &str) -> Result<Vec<Entry>, String> {
    let mut entries = Vec::with_capacity(memchr::memchr_iter(b'\n', text.as_bytes()).count().min(MOST_ENDPOINTS));
    for (number, line) in significant_lines(text) {
        if entries.len() == MOST_ENDPOINTS {
            return Err(too_many_endpoints());
        }
        entries.push(line::entry(line).map_err(|cause| format!("line {number}: {cause}"))?);
    }
    Ok(entries)
}

fn toml(text: &str) -> Result<Vec<Entry>, String> {
    // Parsing TOML can take 500 times the size of the text, so the backends take turns with large documents.
    static TURN: Mutex<()> = Mutex::new(());
    let is_large = text.len() > 16 << 10;
    let _turn = is_large.then(|| lock(&TURN));
    let table = syntax::toml::parse(text, "write the list as JSON")?;
    let entries = Document::TYPED.deserialize(toml::Deserializer::from(table));
    entries.map_err(|error| syntax::toml::value_mistake(&error, text, in_plain_words))
}
