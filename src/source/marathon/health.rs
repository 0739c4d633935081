//! Which tasks are healthy. A new Marathon leader knows nothing of that, so the last verdict on each task is kept.

use std::collections::HashSet;

use jiff::Timestamp;

use super::api::{App, Task, TaskState, time};

/// Marathon's default for `gracePeriodSeconds`.
const USUAL_GRACE: u32 = 300;

#[derive(Clone, Debug, Default)]
pub struct Health {
    /// The ids of the healthy tasks, from the first answer on.
    healthy: Option<HashSet<String>>,
}

impl Health {
    pub fn observe(&mut self, apps: &[App], now: Timestamp) {
        let presumed = |app: &App, task: &Task| match &self.healthy {
            Some(healthy) => healthy.contains(&task.id),
            None => outlived_its_grace(app, task, now),
        };
        let tasks = apps.iter().flat_map(|app| app.tasks.iter().map(move |task| (app, task)));
        let healthy = tasks.filter(|(app, task)| verdict(app, task).unwrap_or_else(|| presumed(app, task)));
        self.healthy = Some(healthy.map(|(_, task)| task.id.clone()).collect());
    }

    pub fn is_healthy(&self, task: &Task) -> bool {
        self.healthy.as_ref().is_some_and(|healthy| healthy.contains(&task.id))
    }
}

/// Marathon's word on a task, if it has one.
fn verdict(app: &App, task: &Task) -> Option<bool> {
    let results = || task.health_check_results.iter().flatten();
    match task.state {
        TaskState::Starting | TaskState::Killing | TaskState::Ended => Some(false),
        _ if results().any(|result| !result.alive) => Some(false),
        TaskState::Running if results().count() >= app.health_checks.len() => Some(true),
        TaskState::Running | TaskState::Unreachable => None,
    }
}

/// Marathon kills a task that still fails after its grace period, so one that is older was healthy at some time.
fn outlived_its_grace(app: &App, task: &Task, now: Timestamp) -> bool {
    let grace = app.health_checks.iter().map(|check| check.grace_period_seconds.unwrap_or(USUAL_GRACE)).max();
    let started = task.started_at.as_deref().and_then(time);
    started.is_some_and(|started| now.as_second() - started.as_second() > i64::from(grace.unwrap_or(0)))
}
