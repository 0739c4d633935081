//! From containers to endpoints.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr};

use jiff::Timestamp;

use super::config::{Route, Selection};
use super::container::{Condition, Container, PROJECT_LABEL};
use super::stops::{Stop, Stops};
use crate::model::{Address, Endpoint, EndpointState, Listing};
use crate::source::SourceError;

const DEFAULT_STOP_TIMEOUT_SECONDS: i64 = 10;
/// Room for a slow engine, and for its clock.
const OVERDUE_SECONDS: i64 = 60;

pub fn listing(
    selection: &Selection,
    containers: &[Container],
    stops: &Stops,
    now: Timestamp,
) -> Result<Listing, SourceError> {
    let running: Vec<(&Container, EndpointState)> =
        containers.iter().filter_map(|it| Some((it, state(it, stops.of(it))?))).collect();
    require_one_project(selection, running.iter().map(|(container, _)| *container))?;

    let mut endpoints = Vec::new();
    let mut warnings = Vec::new();
    for &(container, state) in &running {
        let name = container.name();
        match address(selection, container)? {
            Some(address) => endpoints.push(Endpoint {
                name: Some(name.into()),
                version: Some(container.version()),
                ..Endpoint::new(address, state)
            }),
            None if state == EndpointState::Terminating => {}
            None => warnings.push(format!("{name} is left out, since {}", lack_of_address(selection))),
        }
        if is_overdue(container, stops.of(container), now) {
            warnings.push(format!(
                "{name} was sent a signal to stop and still runs, so it stays terminating; stop or restart it"
            ));
        }
    }
    if running.is_empty() {
        warnings.push(format!(
            "no running container has {}; start one, or check `source.docker`",
            selection.labels.join(" and ")
        ));
    }

    let mut listing = Listing::new(endpoints);
    listing.warning = warnings.into_iter().next().map(Into::into);
    // Whatever was started last is what is being deployed, even if it is the version before the live one.
    let staying = running.iter().filter(|(_, state)| *state != EndpointState::Terminating);
    listing.hints.awaits_verdict = staying.max_by_key(|(it, _)| it.created).map(|(it, _)| it.version());
    Ok(listing)
}

fn state(container: &Container, stop: Stop) -> Option<EndpointState> {
    match container.condition() {
        _ if container.is_one_off() || stop == Stop::Over => None,
        Condition::Stopped | Condition::Restarting => None,
        _ if container.is_marked() || stop != Stop::None => Some(EndpointState::Terminating),
        Condition::Stopping => Some(EndpointState::Terminating),
        Condition::Starting | Condition::Unhealthy | Condition::Paused => Some(EndpointState::Unready),
        Condition::Ready => Some(EndpointState::Ready),
    }
}

fn is_overdue(container: &Container, stop: Stop, now: Timestamp) -> bool {
    let Stop::Begun(at) = stop else { return false };
    let allowed = container.stop_timeout_seconds().unwrap_or(DEFAULT_STOP_TIMEOUT_SECONDS);
    now.duration_since(at).as_secs() > allowed.saturating_add(OVERDUE_SECONDS)
}

fn require_one_project<'a>(
    selection: &Selection,
    containers: impl Iterator<Item = &'a Container>,
) -> Result<(), SourceError> {
    let projects: BTreeSet<&str> = containers.filter_map(|container| container.label(PROJECT_LABEL)).collect();
    if !selection.is_one_service || projects.len() < 2 {
        return Ok(());
    }
    let projects = Vec::from_iter(projects).join(", ");
    Err(SourceError::new(format!("several Compose projects have this service: {projects}; choose one with `project`")))
}

/// A guess among several networks could move a server that works to an address that does not, so that is an error.
fn address(selection: &Selection, container: &Container) -> Result<Option<Address>, SourceError> {
    let port = selection.port;
    let found: Option<(IpAddr, u16)> = match &selection.route {
        Route::PublishedOn(host) if container.is_on_host_network() => Some((*host, port)),
        Route::PublishedOn(host) => container.published_port(port, *host).map(|port| (*host, port)),
        Route::Network(name) => address_on(container, name).map(|ip| (ip, port)),
        Route::OnlyNetwork if container.is_on_host_network() => Some((Ipv4Addr::LOCALHOST.into(), port)),
        Route::OnlyNetwork if container.addresses().count() > 1 => {
            let networks = container.addresses().map(|(network, _)| network).collect::<Vec<_>>().join(", ");
            return Err(SourceError::new(format!(
                "{} is on several networks: {networks}; set `network` to the one on which HAProxy reaches it",
                container.name()
            )));
        }
        Route::OnlyNetwork => container.addresses().next().map(|(_, ip)| (ip, port)),
    };
    Ok(found.and_then(|(ip, port)| Address::new(ip, port).ok()))
}

/// Compose puts the project's name before that of a network.
fn address_on(container: &Container, network: &str) -> Option<IpAddr> {
    let on = |wanted: &str| container.addresses().find(|(name, _)| *name == wanted).map(|(_, ip)| ip);
    on(network).or_else(|| on(&format!("{}_{network}", container.label(PROJECT_LABEL)?)))
}

fn lack_of_address(selection: &Selection) -> String {
    match &selection.route {
        Route::OnlyNetwork => "it has no address; connect it to a network, or set `published_on`".into(),
        Route::Network(name) => format!("it has no address on the network `{name}`; check `network`"),
        Route::PublishedOn(host) => {
            format!("it does not publish port {} on {host}; check its `ports`, and `published_on`", selection.port)
        }
    }
}
