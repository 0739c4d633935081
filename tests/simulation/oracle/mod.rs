//! Judges the guarantees by the world's truth: what HAProxy has, what clients did, and what each agent was told.
//! All that it takes from an agent is the decision which version is live.

mod calm;
mod commands;
mod floor;
mod looks;
mod orders;
mod people;
mod promises;
mod queues;
mod rules;
mod versions;
mod witness;

use std::fmt;

pub use orders::Given;
pub use rules::Rule;
pub use witness::Witness;

use crate::haproxy::Server;
use crate::story::*;
use crate::world::World;

#[derive(Clone, Debug)]
pub struct Breach {
    pub rule: Rule,
    pub lb: Lb,
    pub app: Option<App>,
}

impl fmt::Display for Breach {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (lb{}{})", self.rule, self.lb, self.app.map(|app| format!(", app {app}")).unwrap_or_default())
    }
}

impl World {
    /// Call it only where the rule applies and no limit excuses it, since each call counts as arming the rule.
    fn require(&mut self, rule: Rule, holds: bool, lb: Lb, app: impl Into<Option<App>>) {
        self.armed.insert(rule);
        if !holds {
            self.breach.get_or_insert(Breach { rule, lb, app: app.into() });
        }
    }

    fn witness(&self, lb: Lb) -> &Witness {
        &self.replicas[lb].witness
    }

    /// The servers of apps in the current worker.
    fn servers(&self, lb: Lb) -> impl Iterator<Item = (App, &Server)> {
        let servers = self.replicas[lb].worker.iter().flat_map(|worker| &worker.servers);
        servers.filter_map(|server| Some((app_at(server.address)?, server)))
    }

    fn any_server(&self, lb: Lb, app: App, test: impl Fn(&Server) -> bool) -> bool {
        self.servers(lb).any(|(at, server)| at == app && test(server))
    }

    /// Somewhere a client has used it within `session_idle`.
    pub fn has_session(&self, app: App) -> bool {
        self.replicas
            .iter()
            .filter_map(|replica| replica.witness.apps[app].used_at)
            .any(|at| self.now - at < SESSION_IDLE)
    }

    pub fn end_sessions(&mut self, app: App) {
        for seen in self.replicas.iter_mut().map(|replica| &mut replica.witness.apps[app]) {
            (seen.used_at, seen.use_counted_at) = (None, None);
        }
    }
}
