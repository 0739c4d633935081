//! From Marathon's list of apps to an answer for any backend.

use std::collections::{BTreeMap, HashMap};

use jiff::Timestamp;

use super::api::{App, Task, TaskState};
use super::colours::{self, Direction};
use super::config::PortChoice;
use super::health::Health;
use super::templates::{Section, Templates};
use crate::model::{EndpointState, Label, Probe};
use crate::source::{Entry, Place};

/// What earlier answers add to the next one.
#[derive(Debug, Default)]
pub struct History {
    directions: HashMap<String, Direction>,
    health: Health,
}

/// One answer of Marathon, arranged for look-up.
#[derive(Debug)]
pub struct Catalog {
    /// By deployment group, or by id for an app in none; without the leading `/`. The incoming app is last.
    services: BTreeMap<String, Vec<App>>,
    /// The services behind each of marathon-lb's backend names, up to the port.
    stems: HashMap<String, Vec<String>>,
    health: Health,
    templates: Templates,
}

/// A listing whose host names are not yet resolved.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Draft {
    pub entries: Vec<Entry>,
    pub wanted: Option<usize>,
    pub probe: Option<Probe>,
    pub warning: Option<Label>,
}

impl Draft {
    pub fn empty_because(reason: impl Into<Label>) -> Self {
        Self { warning: Some(reason.into()), ..Self::default() }
    }
}

impl History {
    pub fn catalog(&mut self, apps: Vec<App>, templates: Templates, now: Timestamp) -> Catalog {
        // An empty list is as likely to be Marathon's fault as true, so nothing is forgotten over it.
        let believable = !apps.is_empty();
        if believable {
            self.health.observe(&apps, now);
        }
        let mut services: BTreeMap<String, Vec<App>> = BTreeMap::new();
        for app in apps {
            let name = app.group().unwrap_or_else(|| app.id.trim_start_matches('/')).to_owned();
            services.entry(name).or_default().push(app);
        }
        let mut stems: HashMap<String, Vec<String>> = HashMap::new();
        for (name, apps) in &mut services {
            self.directions.entry(name.clone()).or_default().arrange(apps);
            stems.entry(name.replace('/', "_")).or_default().push(name.clone());
        }
        self.directions.retain(|name, _| !believable || services.contains_key(name));
        Catalog { services, stems, health: self.health.clone(), templates }
    }
}

impl Catalog {
    /// The servers of the backend that marathon-lb names `backend`, if an app has that backend.
    pub fn of_backend(&self, backend: &str) -> Option<Draft> {
        let (stem, port) = backend.rsplit_once('_')?;
        let port: u16 = port.parse().ok()?;
        self.stems.get(stem)?.iter().filter_map(|name| self.services.get(name)).find_map(|apps| {
            // As in marathon-lb, the outgoing app's labels shape the backend.
            let (app, index) = apps.iter().find_map(|app| Some((app, index_behind(app, port)?)))?;
            let section = |app| Section { app, index, templates: &self.templates };
            let mut draft = self.draft(apps, |_| Some(index));
            draft.probe = section(app).probe();
            draft.warning = apps.iter().find_map(|app| section(app).warning()).map(Label::from).or(draft.warning);
            Some(draft)
        })
    }

    /// The servers of the deployment group or the app called `name`.
    pub fn of_app(&self, name: &str, port: &PortChoice) -> Draft {
        let name = name.trim_matches('/');
        let by_id = || self.services.values().flatten().find(|app| app.id.trim_start_matches('/') == name);
        let Some(apps) = self.services.get(name).map(Vec::as_slice).or_else(|| by_id().map(std::slice::from_ref))
        else {
            return Draft::empty_because(format!(
                "Marathon lists no app or deployment group /{name}; check `app`, and that the agent may see it"
            ));
        };
        let index = |app: &App| match port {
            PortChoice::Index(index) => Some(*index).filter(|index| *index < app.port_count()),
            PortChoice::Name(name) => app.port_named(name),
        };
        if apps.iter().all(|app| index(app).is_none()) {
            return Draft::empty_because(format!(
                "/{name} has no port {port}; set `port` to a port's name, or to its place counted from 0"
            ));
        }
        self.draft(apps, index)
    }

    fn draft(&self, apps: &[App], index: impl Fn(&App) -> Option<usize>) -> Draft {
        let replaced = colours::replaced(apps, &self.health);
        let state = |task: &Task| match task.state {
            TaskState::Ended => None,
            TaskState::Killing => Some(EndpointState::Terminating),
            _ if replaced.contains(task.id.as_str()) => Some(EndpointState::Terminating),
            _ if self.health.is_healthy(task) => Some(EndpointState::Ready),
            _ => Some(EndpointState::Unready),
        };
        let mut draft = Draft { wanted: Some(colours::wanted(apps)), ..Draft::default() };
        for (app, task) in apps.iter().flat_map(|app| app.tasks.iter().map(move |task| (app, task))) {
            let port = index(app).and_then(|index| app.port_of(task, index));
            let (Some(state), Some(host), Some(port)) = (state(task), app.host_of(task), port) else { continue };
            match Place::new(host, port) {
                Ok(place) => draft.entries.push(Entry {
                    name: Some(task.id.as_str().into()),
                    version: app.colour().map(Label::from),
                    ..Entry::new(place, state)
                }),
                Err(why) => draft.warning = Some(format!("task {} is left out: {why}", task.id).into()),
            }
        }
        draft
    }
}

/// The index of the app's port that marathon-lb serves on `service_port`.
fn index_behind(app: &App, service_port: u16) -> Option<usize> {
    (0..app.port_count()).find(|index| {
        match app.number(&format!("HAPROXY_{index}_PORT")).or_else(|| app.service_port(*index)) {
            Some(port) => port == service_port,
            // marathon-lb makes one up, from a range that only it knows.
            None => app.port_count() == 1,
        }
    })
}
