//! A Service, cut down to its annotations for the agent.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::objects::{Metadata, Object, null_as_empty};
use crate::model::Label;

/// More than there are settings. Each one past that would only be another warning.
const MOST_ANNOTATIONS: usize = 50;
const PREFIX: &str = "drainward/";

#[derive(Deserialize)]
pub struct ServiceObject {
    metadata: Metadata,
    #[serde(default)]
    pub spec: Spec,
}

#[derive(Default, Deserialize)]
pub struct Spec {
    #[serde(default, deserialize_with = "null_as_empty")]
    pub selector: BTreeMap<String, String>,
}

#[derive(Debug, PartialEq)]
pub struct Annotated {
    pub service: String,
    pub annotations: BTreeMap<Label, Label>,
}

impl Object for ServiceObject {
    const API_PATH: &str = "/api/v1";
    const API_GROUP: &str = "core";
    const PLURAL: &str = "services";

    fn metadata(&self) -> &Metadata {
        &self.metadata
    }
}

impl From<ServiceObject> for Annotated {
    fn from(ServiceObject { metadata, .. }: ServiceObject) -> Self {
        let ours = metadata.annotations.iter().filter(|(name, _)| name.starts_with(PREFIX)).take(MOST_ANNOTATIONS);
        let annotations = ours.map(|(name, value)| (name.as_str().into(), value.trim().into())).collect();
        Self { service: metadata.name, annotations }
    }
}
