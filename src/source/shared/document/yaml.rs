//! YAML, within limits that bound what its aliases can multiply into.

use serde::de::DeserializeSeed;
use serde_saphyr::budget::BudgetBreach;
use serde_saphyr::granit_parser::ErrorKind;
use serde_saphyr::{Error, ExternalMessageSource, NonFiniteFloatPolicy};

use super::shape::Document;
use super::yaml_copies::{MOST_COPIED_BYTES, MOST_COPIED_BYTES_IN_ALL, line_beyond_limit};
use crate::source::Entry;
use crate::source::shared::limits::{MOST_BYTES, MOST_ENDPOINTS};
use crate::syntax::{excerpt, in_plain_words};

const DEEPEST: usize = 16;
/// Room for the longest list with every field written out, and no more for aliases to multiply into.
const MOST_ITEMS: usize = 20 * MOST_ENDPOINTS;
/// The parser keeps a copy of whatever is under an anchor.
const MOST_ANCHORED_ITEMS: usize = MOST_ITEMS / 2;
/// The parser takes all of them in before any other limit applies.
const MOST_DIRECTIVES: usize = 100;

pub struct Mistake {
    pub message: String,
    /// The text is not YAML at all, as opposed to YAML that is no list of endpoints.
    pub is_syntax: bool,
}

pub fn read(text: &str) -> Result<Vec<Entry>, Mistake> {
    if memchr::memmem::find_iter(text.as_bytes(), "\n%").nth(MOST_DIRECTIVES).is_some() {
        let message = format!("it is beyond the limit of {MOST_DIRECTIVES} `%` lines for YAML; remove them");
        return Err(Mistake { message, is_syntax: false });
    }
    if let Some(line) = line_beyond_limit(text, MOST_ITEMS, MOST_ENDPOINTS) {
        let [each, all] = [MOST_COPIED_BYTES >> 20, MOST_COPIED_BYTES_IN_ALL >> 20];
        let why =
            format!("a key, or what `<<` merges, is beyond the limit of {each} MiB for YAML, or {all} MiB in all");
        return Err(Mistake { message: format!("line {line}: {why}; write a flat list"), is_syntax: false });
    }
    let options = serde_saphyr::options! {
        with_snippet: false,
        emit_comments: false,
        non_finite_float_policy: NonFiniteFloatPolicy::AsString,
        alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: MOST_ITEMS },
        budget: serde_saphyr::budget! {
            max_depth: DEEPEST,
            max_events: MOST_ITEMS,
            max_nodes: MOST_ITEMS,
            max_aliases: MOST_ITEMS,
            max_merge_keys: MOST_ITEMS,
            max_anchors: MOST_ENDPOINTS,
            max_recorded_anchor_events: MOST_ANCHORED_ITEMS,
            max_recorded_anchor_bytes: MOST_BYTES,
            max_total_scalar_bytes: MOST_BYTES,
            enforce_alias_anchor_ratio: false,
        },
    };
    serde_saphyr::with_deserializer_from_str_with_options(text, options, |reader| Document::YAML.deserialize(reader))
        .map_err(|error| explain(&error, text))
}

fn explain(error: &Error, text: &str) -> Mistake {
    let is_syntax = matches!(error, Error::ExternalMessage { .. } | Error::Eof { .. });
    let Some(place) = error.location() else {
        return Mistake { message: cause(error), is_syntax };
    };
    let line = text.lines().nth((place.line() as usize).saturating_sub(1)).unwrap_or_default();
    let why = if has_bare_ipv6(line) {
        "YAML takes the brackets of an IPv6 address for a list; put the address in quotes".into()
    } else {
        cause(error)
    };
    Mistake { message: format!("line {}: {why}", place.line()), is_syntax }
}

fn has_bare_ipv6(line: &str) -> bool {
    let content = line.split('#').next().unwrap_or_default();
    content.split([' ', ',']).any(|word| {
        let address = word.strip_prefix('[').and_then(|rest| rest.trim_start_matches('[').split_once("]:"));
        address.is_some_and(|(ip, _)| ip.parse::<std::net::Ipv6Addr>().is_ok())
    })
}

/// The library's own messages are written for programmers, so none is passed on.
fn cause(error: &Error) -> String {
    match error {
        Error::Message { msg, .. } => msg.clone(),
        Error::AliasError { error, .. } => cause(error),
        Error::SerdeInvalidType { unexpected, expected, .. } => {
            in_plain_words(&format!("invalid type: {unexpected}, expected {expected}"))
        }
        Error::Unexpected { .. } => "found a list or a table; write one word or number".into(),
        Error::DuplicateMappingKey { key: Some(key), .. } => {
            format!("the key `{}` is given twice; remove one of them", excerpt(key))
        }
        Error::DuplicateMappingKey { .. } => "a key is given twice; remove one of them".into(),
        Error::MultipleDocuments { .. } => "a second document starts here; remove the `---` to make one list".into(),
        Error::Eof { .. } => "it ends early, as a half-written one would; write `[]` for an empty list".into(),
        Error::UnknownAnchor { .. } => "this `*alias` has no `&anchor` before it; add one, or use quotes".into(),
        Error::RecursiveReferencesRequireWeakTypes { .. } => "this `*alias` is inside its own anchor; remove it".into(),
        Error::MergeValueNotMapOrSeqOfMaps { .. } => "`<<` takes only tables; give it the alias of one".into(),
        Error::TaggedScalarCannotDeserializeIntoString { .. }
        | Error::InvalidScalar { .. }
        | Error::InvalidBinaryBase64 { .. }
        | Error::BinaryNotUtf8 { .. }
        | Error::UnsupportedTag { .. } => "this value cannot be read with its `!tag`; remove the tag".into(),
        Error::Budget { breach, .. } => beyond(breach),
        Error::AliasReplayLimitExceeded { .. } => beyond(&BudgetBreach::Events { events: MOST_ITEMS }),
        Error::ExternalMessage { source, .. } => match &**source {
            ExternalMessageSource::Parser(error) => syntax_mistake(error.kind()),
            _ => NOT_YAML.into(),
        },
        _ => NOT_YAML.into(),
    }
}

const NOT_YAML: &str = "this is not valid YAML; check the indentation and the `-` and `:` here and on the line above";

fn syntax_mistake(kind: &ErrorKind) -> String {
    match kind {
        ErrorKind::RecursionLimitExceeded => beyond(&BudgetBreach::Depth { depth: DEEPEST }),
        ErrorKind::TabNotAllowed
        | ErrorKind::TabInBlockIndentation
        | ErrorKind::TabInIndentation
        | ErrorKind::TabInPlainScalar
        | ErrorKind::TabAtBlockScalarStart => "YAML allows no tab here; use spaces".into(),
        ErrorKind::UnclosedFlowCollection { open } | ErrorKind::MismatchedFlowCollectionEnd { open, .. } => {
            format!("a `{open}` is not closed; close it")
        }
        ErrorKind::MisplacedFlowCollectionEnd => "a bracket is closed that was never opened; remove it".into(),
        ErrorKind::UnclosedQuotedScalar | ErrorKind::InvalidQuotedScalarIndent => {
            "a quote is not closed; close it on the line where it opens".into()
        }
        ErrorKind::ExpectedFlowSequenceSeparator
        | ErrorKind::ExpectedFlowMappingSeparator
        | ErrorKind::InvalidTrailingSingleQuotedScalar
        | ErrorKind::InvalidTrailingDoubleQuotedScalar => {
            "more follows where a value should end; add the missing comma, or put the whole value in quotes".into()
        }
        ErrorKind::ExpectedNodeContent => "a value is missing; add it, or remove the extra comma".into(),
        ErrorKind::UnknownQuotedScalarEscape | ErrorKind::InvalidQuotedScalarHexEscape => {
            "a backslash has a meaning in double quotes; write it twice, or use single quotes".into()
        }
        ErrorKind::UnexpectedCharacter { character } => {
            format!("YAML does not allow `{character}` here; remove it, or put the value in quotes")
        }
        ErrorKind::CommentNotSeparated => "a comment needs a space before its `#`; add one".into(),
        _ => NOT_YAML.into(),
    }
}

fn beyond(breach: &BudgetBreach) -> String {
    let limit = match breach {
        BudgetBreach::Depth { .. } => format!("{DEEPEST} levels"),
        BudgetBreach::Anchors { .. } => format!("{MOST_ENDPOINTS} anchors"),
        BudgetBreach::RecordedAnchorEvents { .. } => format!("{MOST_ANCHORED_ITEMS} items under anchors"),
        BudgetBreach::ScalarBytes { .. } | BudgetBreach::RecordedAnchorBytes { .. } => {
            format!("{} MiB with aliases written out", MOST_BYTES >> 20)
        }
        _ => format!("{MOST_ITEMS} items with aliases written out"),
    };
    format!("this is beyond the limit of {limit} for YAML; write a flat list of this backend's endpoints")
}
