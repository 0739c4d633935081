//! An EndpointSlice, cut down to what decides a listing.

use std::net::IpAddr;

use serde::Deserialize;

use super::config::IpFamily;
use super::objects::{Metadata, Object, Uid, null_as_empty};
use crate::model::{EndpointState, Label};

pub const SERVICE_LABEL: &str = "kubernetes.io/service-name";

#[derive(Clone, Debug, PartialEq)]
pub struct Slice {
    pub service: String,
    /// None in a hand-written slice.
    pub service_uid: Option<Uid>,
    /// None in a slice of host names, a deprecated kind that nothing in Kubernetes routes to.
    pub family: Option<IpFamily>,
    pub ports: Vec<TcpPort>,
    pub members: Vec<Member>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TcpPort {
    /// The name of the Service's port, which may be empty.
    pub name: String,
    /// The number that the pods of this slice listen on.
    pub number: u16,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Member {
    pub ip: IpAddr,
    pub state: EndpointState,
    pub name: Option<Label>,
    /// None in a hand-written slice.
    pub pod: Option<Uid>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct EndpointSlice {
    metadata: Metadata,
    address_type: String,
    #[serde(default, deserialize_with = "null_as_empty")]
    endpoints: Vec<RawEndpoint>,
    #[serde(default, deserialize_with = "null_as_empty")]
    ports: Vec<RawPort>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct RawEndpoint {
    addresses: Vec<String>,
    #[serde(default, deserialize_with = "null_as_empty")]
    conditions: Conditions,
    #[serde(default, deserialize_with = "null_as_empty")]
    target_ref: TargetRef,
}

#[derive(Default, Deserialize)]
struct Conditions {
    ready: Option<bool>,
    serving: Option<bool>,
    terminating: Option<bool>,
}

#[derive(Default, Deserialize)]
struct TargetRef {
    kind: Option<String>,
    name: Option<Label>,
    uid: Option<Uid>,
}

#[derive(Deserialize)]
struct RawPort {
    name: Option<String>,
    protocol: Option<String>,
    port: Option<i64>,
}

impl Object for EndpointSlice {
    const API_PATH: &str = "/apis/discovery.k8s.io/v1";
    const API_GROUP: &str = "discovery.k8s.io";
    const PLURAL: &str = "endpointslices";

    fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    fn endpoints(&self) -> usize {
        self.endpoints.len()
    }
}

impl From<EndpointSlice> for Slice {
    fn from(mut raw: EndpointSlice) -> Self {
        Self {
            service: raw.metadata.labels.remove(SERVICE_LABEL).unwrap_or_default(),
            service_uid: raw.metadata.controller().filter(|owner| owner.kind == "Service").map(|it| it.uid.clone()),
            family: match raw.address_type.as_str() {
                "IPv4" => Some(IpFamily::Ipv4),
                "IPv6" => Some(IpFamily::Ipv6),
                _ => None,
            },
            ports: raw.ports.into_iter().filter_map(RawPort::tcp).collect(),
            members: raw.endpoints.into_iter().filter_map(RawEndpoint::member).collect(),
        }
    }
}

impl RawPort {
    fn tcp(self) -> Option<TcpPort> {
        let number = u16::try_from(self.port?).ok()?;
        let is_tcp = self.protocol.is_none_or(|protocol| protocol == "TCP");
        is_tcp.then(|| TcpPort { name: self.name.unwrap_or_default(), number })
    }
}

impl RawEndpoint {
    fn member(self) -> Option<Member> {
        let TargetRef { kind, name, uid } = self.target_ref;
        Some(Member {
            // Further addresses are other ways to the same workload.
            ip: self.addresses.first()?.parse().ok()?,
            state: self.conditions.state(),
            name,
            pod: uid.filter(|_| kind.as_deref() == Some("Pod")),
        })
    }
}

impl Conditions {
    /// `ready` is only a fallback, since `publishNotReadyAddresses` makes it true for failing pods.
    fn state(&self) -> EndpointState {
        if self.terminating == Some(true) {
            EndpointState::Terminating
        } else if self.serving.or(self.ready).unwrap_or(true) {
            EndpointState::Ready
        } else {
            EndpointState::Unready
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn conditions_are_read_as_the_api_defines_them() {
        for (conditions, state) in [
            (json!({}), EndpointState::Ready),
            (json!({"ready": false}), EndpointState::Unready),
            (json!({"ready": true, "serving": false}), EndpointState::Unready),
            (json!({"ready": true, "serving": true, "terminating": true}), EndpointState::Terminating),
            (json!({"ready": false, "serving": false, "terminating": true}), EndpointState::Terminating),
        ] {
            assert_eq!(Conditions::deserialize(&conditions).unwrap().state(), state, "{conditions}");
        }
    }
}
