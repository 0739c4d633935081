//! How a person names servers: `[BACKEND/]MACHINE`.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use super::snapshot::{BackendView, Snapshot};
use crate::haproxy;
use crate::model::{Address, BackendName, Destination, Endpoint, Label, printable};
use crate::plan::ServerReport;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Machine {
    Address(Address),
    Ip(IpAddr),
    /// Of a server, an endpoint or a host.
    Name(Label),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    pub backend: Option<BackendName>,
    pub machine: Machine,
}

impl FromStr for Target {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let prefixed = text.split_once('/').and_then(|(backend, machine)| Some((backend.parse().ok()?, machine)));
        let (backend, machine) = prefixed.map_or((None, text), |(backend, machine)| (Some(backend), machine));
        let bare = machine.strip_prefix('[').and_then(|inner| inner.strip_suffix(']')).unwrap_or(machine);
        let machine = match (machine.parse(), bare.parse::<IpAddr>()) {
            (Ok(address), _) => Machine::Address(address),
            (_, Ok(ip)) => Machine::Ip(ip.to_canonical()),
            _ if machine.is_empty() || machine.contains(|c: char| c.is_control() || c == ',') => {
                return Err(format!("`{}` is not a target; give [BACKEND/] and an address or a name", printable(text)));
            }
            _ => Machine::Name(machine.into()),
        };
        Ok(Self { backend, machine })
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(backend) = &self.backend {
            write!(f, "{backend}/")?;
        }
        match &self.machine {
            Machine::Address(address) => address.fmt(f),
            Machine::Ip(ip) => ip.fmt(f),
            Machine::Name(name) => name.fmt(f),
        }
    }
}

impl Machine {
    fn is(&self, at: Destination, names: [Option<&str>; 2], host: Option<&Label>) -> bool {
        match self {
            Self::Address(own) => at.includes(*own),
            Self::Ip(ip) => at.ip() == Some(*ip),
            Self::Name(name) => {
                let is_host = |host: &Label| {
                    let has_port = |port: u16| at.address().is_none_or(|address| address.port() == port);
                    let with_port = name.as_str().rsplit_once(':').filter(|(_, port)| port.parse().is_ok_and(has_port));
                    with_port.map_or(name.as_str(), |(host, _)| host).eq_ignore_ascii_case(host.as_str())
                };
                names.contains(&Some(name.as_str())) || host.is_some_and(is_host)
            }
        }
    }

    fn is_server(&self, server: &ServerReport) -> bool {
        let names = [server.name.as_ref().map(|name| name.as_str()), server.endpoint.as_ref().map(Label::as_str)];
        self.is(server.destination, names, server.host.as_ref())
    }

    fn is_endpoint(&self, endpoint: &Endpoint) -> bool {
        self.is(
            Destination::Fixed(endpoint.address),
            [endpoint.name.as_ref().map(Label::as_str), None],
            endpoint.host.as_ref(),
        )
    }
}

/// What some targets mean in one backend.
#[derive(Debug)]
pub struct Selection<'a> {
    pub backend: &'a BackendName,
    pub view: &'a BackendView,
    pub servers: Vec<&'a ServerReport>,
    /// Listed or lately removed, and with no server.
    pub elsewhere: Vec<Address>,
    /// A target names a slot that is free, or a server that has been removed.
    pub vacated: bool,
}

impl Selection<'_> {
    pub fn is_empty(&self) -> bool {
        self.servers.is_empty() && self.elsewhere.is_empty() && !self.vacated
    }
}

/// Why a command cannot be carried out.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Rejection {
    /// No such server or backend.
    #[error("{0}")]
    Unknown(String),
    /// It may be admitted later.
    #[error("{0}")]
    NotNow(String),
    #[error("{0}")]
    Impossible(String),
    /// It reaches beyond the backends of its token.
    #[error("{0}")]
    Forbidden(String),
}

impl Rejection {
    pub fn unknown_target(targets: &[Target]) -> Self {
        let targets = targets.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
        Self::Unknown(format!("no server, endpoint or host is known as {targets}; `drainward status` lists them"))
    }
}

impl Snapshot {
    /// One selection for each backend that `targets` reach, even if it is empty there. All of them mean one machine.
    pub fn select(&self, targets: &[Target]) -> Result<Vec<Selection<'_>>, Rejection> {
        for backend in targets.iter().filter_map(|target| target.backend.as_ref()) {
            self.require(backend)?;
        }
        let in_backend = |(backend, view): (_, &std::sync::Arc<BackendView>)| {
            let reaches = |target: &&Target| target.backend.as_ref().is_none_or(|named| named == backend);
            let machines: Vec<&Machine> = targets.iter().filter(reaches).map(|target| &target.machine).collect();
            (!machines.is_empty() && !view.missing).then_some(machines)
        };
        let selections = self
            .backends
            .iter()
            .filter_map(|(backend, view)| Some(select_in(backend, view, &in_backend((backend, view))?)));
        Ok(selections.collect())
    }

    /// The servers that `targets` mean too, in backends that the config leaves out.
    pub fn unmanaged_among(&self, targets: &[Target]) -> Vec<String> {
        let meant = |(server, destination): &&(haproxy::ServerPath, Destination)| {
            let names = [Some(server.server.as_str()), None];
            targets.iter().any(|target| target.backend.is_none() && target.machine.is(*destination, names, None))
        };
        self.unmanaged.iter().filter(meant).map(|(server, _)| server.to_string()).collect()
    }

    pub fn require(&self, backend: &BackendName) -> Result<(), Rejection> {
        if self.backends.get(backend).is_some_and(|view| !view.missing) {
            return Ok(());
        }
        let present = self.backends.iter().filter(|(_, view)| !view.missing).map(|(name, _)| name.as_str());
        let managed = present.take(20).collect::<Vec<_>>().join(", ");
        let managed = if managed.is_empty() { "none" } else { &managed };
        Err(Rejection::Unknown(format!(
            "no backend `{backend}` is both in HAProxy and in the agent's config; it manages: {managed}"
        )))
    }
}

fn select_in<'a>(backend: &'a BackendName, view: &'a BackendView, machines: &[&Machine]) -> Selection<'a> {
    let all = view.report.as_ref().map_or(&[][..], |report| &report.servers);
    let named = |server: &&ServerReport| machines.iter().any(|machine| machine.is_server(server));
    let servers: Vec<&ServerReport> = all.iter().filter(named).collect();
    let mut elsewhere: Vec<Address> = Vec::new();
    if servers.is_empty() {
        let listed = view.listing.iter().flat_map(|listing| listing.endpoints());
        let listed = listed.filter(|endpoint| machines.iter().any(|machine| machine.is_endpoint(endpoint)));
        elsewhere.extend(
            listed
                .map(|endpoint| endpoint.address)
                .chain(view.removed.iter().find(named).and_then(|server| server.address)),
        );
        // An address that has passed to another workload says nothing of the one that was named.
        elsewhere.retain(|address| !all.iter().any(|server| server.address == Some(*address)));
    }
    let once_here = servers.is_empty() && view.removed.iter().any(|server| named(&server));
    let slots = view.report.iter().flat_map(|report| &report.free_slots);
    let names_slot = slots
        .into_iter()
        .any(|slot| machines.iter().any(|machine| machine.is(Destination::NotIp, [Some(slot.as_str()), None], None)));
    Selection { backend, view, servers, elsewhere, vacated: names_slot || once_here }
}
