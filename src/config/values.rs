//! Values that are checked as they are read, so that an error keeps its line.

use std::borrow::Cow;
use std::fmt;
use std::net::SocketAddr;
use std::str::FromStr;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, de};

use crate::model::{CanaryStep, MinCapacity, Percent};
use crate::syntax::excerpt;

/// A string that `T` parses.
#[derive(Clone, Debug, JsonSchema)]
#[schemars(inline, bound = "")]
pub(super) struct Parsed<T>(#[schemars(with = "String")] pub T);

impl<'de, T: FromStr<Err = String>> Deserialize<'de> for Parsed<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.trim().parse().map(Self).map_err(de::Error::custom)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Listen(pub Option<SocketAddr>);

impl Default for Listen {
    fn default() -> Self {
        Self(Some(SocketAddr::from(([127, 0, 0, 1], 9180))))
    }
}

impl FromStr for Listen {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.eq_ignore_ascii_case("off") {
            return Ok(Self(None));
        }
        let address = text
            .parse()
            .map_err(|_| format!("`{}` is not an address to listen on; write IP:PORT, or \"off\"", excerpt(text)));
        Ok(Self(Some(address?)))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PeerAddress {
    /// `HOST:PORT`
    pub authority: String,
    /// Each address of the host is an agent.
    pub is_group: bool,
    /// Absent if `tls.ca_file` decides.
    pub scheme: Option<Scheme>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scheme {
    Http,
    Https,
}

impl FromStr for PeerAddress {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let valid = |address: &str| {
            let plain =
                |host: &str| !host.is_empty() && host.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_.".contains(&b));
            let named = address.rsplit_once(':').is_some_and(|(host, port)| plain(host) && port.parse::<u16>().is_ok());
            named || address.parse::<SocketAddr>().is_ok()
        };
        let (is_group, text) = text.strip_prefix("dns:").map_or((false, text), |rest| (true, rest));
        let (scheme, authority) = match text.split_once("://") {
            Some(("http", rest)) => (Some(Scheme::Http), rest),
            Some(("https", rest)) => (Some(Scheme::Https), rest),
            _ => (None, text),
        };
        let authority = authority.trim_end_matches('/');
        // A host may itself be called `dns`.
        if is_group && authority.parse::<u16>().is_ok() {
            return Ok(Self { authority: format!("dns:{authority}"), is_group: false, scheme });
        }
        let parsed = valid(authority).then(|| Self { authority: authority.into(), is_group, scheme });
        parsed.ok_or_else(|| "this is not a peer; write HOST:PORT, or dns:NAME:PORT".into())
    }
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(inline)]
pub(super) struct Share(#[schemars(with = "String")] pub Percent);

impl TryFrom<String> for Share {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let number = text.trim().strip_suffix('%').and_then(|number| number.trim().parse().ok());
        number
            .and_then(Percent::new)
            .map(Self)
            .ok_or_else(|| format!("`{}` is not a share; write \"0%\" to \"100%\"", excerpt(&text)))
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Capacity(pub MinCapacity);

impl<'de> Deserialize<'de> for Capacity {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor;

        impl de::Visitor<'_> for Visitor {
            type Value = MinCapacity;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a share in quotes such as \"50%\", or a number of servers without quotes")
            }

            fn visit_i64<E: de::Error>(self, count: i64) -> Result<MinCapacity, E> {
                count
                    .try_into()
                    .map(MinCapacity::Servers)
                    .map_err(|_| E::invalid_value(de::Unexpected::Signed(count), &self))
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<MinCapacity, E> {
                let share =
                    Share::try_from(text.to_owned()).map_err(|_| E::invalid_value(de::Unexpected::Str(text), &self));
                Ok(MinCapacity::Share(share?.0))
            }
        }

        deserializer.deserialize_any(Visitor).map(Self)
    }
}

impl JsonSchema for Capacity {
    fn schema_name() -> Cow<'static, str> {
        "Capacity".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "oneOf": [{ "type": "string", "pattern": "%\\s*$" }, { "type": "integer", "minimum": 0 }] })
    }
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "Vec<Step>")]
#[schemars(inline)]
pub(super) struct Steps(#[schemars(with = "Vec<Step>")] pub Vec<CanaryStep>);

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "a step is a percentage without quotes, or \"pause\"")]
#[schemars(inline)]
enum Step {
    Share(i64),
    Word(Word),
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(inline)]
enum Word {
    Pause,
}

impl TryFrom<Vec<Step>> for Steps {
    type Error = &'static str;

    fn try_from(mut steps: Vec<Step>) -> Result<Self, &'static str> {
        // The last step is always 100, whether it is written or not.
        steps.pop_if(|last| matches!(last, Step::Share(100)));
        let checked = steps.into_iter().map(|step| match step {
            Step::Share(share) => u8::try_from(share).ok().filter(|it| (1..100).contains(it)).map(CanaryStep::Share),
            Step::Word(Word::Pause) => Some(CanaryStep::Pause),
        });
        let rises = |steps: &Vec<CanaryStep>| {
            !steps.is_empty() && steps.iter().filter_map(CanaryStep::share).is_sorted_by(|a, b| a < b)
        };
        let steps = checked.collect::<Option<Vec<CanaryStep>>>().filter(rises);
        steps.map(Self).ok_or("steps are rising percentages from 1 to 99, such as [5, 25, 50] or [5, \"pause\", 50]")
    }
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "f64")]
#[schemars(inline)]
pub(super) struct Ratio(pub f64);

impl TryFrom<f64> for Ratio {
    type Error = &'static str;

    fn try_from(ratio: f64) -> Result<Self, &'static str> {
        (ratio > 1.0 && ratio.is_finite()).then_some(Self(ratio)).ok_or("a ratio is a number above 1, such as 1.5")
    }
}
