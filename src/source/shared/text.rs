use std::ops::Deref;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::Deserialize;

use super::placeholders::{KNOWN, example};
use crate::model::printable;

/// A name or a path, in which `{backend}` stands for the backend's name, and `{1}` for the first `*` of its glob.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(inline)]
pub struct Text(String);

impl TryFrom<String> for Text {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        if text.trim().is_empty() {
            Err("the value is blank; fill it in".into())
        } else if example(&text).contains(['{', '}']) {
            Err(format!("`{}` has an unknown placeholder; {KNOWN}", printable(&text)))
        } else {
            Ok(Self(text))
        }
    }
}

impl FromStr for Text {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.to_owned().try_into()
    }
}

impl Deref for Text {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}
