use hickory_resolver::proto::rr::Name;
use schemars::JsonSchema;
use serde::Deserialize;

use super::nameservers::Nameserver;
use crate::model::printable;
use crate::source::shared::hosts::is_host_name;
use crate::source::shared::placeholders;
use crate::source::{Interval, Text};
use crate::syntax::Span;

/// Records in DNS: either `srv`, or `host` and `port`.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "Keys")]
pub struct DnsConfig(pub(super) Keys);

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(inline)]
pub(super) struct Keys {
    /// A name with SRV records. Only those with the lowest priority number count. `{backend}` stands for the backend's
    /// name.
    pub srv: Option<Text>,
    /// A name with one A or AAAA record for each server.
    pub host: Option<Text>,
    /// The port of the servers of `host`.
    pub port: Option<u16>,
    /// Each is `IP` or `IP:PORT`. The next is asked when one fails. Default: those of /etc/resolv.conf.
    #[serde(default)]
    pub nameservers: Vec<Nameserver>,
    /// The time between two queries. The records' TTL does not change it. Default: 1s.
    #[serde(default = "Interval::seconds::<1>")]
    pub interval: Interval,
    /// How long a record stays listed after the last answer that had it. Default: 1m if the agent sees that each answer
    /// has only some of the records, as with Route 53, and otherwise 0s.
    pub keep_unseen: Option<Span>,
    /// If a name has both A and AAAA records, use the AAAA records.
    #[serde(default)]
    pub prefer_ipv6: bool,
}

impl TryFrom<Keys> for DnsConfig {
    type Error = String;

    fn try_from(keys: Keys) -> Result<Self, String> {
        let name = match (&keys.srv, &keys.host, keys.port) {
            (Some(name), None, None) | (None, Some(name), Some(1..)) => name,
            (None, Some(_), _) => return Err("`host` needs a `port` from 1 to 65535".into()),
            (Some(_), None, Some(_)) => return Err("SRV records carry their own ports; remove `port`".into()),
            _ => return Err("give either `srv`, or `host` and `port`".into()),
        };
        dns_name(&placeholders::example(name))?;
        Ok(Self(keys))
    }
}

pub(super) fn dns_name(text: &str) -> Result<Name, String> {
    let name = Name::from_ascii(text).ok().filter(|_| is_host_name(text));
    name.ok_or_else(|| format!("`{}` is not a DNS name; write one such as web.service.consul", printable(text)))
}

impl DnsConfig {
    /// Reads `NAME[:PORT][@NAMESERVER]`; with a port the name has address records, else SRV records.
    pub fn from_flag(value: &str) -> Result<Self, String> {
        let mut parts = value.split('@');
        let name = parts.next().unwrap_or_default();
        let nameservers: Vec<&str> = parts.collect();
        let keys = match name.split_once(':') {
            None => serde_json::json!({ "srv": name, "nameservers": nameservers }),
            Some((host, port)) => {
                serde_json::json!({ "host": host, "port": port.parse::<u16>().ok(), "nameservers": nameservers })
            }
        };
        Self::deserialize(keys).map_err(|error| error.to_string())
    }
}
