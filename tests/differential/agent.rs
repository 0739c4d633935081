//! The arm with the agent, which is told what an orchestrator would tell it, and asked what a deploy script would ask.

use std::collections::BTreeMap;
use std::fs;

use drainward_rig::{Agent, App, Endpoint, EndpointsFile, Row, ready, terminating, until};

use crate::options::*;
use crate::site::{Site, configured_weight, server_options, weight_of};
use crate::story::Operator;

/// The story says when sessions end, and only then shortens `session_idle`. So no stall of the machine can end one.
const WHILE_SESSIONS_LAST: &str = "1h";
const ONCE_SESSIONS_HAVE_ENDED: &str = "100ms";

pub struct WithAgent {
    agent: Agent,
    file: EndpointsFile,
    listed: BTreeMap<String, Endpoint>,
    /// The agent's `[backend.web]`, without `session_idle`.
    table: String,
}

impl WithAgent {
    pub fn new(site: &Site) -> Self {
        let file = EndpointsFile::missing();
        let keys = site.set.text(|choice| choice.agent, "\n");
        let mut table = format!("[backend.web]\n{}{keys}\nremove_after = \"200ms\"\n", file.source());
        if site.set.has(ADDED) {
            let path = site.backend_file();
            let template = path.with_extension("template");
            fs::write(&template, &site.section).unwrap();
            let options = format!("{} weight {}", server_options(&site.set), configured_weight(&site.set));
            table += &format!("server_options = {options:?}\n");
            table += &format!("backend_file = {{ template = {template:?}, path = {path:?} }}\n");
        }
        let agent = Agent::setup(&site.haproxy).stopped(&table);
        Self { agent, file, listed: BTreeMap::new(), table }
    }

    fn write_config(&self, session_idle: &str) {
        self.agent.write_config(&format!("{}session_idle = {session_idle:?}\n", self.table));
    }

    fn change_session_idle(&self, session_idle: &str) {
        self.write_config(session_idle);
        self.agent.cli(&["reload"]).succeeded();
    }

    fn list(&mut self, site: &Site, apps: &[&App], state: fn(&App) -> Endpoint) {
        for app in apps {
            let mut endpoint = state(app);
            if site.set.has(MIXED_WEIGHTS) {
                endpoint = endpoint.with("weight", weight_of(&site.set, app));
            }
            self.listed.insert(app.name().to_owned(), endpoint);
        }
    }

    fn publish(&self) {
        self.file.publish(self.listed.values().cloned());
    }

    fn until_serving(&self, site: &Site, apps: &[&App]) {
        self.agent.until_phase("web", apps.iter().copied(), "serving");
        apps.iter().for_each(|app| site.until_row(app, "takes new clients", Row::takes_new_clients));
    }

    fn until_draining(&self, site: &Site, apps: &[&App]) {
        self.agent.until_phase("web", apps.iter().copied(), "draining");
        apps.iter().for_each(|app| site.until_row(app, "takes no new clients", |row| !row.takes_new_clients()));
    }
}

impl Operator for WithAgent {
    fn open(&mut self, site: &Site, apps: &[&App]) {
        self.list(site, apps, ready);
        self.publish();
        self.write_config(ONCE_SESSIONS_HAVE_ENDED);
        self.agent.start();
        self.until_serving(site, apps);
        // The declared servers of apps that have yet to start are not listed, so the agent retires them.
        let is_unlisted = |row: &Row| row.number("bck") == 0 && !self.listed.contains_key(row.name());
        if site.set.has(DECLARED) {
            let unlisted = site.haproxy.servers("web").into_iter().filter(is_unlisted);
            self.agent.until_phase("web", unlisted.filter_map(|row| row.address()), "retired");
        }
        self.change_session_idle(WHILE_SESSIONS_LAST);
    }

    fn announce(&mut self, site: &Site, joining: &[&App], leaving: &[&App]) {
        self.list(site, joining, ready);
        self.list(site, leaving, terminating);
        self.publish();
        self.agent.until_phase("web", joining.iter().copied(), "joining");
    }

    fn switch(&mut self, site: &Site, joining: &[&App], leaving: &[&App]) {
        self.until_serving(site, joining);
        self.until_draining(site, leaving);
    }

    fn retire(&mut self, _site: &Site, apps: &[&App]) {
        self.change_session_idle(ONCE_SESSIONS_HAVE_ENDED);
        for app in apps {
            self.agent.cli(&["wait", "--drained", &app.address().to_string()]).succeeded();
            self.listed.remove(app.name());
        }
        self.publish();
        self.change_session_idle(WHILE_SESSIONS_LAST);
    }

    fn drain(&mut self, site: &Site, app: &App) {
        // Its turn comes once the others are warm.
        until("the drain is admitted", || {
            let outcome = self.agent.cli(&["drain", &app.address().to_string()]);
            if outcome.stderr.contains("until `slowstart` is over") {
                return false;
            }
            outcome.succeeded();
            true
        });
        self.until_draining(site, &[app]);
    }

    fn undrain(&mut self, site: &Site, app: &App) {
        self.agent.cli(&["undrain", &app.address().to_string(), "--wait"]).succeeded();
        self.until_serving(site, &[app]);
    }

    /// The agent is not told of a reload. Its files have to be ready at any time.
    fn prepare_reload(&mut self, _site: &Site) {}

    fn log(&self) -> String {
        self.agent.log()
    }
}
