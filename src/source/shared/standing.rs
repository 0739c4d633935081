//! What the agent tells a source, for the source to pass on to its orchestrator.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::{Address, BackendName, Label};

/// How the servers of one backend are doing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Standing {
    /// Proven on this HAProxy and on every peer.
    pub proven: BTreeSet<Address>,
    /// Those of them that also serve everywhere, in a version that is not on trial anywhere.
    pub live: BTreeSet<Address>,
    /// A version that is rolled back, and that the source still lists as ready.
    pub rolled_back: Option<Label>,
}

pub type Standings = BTreeMap<BackendName, Standing>;

/// Something that the owners of a workload want to know of.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Incident {
    pub backend: BackendName,
    pub kind: IncidentKind,
    pub message: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum IncidentKind {
    Draining { endpoint: Label },
    Held { endpoint: Label },
    RolledBack { version: Label },
    Takeover { version: Label },
    BadAnnotation,
}
