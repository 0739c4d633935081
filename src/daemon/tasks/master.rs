//! The tasks that talk to HAProxy's master and look for old workers, so that the loop waits for neither.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use super::old_workers;
use crate::clock::now;
use crate::engine::{Answer, Engine, OldWorkers, Question};
use crate::haproxy::{Master, Socket};

pub struct MasterWatch {
    /// The master socket, and the task that hears of reloads on it.
    master: Option<(Socket, AbortOnDropHandle<()>)>,
    reloading: Arc<Notify>,
    /// One at a time, however long it takes. The master has room for ten connections, and keeps one that waits for a
    /// frozen worker even after its client has gone.
    asking: Option<(Question, AbortOnDropHandle<Answer>)>,
}

pub enum MasterNews {
    Reloading,
    OldWorkers(Question, Answer),
}

impl MasterNews {
    pub fn tell(self, engine: &mut Engine) {
        match self {
            Self::Reloading => engine.expect_reload(now()),
            Self::OldWorkers(question, answer) => engine.hear_old_workers(&question, answer, now()),
        }
    }
}

impl MasterWatch {
    /// Others may ring `reloading` too.
    pub fn new(reloading: Arc<Notify>) -> Self {
        Self { master: None, reloading, asking: None }
    }

    /// Watches this master socket, and takes up the engine's next question.
    pub fn follow(&mut self, master: Option<&Socket>, engine: &mut Engine) {
        if self.master.as_ref().map(|(socket, _)| socket) != master {
            self.master = master.map(|socket| {
                let task = tokio::spawn(watch_master(socket.clone(), self.reloading.clone()));
                (socket.clone(), AbortOnDropHandle::new(task))
            });
            self.asking = None;
            engine.doubt_old_workers(now());
        }
        if self.asking.is_none()
            && let Some(question) = engine.ask_about_old_workers(now())
        {
            let task = tokio::spawn(old_workers::find(master.cloned(), question.clone()));
            self.asking = Some((question, AbortOnDropHandle::new(task)));
        }
    }

    /// Nothing is lost if this is cancelled.
    pub async fn next(&mut self) -> MasterNews {
        let Some((question, task)) = &mut self.asking else {
            self.reloading.notified().await;
            return MasterNews::Reloading;
        };
        let answer = tokio::select! {
            biased;
            () = self.reloading.notified() => return MasterNews::Reloading,
            answer = task => answer.unwrap_or_else(|error| OldWorkers::Unreachable(error.to_string()).into()),
        };
        let report = MasterNews::OldWorkers(question.clone(), answer);
        self.asking = None;
        report
    }
}

async fn watch_master(socket: Socket, reloading: Arc<Notify>) {
    const RETRY: Duration = Duration::from_millis(10);
    /// The master is away for a moment in a restart, which is not worth a line in the log.
    const QUIET_TRIES: u32 = 30;
    /// Something that hangs up sooner than this, time after time, is not announcing reloads.
    const BRIEF: Duration = Duration::from_millis(20);
    let mut fault: Option<String> = None;
    let mut tries: u32 = 0;
    loop {
        let began = Instant::now();
        let connected = || {
            if fault.take().is_some() {
                tracing::info!("the master socket answers again");
            }
        };
        match Master(&socket).until_closed(connected).await {
            Ok(()) => {
                if began.elapsed() >= BRIEF {
                    tries = 0;
                }
                if tries < QUIET_TRIES {
                    reloading.notify_one();
                }
            }
            Err(error) if tries >= QUIET_TRIES => {
                let what = old_workers::describe(&socket, &error);
                if fault.as_ref() != Some(&what) {
                    tracing::error!("{what}");
                    fault = Some(what);
                }
            }
            Err(_) => {}
        }
        tries = QUIET_TRIES.min(tries + 1);
        sleep(RETRY * tries).await;
    }
}
