//! Where long polls sleep when there are too many for each to follow every look. This only decides when a poll asks
//! again. A yes always comes from the question itself, on a fresh look.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep_until};

use super::handle::Handle;
use super::{Goal, Question};
use crate::engine::Snapshot;
use crate::model::{BackendName, Phase};
use crate::plan::{RecordId, ServerReport};

/// On each beat a few polls ask again in turn, for the changes that no server shows.
const BEAT: Duration = Duration::from_millis(250);
const POLLS_PER_BEAT: usize = 32;
/// Polls that watch a server hardly need that, so they take their turns this much less often.
const BEATS_PER_RECHECK: u32 = 4;

/// A server whose state rules out a yes. It is far cheaper to watch than the whole question.
pub(super) struct Blocker {
    goal: Goal,
    backend: BackendName,
    record: RecordId,
    /// Where it was last found in its backend's report.
    index: usize,
}

impl Blocker {
    pub fn find(snapshot: &Snapshot, question: &Question) -> Option<Self> {
        let goal = question.goal;
        snapshot.select(&question.targets).ok()?.iter().find_map(|selection| {
            let server = selection.servers.iter().find(|server| rules_out(goal, server))?;
            Some(Self { goal, backend: selection.backend.clone(), record: server.record, index: 0 })
        })
    }

    fn still_blocks(&mut self, snapshot: &Snapshot) -> bool {
        let Some(report) = snapshot.backends.get(&self.backend).and_then(|view| view.report.as_ref()) else {
            return false;
        };
        let is_it = |server: &ServerReport| server.record == self.record;
        if !report.servers.get(self.index).is_some_and(is_it) {
            let Some(index) = report.servers.iter().position(is_it) else { return false };
            self.index = index;
        }
        report.servers.get(self.index).is_some_and(|server| rules_out(self.goal, server))
    }
}

fn rules_out(goal: Goal, server: &ServerReport) -> bool {
    match goal {
        Goal::Drained => server.phase != Phase::Retired || !server.emptied,
        Goal::Up => !server.proven,
    }
}

/// Dropping it wakes the poll.
struct Parked {
    blocker: Option<Blocker>,
    waker: oneshot::Sender<()>,
}

impl Parked {
    fn sleeps_on(&mut self, snapshot: &Snapshot) -> bool {
        !self.waker.is_closed() && self.blocker.as_mut().is_none_or(|blocker| blocker.still_blocks(snapshot))
    }
}

pub(super) struct Parking(mpsc::Sender<Parked>);

impl Parking {
    pub fn start(handle: Handle) -> Self {
        let (sender, arrivals) = mpsc::channel(64);
        tokio::spawn(attend(handle, arrivals));
        Self(sender)
    }

    /// Returns when the poll should ask again.
    pub async fn park(&self, blocker: Option<Blocker>) {
        let (waker, woken) = oneshot::channel();
        if self.0.send(Parked { blocker, waker }).await.is_ok() {
            let _ = woken.await;
        } else {
            tokio::time::sleep(BEAT).await;
        }
    }
}

async fn attend(mut handle: Handle, mut arrivals: mpsc::Receiver<Parked>) {
    let mut blocked: VecDeque<Parked> = VecDeque::new();
    let mut others: VecDeque<Parked> = VecDeque::new();
    let mut next_beat = Instant::now();
    let mut beats: u32 = 0;
    loop {
        let is_empty = blocked.is_empty() && others.is_empty();
        tokio::select! {
            arrival = arrivals.recv() => {
                let Some(mut poll) = arrival else { return };
                if is_empty {
                    next_beat = Instant::now() + BEAT;
                }
                if poll.blocker.is_none() {
                    others.push_back(poll);
                } else if poll.sleeps_on(&handle.snapshot()) {
                    blocked.push_back(poll);
                }
            }
            Some(snapshot) = handle.next_snapshot(), if !blocked.is_empty() => {
                blocked.retain_mut(|poll| poll.sleeps_on(&snapshot));
            }
            () = sleep_until(next_beat), if !is_empty => {
                next_beat = Instant::now() + BEAT;
                wake_the_first(&mut others);
                beats = (beats + 1) % BEATS_PER_RECHECK;
                if beats == 0 {
                    wake_the_first(&mut blocked);
                }
            }
        }
    }
}

fn wake_the_first(polls: &mut VecDeque<Parked>) {
    polls.retain(|poll| !poll.waker.is_closed());
    polls.drain(..POLLS_PER_BEAT.min(polls.len()));
}
