//! Where a task listens, in each of Marathon's network modes.

use super::api::{App, Port, Task};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Mode {
    Host,
    Bridge,
    Container,
}

impl App {
    fn mode(&self) -> Mode {
        match (self.networks.last().map(|network| network.mode.as_deref()), self.container.docker.network.as_deref()) {
            (Some(Some("host")), _) => Mode::Host,
            (Some(Some("container/bridge")), _) | (None, Some("BRIDGE")) => Mode::Bridge,
            (Some(_), _) | (None, Some("USER")) => Mode::Container,
            (None, _) if self.ip_address.is_some() => Mode::Container,
            (None, _) => Mode::Host,
        }
    }

    /// The ports that the app declares, in the order that gives each its index.
    fn declared_ports(&self) -> &[Port] {
        let definitions = self.port_definitions.as_deref().unwrap_or_default();
        let discovery = self.ip_address.as_ref().map_or(&[][..], |ip| &ip.discovery.ports);
        let (old_mappings, mappings) = (&self.container.docker.port_mappings[..], &self.container.port_mappings[..]);
        let places = match self.mode() {
            Mode::Host => return definitions,
            Mode::Bridge => [old_mappings, mappings, definitions],
            Mode::Container => [discovery, old_mappings, mappings],
        };
        places.into_iter().find(|ports| !ports.is_empty()).unwrap_or_default()
    }

    pub fn port_count(&self) -> usize {
        self.declared_ports().len().max(self.ports.len())
    }

    pub fn port_named(&self, name: &str) -> Option<usize> {
        self.declared_ports().iter().position(|port| port.name.as_deref() == Some(name))
    }

    /// The cluster-wide port that Marathon gave to port number `index`. IP-per-task apps before 1.5 have none.
    pub fn service_port(&self, index: usize) -> Option<u16> {
        let declared = self.declared_ports().get(index).and_then(|port| port.service_port);
        declared.or_else(|| self.ports.get(index).copied())
    }

    /// The IP address or host name at which `task` is reached, once it has one.
    pub fn host_of<'a>(&self, task: &'a Task) -> Option<&'a str> {
        let host = match self.mode() {
            Mode::Container => task.ip_addresses.first()?.ip_address.as_deref()?,
            Mode::Host | Mode::Bridge => &task.host,
        };
        (!host.is_empty()).then_some(host)
    }

    pub fn port_of(&self, task: &Task, index: usize) -> Option<u16> {
        match self.mode() {
            Mode::Container => self.declared_ports().get(index)?.container_port,
            Mode::Host | Mode::Bridge if task.ports.is_empty() => self.service_port(index),
            Mode::Host | Mode::Bridge => task.ports.get(index).copied(),
        }
    }
}
