//! Which of HAProxy's servers, and which of the source's endpoints, each record is of.

use std::cell::LazyCell;
use std::collections::{BTreeSet, HashMap};

use foldhash::fast::RandomState;

use crate::model::{Address, Destination, Endpoint, Finder, Label, Listing, Origin, Server};
use crate::plan::facts::Facts;
use crate::plan::server::record::{Entry, Place, Record};

pub struct Pairs<'a, T> {
    /// One for each record.
    pub paired: Vec<Option<&'a T>>,
    /// Those that have no record.
    pub unknown: Vec<&'a T>,
}

pub fn with_servers<'a>(entries: &[Entry], facts: &Facts<'a>) -> Pairs<'a, Server> {
    let servers = &facts.backend.servers;
    let records = || entries.iter().map(|entry| &entry.record);
    let mut free: Vec<Option<&Server>> = servers.iter().map(Some).collect();
    let mut finder = Finder::new(servers);
    let mut place_by_name = |record: &Record| finder.position_of(record.name.as_ref()?);

    let by_name_and_address = |record: &Record| {
        // A server that is declared by host name stays itself when DNS moves it, unless it is one of a template.
        let has_same_host =
            |server: &Server| server.host.is_some() && server.host == record.host && !server.filled_by_dns;
        // A slot that was in service with the address of a free one keeps that address when it is freed.
        let is_empty =
            |server: &Server| server.is_unresolved() || (record.place == Place::Freeing && server.is_empty_slot());
        let is_same =
            |server: &Server| (server.address == record.address || has_same_host(server)) && !is_empty(server);
        free.get_mut(place_by_name(record)?)?.take_if(|server| is_same(server))
    };
    let mut paired: Vec<Option<&Server>> = records().map(by_name_and_address).collect();

    let filled = free.iter().enumerate().filter(|(_, server)| server.is_some_and(|server| !server.is_empty_slot()));
    let by_address: HashMap<Address, usize, RandomState> =
        filled.filter_map(|(at, server)| Some(((*server)?.address?, at))).collect();
    for (record, server) in records().zip(&mut paired).filter(|(_, server)| server.is_none()) {
        *server = record.address.and_then(|address| free.get_mut(*by_address.get(&address)?)?.take());
    }

    let goes_by_name = |Entry { record, vitals }: &Entry, server: &Server| {
        if server.filled_by_dns {
            // The connections to an address that DNS has dropped are still counted on its row.
            return record.is_from_dns && server.is_unresolved() && !vitals.emptied;
        }
        // Where no source lists it by its address, a declared server stays itself through an edit of that address.
        !record.is_ours() && server.origin == Origin::Declared && (!facts.has_source() || server.address.is_none())
    };
    for (entry, server) in entries.iter().zip(&mut paired).filter(|(_, server)| server.is_none()) {
        *server = place_by_name(&entry.record).and_then(|at| free.get_mut(at)?.take_if(|it| goes_by_name(entry, it)));
    }
    Pairs { paired, unknown: free.into_iter().flatten().collect() }
}

/// `servers` has each entry's server.
pub fn with_endpoints<'a>(entries: &[Entry], servers: &[Option<&Server>], listing: &'a Listing) -> Pairs<'a, Endpoint> {
    let endpoints = listing.endpoints();
    let mut covered: Vec<bool> = vec![false; endpoints.len()];
    let by_host: LazyCell<BTreeSet<(&Label, usize)>, _> = LazyCell::new(|| {
        endpoints.iter().enumerate().filter_map(|(at, endpoint)| Some((endpoint.host.as_ref()?, at))).collect()
    });
    // HAProxy and the agent may resolve one host name differently.
    let place_by_host = |server: &Server| {
        let host = server.host.as_ref()?;
        let port_at = |at: usize| endpoints.get(at).map(|endpoint| endpoint.address.port());
        let mut named = by_host.range((host, 0)..(host, usize::MAX)).map(|(_, at)| *at);
        named.find(|at| server.address.is_none_or(|address| Some(address.port()) == port_at(*at)))
    };
    let mut next = 0;
    let endpoint_of = |(Entry { record, .. }, server): (&Entry, &Option<&Server>)| {
        if let Some(Destination::AnyPort(ip)) = server.map(Server::destination) {
            // It serves every port of its machine, and stays for as long as one of them is ready.
            let on_machine = endpoints.partition_point(|it| it.address.ip() < ip)
                ..endpoints.partition_point(|it| it.address.ip() <= ip);
            covered.get_mut(on_machine.clone())?.fill(true);
            if let Some(readiest) = endpoints.get(on_machine)?.iter().min_by_key(|endpoint| endpoint.state) {
                return Some(readiest);
            }
        }
        let by_address = record.address.and_then(|address| listing.position_of(address, next));
        let at = by_address.or_else(|| place_by_host((*server)?))?;
        next = at + 1;
        // A stale state file can put one endpoint into two slots. The second leaves.
        let is_second = std::mem::replace(covered.get_mut(at)?, true);
        if is_second && (record.is_ours() || server.is_none()) { None } else { endpoints.get(at) }
    };
    let paired = entries.iter().zip(servers).map(endpoint_of).collect();
    let unknown = endpoints.iter().zip(covered).filter(|(_, covered)| !covered).map(|(endpoint, _)| endpoint).collect();
    Pairs { paired, unknown }
}
