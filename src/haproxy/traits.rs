//! What only `show stat` tells of a backend's servers, and seldom changes.

use foldhash::fast::RandomState;
use indexmap::IndexMap;

use super::ServerPath;
use crate::model::{Destination, Label, ServerName};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct ServerTraits {
    pub id: u32,
    pub destination: Destination,
    pub backup: bool,
    pub tracks: Option<ServerPath>,
    pub cookie: Option<Label>,
}

/// In the order in which they were learnt, which is mostly HAProxy's own.
pub(super) type TraitsByName = IndexMap<ServerName, ServerTraits, RandomState>;

/// Looks up one server after another. It tries the next in order first, which spares a search all over the memory.
#[derive(Clone, Copy, Default)]
pub struct KnownServers<'a> {
    traits: Option<&'a TraitsByName>,
    next: usize,
}

impl<'a> KnownServers<'a> {
    pub(super) fn of(traits: Option<&'a TraitsByName>) -> Self {
        Self { traits, next: 0 }
    }

    pub(super) fn count(&self) -> usize {
        self.traits.map_or(0, IndexMap::len)
    }

    pub(super) fn find(&mut self, name: &str) -> Option<(&'a ServerName, &'a ServerTraits)> {
        let traits = self.traits?;
        let is_next = traits.get_index(self.next).is_some_and(|(known, _)| known.as_str() == name);
        let index = if is_next { self.next } else { traits.get_index_of(name)? };
        self.next = index + 1;
        traits.get_index(index)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_is_found_by_its_name_in_whatever_order_it_is_asked_for() {
        let entry = |(name, id): (&str, u32)| {
            let traits =
                ServerTraits { id, destination: Destination::NotIp, backup: false, tracks: None, cookie: None };
            (name.parse().unwrap(), traits)
        };
        let traits: TraitsByName = [("a", 1), ("b", 2), ("c", 3)].map(entry).into_iter().collect();
        let mut known = KnownServers::of(Some(&traits));
        let found = ["a", "c", "new", "b", "b", "c", "a"].map(|name| known.find(name).map(|(_, traits)| traits.id));
        assert_eq!(found, [Some(1), Some(3), None, Some(2), Some(2), Some(3), Some(1)]);
    }
}
