//! A model of `zdd.py`, which runs a blue/green deploy by watching the statistics of every marathon-lb.

use std::sync::Arc;

use drainward_rig::{App, Row, until_some};
use serde_json::Value;

use super::balancer::Balancer;
use super::cluster::{Cluster, checked_app};

pub const BACKEND: &str = "web_10000";
pub const BLUE: &str = "/web-blue";
pub const GREEN: &str = "/web-green";

/// One colour of the deployment group `web`, with these labels too. Blue is the older.
pub fn colour(id: &str, instances: usize, target: usize, labels: &[(&str, &str)]) -> Value {
    let mut app = checked_app(id, instances);
    let started = if id == BLUE { "2024-04-01T10:00:00.000001" } else { "2024-04-02T10:00:00.000001" };
    let target = target.to_string();
    let usual = [
        ("DEPLOYMENT_GROUP", "web"),
        ("DEPLOYMENT_COLOUR", id.trim_start_matches("/web-")),
        ("DEPLOYMENT_STARTED_AT", started),
        ("DEPLOYMENT_TARGET_INSTANCES", &target),
        ("DEPLOYMENT_NEW_INSTANCES", "0"),
        ("0_PORT", "10000"),
    ];
    for (name, value) in usual.iter().chain(labels) {
        app["labels"][format!("HAPROXY_{name}")] = (*value).into();
    }
    app
}

pub struct Zdd<'a> {
    pub cluster: &'a Cluster,
    pub balancers: &'a [Balancer],
    pub target: usize,
}

impl Zdd<'_> {
    /// Tasks take longer to start than HAProxy takes to check them first, so it has them DOWN when they come up.
    #[track_caller]
    pub fn start_slowly(&self, tasks: &[Arc<App>]) {
        for balancer in self.balancers {
            for task in tasks {
                until_some("HAProxy has the new task out", || {
                    ["DOWN", "MAINT"].iter().find(|status| balancer.status(BACKEND, task).starts_with(**status))
                });
            }
        }
        self.cluster.come_up(tasks);
    }

    /// Waits until every HAProxy has every task and the target number UP, and kills the old tasks that all of them
    /// have idle in MAINT.
    #[track_caller]
    pub fn kill_drained(&self, old: &str) {
        let drained = until_some("zdd.py finds a task to kill", || {
            let views: Vec<_> = self.balancers.iter().map(|balancer| balancer.servers(BACKEND)).collect();
            let instances = self.cluster.instances(BLUE) + self.cluster.instances(GREEN);
            let up = |rows: &[Row]| rows.iter().filter(|row| row.status() == "UP").count();
            let settled = views.iter().all(|rows| rows.len() == instances && up(rows) >= self.target);
            let is_done = |row: &Row| row.status() == "MAINT" && row.number("scur") + row.number("qcur") == 0;
            let mut tasks = self.cluster.tasks(old);
            tasks.retain(|task| {
                views.iter().all(|rows| rows.iter().any(|row| row.address() == Some(task.address()) && is_done(row)))
            });
            (settled && !tasks.is_empty()).then_some(tasks)
        });
        drained.iter().for_each(|task| self.cluster.kill_and_scale(task.name()));
        drained.iter().for_each(|task| self.cluster.reap(task.name()));
    }

    /// Adds one new task at a time and kills old ones as they drain, until none is left.
    #[track_caller]
    pub fn finish(&self, old: &str, new: &str) {
        while self.cluster.instances(old) > 0 {
            let instances = self.cluster.instances(new);
            if instances + self.cluster.instances(old) <= self.target {
                self.start_slowly(&self.cluster.scale_up(new, instances + 1));
            }
            self.kill_drained(old);
        }
        self.cluster.delete(old);
    }
}
