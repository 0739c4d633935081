//! A short cut through the YAML that lists are usually written in: a full parser would take longer than all the rest of a drain.
//!
//! It gives up at anything else, and at any mistake, so the full parser alone says what YAML means and what is wrong.

use serde::de::value::{Error, MapDeserializer, StrDeserializer};

use super::shape::Document;
use crate::source::Entry;
use crate::source::limits::MOST_ENDPOINTS;

/// Reads a list, alone or under `endpoints:`, whose items are `- TEXT`, `- { KEY: TEXT, … }`, or a `KEY: TEXT` a line.
pub fn read(text: &str) -> Option<Vec<Entry>> {
    if text.bytes().any(|byte| !matches!(byte, b' '..=b'~' | b'\n')) {
        return None;
    }
    let mut lines = text.lines().map(without_comment).filter(|line| !line.is_empty()).peekable();
    lines.next_if_eq(&"---");
    lines.next_if_eq(&"endpoints:");
    let dash_column = indent(lines.peek()?);

    let mut entries: Vec<Entry> = Vec::new();
    let mut fields: Vec<(&str, &str)> = Vec::new();
    while let Some(line) = lines.next() {
        if indent(line) != dash_column || entries.len() == MOST_ENDPOINTS {
            return None;
        }
        let item = line.trim_start().strip_prefix("- ")?;
        if let Some(inside) = item.strip_prefix('{') {
            for text in inside.strip_suffix('}')?.split(',') {
                fields.push(field(text.trim_ascii())?);
            }
        } else if let Some(first) = field(item) {
            fields.push(first);
            while let Some(line) = lines.next_if(|line| indent(line) == dash_column + 2) {
                fields.push(field(line.trim_start())?);
            }
        } else {
            Document::YAML.read_item(StrDeserializer::<Error>::new(scalar(item)?), &mut entries).ok()?;
            continue;
        }
        Document::YAML.read_item(MapDeserializer::<_, Error>::new(fields.drain(..)), &mut entries).ok()?;
    }
    Some(entries)
}

/// Should this cut into quotes, what is left is no scalar.
fn without_comment(line: &str) -> &str {
    match line.split_once('#') {
        Some((before, _)) if before.is_empty() || before.ends_with(' ') => before.trim_ascii_end(),
        _ => line.trim_ascii_end(),
    }
}

fn indent(line: &str) -> usize {
    line.len() - line.trim_ascii_start().len()
}

fn field(text: &str) -> Option<(&str, &str)> {
    let (key, rest) = text.split_at(text.bytes().position(|byte| !byte.is_ascii_lowercase())?);
    Some((key, scalar(rest.strip_prefix(": ")?.trim_ascii_start())?))
}

/// Text that has no other meaning in YAML.
fn scalar(text: &str) -> Option<&str> {
    let is_tame = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'.' | b':' | b'-' | b'_' | b'/' | b' ');
    let quoted_by = |quote: char| text.strip_prefix(quote)?.strip_suffix(quote);
    if let Some(inside) = quoted_by('"').or_else(|| quoted_by('\'')) {
        return inside.bytes().all(|byte| is_tame(byte) || matches!(byte, b'[' | b']')).then_some(inside);
    }
    let opens_a_map = text.ends_with(':') || text.as_bytes().windows(2).any(|pair| pair == b": ");
    let is_text = text.starts_with(|c: char| c.is_ascii_alphanumeric()) && !text.eq_ignore_ascii_case("null");
    (is_text && !opens_a_map && text.bytes().all(is_tame)).then_some(text)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::{Index, select};

    use super::super::full_yaml;
    use super::*;

    const USUAL: [&str; 4] = [
        "- 10.0.0.1:80\n- app-2:80 terminating # soon gone\n- '[fd00::1]:80'\n",
        "# The web servers.\n---\nendpoints:\n  - 10.0.0.1:80\n\n  - { address: \"[fd00::2]:80\", weight: 50, version: 1.10 }\n",
        "endpoints:\n- address: 10.0.0.1:80\n  state: unready\n  # Its pod.\n  name: shop/web_1\n- address: 10.0.0.2:80\n",
        "- {address: 10.0.0.1:80, name: no, version: 0x10}\n- { address: 10.0.0.2:80, state: ready }",
    ];

    #[test]
    fn the_usual_ways_to_write_a_list_take_the_short_cut() {
        for text in USUAL {
            assert_eq!(read(text), Some(full_yaml(text).unwrap()), "{text}");
        }
    }

    fn splinter() -> impl Strategy<Value = String> {
        let words = [
            "", "\n", "\n  ", "\n    ", "- ", ": ", " #", "null", "Null", "true", "---", "...", "\t", "é", "&a ", "*a",
        ];
        prop_oneof![select(words.to_vec()).prop_map(String::from), "[ -~]", "[ :,'\"{}#-]"]
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 20_000, failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn whatever_takes_the_short_cut_means_the_same_to_the_full_parser(
            text in select(USUAL.to_vec()),
            edits in prop::collection::vec((any::<Index>(), 0..6usize, splinter()), 1..3),
        ) {
            let mut chars: Vec<char> = text.chars().collect();
            for (place, length, splinter) in edits {
                let start = place.index(chars.len());
                chars.splice(start..chars.len().min(start + length), splinter.chars());
            }
            let text = String::from_iter(chars);
            if let Some(entries) = read(&text) {
                prop_assert_eq!(Ok(entries), full_yaml(&text), "{}", text);
            }
        }
    }
}
