//! A `server-template` with `resolvers`. An emptied server keeps its weight and its state.

use std::net::{Ipv4Addr, SocketAddr};

use super::{Server, Traffic, Worker};

const NO_ADDRESS: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::UNSPECIFIED), 80);

impl Worker {
    /// Takes in an answer from DNS. The connections to an address that it lacks end at once.
    pub fn resolve(&mut self, answer: &[SocketAddr]) {
        for server in &mut self.servers {
            if server.resolved == Some(true) && !answer.contains(&server.address) {
                server.set_resolution(None);
                server.traffic = Traffic { open: 0, queued: 0, ..server.traffic };
                self.table.remove(&server.id);
            }
        }
        for address in answer {
            if self.at(*address).next().is_none()
                && let Some(index) = self.servers.iter().position(|server| server.resolved == Some(false))
            {
                self.change(index, |server| server.set_resolution(Some(*address)));
            }
        }
    }
}

impl Server {
    pub(super) fn set_resolution(&mut self, address: Option<SocketAddr>) {
        self.address = address.unwrap_or(NO_ADDRESS);
        self.administer(|server| server.resolved = Some(address.is_some()));
    }
}
