//! What haproxy.cfg says and the stats socket does not show.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use super::{BackendName, Bypass, ServerName, Time};

/// Empty where the agent cannot read haproxy.cfg.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Declarations {
    /// The HAProxy process that was running when the files were read.
    pub generation: u64,
    pub warnings: StartWarnings,
    /// No proxy has `option idle-close-on-response`.
    pub closes_idle_connections: bool,
    pub backends: BTreeMap<BackendName, DeclaredBackend>,
}

/// What a warning does to HAProxy's start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum StartWarnings {
    Allowed,
    /// `zero-warning`, or the flag `-dW`.
    Fatal,
    #[default]
    Unknown,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DeclaredBackend {
    pub has_external_check: bool,
    pub bypasses: Vec<Bypass>,
    pub servers: BTreeMap<ServerName, DeclaredServer>,
    pub templates: Vec<Template>,
    pub timeouts: ServerTimeouts,
}

/// How long a connection to a server may be idle.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ServerTimeouts {
    pub request: Option<Duration>,
    pub tunnel: Option<Duration>,
}

/// A `server-template` line.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Template {
    pub prefix: String,
    pub numbers: RangeInclusive<u32>,
    pub server: DeclaredServer,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DeclaredServer {
    pub port: DeclaredPort,
    pub has_resolvers: bool,
    /// Its `init-addr` does not begin with `last`, so a new process does not take its address from the state file.
    pub forgets_address: bool,
    pub has_init_state: bool,
    /// Its `init-state` is `down` or `fully-down`.
    pub starts_down: bool,
    /// When its file was last changed.
    pub edited_at: Time,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DeclaredPort {
    Fixed(u16),
    /// The port that the client connected to, plus this offset. A negative one wraps around.
    Relative(u16),
    /// It comes from a variable, or differs between the branches of an `.if`.
    #[default]
    Unknown,
}

impl DeclaredBackend {
    pub fn server(&self, name: &ServerName) -> Option<&DeclaredServer> {
        let from_template = || self.templates.iter().find(|template| template.makes(name));
        self.servers.get(name).or_else(|| from_template().map(|template| &template.server))
    }

    /// The socket shows `:+1000` as port 1000.
    pub fn is_offset(&self, server: &ServerName, shown_port: u16) -> bool {
        self.server(server).is_some_and(|server| server.port == DeclaredPort::Relative(shown_port))
    }

    pub fn has_relative_ports(&self) -> bool {
        let of_templates = self.templates.iter().map(|template| &template.server);
        self.servers.values().chain(of_templates).any(|server| matches!(server.port, DeclaredPort::Relative(_)))
    }
}

impl Template {
    fn makes(&self, name: &ServerName) -> bool {
        let number = name.as_str().strip_prefix(&self.prefix).and_then(|rest| rest.parse().ok());
        number.is_some_and(|number| self.numbers.contains(&number))
    }
}
