//! What is kept with a person's order.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Address, Label, ServerName, Time, printable};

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

/// An order's place among all that a fleet has been given.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Stamp {
    pub count: u64,
    /// The agent that took it. Each run of an agent has a number of its own.
    pub agent: u64,
}

/// A server, as every replica knows it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ServerKey {
    Address(Address),
    /// Of a declared server that has no address, or a host name that replicas may resolve differently.
    Name(ServerName),
}

impl fmt::Display for ServerKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Address(address) => address.fmt(f),
            Self::Name(name) => name.fmt(f),
        }
    }
}

/// A drain's place in the fleet's line.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Turn {
    pub stamp: Stamp,
    pub server: ServerKey,
}

/// The terms of a drain by command. These fields are part of the stored format.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct DrainTerms {
    pub given: Attribution,
    /// It takes the place of `drain_timeout`.
    pub deadline: Option<Time>,
    pub close_over: Option<Duration>,
    /// Absent if the drain holds for this replica alone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub turn: Option<Turn>,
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
            turn: self.turn.filter(|own| later.turn.iter().all(|later| later.server == own.server)).or(later.turn),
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
