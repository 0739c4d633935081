//! From the slices of one Service to a listing.

use std::collections::{BTreeMap, BTreeSet};

use super::config::{IpFamily, KubernetesConfig, Port};
use super::objects::Uid;
use super::pod::{Gate, PodFacts, READY_WHEN};
use super::slice::{Member, Slice, TcpPort};
use crate::model::{Address, Endpoint, EndpointState, Label, Listing};
use crate::source::shared::limits::{MOST_ENDPOINTS, too_many_endpoints};

/// The labels whose value changes with every edit of a workload's pod template.
const REVISION_LABELS: [&str; 2] = ["pod-template-hash", "controller-revision-hash"];

/// The slices of one Service in one IP family, so that a dual-stack pod is one server.
pub struct Service<'a> {
    config: &'a KubernetesConfig,
    /// `NAMESPACE/NAME`.
    title: String,
    slices: Vec<&'a Slice>,
}

/// What is known of the namespace's pods.
#[derive(Clone, Copy)]
pub struct Pods<'a> {
    pub by_uid: &'a BTreeMap<Uid, PodFacts>,
    /// Their watch works.
    pub current: bool,
}

impl<'a> Service<'a> {
    pub fn new(config: &'a KubernetesConfig, title: String, slices: &[&'a Slice]) -> Self {
        let family = config.ip_family.or_else(|| slices.iter().filter_map(|slice| slice.family).min());
        let slices = slices.iter().copied().filter(|slice| family.is_some() && slice.family == family).collect();
        Self { config, title, slices }
    }

    /// The controller creates slices before it changes or deletes any, so a lone one never shows half of a change.
    pub fn is_one_slice(&self) -> bool {
        self.slices.len() == 1
    }

    pub fn uid(&self) -> Option<&'a Uid> {
        self.slices.iter().find_map(|slice| slice.service_uid.as_ref())
    }

    /// Each member with the address that it has on the configured port, or none if that port is wrong altogether.
    pub fn members(&self) -> impl Iterator<Item = (&'a Member, Option<Address>)> {
        let usable = self.check_port().is_ok();
        self.slices.iter().flat_map(move |slice| {
            let port = self.port_in(slice).filter(|_| usable);
            slice.members.iter().filter_map(move |member| {
                let address = port.and_then(|port| Address::new(member.ip, port.number).ok());
                (address.is_some() || !usable).then_some((member, address))
            })
        })
    }

    pub fn listing(&self, pods: Pods<'_>, previous: Option<&Listing>) -> Result<Listing, String> {
        let title = &self.title;
        if self.slices.is_empty() {
            return Err(match self.config.ip_family {
                Some(IpFamily::Ipv4) => format!("Service {title} has no IPv4 addresses; remove `ip_family`"),
                Some(IpFamily::Ipv6) => format!("Service {title} has no IPv6 addresses; remove `ip_family`"),
                None => format!("Service {title} lists host names, not addresses; use the `dns` source for it"),
            });
        }
        self.check_port()?;
        let listed: usize = self.slices.iter().map(|slice| slice.members.len()).sum();
        if listed > MOST_ENDPOINTS {
            return Err(too_many_endpoints());
        }
        let endpoints: Vec<Endpoint> = self
            .members()
            .filter_map(|(member, address)| Some(self.endpoint(member, address?, pods, previous)))
            .collect();
        let left_out = listed - endpoints.len();
        let mut listing = Listing::new(endpoints);
        listing.warning = if listed == 0 {
            Some(format!("Service {title} has no pods; if it should, compare its selector with their labels").into())
        } else if left_out > 0 {
            listing.warning_topic = Some("pods without the port");
            Some(format!("{left_out} of the {listed} pods of Service {title} lack the port, and are left out").into())
        } else {
            None
        };
        let staying = self.members().filter(|(member, _)| member.state != EndpointState::Terminating);
        let staying: Vec<&PodFacts> = staying.filter_map(|(member, _)| pods.by_uid.get(member.pod.as_ref()?)).collect();
        listing.hints.awaits_verdict = only_version_at_the_gate(&staying);
        listing.rollback_hazard = self.rollback_hazard(&staying);
        Ok(listing)
    }

    /// Where one workload replaces its own pods, a new pod that is Ready ends an old one, whatever the canary shows.
    fn rollback_hazard(&self, pods: &[&PodFacts]) -> Option<Label> {
        let label = self.config.version_label.as_ref()?;
        let exposed = pods.iter().filter(|pod| !pod.is_ready_when_live).find_map(|pod| pod.workload.as_ref())?;
        let own = pods.iter().filter(|pod| pod.workload.as_ref() == Some(exposed));
        let is_rolling = own.map(|pod| &pod.version).collect::<BTreeSet<_>>().len() > 1;
        (is_rolling || REVISION_LABELS.contains(&label.as_str())).then(|| {
            Label::from(format!(
                "{exposed} deletes its old pods while a canary is on trial, so a rollback finds none left; set \
                 `readiness_gate`, and give its pods that gate and the annotation `{READY_WHEN}: live`"
            ))
        })
    }

    fn endpoint(&self, member: &Member, address: Address, pods: Pods<'_>, previous: Option<&Listing>) -> Endpoint {
        let mut endpoint = Endpoint { name: member.name.clone(), ..Endpoint::new(address, member.state) };
        let Some(uid) = &member.pod else { return endpoint };
        if let Some(pod) = pods.by_uid.get(uid) {
            endpoint.version.clone_from(&pod.version);
            // A slice shows a pod at the gate just like a failing one.
            let only_gated = matches!(pod.gate, Gate::Shut | Gate::Opened) || pod.gate == Gate::Passed && pods.current;
            if only_gated && endpoint.state == EndpointState::Unready {
                endpoint.state = EndpointState::Ready;
            }
        } else if self.config.version_label.is_some() {
            // The two watches are not in step. A pod of unknown version must not enter, nor a known one lose its own.
            let known = previous.and_then(|listing| listing.get(address)).filter(|known| known.name == member.name);
            endpoint.version = known.and_then(|known| known.version.clone());
            endpoint.state = endpoint.state.max(known.map_or(EndpointState::Unready, |known| known.state));
        }
        endpoint
    }

    fn port_in(&self, slice: &'a Slice) -> Option<&'a TcpPort> {
        slice.ports.iter().find(|port| match &self.config.port {
            Some(Port::Named(name)) => port.name == *name,
            Some(Port::Number(number)) => port.number == *number,
            None => true,
        })
    }

    /// A Service shows its ports only while it has pods.
    fn check_port(&self) -> Result<(), String> {
        let filled = || self.slices.iter().filter(|slice| !slice.members.is_empty());
        let ports: BTreeSet<&TcpPort> = filled().flat_map(|slice| &slice.ports).collect();
        let names: BTreeSet<&str> = ports.iter().map(|port| port.name.as_str()).collect();
        let ambiguous = self.config.port.is_none() && names.len() > 1;
        if !ambiguous && (filled().next().is_none() || filled().any(|slice| self.port_in(slice).is_some())) {
            return Ok(());
        }
        let describe = |port: &&TcpPort| match port.name.as_str() {
            "" => port.number.to_string(),
            name => format!("`{name}` ({})", port.number),
        };
        let (title, choices) = (&self.title, ports.iter().map(describe).collect::<Vec<_>>().join(", "));
        Err(match &self.config.port {
            _ if ports.is_empty() => format!("Service {title} has no TCP port that its pods offer; add one to it"),
            None => format!("Service {title} has several ports; set `port` to one of {choices}"),
            Some(port @ Port::Named(_)) => {
                format!("Service {title} has no port {port}; set `port` to one of {choices}")
            }
            Some(port @ Port::Number(_)) => format!(
                "no pod of Service {title} listens on port {port} (a number means the `targetPort`); \
                 set `port` to one of {choices}"
            ),
        })
    }
}

fn only_version_at_the_gate(pods: &[&PodFacts]) -> Option<Label> {
    let waiting = pods.iter().filter(|pod| pod.is_ready_when_live && pod.gate == Gate::Shut);
    let mut versions = waiting.filter_map(|pod| pod.version.as_ref());
    let first = versions.next()?;
    versions.all(|version| version == first).then(|| first.clone())
}
