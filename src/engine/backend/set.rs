//! The managed backends, indexed so that a pass over one of them costs no more among hundreds.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Deref, DerefMut};

use crate::engine::backend::managed::ManagedBackend;
use crate::model::{BackendName, Mode, Time};
use crate::plan::Pace;

#[derive(Debug, Default)]
pub struct Backends {
    managed: BTreeMap<BackendName, Box<ManagedBackend>>,
    index: Index,
}

/// Counts over all backends.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sums {
    pub servers: usize,
    pub in_motion: usize,
    /// The servers of those.
    pub servers_in_motion: usize,
    /// Active, and yet to be read.
    pub unread: usize,
    /// Yet to have their first fill.
    pub unfilled: usize,
    /// Those that a reload leaves as they are, provided that `server_state_file` is kept.
    pub of_slots: usize,
    /// Those that any reload may change: they have declared servers, or added ones that no file keeps.
    pub exposed: usize,
}

#[derive(Debug, Default)]
struct Index {
    agenda: BTreeSet<(Time, BackendName)>,
    probing: BTreeSet<BackendName>,
    sums: Sums,
}

/// What one backend adds to the index.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Entry {
    due_at: Option<Time>,
    probing: bool,
    sums: Sums,
}

/// A backend that is being changed. The index follows when this is dropped.
pub struct Changing<'a> {
    backend: &'a mut ManagedBackend,
    before: Entry,
    index: &'a mut Index,
}

impl Backends {
    pub fn get(&self, name: &BackendName) -> Option<&ManagedBackend> {
        self.managed.get(name).map(Box::as_ref)
    }

    pub fn contains(&self, name: &BackendName) -> bool {
        self.managed.contains_key(name)
    }

    pub fn values(&self) -> impl Iterator<Item = &ManagedBackend> {
        self.managed.values().map(Box::as_ref)
    }

    pub fn get_mut(&mut self, name: &BackendName) -> Option<Changing<'_>> {
        Some(Changing::new(self.managed.get_mut(name)?, &mut self.index))
    }

    pub fn change_all(&mut self, mut change: impl FnMut(&mut ManagedBackend)) {
        self.managed.values_mut().for_each(|backend| change(&mut Changing::new(backend, &mut self.index)));
    }

    pub fn insert(&mut self, backend: ManagedBackend) {
        self.remove(&backend.name);
        self.index.replace(&backend.name, Entry::default(), Entry::of(&backend));
        self.managed.insert(backend.name.clone(), Box::new(backend));
    }

    pub fn remove(&mut self, name: &BackendName) -> Option<ManagedBackend> {
        let backend = self.managed.remove(name)?;
        self.index.replace(name, Entry::of(&backend), Entry::default());
        Some(*backend)
    }

    pub fn sums(&self) -> Sums {
        self.index.sums
    }

    pub fn next_due_at(&self) -> Time {
        self.index.agenda.first().map_or(Time::NEVER, |(at, _)| *at)
    }

    /// The active ones, longest overdue first.
    pub fn due_by(&self, now: Time) -> impl Iterator<Item = &ManagedBackend> {
        self.index.agenda.iter().take_while(move |(at, _)| *at <= now).filter_map(|(_, name)| self.get(name))
    }

    /// Those whose report asks for a probe.
    pub fn probing(&self) -> impl Iterator<Item = &ManagedBackend> {
        self.index.probing.iter().filter_map(|name| self.get(name))
    }
}

impl Entry {
    fn of(backend: &ManagedBackend) -> Self {
        let (active, report) = (backend.is_active(), backend.report.as_deref());
        let mode = report.map(|report| report.mode);
        let in_motion = report.is_some_and(|report| report.pace != Pace::Rest);
        let of_slots = mode == Some(Mode::Slots);
        let has_own_file = mode == Some(Mode::Dynamic) && backend.config.backend_file.is_some();
        Self {
            due_at: active.then_some(backend.due_at),
            probing: report.is_some_and(|report| !report.probes.is_empty()),
            sums: Sums {
                servers: backend.size,
                in_motion: in_motion.into(),
                servers_in_motion: if in_motion { backend.size } else { 0 },
                unread: (active && report.is_none()).into(),
                unfilled: (!backend.filled && !backend.foreign).into(),
                of_slots: of_slots.into(),
                exposed: (!backend.foreign && !of_slots && !has_own_file).into(),
            },
        }
    }
}

impl Index {
    fn replace(&mut self, name: &BackendName, old: Entry, new: Entry) {
        if old.due_at != new.due_at {
            old.due_at.inspect(|at| _ = self.agenda.remove(&(*at, name.clone())));
            self.agenda.extend(new.due_at.map(|at| (at, name.clone())));
        }
        match (old.probing, new.probing) {
            (false, true) => _ = self.probing.insert(name.clone()),
            (true, false) => _ = self.probing.remove(name),
            _ => {}
        }
        let sum = |of: fn(Sums) -> usize| of(self.sums) + of(new.sums) - of(old.sums);
        self.sums = Sums {
            servers: sum(|it| it.servers),
            in_motion: sum(|it| it.in_motion),
            servers_in_motion: sum(|it| it.servers_in_motion),
            unread: sum(|it| it.unread),
            unfilled: sum(|it| it.unfilled),
            of_slots: sum(|it| it.of_slots),
            exposed: sum(|it| it.exposed),
        };
    }
}

impl<'a> Changing<'a> {
    fn new(backend: &'a mut ManagedBackend, index: &'a mut Index) -> Self {
        Self { before: Entry::of(backend), backend, index }
    }
}

impl Deref for Changing<'_> {
    type Target = ManagedBackend;

    fn deref(&self) -> &ManagedBackend {
        self.backend
    }
}

impl DerefMut for Changing<'_> {
    fn deref_mut(&mut self) -> &mut ManagedBackend {
        self.backend
    }
}

impl Drop for Changing<'_> {
    fn drop(&mut self) {
        self.index.replace(&self.backend.name, self.before, Entry::of(self.backend));
    }
}
