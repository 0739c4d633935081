//! Turns the TOML reader's errors into one line each. The offending line is never shown, since it may hold a secret.

use crate::model::printable;
use crate::syntax::{self, excerpt, in_plain_words};

pub(super) fn toml_error(error: &toml::de::Error, text: &str) -> String {
    printable(&syntax::toml::value_mistake(error, text, reword))
}

/// serde's errors reach us only as text.
pub(super) fn reword(message: &str) -> String {
    if let Some(why) = misspelling(message) {
        why
    } else if let Some(key) = message.strip_prefix("missing field ") {
        format!("the key {key} is missing; add it")
    } else if message.starts_with("wanted exactly 1 element") {
        "`source` takes exactly one kind, such as `source.file`, and any other choice is one word in quotes".into()
    } else if message == "wanted string or table" {
        "a choice is one word in quotes, and a source is written like `source.file.path = \"web.yaml\"`".into()
    } else if message.starts_with("invalid type: unit variant") {
        "a source needs its keys; write it like `source.file.path = \"web.yaml\"`".into()
    } else if message.starts_with("invalid length") {
        "found a list; write a table of keys".into()
    } else {
        in_plain_words(message).replace('\n', "; ")
    }
}

/// serde says "unknown field `a`, expected one of `b`, `c`", and the same of a variant.
fn misspelling(message: &str) -> Option<String> {
    let what = [("unknown field ", "key"), ("unknown variant ", "choice")]
        .into_iter()
        .find(|(start, _)| message.starts_with(start))?
        .1;
    let (written, expected) = message.split_once('`')?.1.rsplit_once("`, expected")?;
    let written = excerpt(written);
    let valid: Vec<&str> = expected.split('`').skip(1).step_by(2).collect();
    let likeness = |name: &str| strsim::jaro_winkler(&written.to_lowercase(), name);
    let nearest = valid.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b)))?;
    Some(if likeness(nearest) > 0.8 {
        format!("unknown {what} `{written}`; did you mean `{nearest}`?")
    } else {
        format!("unknown {what} `{written}`; the nearest is `{nearest}`, of: {}", valid.join(", "))
    })
}
