//! Which of several equal servers is in use.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use tokio::sync::watch;

use crate::lock::lock;

/// Two servers that fail in turn must not fill the log.
const LOG_PAUSE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    /// It said nothing in time, so whatever else waits for it waits in vain.
    Silent,
    Other,
}

#[derive(Clone, Copy, Default)]
struct Choice {
    current: usize,
    /// The server that the last move left, if that one was silent.
    silent: Option<usize>,
}

/// Stays with one server until it fails, since two of them may be at different points of a deploy. A server is known
/// by its position in the list.
pub struct Failover {
    names: Vec<String>,
    choice: watch::Sender<Choice>,
    logged_at: Mutex<BTreeMap<usize, Instant>>,
}

impl Failover {
    /// The names go to the log, so they must hold no secret.
    pub fn new(names: impl IntoIterator<Item: Display>) -> Self {
        Self {
            names: names.into_iter().map(|name| name.to_string()).collect(),
            choice: watch::Sender::default(),
            logged_at: Mutex::default(),
        }
    }

    pub fn current(&self) -> usize {
        self.choice.borrow().current
    }

    /// Every server once, beginning with the one in use.
    pub fn order(&self) -> impl Iterator<Item = usize> + use<> {
        let first = self.current();
        (first..self.names.len()).chain(0..first)
    }

    /// Goes from the server `from` to the next one in the list.
    pub fn leave(&self, from: usize, failure: Failure, why: impl Display) {
        if let Some(next) = (from + 1).checked_rem(self.names.len()) {
            self.switch(from, next, failure, why);
        }
    }

    /// Does nothing if another request has left `from` already.
    pub fn switch(&self, from: usize, to: usize, failure: Failure, why: impl Display) {
        let moved = self.choice.send_if_modified(|choice| {
            if choice.current != from || from == to {
                return false;
            }
            choice.current = to;
            choice.silent = (failure == Failure::Silent).then_some(from);
            true
        });
        if moved && self.may_log(from) {
            tracing::warn!("the source moves from {} to {}: {why}", self.names[from], self.names[to]);
        }
    }

    fn may_log(&self, server: usize) -> bool {
        let mut logged_at = lock(&self.logged_at);
        if logged_at.get(&server).is_some_and(|at| at.elapsed() < LOG_PAUSE) {
            return false;
        }
        logged_at.insert(server, Instant::now());
        true
    }

    /// Waits until another server than this one is in use.
    pub async fn until_left(&self, server: usize) {
        // This cannot fail, because `self` holds the sender.
        drop(self.choice.subscribe().wait_for(|choice| choice.current != server).await);
    }

    /// Waits until this server is next left for its silence.
    pub async fn until_found_silent(&self, server: usize) {
        let mut choice = self.choice.subscribe();
        while choice.changed().await.is_ok() {
            if choice.borrow_and_update().silent == Some(server) {
                return;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn two_requests_that_fail_on_one_server_make_one_move() {
        let failover = Failover::new(["a", "b", "c"]);
        failover.leave(0, Failure::Other, "it is down");
        failover.switch(0, 2, Failure::Other, "it is down");
        assert_eq!(failover.order().collect::<Vec<_>>(), [1, 2, 0]);
    }

    #[test]
    fn only_silence_ends_the_other_waits_for_a_server() {
        for failure in [Failure::Silent, Failure::Other] {
            let failover = Failover::new(["a", "b"]);
            let mut wait = Box::pin(failover.until_found_silent(0));
            assert!(wait.as_mut().now_or_never().is_none());
            failover.leave(0, failure, "it is down");
            assert_eq!(wait.now_or_never().is_some(), failure == Failure::Silent);
        }
    }
}
