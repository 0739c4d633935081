use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use jiff::SignedDuration;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, de};

use super::wording::excerpt;

/// Far above any real setting, and low enough that adding it to a time cannot overflow.
const LONGEST: Duration = Duration::from_secs(366 * 24 * 3600);

/// A length of time as a person writes it: `250ms`, `30s`, `1h 30m`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span(pub Duration);

impl FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parsed = text.trim().parse::<SignedDuration>().ok().and_then(|span| Duration::try_from(span).ok());
        parsed.filter(|span| *span <= LONGEST).map(Self).ok_or_else(|| {
            format!(
                "`{}` is not a length of time of up to a year; write a number and a unit, such as 250ms, 30s, 5m or 8h",
                excerpt(text)
            )
        })
    }
}

impl<'de> Deserialize<'de> for Span {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor;

        impl de::Visitor<'_> for Visitor {
            type Value = Span;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a length of time in quotes and with its unit, such as \"30s\"")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Span, E> {
                text.parse().map_err(E::custom)
            }
        }

        deserializer.deserialize_str(Visitor)
    }
}

impl JsonSchema for Span {
    fn schema_name() -> Cow<'static, str> {
        "Duration".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "string", "examples": ["250ms", "30s", "5m", "8h"] })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_what_people_write() {
        for (text, millis) in [("250ms", 250), ("0s", 0), ("5m", 300_000), ("1h 30m", 5_400_000), ("1.5s", 1500)] {
            assert_eq!(text.parse(), Ok(Span(Duration::from_millis(millis))));
        }
        for text in ["30", "-1s", "", "soon", "9999999h"] {
            assert!(text.parse::<Span>().is_err(), "{text}");
        }
    }
}
