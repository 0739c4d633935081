//! The documents that the file and HTTP sources read. The content decides the format, never a name or a header.

pub mod decode;
mod line;
mod shape;
mod simple_yaml;
#[cfg(test)]
mod tests;

use std::net::Ipv6Addr;

use serde::de::DeserializeSeed;

use self::shape::Document;
use super::Entry;
use super::limits::{MOST_BYTES, MOST_ENDPOINTS, too_large, too_many_endpoints};
use crate::model::printable;

const DEEPEST_YAML: usize = 16;
/// Room for the longest list with every field written out, and no more for aliases to multiply into.
const MOST_YAML_EVENTS: usize = 20 * MOST_ENDPOINTS;
/// The TOML parser builds the whole tree first, at many times the size of the text.
const MOST_TOML_BYTES: usize = 16 << 20;

/// Reads a whole document. An error is one printable line, with the line number where there is one.
pub fn parse(bytes: &[u8]) -> Result<Vec<Entry>, String> {
    if bytes.len() > MOST_BYTES {
        return Err(too_large("the document").to_string());
    }
    let text = decode::text(bytes);
    let entries = match significant_lines(&text).next() {
        None => Err("it is blank, as a half-written one would be; write `endpoints: []` for an empty list".into()),
        Some((_, first)) if first.starts_with('<') => Err("it is HTML or XML, not a list of endpoints".into()),
        Some((number, first)) if first.starts_with(['/', ';', '`']) => {
            Err(format!("line {number}: this is no part of a list; remove it, or start it with # as a comment"))
        }
        Some((_, first)) => match format_of(first) {
            Format::Plain => plain(&text),
            Format::Json => json(&text),
            Format::Yaml => yaml(&text),
            Format::Toml => toml(&text),
        },
    };
    entries.map_err(|error| printable(&error))
}

/// What [`parse`] would give, if the document is sound and so simple that its length bounds the time that it takes.
pub fn parse_if_simple(bytes: &[u8]) -> Option<Vec<Entry>> {
    let text = decode::text(bytes);
    let (_, first) = significant_lines(&text).next()?;
    match format_of(first) {
        Format::Plain => plain(&text).ok(),
        Format::Json => strict_json(&text).ok(),
        Format::Yaml => simple_yaml::read(&text),
        Format::Toml => None,
    }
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

fn strict_json(text: &str) -> serde_json::Result<Vec<Entry>> {
    let mut reader = serde_json::Deserializer::from_str(text);
    Document::TYPED.deserialize(&mut reader).and_then(|entries| reader.end().map(|()| entries))
}

fn json(text: &str) -> Result<Vec<Entry>, String> {
    strict_json(text).or_else(|error| {
        let place = format!(" at line {} column {}", error.line(), error.column());
        let message = format!("line {}: {}", error.line(), error.to_string().replace(&place, ""));
        // What is not quite JSON may be YAML in its flow style: bare words, comments, a trailing comma.
        if !error.is_syntax() {
            return Err(message);
        }
        yaml(text).map_err(|as_yaml| if text.contains("\":") { message } else { as_yaml })
    })
}

fn yaml(text: &str) -> Result<Vec<Entry>, String> {
    simple_yaml::read(text).map_or_else(|| full_yaml(text), Ok)
}

fn full_yaml(text: &str) -> Result<Vec<Entry>, String> {
    let options = serde_saphyr::options! {
        with_snippet: false,
        budget: serde_saphyr::budget! {
            max_depth: DEEPEST_YAML,
            max_events: MOST_YAML_EVENTS,
            max_nodes: MOST_YAML_EVENTS,
            max_aliases: MOST_ENDPOINTS,
            max_merge_keys: MOST_ENDPOINTS,
            enforce_alias_anchor_ratio: false,
        },
    };
    serde_saphyr::with_deserializer_from_str_with_options(text, options, |reader| Document::YAML.deserialize(reader))
        .map_err(|error| {
            let mut message = error.to_string();
            if message.contains("budget breached") || message.contains("limit exceeded") {
                message = format!(
                    "it is beyond the limits for YAML: {DEEPEST_YAML} levels, and {MOST_YAML_EVENTS} items with its \
                     aliases written out; write it as a flat list"
                );
            }
            let Some(place) = error.location() else { return message };
            let cause = message.replace(&format!(" at line {}, column {}", place.line(), place.column()), "");
            format!("line {}: {cause}", place.line())
        })
}

fn toml(text: &str) -> Result<Vec<Entry>, String> {
    if text.len() > MOST_TOML_BYTES {
        return Err(format!("it is larger than the limit of {} MiB for TOML; use JSON", MOST_TOML_BYTES >> 20));
    }
    toml::Deserializer::parse(text).and_then(|reader| Document::TYPED.deserialize(reader)).map_err(|error| {
        let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
        format!("line {}: {}", before.matches('\n').count() + 1, error.message())
    })
}
