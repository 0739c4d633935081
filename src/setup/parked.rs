//! Servers that haproxy.cfg keeps out of service.

use crate::model::{Origin, Server};

/// Such a server counts toward demand, but never toward the floor.
pub fn is_parked(server: &Server) -> bool {
    let is_disabled = server.disabled_in_config && server.in_maint();
    server.origin == Origin::Declared && (is_disabled || server.configured_weight == 0)
}
