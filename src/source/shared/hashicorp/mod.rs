//! What Consul and Nomad have in common.

mod access;
mod query;

use std::collections::BTreeSet;

pub use self::access::{Access, Product, variable};
pub use self::query::BlockingQuery;
use serde::Deserialize;
use serde::de::DeserializeOwned;

/// Reads the `SERVICE[:TAG]` of `--source` as a config table.
pub fn from_flag<T: DeserializeOwned>(value: &str) -> Result<T, String> {
    let (service, tag) = value.split_once(':').map_or((value, None), |(service, tag)| (service, Some(tag)));
    T::deserialize(serde_json::json!({ "service": service, "tag": tag })).map_err(|error| error.to_string())
}

/// Go writes an empty list or map as `null`.
pub fn or_default<'de, D: serde::Deserializer<'de>, T: Deserialize<'de> + Default>(reader: D) -> Result<T, D::Error> {
    Option::deserialize(reader).map(Option::unwrap_or_default)
}

pub fn has_tag(tags: &[String], wanted: Option<&str>) -> bool {
    wanted.is_none_or(|wanted| tags.iter().any(|tag| tag.eq_ignore_ascii_case(wanted)))
}

/// The warning for a service that has instances, none of them with `tag`.
pub fn no_such_tag<'a>(service: &str, tag: &str, seen: impl Iterator<Item = &'a String>) -> String {
    let seen: BTreeSet<&str> = seen.map(String::as_str).collect();
    let seen: Vec<&str> = seen.into_iter().take(10).collect();
    format!("no instance of `{service}` has the tag `{tag}`; they have [{}]; check `tag`", seen.join(", "))
}

/// A question that names the one among `names` that `service` is probably a misspelling of, or nothing.
pub fn did_you_mean<'a>(service: &str, names: impl Iterator<Item = &'a str>) -> String {
    let distances = names.filter(|name| *name != service).map(|name| (strsim::osa_distance(service, name), name));
    match distances.min() {
        Some((distance, name)) if distance <= 1 + service.len() / 6 => format!(" (did you mean `{name}`?)"),
        _ => String::new(),
    }
}
