//! JSON, and what looks like it but is YAML in its flow style: bare words, comments, a trailing comma.

use serde::de::{DeserializeSeed, IgnoredAny};

use super::shape::Document;
use super::yaml;
use crate::source::Entry;
use crate::syntax::in_plain_words;

pub fn read(text: &str) -> Result<Vec<Entry>, String> {
    let mut reader = serde_json::Deserializer::from_str(text);
    let error = match Document::TYPED.deserialize(&mut reader).and_then(|entries| reader.end().map(|()| entries)) {
        Ok(entries) => return Ok(entries),
        Err(error) => error,
    };
    // The first error does not tell whether this is JSON: a bare `10.0.0.1:80` starts like a number.
    let syntax_error = match serde_json::from_str::<IgnoredAny>(text) {
        Err(syntax_error) if syntax_error.is_syntax() => syntax_error,
        _ => return Err(explain(&error)),
    };
    yaml::read(text).map_err(|mistake| {
        let is_meant_as_json = mistake.is_syntax && text.contains("\":");
        if is_meant_as_json { explain(&syntax_error) } else { mistake.message }
    })
}

fn explain(error: &serde_json::Error) -> String {
    let message = error.to_string();
    let place = format!(" at line {} column {}", error.line(), error.column());
    let cause = message.strip_suffix(&place).unwrap_or(&message);
    let why = if error.is_eof() {
        "it ends early, as a half-written one would; close every quote and bracket".into()
    } else if error.is_syntax() {
        format!("this is not valid JSON at column {}: {cause}", error.column())
    } else {
        in_plain_words(cause)
    };
    format!("line {}: {why}", error.line())
}
