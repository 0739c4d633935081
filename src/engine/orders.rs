//! A person's commands. The loop takes them one at a time, each against a fresh look at HAProxy.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::backend::managed::{Depth, ManagedBackend};
use super::event::Event;
use super::io::Io;
use super::state::Engine;
use super::view::{Rejection, Selection, Snapshot, Target};
use crate::config::Reach;
use crate::model::{Attribution, BackendName, DrainTerms, Label, LastOrder, Matter, Time, Turn, Word, format_duration};
use crate::plan::{Reason, ServerReport, Steering};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Order {
    Drain(Drain),
    Undrain { targets: Vec<Target> },
    Pause(Pause),
    Promote(BackendName),
    EndStep(BackendName),
    RollBack { backend: BackendName, moves_sessions: bool },
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Drain {
    pub targets: Vec<Target>,
    pub force: bool,
    /// From the moment at which the drain is admitted.
    pub deadline: Option<Duration>,
    pub close_over: Option<Duration>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Pause {
    /// Absent if it is for all.
    pub backend: Option<BackendName>,
    /// False for a resume.
    pub paused: bool,
    pub is_for_fleet: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outcome {
    pub changed: bool,
    pub message: String,
    #[serde(default)]
    pub warnings: Vec<String>,
    /// Who is on record as having given it. The first release keeps no such thing, nor a reason or a deadline.
    #[serde(default)]
    pub by: Option<Label>,
}

impl Engine {
    pub async fn take_order(
        &mut self,
        order: &Order,
        given: Attribution,
        reach: &Reach,
        io: &mut impl Io,
    ) -> Result<Outcome, Rejection> {
        // A pause must not wait for a pass, which could take the very step that it is meant to stop.
        if !matches!(order, Order::Pause(..)) {
            self.pass_over_all(io).await;
        }
        let now = io.now();
        let snapshot = self.snapshot(now);
        stays_within(order, reach, &snapshot)?;
        let before: Vec<_> = self.backends.values().map(|backend| backend.memory.orders()).collect();
        let mut warnings: Vec<String> = Vec::new();
        let message = match order {
            Order::Pause(pause) => self.pause(pause, &snapshot, &given, now)?,
            _ if !snapshot.is_connected() => return Err(Rejection::NotNow(snapshot.socket_error.unwrap_or_default())),
            Order::Drain(drain) => self.drain(&snapshot, drain, &given, now)?,
            Order::Undrain { targets } => self.undrain(&snapshot, targets, &given, now)?,
            Order::Promote(backend) => self.steer(backend, &snapshot, &mut warnings, |it| it.memory.promote(now))?,
            Order::EndStep(backend) => {
                self.steer(backend, &snapshot, &mut warnings, |it| it.memory.end_step(&it.policy.rollout, now))?
            }
            Order::RollBack { backend, moves_sessions } => {
                self.steer(backend, &snapshot, &mut warnings, |it| it.memory.roll_back(*moves_sessions, now))?
            }
        };
        // A pause that stands already can be given its reason afterwards.
        let gives_reason = |backend: &ManagedBackend| {
            let is_meant = matches!(order, Order::Pause(pause) if pause.paused && pause.covers(&backend.name));
            let known = backend.memory.state.last_order.as_ref().map(|last| &last.given);
            is_meant && given.reason.is_some() && known != Some(&given)
        };
        let is_changed =
            |(backend, before): &(&ManagedBackend, _)| backend.memory.orders() != *before || gives_reason(backend);
        let compared = self.backends.values().zip(before);
        let changed: Vec<BackendName> = compared.filter(is_changed).map(|(backend, _)| backend.name.clone()).collect();
        for name in changed.iter().filter(|_| !matches!(order, Order::Drain(_))) {
            let Some(mut backend) = self.backends.get_mut(name) else { continue };
            let last = LastOrder { outcome: message.as_str().into(), given: given.clone(), at: now };
            backend.memory.state.last_order = Some(Box::new(last));
        }
        for name in &changed {
            self.backends.get_mut(name).into_iter().for_each(|mut backend| backend.counted_at = None);
        }
        let (backends, changed, by) = (changed.clone(), !changed.is_empty(), Some(given.by.clone()));
        if changed {
            let backends = Some(backends).filter(|_| !matches!(order, Order::Pause(Pause { backend: None, .. })));
            self.events.push(Event::Ordered { what: message.clone(), given, backends });
        }
        for backend in self.backends.values() {
            self.store.note_backend(backend.current());
        }
        self.store.rewrite(self.backends.values().map(ManagedBackend::current), io);
        self.pass_over_all(io).await;
        warnings.extend(self.store.fault.clone());
        Ok(Outcome { changed, message, warnings, by })
    }

    async fn pass_over_all(&mut self, io: &mut impl Io) {
        self.backends
            .change_all(|backend| (backend.due_at, backend.depth) = (Time(0), backend.depth.max(Depth::Watched)));
        self.pass(io).await;
    }

    fn pause(
        &mut self,
        pause: &Pause,
        snapshot: &Snapshot,
        given: &Attribution,
        now: Time,
    ) -> Result<String, Rejection> {
        let paused = pause.paused;
        match &pause.backend {
            Some(backend) => snapshot.require(backend)?,
            None => self.store.note_overall(|overall| overall.paused = paused),
        }
        self.backends.change_all(|backend| {
            if pause.covers(&backend.name) {
                (backend.memory.state.paused, backend.memory.state.catches_up) = (paused, false);
            }
        });
        let matter = pause.backend.clone().map_or(Matter::All, Matter::Backend);
        let (word, done) = if paused { (Word::Pause, "paused") } else { (Word::Resume, "resumed") };
        if !pause.is_for_fleet {
            return Ok(format!("{matter} is {done}"));
        }
        let message = format!("{matter} is {done} for the fleet");
        self.tell_fleet(vec![(matter, word)], given, now);
        Ok(message)
    }

    fn drain(
        &mut self,
        snapshot: &Snapshot,
        drain: &Drain,
        given: &Attribution,
        now: Time,
    ) -> Result<String, Rejection> {
        let Drain { force, deadline, close_over, .. } = *drain;
        let selections = movable(snapshot, &drain.targets)?;
        if !force {
            selections.iter().try_for_each(|selection| mind_the_floor(selection, deadline.is_some()))?;
        }
        let stamp = self.next_stamp(now);
        let mut words: Vec<(Matter, Word)> = Vec::new();
        self.for_each_server(&selections, |backend, server| {
            let turn = stamp.zip(server.key()).map(|(stamp, server)| Turn { stamp, server });
            let terms =
                DrainTerms { given: given.clone(), deadline: deadline.map(|span| now + span), close_over, turn };
            backend.memory.drain(server.record, force, terms, now);
            let shared = backend.memory.drain_for_fleet(server.record, &backend.policy);
            words
                .extend(shared.map(|(key, it)| (Matter::Server(backend.name.clone(), key), Word::Drain(Box::new(it)))));
        });
        // A script may repeat an order on every replica.
        words.retain(|(matter, word)| snapshot.orders.get(matter).is_none_or(|known| known.word != *word));
        self.tell_fleet(words, given, now);
        let end = match (deadline.map(format_duration), close_over.map(format_duration)) {
            (None, None) => String::new(),
            (Some(deadline), None) => format!(", and close what is left in {deadline}"),
            (Some(deadline), Some(window)) => format!(", and close what is left in {deadline}, over {window}"),
            (None, Some(window)) => {
                format!(
                    ", and close what is left at its deadline or drain_timeout, over {window}; --now begins at once"
                )
            }
        };
        Ok(format!("drain {}{end}", names(&selections)))
    }

    fn undrain(
        &mut self,
        snapshot: &Snapshot,
        targets: &[Target],
        given: &Attribution,
        now: Time,
    ) -> Result<String, Rejection> {
        let selections = movable(snapshot, targets)?;
        let mut words: Vec<(Matter, Word)> = Vec::new();
        self.for_each_server(&selections, |backend, server| {
            if server.drained || server.is_set_by_others || server.promise.binds() {
                backend.memory.undrain(server.record, now);
            }
            // A peer may keep it out though this replica does not.
            let ordered_as = server.drain.as_ref().and_then(|drain| Some(drain.terms.as_ref()?.turn.clone()?.server));
            let keys = ordered_as.into_iter().chain(server.key());
            words.extend(keys.map(|key| (Matter::Server(backend.name.clone(), key), Word::Undrain)));
        });
        self.tell_fleet(words, given, now);
        Ok(format!("undrain {}", names(&selections)))
    }

    fn for_each_server(
        &mut self,
        selections: &[Selection<'_>],
        mut change: impl FnMut(&mut ManagedBackend, &ServerReport),
    ) {
        for selection in selections {
            if let Some(mut backend) = self.backends.get_mut(selection.backend) {
                selection.servers.iter().for_each(|server| change(&mut backend, server));
            }
        }
    }

    fn steer(
        &mut self,
        backend: &BackendName,
        snapshot: &Snapshot,
        warnings: &mut Vec<String>,
        decide: impl FnOnce(&mut ManagedBackend) -> Result<Steering, String>,
    ) -> Result<String, Rejection> {
        snapshot.require(backend)?;
        let Some(mut managed) = self.backends.get_mut(backend).filter(|managed| !managed.memory.state.paused) else {
            return Err(paused(backend));
        };
        let said = |text: String| format!("{backend}: {text}");
        let Steering { message, released } = decide(&mut managed).map_err(|why| Rejection::Impossible(said(why)))?;
        let servers = managed.report.iter().flat_map(|report| &report.servers);
        let names: Vec<String> =
            servers.filter(|it| released.contains(&it.record)).map(|it| it.shown_in(backend)).collect();
        if !names.is_empty() {
            let names = names.join(", ");
            warnings.push(format!(
                "this takes back the yes of `wait --drained` for {names}; make sure that nothing stops them"
            ));
        }
        Ok(said(message))
    }
}

impl Pause {
    fn covers(&self, backend: &BackendName) -> bool {
        self.backend.as_ref().is_none_or(|only| only == backend)
    }
}

/// An order that would reach too far is refused whole, since a machine that is drained in part cannot be stopped.
fn stays_within(order: &Order, reach: &Reach, snapshot: &Snapshot) -> Result<(), Rejection> {
    let check = |backend: Option<&BackendName>| reach.admit(backend).map_err(Rejection::Forbidden);
    match order {
        Order::Drain(Drain { targets, .. }) | Order::Undrain { targets } => {
            targets.iter().filter_map(|target| target.backend.as_ref()).try_for_each(|named| check(Some(named)))?;
            let selections = snapshot.select(targets).unwrap_or_default();
            let mut reached = selections.iter().filter(|selection| !selection.servers.is_empty());
            reached.try_for_each(|selection| check(Some(selection.backend)))
        }
        Order::Pause(Pause { backend, .. }) => check(backend.as_ref()),
        Order::Promote(backend) | Order::EndStep(backend) | Order::RollBack { backend, .. } => check(Some(backend)),
    }
}

fn mind_the_floor(selection: &Selection<'_>, has_deadline: bool) -> Result<(), Rejection> {
    let Some(report) = &selection.view.report else { return Ok(()) };
    let (names, capacity) = (names(std::slice::from_ref(selection)), report.capacity);
    let why = if let Err(left) = report.can_spare(&selection.servers) {
        let ramp = if capacity.ramping > 0 { " until `slowstart` is over" } else { "" };
        format!("draining {names} would leave {left} proven, below the floor of {}{ramp}", capacity.floor)
    } else if has_deadline && selection.servers.iter().any(|server| server.is_kept_by_floor()) {
        format!("the floor forbids a deadline for {names}, since {}", capacity.shortfall())
    } else {
        return Ok(());
    };
    Err(Rejection::NotNow(format!("{why}; wait for another server with --wait, or use --force")))
}

fn paused(backend: &BackendName) -> Rejection {
    Rejection::NotNow(format!("{backend} is paused; `drainward resume` lets it change again"))
}

/// The servers that `targets` name, if every one of them can be moved now.
fn movable<'a>(snapshot: &'a Snapshot, targets: &[Target]) -> Result<Vec<Selection<'a>>, Rejection> {
    let mut selections = snapshot.select(targets)?;
    selections.retain(|selection| !selection.servers.is_empty());
    for Selection { backend, view, servers, .. } in &selections {
        match &view.report {
            Some(report) if report.paused => return Err(paused(backend)),
            Some(report) if report.answered => {}
            _ => {
                return Err(Rejection::NotNow(format!(
                    "the source of {backend} has not answered yet, so its floor is unknown"
                )));
            }
        }
        if let Some(ServerReport { name: Some(name), reason, .. }) = servers.iter().find(|server| server.ignored) {
            let why = match reason {
                Reason::SharesName => "is the name of several servers; give each its own name first",
                _ => "matches `ignore`; take it out of that list first",
            };
            return Err(Rejection::Impossible(format!("{backend}/{name} {why}")));
        }
    }
    if selections.is_empty() { Err(Rejection::unknown_target(targets)) } else { Ok(selections) }
}

fn names(selections: &[Selection<'_>]) -> String {
    let named = selections
        .iter()
        .flat_map(|selection| selection.servers.iter().map(|server| server.shown_in(selection.backend)));
    named.collect::<Vec<_>>().join(", ")
}
