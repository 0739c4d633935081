//! Asks for the records of one backend, again and again.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream};
use hickory_resolver::proto::rr::{Name, RecordType};

use super::config::Keys;
use super::nameservers::{Asker, Nameservers};
use super::records::{self, Family, SrvTarget};
use crate::model::Listing;
use crate::source::shared::limits::{MOST_ENDPOINTS, too_many_endpoints};
use crate::source::shared::sightings::Sightings;
use crate::source::{Follower, Interval, SourceError};

const LOOKUPS_AT_ONCE: usize = 8;

/// The priority, the name and the port of an SRV record.
type ServiceKey = (u16, Name, u16);

pub struct Poller {
    nameservers: Arc<Nameservers>,
    name: Name,
    /// None for SRV records.
    port: Option<u16>,
    families: [Family; 2],
    interval: Interval,
    keep_unseen: Option<Duration>,
    answered: bool,
    services: Sightings<ServiceKey, SrvTarget>,
    /// Of each name whose addresses did not come along with its SRV record.
    addresses: BTreeMap<Name, Sightings<IpAddr>>,
}

impl Follower for Poller {
    /// Over UDP Consul cuts an answer short without saying so, which would drain the servers that it left out. So
    /// UDP is only for nameservers that have never answered over TCP.
    async fn next(&mut self) -> Result<Listing, SourceError> {
        if std::mem::take(&mut self.answered) {
            tokio::time::sleep(self.interval.jittered()).await;
        }
        let askers = self.nameservers.askers().await?;
        let listing = match self.listing(&askers.tcp).await {
            Ok(listing) => {
                askers.tcp_has_worked.store(true, Relaxed);
                listing
            }
            Err(error) if askers.tcp_has_worked.load(Relaxed) => return Err(error),
            Err(error) => {
                let mut listing = self.listing(&askers.udp).await.map_err(|_| error)?;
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
    pub fn new(nameservers: Arc<Nameservers>, name: Name, keys: &Keys) -> Self {
        let keep_unseen = keys.keep_unseen.map(|span| span.0);
        Self {
            nameservers,
            name,
            port: keys.port,
            families: if keys.prefer_ipv6 { [Family::V6, Family::V4] } else { [Family::V4, Family::V6] },
            interval: keys.interval,
            keep_unseen,
            answered: false,
            services: Sightings::new(keep_unseen),
            addresses: BTreeMap::new(),
        }
    }

    async fn listing(&mut self, asker: &Asker) -> Result<Listing, SourceError> {
        let mut targets = match self.port {
            Some(port) => {
                vec![SrvTarget { name: self.name.clone(), port, priority: 0, weight: 0, ips: Arc::default() }]
            }
            None => self.srv_targets(asker).await?,
        };
        self.resolve(asker, &mut targets).await?;
        check_count(targets.iter().map(|target| target.ips.len()).sum())?;
        let mut listing = records::listing(&targets, self.port.is_none());
        listing.warning = self.missing_warning(&targets).or_else(|| self.sampling_warning()).map(Into::into);
        Ok(listing)
    }

    async fn srv_targets(&mut self, asker: &Asker) -> Result<Vec<SrvTarget>, SourceError> {
        let ask = || async {
            let answer = asker.ask(&self.name, RecordType::SRV).await?;
            let targets = answer.map(|answer| records::targets(answer.answers(), answer.additionals(), self.families));
            Ok(targets.into_iter().flatten().map(|target| (key_of(&target), target)).collect())
        };
        run_round(&mut self.services, ask).await?;
        check_count(self.services.current().count())?;
        Ok(records::preferred(self.services.current().map(|(_, target)| target.clone()).collect()))
    }

    /// Gives their addresses to the targets that have none.
    async fn resolve(&mut self, asker: &Asker, targets: &mut [SrvTarget]) -> Result<(), SourceError> {
        let mut earlier = std::mem::take(&mut self.addresses);
        for target in targets.iter().filter(|target| target.ips.is_empty()) {
            let sightings = earlier.remove(&target.name).unwrap_or_else(|| Sightings::new(self.keep_unseen));
            self.addresses.entry(target.name.clone()).or_insert(sightings);
        }
        let names = self.addresses.iter_mut();
        let lookups: Vec<_> = names.map(|(name, sightings)| look_up(asker, name, self.families, sightings)).collect();
        let mut lookups = stream::iter(lookups).buffered(LOOKUPS_AT_ONCE);
        let mut found = BTreeMap::new();
        let mut count = 0;
        while let Some(lookup) = lookups.next().await {
            let (name, ips) = lookup?;
            count += ips.len();
            check_count(count)?;
            found.insert(name, ips);
        }
        for target in targets.iter_mut().filter(|target| target.ips.is_empty()) {
            target.ips = found.get(&target.name).cloned().unwrap_or_default();
        }
        Ok(())
    }

    fn missing_warning(&self, targets: &[SrvTarget]) -> Option<String> {
        // A kept SRV record whose name has gone too is only a server that has left.
        let is_listed = |target: &SrvTarget| self.port.is_some() || self.services.has_just_seen(&key_of(target));
        let (name, kind) = match targets.iter().find(|target| target.ips.is_empty() && is_listed(target)) {
            Some(target) => (&target.name, "A or AAAA"),
            None if targets.is_empty() => (&self.name, "SRV"),
            None => return None,
        };
        Some(format!("`{name}` has no {kind} record: it is misspelt, or has no healthy server; DNS does not say which"))
    }

    fn sampling_warning(&self) -> Option<String> {
        let of_addresses = || self.addresses.iter().find_map(|(name, sightings)| sightings.warning(name));
        let warning = self.services.warning(&self.name).or_else(of_addresses)?;
        Some(format!("{warning}; set `keep_unseen` to choose that time, and to 20 times the TTL if a cache answers"))
    }
}

fn key_of(target: &SrvTarget) -> ServiceKey {
    (target.priority, target.name.clone(), target.port)
}

fn check_count(endpoints: usize) -> Result<(), SourceError> {
    if endpoints > MOST_ENDPOINTS { Err(SourceError::new(too_many_endpoints())) } else { Ok(()) }
}

/// The addresses of the first family that the name has.
async fn look_up<'a>(
    asker: &Asker,
    name: &'a Name,
    families: [Family; 2],
    sightings: &mut Sightings<IpAddr>,
) -> Result<(&'a Name, Arc<[IpAddr]>), SourceError> {
    let ask = || async {
        for family in families {
            let Some(answer) = asker.ask(name, family.record_type()).await? else { continue };
            let ips = family.ips(answer.answers().iter());
            if !ips.is_empty() {
                return Ok(ips.into_iter().map(|ip| (ip, ())).collect());
            }
        }
        Ok(Vec::new())
    };
    run_round(sightings, ask).await?;
    Ok((name, sightings.current().map(|(ip, ())| *ip).collect()))
}

/// Asks once, and again for as long as the answers may be hiding a record.
async fn run_round<K: Ord, V, F>(sightings: &mut Sightings<K, V>, ask: impl Fn() -> F) -> Result<(), SourceError>
where
    F: Future<Output = Result<Vec<(K, V)>, SourceError>>,
{
    let answer = ask().await?;
    sightings.note(answer, Instant::now());
    while sightings.is_in_doubt(Instant::now()) {
        let Ok(answer) = ask().await else { break };
        sightings.note(answer, Instant::now());
    }
    sightings.end_round(Instant::now());
    Ok(())
}
