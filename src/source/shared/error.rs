use crate::model::printable;

/// Why a source has no answer: one line that names the cause and the cure, and holds no secret.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct SourceError {
    message: String,
    is_absence: bool,
}

impl SourceError {
    pub fn new(message: impl AsRef<str>) -> Self {
        Self { message: printable(message.as_ref()), is_absence: false }
    }

    /// The source works, and knows for sure that there is no such service.
    pub fn absence(message: impl AsRef<str>) -> Self {
        Self { is_absence: true, ..Self::new(message) }
    }

    pub fn is_absence(&self) -> bool {
        self.is_absence
    }
}
