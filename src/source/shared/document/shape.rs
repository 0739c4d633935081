//! The shape that YAML, JSON and TOML documents share. It is checked while it is read, so that each error keeps its
//! line and a list that is too long is refused early.

use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, Error, Expected, IgnoredAny, MapAccess, SeqAccess, Visitor};

use super::line;
use crate::model::{EndpointState, Label, Weight};
use crate::source::Entry;
use crate::source::shared::limits::{MOST_ENDPOINTS, too_many_endpoints};
use crate::syntax::excerpt;

/// A [`Label`] would cut a longer one, and two versions that differ might then pass for one.
const LONGEST_LABEL: usize = 1000;
/// Each endpoint's name and version are saved and shown, however few times the document spells them out.
const MOST_LABEL_BYTES: usize = 16 << 20;

/// Makes a visitor its own seed, for a value of any type.
macro_rules! self_describing {
    ($visitor:ty => $value:ty) => {
        impl<'de> DeserializeSeed<'de> for $visitor {
            type Value = $value;

            fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<$value, D::Error> {
                deserializer.deserialize_any(self)
            }
        }
    };
}

#[derive(Clone, Copy)]
pub struct Document {
    /// YAML can give any scalar as it was written, which keeps version `1.10` apart from `1.1`.
    scalars_are_text: bool,
}

impl Document {
    pub const YAML: Self = Self { scalars_are_text: true };
    pub const TYPED: Self = Self { scalars_are_text: false };

    fn scalar<T>(self, read: fn(&str) -> Result<T, String>) -> Scalar<T> {
        Scalar { document: self, read }
    }
}

self_describing!(Document => Vec<Entry>);

impl<'de> Visitor<'de> for Document {
    type Value = Vec<Entry>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list of endpoints, alone or under the key `endpoints`")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Vec<Entry>, A::Error> {
        let mut entries = Vec::new();
        List { document: self, entries: &mut entries }.visit_seq(list)?;
        within_label_limit(entries)
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Vec<Entry>, E> {
        Err(misplaced_text(text, &self))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Vec<Entry>, A::Error> {
        let mut entries = None;
        while let Some(is_list) = map.next_key_seed(Self::TYPED.scalar(is_list_key))? {
            if is_list == Some(true) {
                let mut list = Vec::new();
                map.next_value_seed(List { document: self, entries: &mut list })?;
                set_once(&mut entries, Some(list))?;
            } else {
                map.next_value::<IgnoredAny>()?;
            }
        }
        let missing = || Error::custom("the key `endpoints` is missing; give it `[]` for an empty list");
        within_label_limit(entries.ok_or_else(missing)?)
    }
}

fn within_label_limit<E: Error>(entries: Vec<Entry>) -> Result<Vec<Entry>, E> {
    let labels = entries.iter().flat_map(|entry| entry.name.iter().chain(&entry.version));
    if labels.map(|label| label.as_str().len()).sum::<usize>() > MOST_LABEL_BYTES {
        let limit = MOST_LABEL_BYTES >> 20;
        return Err(E::custom(format!(
            "the names and versions are beyond the limit of {limit} MiB in all; shorten them"
        )));
    }
    Ok(entries)
}

/// serde's own error would hold the whole text, however long.
fn misplaced_text<E: Error>(text: &str, wanted: &dyn Expected) -> E {
    E::custom(format!("found the text `{}`; write {wanted}", excerpt(text)))
}

fn is_list_key(key: &str) -> Result<bool, String> {
    match key {
        _ if key.eq_ignore_ascii_case("endpoints") => Ok(true),
        _ if key.starts_with("x-") => Ok(false),
        _ => Err(format!("unknown key `{}`; the list goes under `endpoints`", excerpt(key))),
    }
}

fn set_once<T, E: Error>(field: &mut Option<T>, value: Option<T>) -> Result<(), E> {
    match std::mem::replace(field, value) {
        None => Ok(()),
        Some(_) => Err(E::custom("a key is given twice; remove one of them")),
    }
}

/// Adds to `entries`. A group's targets go straight there too, so that the limit counts all lists together.
struct List<'a> {
    document: Document,
    entries: &'a mut Vec<Entry>,
}

self_describing!(List<'_> => ());

impl<'de> Visitor<'de> for List<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list of endpoints, such as [\"10.0.0.1:8080\"]")
    }

    fn visit_unit<E: Error>(self) -> Result<(), E> {
        Err(E::custom("the list is missing, as in a half-written document; write `[]` for an empty one"))
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<(), E> {
        Err(misplaced_text(text, &self))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<(), A::Error> {
        while list.next_element_seed(Item { document: self.document, entries: self.entries })?.is_some() {
            if self.entries.len() > MOST_ENDPOINTS {
                return Err(Error::custom(too_many_endpoints()));
            }
        }
        Ok(())
    }
}

#[derive(Clone, Copy)]
enum Key {
    Address,
    State,
    Name,
    Weight,
    Version,
    Targets,
    Labels,
}

impl Key {
    fn named(key: &str) -> Result<Self, String> {
        let keys = [
            ("address", Self::Address),
            ("state", Self::State),
            ("name", Self::Name),
            ("weight", Self::Weight),
            ("version", Self::Version),
            ("targets", Self::Targets),
            ("labels", Self::Labels),
        ];
        keys.into_iter().find(|(name, _)| key.eq_ignore_ascii_case(name)).map(|(_, key)| key).ok_or_else(|| {
            format!("unknown key `{}`; an endpoint has address, state, name, weight and version", excerpt(key))
        })
    }
}

/// One element of the list: an address, an endpoint's fields, or a Prometheus group of targets.
struct Item<'a> {
    document: Document,
    entries: &'a mut Vec<Entry>,
}

self_describing!(Item<'_> => ());

impl<'de> Visitor<'de> for Item<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an address such as \"10.0.0.1:8080\", or a table with the key `address`")
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<(), E> {
        self.entries.push(line::entry(text).map_err(E::custom)?);
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        let document = self.document;
        let first_target = self.entries.len();
        let (mut place, mut state, mut name, mut weight, mut version, mut targets) = Default::default();
        while let Some(key) = map.next_key_seed(Document::TYPED.scalar(Key::named))? {
            match key.ok_or_else(|| Error::custom("a key is blank"))? {
                Key::Address => set_once(&mut place, map.next_value_seed(document.scalar(line::place))?)?,
                Key::State => {
                    let given = map.next_value_seed(document.scalar(line::state))?;
                    set_once(&mut state, Some(given.ok_or_else(|| Error::custom("this entry's `state` is blank"))?))?;
                }
                Key::Name => set_once(&mut name, map.next_value_seed(document.scalar(label))?)?,
                Key::Weight => set_once(&mut weight, map.next_value_seed(document.scalar(read_weight))?)?,
                Key::Version => set_once(&mut version, map.next_value_seed(document.scalar(label))?)?,
                Key::Targets => {
                    map.next_value_seed(List { document, entries: self.entries })?;
                    set_once(&mut targets, Some(first_target..))?;
                }
                Key::Labels => version = map.next_value_seed(VersionLabel(document))?.or(version),
            }
        }
        match (place, targets) {
            (Some(place), None) => {
                self.entries.push(Entry { place, state: state.unwrap_or(EndpointState::Ready), name, weight, version });
            }
            (None, Some(targets)) => {
                for target in &mut self.entries[targets] {
                    target.state = state.unwrap_or(target.state);
                    target.name = target.name.take().or_else(|| name.clone());
                    target.weight = target.weight.or(weight);
                    target.version = target.version.take().or_else(|| version.clone());
                }
            }
            _ => return Err(Error::custom("an entry needs either `address` or `targets`")),
        }
        Ok(())
    }
}

fn label(text: &str) -> Result<Label, String> {
    if text.chars().nth(LONGEST_LABEL).is_some() {
        return Err(format!("this name or version is beyond the limit of {LONGEST_LABEL} characters; shorten it"));
    }
    Ok(text.into())
}

fn read_weight(text: &str) -> Result<Weight, String> {
    text.strip_suffix(".0").unwrap_or(text).parse().ok().and_then(Weight::new).ok_or_else(|| {
        format!("`{}` is not a weight; give 1 to 256, or the state `terminating` to drain a server", excerpt(text))
    })
}

/// Prometheus labels, of which only `version` means something here.
struct VersionLabel(Document);

self_describing!(VersionLabel => Option<Label>);

impl<'de> Visitor<'de> for VersionLabel {
    type Value = Option<Label>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a table of labels")
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Option<Label>, E> {
        Err(misplaced_text(text, &self))
    }

    fn visit_unit<E: Error>(self) -> Result<Option<Label>, E> {
        Ok(None)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Option<Label>, A::Error> {
        let mut version = None;
        while let Some(is_version) = map.next_key_seed(Document::TYPED.scalar(|key| Ok(key == "version")))? {
            if is_version == Some(true) {
                version = map.next_value_seed(self.0.scalar(label))?;
            } else {
                map.next_value::<IgnoredAny>()?;
            }
        }
        Ok(version)
    }
}

/// A string or a number, trimmed and handed to `read`. Null and blank are no value.
struct Scalar<T> {
    document: Document,
    read: fn(&str) -> Result<T, String>,
}

impl<'de, T> DeserializeSeed<'de> for Scalar<T> {
    type Value = Option<T>;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Option<T>, D::Error> {
        if self.document.scalars_are_text {
            deserializer.deserialize_option(self)
        } else {
            deserializer.deserialize_any(self)
        }
    }
}

impl<'de, T> Visitor<'de> for Scalar<T> {
    type Value = Option<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("text in quotes, or a whole number")
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Option<T>, E> {
        Some(text.trim()).filter(|text| !text.is_empty()).map(self.read).transpose().map_err(E::custom)
    }

    fn visit_u64<E: Error>(self, number: u64) -> Result<Option<T>, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_i64<E: Error>(self, number: i64) -> Result<Option<T>, E> {
        self.visit_str(&number.to_string())
    }

    /// Some programs write every number so. Any other fraction may have lost digits, as version `1.10` does.
    fn visit_f64<E: Error>(self, number: f64) -> Result<Option<T>, E> {
        if number.fract() != 0.0 {
            return Err(E::custom(format!("{number} is not a whole number; put a version in quotes")));
        }
        self.visit_str(&format!("{number:.1}"))
    }

    fn visit_some<D: Deserializer<'de>>(self, deserializer: D) -> Result<Option<T>, D::Error> {
        deserializer.deserialize_string(self)
    }

    fn visit_none<E: Error>(self) -> Result<Option<T>, E> {
        Ok(None)
    }

    fn visit_unit<E: Error>(self) -> Result<Option<T>, E> {
        Ok(None)
    }
}
