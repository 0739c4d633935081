//! The local copy of what one watch covers.

use std::collections::BTreeMap;

use super::objects::Uid;
use crate::source::SourceError;

#[derive(Debug, PartialEq)]
pub enum Update<T> {
    /// Every page of a list. It replaces all that was known.
    Listed(BTreeMap<Uid, T>),
    Put(Uid, T),
    Removed(Uid),
    /// The server ended a watch on time and accepted the next, so nothing has been missed.
    Alive,
    /// The next update is `Listed` or another failure.
    Failed(SourceError),
}

pub struct Mirror<T> {
    items: Option<BTreeMap<Uid, T>>,
    error: Option<SourceError>,
}

impl<T> Default for Mirror<T> {
    fn default() -> Self {
        Self { items: None, error: None }
    }
}

impl<T: PartialEq> Mirror<T> {
    /// None until the first list. After a failure, what was last known.
    pub fn items(&self) -> Option<&BTreeMap<Uid, T>> {
        self.items.as_ref()
    }

    pub fn error(&self) -> Option<&SourceError> {
        self.error.as_ref()
    }

    /// Empties `updates`, and returns whether any of them changes something.
    pub fn apply_all(&mut self, updates: &mut Vec<Update<T>>) -> bool {
        updates.drain(..).fold(false, |changed, update| self.apply(update) | changed)
    }

    /// Returns false for an update that changes nothing, as most of a pod's do.
    pub fn apply(&mut self, update: Update<T>) -> bool {
        match (update, &mut self.items) {
            (Update::Listed(items), _) => (self.items, self.error) = (Some(items), None),
            (Update::Failed(error), _) => self.error = Some(error),
            (Update::Put(uid, item), Some(items)) if items.get(&uid) != Some(&item) => {
                items.insert(uid, item);
            }
            (Update::Removed(uid), Some(items)) => return items.remove(&uid).is_some(),
            _ => return false,
        }
        true
    }
}
