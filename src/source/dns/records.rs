//! From records to endpoints.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;

use hickory_resolver::proto::rr::{Name, RData, Record, RecordType};

use crate::model::{Address, EndpointState, Listing};
use crate::source::shared::weights::weigh;
use crate::source::{Entry, Place};

#[derive(Clone, Copy)]
pub enum Family {
    V4,
    V6,
}

impl Family {
    pub fn record_type(self) -> RecordType {
        match self {
            Self::V4 => RecordType::A,
            Self::V6 => RecordType::AAAA,
        }
    }

    pub fn ips<'a>(self, records: impl Iterator<Item = &'a Record>) -> Vec<IpAddr> {
        let ours = records.filter(|record| record.record_type() == self.record_type());
        ours.filter_map(|record| record.data.ip_addr()).collect()
    }
}

#[derive(Clone)]
pub struct SrvTarget {
    pub name: Name,
    pub port: u16,
    pub priority: u16,
    pub weight: u16,
    /// Empty until it is resolved.
    pub ips: Arc<[IpAddr]>,
}

/// Each target with the addresses that came along for it.
pub fn targets(answers: &[Record], additionals: &[Record], families: [Family; 2]) -> Vec<SrvTarget> {
    let mut by_name: HashMap<&Name, Vec<&Record>> = HashMap::new();
    for record in additionals {
        by_name.entry(&record.name).or_default().push(record);
    }
    let mut ips_by_name: HashMap<&Name, Arc<[IpAddr]>> = HashMap::new();
    for (name, records) in by_name {
        let ips = families.iter().map(|family| family.ips(records.iter().copied())).find(|ips| !ips.is_empty());
        ips_by_name.insert(name, ips.unwrap_or_default().into());
    }
    // The target `.` says that the service is not offered.
    let services = answers.iter().filter_map(|record| match &record.data {
        RData::SRV(service) if !service.target.is_root() => Some(service),
        _ => None,
    });
    let targets = services.map(|service| SrvTarget {
        name: service.target.clone(),
        port: service.port,
        priority: service.priority,
        weight: service.weight,
        ips: ips_by_name.get(&service.target).cloned().unwrap_or_default(),
    });
    targets.collect()
}

/// Those with the lowest priority number.
pub fn preferred(mut targets: Vec<SrvTarget>) -> Vec<SrvTarget> {
    let lowest = targets.iter().map(|target| target.priority).min();
    targets.retain(|target| Some(target.priority) == lowest);
    targets
}

/// `named`: each target is one machine, so its name can stand for it.
pub fn listing(targets: &[SrvTarget], named: bool) -> Listing {
    let servers = targets.iter().flat_map(|target| {
        target.ips.iter().filter_map(move |ip| Some((Address::new(*ip, target.port).ok()?, target)))
    });
    let entry = |address| Entry::new(Place::Address(address), EndpointState::Ready);
    let entries = weigh(servers.clone().map(|(address, target)| (entry(address), target.weight.into())).collect());
    Listing::new(entries.iter().zip(servers).map(|(entry, (address, target))| {
        let host = named.then(|| target.name.to_lowercase().to_ascii().trim_end_matches('.').into());
        entry.at(address, host.as_ref())
    }))
}

#[cfg(test)]
mod tests {
    use hickory_resolver::proto::rr::rdata::SRV;

    use super::*;

    fn record(name: &str, data: RData) -> Record {
        Record::from_rdata(name.parse().unwrap(), 5, data)
    }

    fn srv(priority: u16, weight: u16, port: u16, target: &str) -> Record {
        record("_http._tcp.web.lab.test.", RData::SRV(SRV::new(priority, weight, port, target.parse().unwrap())))
    }

    fn address(name: &str, ip: &str) -> Record {
        record(name, ip.parse::<IpAddr>().unwrap().into())
    }

    fn read(answers: &[Record], additionals: &[Record], families: [Family; 2]) -> Vec<String> {
        let listing = listing(&preferred(targets(answers, additionals, families)), true);
        let endpoints = listing.endpoints().iter();
        endpoints.map(|e| format!("{} {} {:?}", e.address, e.host.clone().unwrap(), e.weight.map(u16::from))).collect()
    }

    #[test]
    fn only_the_lowest_priority_counts_and_keeps_its_weights() {
        let answers = [srv(20, 0, 80, "spare.test."), srv(10, 60, 8080, "a.test."), srv(10, 40, 8081, "B.test.")];
        let known =
            [address("a.test.", "10.0.0.1"), address("b.test.", "10.0.0.2"), address("spare.test.", "10.0.0.3")];
        let expected = ["10.0.0.1:8080 a.test Some(60)", "10.0.0.2:8081 b.test Some(40)"];
        assert_eq!(read(&answers, &known, [Family::V4, Family::V6]), expected);
    }

    #[test]
    fn a_target_with_both_kinds_of_address_is_one_server() {
        let (answers, known) =
            ([srv(1, 1, 80, "a.test.")], [address("a.test.", "fd00::1"), address("a.test.", "10.0.0.1")]);
        assert_eq!(read(&answers, &known, [Family::V4, Family::V6]), ["10.0.0.1:80 a.test None"]);
        assert_eq!(read(&answers, &known, [Family::V6, Family::V4]), ["[fd00::1]:80 a.test None"]);
    }

    #[test]
    fn the_root_is_no_target() {
        assert!(targets(&[srv(0, 0, 0, ".")], &[], [Family::V4, Family::V6]).is_empty());
    }
}
