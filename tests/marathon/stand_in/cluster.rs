//! Marathon's state: apps, and tasks that are real servers.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};

use drainward_rig::App;
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::sync::broadcast;

#[derive(Clone)]
pub struct Cluster {
    apps: Arc<Mutex<BTreeMap<String, Deployed>>>,
    pub(super) events: broadcast::Sender<&'static str>,
}

struct Deployed {
    definition: Value,
    tasks: Vec<Task>,
    launched: usize,
}

struct Task {
    server: Arc<App>,
    state: &'static str,
    alive: Option<bool>,
    started: Timestamp,
}

/// An app on service port 10000, which Marathon and HAProxy check once a minute.
pub fn checked_app(id: &str, instances: usize) -> Value {
    let check = json!({ "protocol": "HTTP", "path": "/health", "portIndex": 0, "gracePeriodSeconds": 300,
        "intervalSeconds": 60, "timeoutSeconds": 20, "maxConsecutiveFailures": 3 });
    json!({ "id": id, "instances": instances, "labels": {}, "networks": [{ "mode": "host" }],
        "portDefinitions": [{ "port": 10000, "name": "http" }], "healthChecks": [check] })
}

impl Default for Cluster {
    fn default() -> Self {
        Self { apps: Arc::default(), events: broadcast::channel(256).0 }
    }
}

impl Cluster {
    /// Launches the app's tasks, which run but do not listen yet. They are named `ID.1`, `ID.2` and so on.
    pub fn create(&self, definition: Value) -> Vec<Arc<App>> {
        let id = definition["id"].as_str().unwrap().to_owned();
        let instances = definition["instances"].as_u64().unwrap() as usize;
        let mut app = Deployed { definition, tasks: Vec::new(), launched: 0 };
        let launched = app.scale(instances);
        self.apps().insert(id, app);
        self.announce("api_post_event");
        launched
    }

    /// Creates an app whose tasks are healthy.
    pub fn run(&self, definition: Value) -> Vec<Arc<App>> {
        let tasks = self.create(definition);
        self.come_up(&tasks);
        tasks
    }

    pub fn scale_up(&self, id: &str, instances: usize) -> Vec<Arc<App>> {
        let launched = self.apps().get_mut(id).unwrap().scale(instances);
        self.announce("api_post_event");
        launched
    }

    /// The tasks start to listen, and Marathon sees them pass.
    pub fn come_up(&self, tasks: &[Arc<App>]) {
        for server in tasks {
            if !server.is_listening() {
                server.listen();
            }
            self.set_health(server.name(), Some(true));
        }
    }

    pub fn set_health(&self, task: &str, alive: Option<bool>) {
        self.edit_task(task, |task| task.alive = alive);
        self.announce("health_status_changed_event");
    }

    pub fn set_state(&self, task: &str, state: &'static str) {
        self.edit_task(task, |task| task.state = state);
        self.announce("status_update_event");
    }

    /// A new leader has no health results until it has checked each task again.
    pub fn forget_health(&self) {
        self.apps().values_mut().flat_map(|app| &mut app.tasks).for_each(|task| task.alive = None);
    }

    /// `POST /v2/tasks/delete?scale=true`. The server stops at once; the task reads as running until [`Self::reap`].
    pub fn kill_and_scale(&self, task: &str) {
        for app in self.apps().values_mut() {
            if let Some(found) = app.tasks.iter().find(|found| found.server.name() == task) {
                found.server.stop();
                app.scale(app.instances() - 1);
            }
        }
        self.announce("deployment_info");
    }

    pub fn reap(&self, task: &str) {
        self.apps().values_mut().for_each(|app| app.tasks.retain(|found| found.server.name() != task));
        self.announce("status_update_event");
    }

    /// Each server stops once nothing holds it: the caller decides how long the tasks take to exit.
    pub fn delete(&self, id: &str) -> Vec<Arc<App>> {
        let tasks = self.apps().remove(id).unwrap().tasks;
        self.announce("deployment_info");
        tasks.into_iter().map(|task| task.server).collect()
    }

    pub fn tasks(&self, id: &str) -> Vec<Arc<App>> {
        self.apps()[id].tasks.iter().map(|task| task.server.clone()).collect()
    }

    pub fn instances(&self, id: &str) -> usize {
        self.apps()[id].instances()
    }

    /// The `apps` of `GET /v2/apps?embed=apps.tasks`.
    pub fn list(&self) -> Vec<Value> {
        self.apps().values().map(Deployed::with_tasks).collect()
    }

    fn apps(&self) -> MutexGuard<'_, BTreeMap<String, Deployed>> {
        self.apps.lock().unwrap()
    }

    fn edit_task(&self, name: &str, edit: impl Fn(&mut Task)) {
        self.apps()
            .values_mut()
            .flat_map(|app| &mut app.tasks)
            .filter(|task| task.server.name() == name)
            .for_each(edit);
    }

    fn announce(&self, event: &'static str) {
        let _nobody_listens = self.events.send(event);
    }
}

impl Deployed {
    fn instances(&self) -> usize {
        self.definition["instances"].as_u64().unwrap() as usize
    }

    fn scale(&mut self, instances: usize) -> Vec<Arc<App>> {
        let missing = instances.saturating_sub(if self.launched == 0 { 0 } else { self.instances() });
        self.definition["instances"] = instances.into();
        self.definition["versionInfo"] = json!({ "lastScalingAt": Timestamp::now() });
        let stem = self.definition["id"].as_str().unwrap()[1..].replace('/', "_");
        let launch = |_| {
            self.launched += 1;
            let server = Arc::new(App::stopped(&format!("{stem}.{}", self.launched)));
            self.tasks.push(Task {
                server: server.clone(),
                state: "TASK_RUNNING",
                alive: None,
                started: Timestamp::now(),
            });
            server
        };
        (0..missing).map(launch).collect()
    }

    fn with_tasks(&self) -> Value {
        let mut app = self.definition.clone();
        let is_checked = app["healthChecks"].get(0).is_some();
        let describe = |task: &Task| {
            let address = task.server.address();
            let results = Vec::from_iter(task.alive.filter(|_| is_checked).map(|alive| json!({ "alive": alive })));
            json!({ "id": task.server.name(), "appId": app["id"], "host": address.ip(), "ports": [address.port()],
                "state": task.state, "startedAt": task.started, "healthCheckResults": results })
        };
        app["tasks"] = self.tasks.iter().map(describe).collect();
        app
    }
}
