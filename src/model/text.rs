//! Text from outside, in forms that stay text on a socket, in a file and on a terminal.
//!
//! A server has about twenty of these among its copies, so each is one pointer and not two.

use std::borrow::Borrow;
use std::error::Error;
use std::net::SocketAddr;
use std::str::FromStr;
use std::{fmt, io};

use arcstr::ArcStr;
use serde::{Deserialize, Serialize};

const LONGEST_TEXT: usize = 1000;
const LONGEST_NAME: usize = 512;

/// `text` on one line, with control characters escaped, cut to a length that suits a log line.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len().min(LONGEST_TEXT));
    for (count, c) in text.chars().enumerate() {
        if count == LONGEST_TEXT {
            shown.push('…');
            break;
        }
        let reorders_text = matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if c.is_control() || reorders_text { shown.extend(c.escape_default()) } else { shown.push(c) }
    }
    shown
}

/// `1 server`, `2 servers`
pub fn counted(count: impl TryInto<u64>, noun: &str) -> String {
    match count.try_into().unwrap_or(u64::MAX) {
        1 => format!("1 {noun}"),
        count => format!("{count} {noun}s"),
    }
}

/// An error, then its cause, and so on.
fn error_chain<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |&error| match error.downcast_ref::<io::Error>() {
        // Its `source` would skip the error that it wraps.
        Some(wrapper) => wrapper.get_ref().map(|inner| inner as &(dyn Error + 'static)),
        None => error.source(),
    })
}

/// The outermost error of this type, among an error and its causes.
pub fn find_cause<'a, T: Error + 'static>(error: &'a (dyn Error + 'static)) -> Option<&'a T> {
    error_chain(error).find_map(|cause| cause.downcast_ref())
}

/// The innermost cause of an error, which is the one that says what happened.
pub fn root_cause(error: &(dyn Error + 'static)) -> String {
    printable(&error_chain(error).last().unwrap_or(error).to_string())
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{0}` is not a name that HAProxy allows; use letters, digits and - _ . :")]
pub struct NameError(String);

macro_rules! text_type {
    ($name:ident) => {
        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl Borrow<str> for $name {
            fn borrow(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(&self.0)
            }
        }
    };
}

macro_rules! haproxy_name {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(try_from = "String")]
        pub struct $name(ArcStr);

        text_type!($name);

        impl FromStr for $name {
            type Err = NameError;

            fn from_str(text: &str) -> Result<Self, NameError> {
                let allowed = |b: u8| b.is_ascii_alphanumeric() || b"-_.:".contains(&b);
                if (1..=LONGEST_NAME).contains(&text.len()) && text.bytes().all(allowed) {
                    Ok(Self(text.into()))
                } else {
                    Err(NameError(printable(text)))
                }
            }
        }

        impl TryFrom<String> for $name {
            type Error = NameError;

            fn try_from(text: String) -> Result<Self, NameError> {
                text.parse()
            }
        }
    };
}

haproxy_name! {
    /// The name of a backend in HAProxy, safe to put in a command.
    BackendName
}

haproxy_name! {
    /// The name of a server in HAProxy, safe to put in a command.
    ServerName
}

impl ServerName {
    /// An address without its brackets has only characters that a name may have.
    pub(super) fn of_address(prefix: &'static str, address: SocketAddr) -> Self {
        Self(format!("{prefix}{}:{}", address.ip(), address.port()).into())
    }
}

/// Free text from a source, such as a pod's name or a version. It is shown and compared, and never sent to HAProxy.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(from = "String")]
pub struct Label(ArcStr);

text_type!(Label);

impl From<&str> for Label {
    fn from(text: &str) -> Self {
        Self(printable(text).into())
    }
}

impl From<String> for Label {
    fn from(text: String) -> Self {
        text.as_str().into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_carry_a_command() {
        for text in ["", "a;b", "a b", "a\nb", "a/b", "a\u{1b}[2J", "#1"] {
            assert!(text.parse::<ServerName>().is_err(), "{text:?}");
        }
        assert_eq!("shop-web_1.a:b".parse::<BackendName>().unwrap().as_str(), "shop-web_1.a:b");
    }

    #[test]
    fn a_label_cannot_drive_a_terminal() {
        assert_eq!(Label::from("a\n\u{1b}[2J\u{202e}é").as_str(), "a\\n\\u{1b}[2J\\u{202e}é");
    }
}
