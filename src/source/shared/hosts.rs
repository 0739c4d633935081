//! Endpoints that are listed by host name, and their resolution.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, ToSocketAddrs};
use std::time::Duration;

use futures_util::{StreamExt, stream};
use tokio::sync::Semaphore;
use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::{Instant, timeout_at};

use super::limits::{MOST_ENDPOINTS, too_many_endpoints};
use super::sightings::Sightings;
use crate::model::{Address, Endpoint, EndpointState, Label, Listing, Weight, printable};
use crate::source::SourceError;

const LOOKUPS_AT_ONCE: usize = 16;
const PATIENCE: Duration = Duration::from_secs(10);
/// A name with a last known address holds up a change for less long.
const PATIENCE_IF_KNOWN: Duration = Duration::from_secs(2);

/// Where an entry says that its server is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Place {
    Address(Address),
    Host(Label, u16),
}

impl Place {
    /// `host` is an IP address or a host name.
    pub fn new(host: &str, port: u16) -> Result<Self, String> {
        if let Ok(ip) = host.parse() {
            return Address::new(ip, port).map(Self::Address).map_err(|error| error.to_string());
        }
        if !is_host_name(host) {
            return Err(format!("`{}` is neither an IP address nor a host name", printable(host)));
        }
        if port == 0 {
            return Err(format!("{host} has port 0; give a port from 1 to 65535"));
        }
        Ok(Self::Host(host.to_ascii_lowercase().into(), port))
    }
}

/// The C library would read `10.1` or `0x0a000001` as an address, and so turn a typing mistake into a server.
pub fn is_host_name(text: &str) -> bool {
    let name = text.strip_suffix('.').unwrap_or(text);
    let is_label = |label: &str| {
        (1..=63).contains(&label.len()) && label.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_".contains(&b))
    };
    let last = name.rsplit('.').next().unwrap_or(name).to_ascii_lowercase();
    let is_number = match last.strip_prefix("0x") {
        Some(digits) => digits.bytes().all(|b| b.is_ascii_hexdigit()),
        None => last.bytes().all(|b| b.is_ascii_digit()),
    };
    name.len() <= 253 && name.split('.').all(is_label) && !is_number
}

/// An endpoint whose host name, if it has one, is not yet resolved.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub place: Place,
    pub state: EndpointState,
    pub name: Option<Label>,
    pub weight: Option<Weight>,
    pub version: Option<Label>,
}

impl Entry {
    pub fn new(place: Place, state: EndpointState) -> Self {
        Self { place, state, name: None, weight: None, version: None }
    }

    pub fn at(&self, address: Address, host: Option<&Label>) -> Endpoint {
        let (name, version) = (self.name.clone(), self.version.clone());
        Endpoint { address, state: self.state, name, host: host.cloned(), weight: self.weight, version }
    }
}

/// Resolves host names as the system does, and remembers their addresses for when it cannot.
#[derive(Default)]
pub struct Hosts {
    known: BTreeMap<Label, Host>,
}

/// What is known of one name.
struct Host {
    sightings: Sightings<IpAddr>,
    /// A lookup that outlasted its time. While a nameserver is silent every lookup does, so its result is still used.
    late: Option<JoinHandle<Found>>,
}

type Found = Result<Vec<IpAddr>, String>;

/// Why the latest lookup of a name failed.
type Failures = BTreeMap<Label, String>;

impl Hosts {
    /// A name gives one endpoint for each of its IPv4 addresses or, without any, each IPv6 one. A ready entry whose
    /// name has never resolved is an error: leaving it out would drain its server over a fault in DNS.
    pub async fn resolve(&mut self, entries: &[Entry]) -> Result<Listing, SourceError> {
        let names: BTreeSet<Label> = entries
            .iter()
            .filter_map(|entry| match &entry.place {
                Place::Host(host, _) => Some(host.clone()),
                Place::Address(_) => None,
            })
            .collect();
        self.known.retain(|name, _| names.contains(name));
        for name in names {
            self.known.entry(name).or_default();
        }
        let start = Instant::now();
        let lookups: Vec<_> = self.known.iter_mut().map(|(name, host)| host.refresh(name, start)).collect();
        let failures: Vec<_> = stream::iter(lookups).buffer_unordered(LOOKUPS_AT_ONCE).collect().await;
        self.combine(entries, &failures.into_iter().filter_map(Result::err).collect())
    }

    fn combine(&self, entries: &[Entry], failures: &Failures) -> Result<Listing, SourceError> {
        let mut endpoints = Vec::with_capacity(entries.len().min(MOST_ENDPOINTS));
        let mut warning = None;
        for entry in entries {
            match &entry.place {
                Place::Address(address) => endpoints.push(entry.at(*address, None)),
                Place::Host(host, port) => {
                    let ips: Vec<IpAddr> = self.known.get(host).into_iter().flat_map(Host::ips).collect();
                    if let Some(why) = failures.get(host) {
                        if ips.is_empty() && entry.state == EndpointState::Ready {
                            let cure = "correct the name, or list an IP address";
                            return Err(SourceError::new(format!("cannot resolve `{host}`: {why}; {cure}")));
                        }
                        let outcome = if ips.is_empty() { "it is left out" } else { "its last address stays in use" };
                        warning.get_or_insert_with(|| format!("cannot resolve `{host}`: {why}; {outcome}"));
                    }
                    let addresses = ips.into_iter().filter_map(|ip| Address::new(ip, *port).ok());
                    endpoints.extend(addresses.map(|address| entry.at(address, Some(host))));
                }
            }
            if endpoints.len() > MOST_ENDPOINTS {
                return Err(SourceError::new(too_many_endpoints()));
            }
        }
        let mut listing = Listing::new(endpoints);
        listing.warning = warning.or_else(|| self.sampling_warning()).map(Label::from);
        Ok(listing)
    }

    fn sampling_warning(&self) -> Option<String> {
        let warning = self.known.iter().find_map(|(name, host)| host.sightings.warning(name))?;
        Some(format!("{warning}; list IP addresses, or use the `dns` source and set its `keep_unseen`"))
    }
}

impl Default for Host {
    fn default() -> Self {
        Self { sightings: Sightings::new(None), late: None }
    }
}

impl Host {
    fn ips(&self) -> impl Iterator<Item = IpAddr> {
        self.sightings.current().map(|(ip, ())| *ip)
    }

    fn note(&mut self, ips: Vec<IpAddr>) {
        self.sightings.note(ips.into_iter().map(|ip| (ip, ())), Instant::now().into_std());
    }

    fn end_round(&mut self) {
        self.sightings.end_round(Instant::now().into_std());
    }

    async fn refresh(&mut self, name: &Label, start: Instant) -> Result<(), (Label, String)> {
        if let Some(late) = self.late.take_if(|late| late.is_finished())
            && let Ok(Ok(ips)) = late.await
        {
            self.note(ips);
            self.end_round();
        }
        let deadline = start + if self.ips().next().is_some() { PATIENCE_IF_KNOWN } else { PATIENCE };
        let ips = self.look_up(name, deadline).await.map_err(|why| (name.clone(), why))?;
        self.note(ips);
        while self.sightings.is_in_doubt(Instant::now().into_std()) {
            let Ok(ips) = self.look_up(name, deadline).await else { break };
            self.note(ips);
        }
        self.end_round();
        Ok(())
    }

    async fn look_up(&mut self, name: &Label, deadline: Instant) -> Found {
        let lookup = async {
            if self.late.is_none() {
                self.late = begin_lookup(name.clone(), deadline).await;
            }
            let found = self.late.as_mut()?.await;
            self.late = None;
            found.ok()
        };
        match timeout_at(deadline, lookup).await {
            Ok(Some(found)) => found,
            Ok(None) | Err(_) => Err("the resolver did not answer in time".to_owned()),
        }
    }
}

/// Begins none that nobody would wait for.
async fn begin_lookup(name: Label, deadline: Instant) -> Option<JoinHandle<Found>> {
    /// A lookup cannot be cancelled. Without this, a dead nameserver would take the threads that read files.
    static THREADS: Semaphore = Semaphore::const_new(64);
    let thread = THREADS.acquire().await.ok()?;
    if Instant::now() >= deadline {
        return None;
    }
    Some(spawn_blocking(move || {
        let _thread = thread;
        let found = (name.as_str(), 1).to_socket_addrs();
        let found = found.map_err(|error| error.to_string().replace("failed to lookup address information: ", ""))?;
        let ips = one_family(found.map(|socket| socket.ip()));
        if ips.is_empty() { Err("it has no address of a server".to_owned()) } else { Ok(ips) }
    }))
}

/// A machine with both kinds of address is one server, not two.
fn one_family(ips: impl Iterator<Item = IpAddr>) -> Vec<IpAddr> {
    let (v4, v6): (Vec<_>, Vec<_>) = ips.filter(|ip| Address::new(*ip, 1).is_ok()).partition(IpAddr::is_ipv4);
    if v4.is_empty() { v6 } else { v4 }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn app(state: EndpointState) -> [Entry; 1] {
        [Entry::new(Place::new("app", 80).unwrap(), state)]
    }

    fn failed() -> Failures {
        [("app".into(), "no such name".into())].into()
    }

    #[tokio::test]
    async fn localhost_is_one_server() {
        let entry = Entry::new(Place::new("LocalHost", 80).unwrap(), EndpointState::Ready);
        let listing = Hosts::default().resolve(std::slice::from_ref(&entry)).await.unwrap();
        assert_eq!(listing.endpoints(), [entry.at("127.0.0.1:80".parse().unwrap(), Some(&"localhost".into()))]);
    }

    #[test]
    fn a_name_that_stops_resolving_keeps_its_address() {
        let mut hosts = Hosts::default();
        hosts.known.entry("app".into()).or_default().note(vec![[10, 0, 0, 1].into()]);
        let before = hosts.combine(&app(EndpointState::Ready), &Failures::new()).unwrap();
        let after = hosts.combine(&app(EndpointState::Ready), &failed()).unwrap();
        assert_eq!((after.endpoints().len(), after.endpoints()), (1, before.endpoints()));
        assert!(after.warning.unwrap().as_str().contains("last address"));
    }

    #[test]
    fn a_name_that_never_resolved_voids_the_answer_only_if_it_is_ready() {
        assert!(Hosts::default().combine(&app(EndpointState::Ready), &failed()).is_err());
        assert_eq!(Hosts::default().combine(&app(EndpointState::Terminating), &failed()).unwrap().endpoints(), []);
    }

    #[test]
    fn a_mistyped_address_is_not_a_host_name() {
        for host in ["10.1", "10.0.0.256", "010.0.0.1", "0x0a000001", "167772161", "a b", "a;b", "a..b", ""] {
            assert!(Place::new(host, 80).is_err(), "{host}");
        }
    }
}
