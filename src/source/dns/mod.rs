//! SRV records, or the A and AAAA records of one name.

mod config;
mod nameservers;
mod poller;
mod records;

use std::sync::Arc;

pub use self::config::DnsConfig;
use self::config::dns_name;
use self::nameservers::Nameservers;
use self::poller::Poller;
use super::{Feed, SourceError, each_backend};

impl DnsConfig {
    pub async fn run(self, feed: Feed) {
        let Self(keys) = self;
        let nameservers = Arc::new(Nameservers::new(keys.nameservers.clone()));
        let template = keys.srv.as_deref().or(keys.host.as_deref()).unwrap_or_default();
        each_backend(feed, |outlet| {
            let name = dns_name(&outlet.fill(template)).map_err(SourceError::new);
            outlet.follow(name.map(|name| Poller::new(nameservers.clone(), name, &keys)))
        })
        .await;
    }
}
