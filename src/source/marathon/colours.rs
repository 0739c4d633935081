//! Blue and green: which tasks of a deployment group are on their way out.
//!
//! The rule is marathon-lb's, since `zdd.py` paces a deploy by it: the old app gives up its tasks in `id` order, one
//! for each healthy task of the new app, as long as the target number stays in service.

use std::collections::{HashMap, HashSet};

use jiff::Timestamp;

use super::api::{App, TaskState, time};
use super::health::Health;

const TARGET: &str = "HAPROXY_DEPLOYMENT_TARGET_INSTANCES";

impl App {
    pub fn group(&self) -> Option<&str> {
        self.label("HAPROXY_DEPLOYMENT_GROUP").map(|group| group.strip_prefix('/').unwrap_or(group))
    }

    pub fn colour(&self) -> Option<&str> {
        self.group().map(|_| self.label("HAPROXY_DEPLOYMENT_COLOUR").unwrap_or(&self.id))
    }

    fn deployed(&self) -> Option<Timestamp> {
        time(self.label("HAPROXY_DEPLOYMENT_STARTED_AT")?)
    }

    fn is_hybrid(&self) -> bool {
        self.number::<usize>("HAPROXY_DEPLOYMENT_NEW_INSTANCES").is_some_and(|count| count > 0)
    }
}

/// Remembers which app of a group is replacing the others.
///
/// marathon-lb takes the app that was scaled last, which is how `zdd.py --complete-prev` turns a deploy round. But
/// killing a drained task scales its app too, and would turn the deploy round as well. So only growing counts here.
#[derive(Debug, Default)]
pub struct Direction {
    sizes: HashMap<String, (usize, Option<Timestamp>)>,
    newest: String,
    incoming: String,
}

impl Direction {
    /// Orders the apps of one group, with the incoming one last.
    pub fn arrange(&mut self, apps: &mut [App]) {
        apps.sort_by_cached_key(|app| (app.deployed(), app.id.clone()));
        let [older @ .., newest] = &*apps else { return };
        let incoming = match apps.iter().find(|app| app.id == self.incoming) {
            Some(incoming) if newest.id == self.newest => {
                apps.iter().filter(|app| self.grew(app)).max_by_key(|app| app.last_scaled()).unwrap_or(incoming)
            }
            _ => older.last().filter(|previous| was_turned_round(previous, newest)).unwrap_or(newest),
        };
        *self = Self {
            sizes: apps.iter().map(|app| (app.id.clone(), (app.instances, app.last_scaled()))).collect(),
            newest: newest.id.clone(),
            incoming: incoming.id.clone(),
        };
        apps.sort_by_key(|app| app.id == self.incoming);
    }

    fn grew(&self, app: &App) -> bool {
        let now = (app.instances, app.last_scaled());
        self.sizes.get(&app.id).is_some_and(|before| now > *before)
    }
}

/// With no history to go by: whether the later scaling of `previous` was more likely a rollback than a kill.
fn was_turned_round(previous: &App, newest: &App) -> bool {
    let is_full = |app: &App| newest.number(TARGET).is_some_and(|target: usize| app.instances >= target);
    previous.last_scaled() > newest.last_scaled() && (is_full(previous) || newest.is_hybrid() && !is_full(newest))
}

/// The number of servers that `apps`, in the order of [`Direction::arrange`], aim at together.
pub fn wanted(apps: &[App]) -> usize {
    let largest = apps.iter().map(|app| app.instances).max().unwrap_or(0);
    match apps {
        [_, .., incoming] => incoming.number(TARGET).unwrap_or(largest),
        _ => largest,
    }
}

/// The ids of the tasks that the incoming app has replaced.
pub fn replaced<'a>(apps: &'a [App], health: &Health) -> HashSet<&'a str> {
    let [outgoing @ .., incoming] = apps else { return HashSet::new() };
    let healthy = incoming.tasks.iter().filter(|task| health.is_healthy(task)).count().min(incoming.instances);
    let old = outgoing.iter().fold(0, |sum: usize, app| sum.saturating_add(app.instances));
    let mut to_retire = healthy.min(healthy.saturating_add(old).saturating_sub(incoming.number(TARGET).unwrap_or(1)));

    let mut replaced = HashSet::new();
    for app in outgoing {
        let is_live = |state| !matches!(state, TaskState::Killing | TaskState::Ended);
        let mut tasks: Vec<_> = app.tasks.iter().filter(|task| is_live(task.state)).collect();
        tasks.sort_unstable_by_key(|task| &task.id);
        // Without the `task_killing` feature, a task that `zdd.py` has killed reads as running until it has exited,
        // while `instances` has dropped already. It must not come back into service for those seconds.
        let reachable = tasks.iter().filter(|task| task.state != TaskState::Unreachable).count();
        let dying = reachable.saturating_sub(app.instances);
        let retiring = to_retire.min(app.instances);
        to_retire -= retiring;
        replaced.extend(tasks.iter().take(dying + retiring).map(|task| task.id.as_str()));
    }
    replaced
}
