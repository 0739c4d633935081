//! A backend's warnings, and when two of them are the same one.

use std::fmt;

use crate::model::{BackendName, Label};
use crate::plan::Warning;

#[derive(Clone, Debug, PartialEq)]
pub enum Notice {
    Missing {
        nearest: Option<BackendName>,
    },
    Foreign,
    NoAnswer,
    /// Another tool has written `disabled` on a server's line. This says what to do about it.
    Overruled(String),
    /// From the source. One that holds a count has a `topic`, which stays the same as the count changes.
    Listed {
        text: Label,
        topic: Option<&'static str>,
    },
    BadAnnotation(Label),
    OldWorkersLost {
        why: String,
    },
    Planned(Warning),
}

impl Notice {
    /// A deploy cannot go on until a person acts.
    pub fn blocks(&self) -> bool {
        match self {
            Self::NoAnswer | Self::OldWorkersLost { .. } => true,
            Self::Planned(warning) => warning.blocks(),
            Self::Missing { .. }
            | Self::Foreign
            | Self::Overruled(_)
            | Self::Listed { .. }
            | Self::BadAnnotation(_) => false,
        }
    }

    /// Whoever is told of the source's error needs no second line.
    pub fn follows_from_source_error(&self) -> bool {
        *self == Self::NoAnswer
    }

    /// A warning whose count has changed is no news. One about another name is.
    pub fn repeats(&self, earlier: &Self) -> bool {
        match (self, earlier) {
            (Self::Listed { topic: Some(topic), .. }, Self::Listed { topic: Some(before), .. }) => topic == before,
            (Self::Planned(warning), Self::Planned(before)) => warning.repeats(before),
            _ => self == earlier,
        }
    }
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Missing { nearest } => {
                f.write_str("HAProxy has no backend of this name")?;
                if let Some(name) = nearest {
                    write!(f, " (the nearest is `{name}`)")?;
                }
                f.write_str("; correct the name, or add the backend to haproxy.cfg")
            }
            Self::Foreign => f.write_str("its source knows no such backend, so it is left alone; check its name"),
            Self::NoAnswer => {
                f.write_str("no server joins or leaves until its source has answered; see the source's error")
            }
            Self::Overruled(cure) => f.write_str(cure),
            Self::Listed { text, .. } | Self::BadAnnotation(text) => text.fmt(f),
            Self::OldWorkersLost { why } => {
                write!(f, "no drain ends before drain_timeout, since old workers cannot be asked: {why}")
            }
            Self::Planned(warning) => warning.fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_warning_of_a_source_is_news_unless_only_its_count_has_changed() {
        let listed = |text: &str, topic| Notice::Listed { text: text.into(), topic };
        assert!(!listed("cannot resolve `app2`", None).repeats(&listed("cannot resolve `app1`", None)));
        assert!(listed("2 pods lack the port", Some("port")).repeats(&listed("1 pod lacks the port", Some("port"))));
        assert!(!listed("2 pods lack the port", Some("port")).repeats(&listed("it has no pods", None)));
    }
}
