//! Turns the TOML reader's errors into one line each. The offending line is never shown, since it may hold a secret.

use crate::model::printable;

pub(super) fn line_of(offset: usize, text: &str) -> usize {
    text.bytes().take(offset).filter(|byte| *byte == b'\n').count() + 1
}

pub(super) fn toml_error(error: &toml::de::Error, text: &str) -> String {
    let message = error.message().trim();
    let why = misspelling(message).unwrap_or_else(|| match message {
        _ if message.starts_with("wanted exactly 1 element") => {
            "`source` takes exactly one kind, such as `source.file`".into()
        }
        _ => message.replace('\n', "; "),
    });
    let place = error.span().map(|span| format!("line {}: ", line_of(span.start, text))).unwrap_or_default();
    printable(&format!("{place}{why}"))
}

/// serde says "unknown field `a`, expected one of `b`, `c`", and the same of a variant.
fn misspelling(message: &str) -> Option<String> {
    let what = [("unknown field ", "key"), ("unknown variant ", "choice")]
        .into_iter()
        .find(|(start, _)| message.starts_with(start))?
        .1;
    let (written, expected) = message.split_once('`')?.1.rsplit_once("`, expected")?;
    let valid: Vec<&str> = expected.split('`').skip(1).step_by(2).collect();
    let likeness = |name: &str| strsim::jaro_winkler(&written.to_lowercase(), name);
    let nearest = valid.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b)))?;
    Some(if likeness(nearest) > 0.8 {
        format!("unknown {what} `{written}`; did you mean `{nearest}`?")
    } else {
        format!("unknown {what} `{written}`; the nearest is `{nearest}`, of: {}", valid.join(", "))
    })
}
