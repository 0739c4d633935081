//! What is kept with a person's order.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Label, Time, printable};

/// The text of `--reason`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Remark(Label);

impl Remark {
    const LONGEST: usize = 200;
}

impl FromStr for Remark {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if !(1..=Self::LONGEST).contains(&text.trim().chars().count()) {
            Err(format!("a reason needs from 1 to {} characters", Self::LONGEST))
        } else if printable(text) != text {
            Err(format!("`{}` has a line break or a control character; give one line of plain text", printable(text)))
        } else {
            Ok(Self(text.trim().into()))
        }
    }
}

impl TryFrom<String> for Remark {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

/// Who gave an order, and why.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Attribution {
    pub by: Label,
    pub reason: Option<Label>,
}

impl Attribution {
    pub fn new(by: Label, reason: Option<Remark>) -> Self {
        Self { by, reason: reason.map(|Remark(text)| text) }
    }
}

impl fmt::Display for Attribution {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "by {}", self.by)?;
        self.reason.as_ref().map_or(Ok(()), |reason| write!(f, ": {reason}"))
    }
}

/// The terms of a drain by command. These fields are part of the stored format.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct DrainTerms {
    pub given: Attribution,
    /// It takes the place of `drain_timeout`.
    pub deadline: Option<Time>,
    pub close_over: Option<Duration>,
}

impl DrainTerms {
    /// Whatever a later order leaves out stands, so that a script can repeat a plain `drain`.
    pub fn amended_by(self, later: Self) -> Self {
        let changes_end = later.deadline.is_some() || later.close_over.is_some();
        Self {
            given: match later.given.reason {
                Some(_) => later.given,
                None if changes_end && later.given.by != self.given.by => later.given,
                None => self.given,
            },
            deadline: later.deadline.or(self.deadline),
            close_over: later.close_over.or(self.close_over),
        }
    }
}

/// The latest order that has changed a backend, other than a drain. These fields are part of the stored format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LastOrder {
    pub outcome: Label,
    pub given: Attribution,
    pub at: Time,
}
