use crate::model::printable;

/// Why a source has no answer: one line that names the cause and the cure, and holds no secret.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct SourceError(String);

impl SourceError {
    pub fn new(message: impl AsRef<str>) -> Self {
        Self(printable(message.as_ref()))
    }
}
