//! A yes from `wait --drained`. The process may be stopping, so only its source or a person brings its server back.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Promise {
    None,
    /// It was found in `maint`, and nothing tells whether it had a yes. That keeps it out of a takeover.
    Possible,
    /// A peer knows of a yes.
    Heard,
    Given,
}

impl Promise {
    /// It keeps the server out even where that is wanted in.
    pub fn binds(self) -> bool {
        self >= Self::Heard
    }
}
