//! The lines of the two files from which a reloaded HAProxy gets its servers back.

use std::fmt::Write;

use super::state::{CHECK_CONFIGURED, CHECK_ENABLED, CONFIG_MAINT, FORCED_DRAIN, FORCED_MAINT};
use super::{ServerOptions, Version};
use crate::model::{
    Address, Admin, AdminSetting, BackendName, Check, DeclaredPort, DeclaredServer, Health, Keep, Origin, Server,
    StartWarnings,
};

/// Later versions have more columns and accept these, which leaves check ports and TLS to haproxy.cfg.
pub const STATE_FILE_HEADER: &str = "1\n# Written by drainward: filled slots, and servers that are not as haproxy.cfg \
    starts them.\n\
    # be_id be_name srv_id srv_name srv_addr srv_op_state srv_admin_state srv_uweight srv_iweight \
    srv_time_since_last_change srv_check_status srv_check_result srv_check_health srv_check_state srv_agent_state \
    bk_f_forced_id srv_f_forced_id srv_fqdn srv_port srvrecord\n";

const HOUR: u64 = 3600;

/// The HAProxy that is going to load a state file.
#[derive(Clone, Copy, Debug)]
pub struct Loader<'a> {
    pub version: &'a Version,
    pub warnings: StartWarnings,
}

impl Loader<'_> {
    /// A declared server in `drain` has to be written as `ready` at weight 0, since before 3.0 `drain` is a warning.
    pub fn drops_drain(self) -> bool {
        self.version.release < (3, 0) && self.warnings != StartWarnings::Allowed
    }
}

/// HAProxy's `srv_op_state`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum OpState {
    Stopped = 0,
    Starting = 1,
    Running = 2,
    Stopping = 3,
}

/// A server's line in the state file.
#[derive(Clone, Copy, Debug)]
pub struct StateLine<'a> {
    server: &'a Server,
    setting: AdminSetting,
    op_state: OpState,
    has_ip: bool,
    is_ramping: bool,
}

impl<'a> StateLine<'a> {
    /// Nothing for a server that comes out of a reload as it should without a line.
    pub fn of(server: &'a Server, keep: Keep, declared: Option<&DeclaredServer>, loader: Loader<'_>) -> Option<Self> {
        match server.origin {
            Origin::Slot => Some(Self::of_slot(server, keep, declared, loader)),
            Origin::Declared => Self::of_declared(server, keep, declared, loader),
            Origin::Added => None,
        }
    }

    fn of_slot(server: &'a Server, keep: Keep, declared: Option<&DeclaredServer>, loader: Loader<'_>) -> Self {
        // HAProxy warns of each slot that leaves `maint` as it starts.
        let setting = if loader.warnings == StartWarnings::Fatal { AdminSetting::MAINT } else { safe_setting(keep) };
        // With `init-state`, a slot that is written as running starts DOWN. One that is starting is UP in any case.
        let op_state = if setting.admin == Admin::Maint { OpState::Stopped } else { OpState::Starting };
        // With `init-state`, HAProxy would never take a ramp any further.
        let is_ramping = server.is_ramping && !declared.is_some_and(|declared| declared.has_init_state);
        Self { server, setting, op_state, has_ip: true, is_ramping }
    }

    fn of_declared(
        server: &'a Server,
        keep: Keep,
        declared: Option<&DeclaredServer>,
        loader: Loader<'_>,
    ) -> Option<Self> {
        let (setting, mut op_state) = declared_state(server, keep, loader);
        let starts_down = declared.is_some_and(|declared| declared.starts_down);
        if starts_down && loader.warnings == StartWarnings::Fatal {
            // For such a server it is UP that is a change, and so a warning.
            op_state = OpState::Stopped;
        }
        let as_configured = AdminSetting {
            admin: if server.disabled_in_config { Admin::Maint } else { Admin::Ready },
            weight: server.configured_weight,
        };
        if server.disabled_in_config && setting.admin != Admin::Maint && loader.warnings == StartWarnings::Fatal {
            return None;
        }
        // On 2.2 a server that gets its SRV target from the file, and not its address, is never resolved again.
        let forgets_address = declared.is_some_and(|declared| declared.forgets_address);
        if server.srv_record.is_some() && forgets_address && loader.version.release < (2, 6) {
            return None;
        }
        let follows_dns = server.filled_by_dns || declared.is_some_and(|declared| declared.has_resolvers);
        let keeps_traffic_right = setting.admin != as_configured.admin
            || (setting.weight == 0) != (as_configured.weight == 0)
            || op_state != OpState::Running
            || starts_down
            || (follows_dns && server.ip.is_some());
        // A line also fixes the port, so it is worth the rest only if the agent can carry out an edit of that port.
        let port_is_known = declared.is_some_and(|declared| matches!(declared.port, DeclaredPort::Fixed(_)));
        let is_tuned = setting != as_configured || server.check == Check::Off || server.agent_check == Check::Off;
        // `init-addr last` prefers this address to an edited host name, and only `resolvers` would correct that.
        let may_follow_dns = follows_dns || (declared.is_none() && setting.admin != Admin::Maint && keep.up);
        let line = Self { server, setting, op_state, has_ip: may_follow_dns, is_ramping: false };
        (keeps_traffic_right || (is_tuned && port_is_known)).then_some(line)
    }

    /// HAProxy minds the backend's id only in a backend's own file, and then merely warns if it is another.
    pub fn write(&self, file: &mut String, backend_id: u32, backend: &BackendName) {
        let Self { server, setting, .. } = *self;
        let forced = match setting.admin {
            Admin::Ready => 0,
            Admin::Drain => FORCED_DRAIN,
            Admin::Maint => FORCED_MAINT,
        };
        let admin = forced | if server.disabled_in_config { CONFIG_MAINT } else { 0 };
        // An age below `slowstart` starts the ramp again. Whole hours, rounded up, keep the file as it is for long.
        let age = u64::from(server.seconds_in_state);
        let age = if self.is_ramping { age } else { (age / HOUR + 1) * HOUR };
        let ip = server.ip.filter(|_| self.has_ip).map_or("-".to_owned(), |ip| ip.to_string());
        let (host, srv_record) = match (server.origin, &server.host, &server.srv_record) {
            (Origin::Slot, ..) => (Server::SLOT_HOST, "-"),
            (_, Some(host), Some(srv_record)) => (host.as_str(), srv_record.as_str()),
            _ => ("-", "-"),
        };
        // Ids are not forced, so that HAProxy goes by the names. The check reads "not run yet".
        let _ = writeln!(
            file,
            "{backend_id} {backend} 0 {} {ip} {} {admin} {} {} {age} 1 0 0 {} {} 0 0 {host} {} {srv_record}",
            server.name,
            self.op_state as u8,
            setting.weight,
            server.configured_weight,
            check_bits(server.check),
            check_bits(server.agent_check),
            server.port,
        );
    }
}

/// The line that comes nearest to `keep` and raises no warning where one might keep HAProxy from starting.
fn declared_state(server: &Server, keep: Keep, loader: Loader<'_>) -> (AdminSetting, OpState) {
    let mut setting = keep.setting;
    let may_warn = loader.warnings == StartWarnings::Allowed;
    // Only its own check brings up a server that starts DOWN.
    let has_own_check = server.tracks.is_none() && (server.check != Check::Absent || server.agent_check == Check::On);
    let is_down = !keep.up && server.imposed != Admin::Maint && setting.admin != Admin::Maint;
    if is_down && has_own_check && may_warn {
        return (setting, OpState::Stopped);
    }
    let needs_keeping_out = has_own_check || (server.tracks.is_some() && !setting.in_service());
    if is_down && needs_keeping_out && keep.is_moved_by_agent {
        return (AdminSetting::MAINT, OpState::Running);
    }
    if setting.admin == Admin::Drain && loader.drops_drain() {
        setting = AdminSetting::WEIGHTLESS;
    }
    let is_stopping = server.health == Health::Stopping && setting.in_service() && has_own_check && may_warn;
    (setting, if is_stopping { OpState::Stopping } else { OpState::Running })
}

fn check_bits(check: Check) -> u64 {
    match check {
        Check::Absent => 0,
        Check::Off => CHECK_CONFIGURED,
        Check::On => CHECK_CONFIGURED | CHECK_ENABLED,
    }
}

/// A server that the agent put in reads UP after a reload whatever its health, so only `maint` keeps it out.
fn safe_setting(keep: Keep) -> AdminSetting {
    if keep.up || keep.setting.admin == Admin::Maint { keep.setting } else { AdminSetting::MAINT }
}

/// The lines of a state file that another program wrote for backends other than `ours`.
pub fn foreign_lines(file: &str, ours: impl Fn(&str) -> bool) -> impl Iterator<Item = &str> {
    file.split_inclusive('\n').filter(move |line| {
        let mut fields = line.split(' ');
        // The agent's own lines in a shared file have the id 0, which no backend has.
        let has_id = fields.next().and_then(|id| id.parse::<u32>().ok()).is_some_and(|id| id > 0);
        has_id && line.ends_with('\n') && fields.next().is_some_and(|backend| !ours(backend))
    })
}

/// A config has no word for `drain`, but weight 0 does the same until the agent has set it again.
pub fn backend_file_line(file: &mut String, address: Address, id: Option<u32>, options: &ServerOptions, keep: Keep) {
    let setting = safe_setting(keep);
    let id = id.map(|id| format!(" id {id}")).unwrap_or_default();
    let weight = if setting.admin == Admin::Drain { 0 } else { setting.weight };
    let disabled = if setting.admin == Admin::Maint { " disabled" } else { "" };
    let name = Server::added_name(address);
    let _ = writeln!(file, "    server {name} {address}{id} {options} weight {weight}{disabled}");
}

/// A whole `backend_file`. The template is copied as it is, since HAProxy reads bytes.
pub fn backend_file(template: &[u8], template_name: &str, servers: &str) -> Vec<u8> {
    let mut file = format!("# Written by drainward from {template_name}. Edit that file instead.\n").into_bytes();
    file.extend(template.trim_ascii_end());
    file.push(b'\n');
    // `init-state down` would empty the backend at each reload, and only servers that are UP start in service.
    let names_init_state = |text: &str| {
        let mut settings = text.lines().filter_map(|line| line.split('#').next());
        settings.any(|line| line.split_whitespace().any(|word| word == "init-state"))
    };
    let overrides = names_init_state(servers) || names_init_state(&String::from_utf8_lossy(template));
    for line in servers.lines() {
        file.extend(line.as_bytes());
        file.extend(if overrides && !line.ends_with(" disabled") { &b" init-state up\n"[..] } else { b"\n" });
    }
    file
}
