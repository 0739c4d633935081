//! Faults that last. Each is an event when it begins or changes and when it ends, and not in between.

use std::collections::BTreeMap;

use super::event::{Event, Fault};

#[derive(Debug, Default)]
pub struct Faults(BTreeMap<Fault, String>);

impl Faults {
    /// `present` says what is wrong now, if anything is.
    pub fn follow(&mut self, fault: Fault, present: Option<&String>) -> Option<Event> {
        match present {
            Some(what) if self.0.get(&fault) == Some(what) => None,
            Some(what) => {
                self.0.insert(fault, what.clone());
                Some(Event::FaultBegan(fault, what.clone()))
            }
            None => self.0.remove(&fault).map(|_| Event::FaultEnded(fault)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_changes_of_a_fault_are_events() {
        let mut faults = Faults::default();
        let seen = [None, Some("full"), Some("full"), Some("gone"), None, None];
        let events = seen.map(|what| faults.follow(Fault::State, what.map(String::from).as_ref()));
        let began = |what: &str| Some(Event::FaultBegan(Fault::State, what.into()));
        assert_eq!(events, [None, began("full"), None, began("gone"), Some(Event::FaultEnded(Fault::State)), None]);
    }
}
