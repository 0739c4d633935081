//! What every object of the API has.
//!
//! The source reads objects into its own narrow types: all else that a pod holds, such as its containers and their
//! environment, is skipped while parsing and never kept.

use std::collections::BTreeMap;

use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Deserializer};

/// Tells an object from an earlier one of the same name.
pub type Uid = Box<str>;

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub name: String,
    pub uid: Uid,
    pub resource_version: String,
    #[serde(deserialize_with = "null_as_empty")]
    pub labels: BTreeMap<String, String>,
    #[serde(deserialize_with = "null_as_empty")]
    pub annotations: BTreeMap<String, String>,
    #[serde(deserialize_with = "null_as_empty")]
    owner_references: Vec<Owner>,
    pub deletion_timestamp: Option<IgnoredAny>,
    /// Of a list: where its next page starts.
    #[serde(rename = "continue")]
    pub next_page: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Owner {
    pub api_version: String,
    pub kind: String,
    pub name: String,
    pub uid: Uid,
    controller: bool,
}

impl Metadata {
    /// The owner that manages this object.
    pub fn controller(&self) -> Option<&Owner> {
        self.owner_references.iter().find(|owner| owner.controller)
    }
}

/// A kind of object that can be listed and watched in a namespace.
pub trait Object: DeserializeOwned + Send + 'static {
    const API_PATH: &str;
    const API_GROUP: &str;
    const PLURAL: &str;

    fn metadata(&self) -> &Metadata;

    /// How many endpoints it holds.
    fn endpoints(&self) -> usize {
        0
    }
}

/// The API writes an empty list as `null`.
pub fn null_as_empty<'de, D: Deserializer<'de>, T: Default + Deserialize<'de>>(deserializer: D) -> Result<T, D::Error> {
    Ok(Option::deserialize(deserializer)?.unwrap_or_default())
}
