//! The lines of the two files from which a reloaded HAProxy gets its servers back.

use std::fmt::Write;

use super::ServerOptions;
use super::state::{CHECK_CONFIGURED, CHECK_ENABLED, CONFIG_MAINT, FORCED_DRAIN, FORCED_MAINT};
use crate::model::{Address, Admin, BackendName, Check, Keep, Origin, Posture, Server};

/// Later versions have more columns and accept these, which leaves check ports and TLS to haproxy.cfg.
pub const STATE_FILE_HEADER: &str = "1\n# Written by drainward: filled slots, and servers that are out of service.\n\
    # be_id be_name srv_id srv_name srv_addr srv_op_state srv_admin_state srv_uweight srv_iweight \
    srv_time_since_last_change srv_check_status srv_check_result srv_check_health srv_check_state srv_agent_state \
    bk_f_forced_id srv_f_forced_id srv_fqdn srv_port srvrecord\n";

/// A server that the agent put in reads UP after a reload whatever its health, so only `maint` keeps it out.
fn safe_posture(keep: Keep) -> Posture {
    if keep.up || keep.posture.admin == Admin::Maint { keep.posture } else { Posture::MAINT }
}

/// Writes nothing for a declared server in service, since a line overrides edits to haproxy.cfg.
///
/// HAProxy minds the backend's id only in a backend's own file, and then merely warns if it is another.
pub fn state_file_line(file: &mut String, (backend_id, backend): (u32, &BackendName), server: &Server, keep: Keep) {
    let posture = match server.origin {
        Origin::Slot => safe_posture(keep),
        Origin::Declared if !keep.posture.in_service() => keep.posture,
        Origin::Declared | Origin::Added => return,
    };
    let forced = match posture.admin {
        Admin::Ready => 0,
        Admin::Drain => FORCED_DRAIN,
        Admin::Maint => FORCED_MAINT,
    };
    let admin = forced | if server.disabled_in_config { CONFIG_MAINT } else { 0 };
    let up = posture.admin != Admin::Maint && (keep.up || server.is_unchecked());
    let switches = |check: Check| match check {
        Check::Absent => 0,
        Check::Off => CHECK_CONFIGURED,
        Check::On => CHECK_CONFIGURED | CHECK_ENABLED,
    };
    let ip = server.address.map_or("-".to_owned(), |address| address.ip().to_string());
    let host = if server.origin == Origin::Slot { Server::SLOT_HOST } else { "-" };
    // Ids are not forced, so that HAProxy goes by the names. The check reads "not run yet".
    let _ = writeln!(
        file,
        "{backend_id} {backend} 0 {} {ip} {} {admin} {} {} 0 1 0 0 {} {} 0 0 {host} {} -",
        server.name,
        if up { 2 } else { 0 },
        posture.weight,
        server.configured_weight,
        switches(server.check),
        switches(server.agent_check),
        server.address.map_or(0, Address::port),
    );
}

/// A config has no word for `drain`, but weight 0 does the same until the agent has set it again.
pub fn backend_file_line(file: &mut String, address: Address, id: Option<u32>, options: &ServerOptions, keep: Keep) {
    let posture = safe_posture(keep);
    let id = id.map(|id| format!(" id {id}")).unwrap_or_default();
    let weight = if posture.admin == Admin::Drain { 0 } else { posture.weight };
    let disabled = if posture.admin == Admin::Maint { " disabled" } else { "" };
    let name = Server::added_name(address);
    let _ = writeln!(file, "    server {name} {address}{id} {options} weight {weight}{disabled}");
}
