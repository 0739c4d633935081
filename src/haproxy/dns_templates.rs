//! Servers that HAProxy fills from DNS, which the socket shows like any other.

use std::collections::BTreeMap;

use crate::model::{Admin, DeclaredBackend, Label, Server};

/// Without haproxy.cfg, servers with the same host name and port are taken to be of one template.
pub fn mark_dns_templates(servers: &mut [Server], declared: Option<&DeclaredBackend>) {
    let mut namesakes: BTreeMap<(Label, u16), usize> = BTreeMap::new();
    for key in servers.iter().filter_map(host_and_port) {
        *namesakes.entry(key).or_default() += 1;
    }
    for server in servers {
        if server.srv_record.is_some() {
            server.filled_by_dns = true;
            leave_weight_to_dns(server);
        } else if host_and_port(server).is_some_and(|key| namesakes.get(&key) > Some(&1)) {
            let line = declared.and_then(|declared| declared.server(&server.name));
            // One with no port of its own has no address that a drain could follow.
            let has_port = server.port > 0 && (server.address.is_some() || server.ip.is_none());
            server.filled_by_dns = has_port && line.is_none_or(|line| line.has_resolvers);
        }
    }
}

fn host_and_port(server: &Server) -> Option<(Label, u16)> {
    Some((server.host.clone()?, server.port))
}

/// Each answer to a query for SRV records sets the weight again. So the planner sees the weight that DNS gives as the
/// configured one, and weight 0 wherever the state alone keeps new clients away.
fn leave_weight_to_dns(server: &mut Server) {
    server.configured_weight = server.setting.weight.max(1);
    server.drain_moves_queue = false;
    if server.setting.admin != Admin::Ready {
        server.setting.weight = 0;
    }
}
