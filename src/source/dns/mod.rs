//! SRV records, or the A and AAAA records of one name.

mod nameservers;
mod records;

use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use hickory_resolver::proto::rr::{Name, RecordType};
use schemars::JsonSchema;
use serde::Deserialize;

use self::nameservers::{Asker, Nameserver, Nameservers};
use self::records::{Family, Target};
use super::hosts::is_host_name;
use super::{Feed, Follower, Interval, SourceError, Text, each_backend};
use crate::model::{Listing, printable};

const LOOKUPS_AT_ONCE: usize = 8;

/// Records in DNS: either `srv`, or `host` and `port`.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "Keys")]
pub struct DnsConfig(Keys);

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(inline)]
struct Keys {
    /// A name with SRV records, of which those with the lowest priority number count. `{backend}` stands for the
    /// backend's name.
    srv: Option<Text>,
    /// A name with one A or AAAA record for each server.
    host: Option<Text>,
    /// The port of the servers of `host`.
    port: Option<u16>,
    /// Each is `IP` or `IP:PORT`. The next is asked when one fails. Default: those of /etc/resolv.conf.
    #[serde(default)]
    nameservers: Vec<Nameserver>,
    /// The time between two questions, whatever the records' TTL. Default: 1s.
    #[serde(default = "Interval::seconds::<1>")]
    interval: Interval,
    /// Use the AAAA records of a name that has both kinds.
    #[serde(default)]
    prefer_ipv6: bool,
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
        dns_name(&name.replace("{backend}", "backend"))?;
        Ok(Self(keys))
    }
}

fn dns_name(text: &str) -> Result<Name, String> {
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

    pub async fn run(self, feed: Feed) {
        let Self(keys) = self;
        let nameservers = Arc::new(Nameservers::new(keys.nameservers.clone()));
        let template = keys.srv.as_deref().or(keys.host.as_deref()).unwrap_or_default();
        each_backend(feed, |outlet| {
            let poller = dns_name(&outlet.fill(template)).map_err(SourceError::new).map(|name| Poller {
                nameservers: nameservers.clone(),
                name,
                port: keys.port,
                families: if keys.prefer_ipv6 { [Family::V6, Family::V4] } else { [Family::V4, Family::V6] },
                interval: keys.interval,
                answered: false,
                tcp_works: false,
            });
            outlet.follow(poller)
        })
        .await;
    }
}

struct Poller {
    nameservers: Arc<Nameservers>,
    name: Name,
    /// None for SRV records.
    port: Option<u16>,
    families: [Family; 2],
    interval: Interval,
    answered: bool,
    tcp_works: bool,
}

impl Follower for Poller {
    /// Over UDP Consul cuts an answer short without saying so, which would drain the servers that it left out. So
    /// UDP is only for a nameserver that has never answered over TCP.
    async fn next(&mut self) -> Result<Listing, SourceError> {
        if std::mem::take(&mut self.answered) {
            tokio::time::sleep(self.interval.jittered()).await;
        }
        let (tcp, udp) = self.nameservers.askers()?;
        let listing = match self.listing(&tcp).await {
            Ok(listing) => {
                self.tcp_works = true;
                listing
            }
            Err(error) if self.tcp_works => return Err(error),
            Err(error) => {
                let mut listing = self.listing(&udp).await.map_err(|_| error)?;
                let risk = "the nameserver answers only over UDP, where a long list may be cut short; allow TCP";
                listing.warning.get_or_insert_with(|| risk.into());
                listing
            }
        };
        self.answered = true;
        Ok(listing)
    }
}

impl Poller {
    async fn listing(&self, asker: &Asker) -> Result<Listing, SourceError> {
        let targets = match self.port {
            Some(port) => vec![Target { name: self.name.clone(), port, weight: 0, ips: Vec::new() }],
            None => match asker.ask(&self.name, RecordType::SRV).await? {
                Some(answer) => records::targets(answer.answers(), answer.additionals(), self.families),
                None => Vec::new(),
            },
        };
        let resolved = stream::iter(targets).map(|target| self.resolve(asker, target)).buffered(LOOKUPS_AT_ONCE);
        let targets: Vec<Target> = resolved.try_collect().await?;
        let missing = match targets.iter().find(|target| target.ips.is_empty()) {
            Some(target) => Some((&target.name, "A or AAAA")),
            None => targets.is_empty().then_some((&self.name, "SRV")),
        };
        let warning = missing.map(|(name, kind)| {
            format!("`{name}` has no {kind} record: it is misspelt, or has no healthy server; DNS does not say which")
        });
        let mut listing = records::listing(&targets, self.port.is_none());
        listing.warning = warning.map(Into::into);
        Ok(listing)
    }

    async fn resolve(&self, asker: &Asker, mut target: Target) -> Result<Target, SourceError> {
        for family in self.families {
            if target.ips.is_empty()
                && let Some(answer) = asker.ask(&target.name, family.record_type()).await?
            {
                target.ips = family.ips(answer.answers().iter());
            }
        }
        Ok(target)
    }
}
