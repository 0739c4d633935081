//! `--max-errors`

use std::fmt;
use std::str::FromStr;

use serde::Deserialize;

use super::receipt::Receipt;
use crate::model::{Percent, counted, printable};

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "String")]
pub enum ErrorLimit {
    Count(u64),
    Share(Percent),
}

impl ErrorLimit {
    /// Fails with the reason why the deploy is no success.
    pub fn judge(self, receipt: &Receipt) -> Result<(), String> {
        let is_over = match self {
            Self::Count(most) => receipt.errors > most,
            Self::Share(most) => receipt.traffic().error_rate() > most.fraction(),
        };
        let (errors, requests) = (counted(receipt.errors, "error"), counted(receipt.requests, "request"));
        let backend = &receipt.backend;
        if is_over {
            Err(format!("{backend} is deployed, but with {errors} in {requests}, over the limit of {self}"))
        } else {
            Ok(())
        }
    }
}

impl FromStr for ErrorLimit {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let limit = match text.trim().strip_suffix('%') {
            Some(percent) => percent.trim().parse().ok().and_then(Percent::new).map(Self::Share),
            None => text.trim().parse().ok().map(Self::Count),
        };
        limit.ok_or_else(|| {
            format!("`{}` is not a valid limit; give a number such as 10, or a share such as 0.5%", printable(text))
        })
    }
}

impl TryFrom<String> for ErrorLimit {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl fmt::Display for ErrorLimit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Count(count) => count.fmt(f),
            Self::Share(share) => share.fmt(f),
        }
    }
}
