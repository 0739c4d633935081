//! What an agent tells its peers. Releases talk to each other, so these fields are a format.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::engine::{Snapshot, ToldOrders};
use crate::model::{BackendName, PeerBackend, PeerServer, PeerServerByName, Time};

/// The query of an agent that has just taken an order, and wants to be asked in turn.
pub const NEWS: &str = "news";

#[derive(Serialize, Deserialize)]
pub struct Answer {
    pub instance: u64,
    /// Absent while the agent cannot speak for its HAProxy.
    pub backends: Option<BTreeMap<BackendName, PeerBackend>>,
    /// Absent in the first release.
    #[serde(default)]
    pub orders: Option<ToldOrders>,
    #[serde(default)]
    pub is_ready: bool,
}

impl Answer {
    pub fn of(snapshot: &Snapshot, instance: u64, now: Time) -> Self {
        let (backends, orders) = (peer_backends(snapshot, now), Some(snapshot.told_orders(now)));
        Self { instance, backends, orders, is_ready: snapshot.ready }
    }
}

pub fn peer_backends(snapshot: &Snapshot, now: Time) -> Option<BTreeMap<BackendName, PeerBackend>> {
    let millis = |span: Duration| u64::try_from(span.as_millis()).unwrap_or(u64::MAX);
    let present = snapshot.backends.iter().filter(|(_, view)| !view.missing);
    let backends = present.map(|(name, view)| {
        let report = view.report.as_ref()?;
        let mut servers: Vec<PeerServer> = Vec::with_capacity(report.servers.len());
        let mut by_name: Vec<PeerServerByName> = Vec::new();
        for server in &report.servers {
            let (phase, proven, idle_ms, version) =
                (server.phase, server.proven, server.idle.map(millis), server.version.clone());
            if server.address.is_none() || server.declared_by_host {
                by_name.extend(server.name.clone().map(|name| PeerServerByName { name, phase, idle_ms }));
            }
            let promised = server.promise.binds();
            servers.extend(server.address.map(|address| PeerServer {
                address,
                phase,
                proven,
                idle_ms,
                version,
                promised,
            }));
        }
        // Of two servers at one address, the busier speaks for both.
        servers.sort_by_key(|server| (server.address, server.idle_ms));
        servers.dedup_by_key(|server| server.address);
        let rollout = report.rollout.as_ref().map(|rollout| rollout.state.clone());
        Some((name.clone(), PeerBackend { age_ms: millis(now.since(view.looked_at)), servers, by_name, rollout }))
    });
    backends.collect::<Option<_>>().filter(|_| snapshot.is_connected())
}
