//! Who may give orders over the network.

use std::path::{Path, PathBuf};

use super::backend::Pattern;
use super::file::AccessKeys;
use crate::model::{BackendName, Label};

/// One `[access.NAME]` table.
#[derive(Clone, Debug)]
pub struct Access {
    pub name: Label,
    pub token_file: PathBuf,
    pub reach: Reach,
}

/// The backends in which someone may give orders.
#[derive(Clone, Debug)]
pub enum Reach {
    Everywhere,
    Only(Vec<Pattern>),
}

impl Access {
    pub(super) fn new(
        name: &str,
        AccessKeys { token_file, backends }: &AccessKeys,
        dir: &Path,
    ) -> Result<Self, String> {
        if backends.is_empty() {
            return Err("`backends` is empty; name those that the token is for, or write [\"*\"] for all".into());
        }
        let patterns = backends.iter().map(|text| text.parse()).collect::<Result<_, _>>()?;
        let reach = if backends.iter().any(|text| text == "*") { Reach::Everywhere } else { Reach::Only(patterns) };
        Ok(Self { name: name.into(), token_file: dir.join(token_file), reach })
    }
}

impl Reach {
    /// An order for no backend in particular is for the whole agent.
    pub fn admit(&self, backend: Option<&BackendName>) -> Result<(), String> {
        let Self::Only(patterns) = self else { return Ok(()) };
        let beyond = match backend {
            Some(backend) if patterns.iter().any(|pattern| pattern.matches(backend)) => return Ok(()),
            Some(backend) => backend.as_str(),
            None => "every backend",
        };
        let own = patterns.iter().take(20).map(ToString::to_string).collect::<Vec<_>>().join(", ");
        Err(format!("this order reaches {beyond}, and the token is only for {own}; name one of those in the order"))
    }
}
