//! Finds the address of a source's own server.

use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use tokio::time::timeout;

use crate::lock::lock;

/// The C library waits 5 s for a silent nameserver before it asks the next, and a connection may take only 3 s. So a
/// lookup that is slower than this gives way to the result of the one before.
const PATIENCE: Duration = Duration::from_secs(1);

#[derive(Clone, Default)]
pub struct LastAddresses(Arc<Mutex<HashMap<String, Vec<SocketAddr>>>>);

/// Resolves the host of one URL, whatever name it is asked for: `tls.server_name` may stand in the host's place.
pub struct HostLookup {
    pub host: String,
    pub last: LastAddresses,
}

impl Resolve for HostLookup {
    fn resolve(&self, _: Name) -> Resolving {
        let lookup = self.last.clone().look_up(self.host.clone());
        Box::pin(async move { Ok(Box::new(lookup.await?.into_iter()) as Addrs) })
    }
}

impl LastAddresses {
    async fn look_up(self, host: String) -> io::Result<Vec<SocketAddr>> {
        let last = lock(&self.0).get(&host).cloned();
        // A task of its own keeps the result even if the connection has been given up by then.
        let lookup = tokio::spawn(async move {
            let found: Vec<SocketAddr> = tokio::net::lookup_host((host.as_str(), 0)).await?.collect();
            lock(&self.0).insert(host, found.clone());
            Ok(found)
        });
        let Some(last) = last else { return lookup.await? };
        match timeout(PATIENCE, lookup).await {
            Ok(found) => found?,
            Err(_) => Ok(last),
        }
    }
}
