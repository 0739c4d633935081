//! `show servers state`

use std::net::IpAddr;

use super::ParseError;
use super::command::message;
use super::table::{Rows, count, text, value};
use super::traits::KnownServers;
use crate::model::{Address, Admin, AdminSetting, Check, Health, Origin, Server, ServerName};

pub(super) const FORCED_MAINT: u64 = 0x01;
const TRACKED_MAINT: u64 = 0x02;
pub(super) const CONFIG_MAINT: u64 = 0x04;
pub(super) const FORCED_DRAIN: u64 = 0x08;
const TRACKED_DRAIN: u64 = 0x10;
const RESOLUTION_MAINT: u64 = 0x20;

pub(super) const CHECK_CONFIGURED: u64 = 0x02;
pub(super) const CHECK_ENABLED: u64 = 0x04;

/// On the short side, so that the list of servers seldom has to grow.
const USUAL_ROW_LENGTH: usize = 64;

const COLUMNS: [&str; 15] = [
    "srv_id",
    "srv_name",
    "srv_addr",
    "srv_op_state",
    "srv_admin_state",
    "srv_uweight",
    "srv_iweight",
    "srv_check_status",
    "srv_check_state",
    "srv_agent_state",
    "srv_fqdn",
    "srv_port",
    "srv_use_ssl",
    "srv_time_since_last_change",
    "srvrecord",
];
const REQUIRED: usize = 12;

/// One backend's servers, still without what only `show stat` tells; or nothing if HAProxy has no such backend.
pub fn parse_servers(reply: &[u8]) -> Result<Option<Vec<Server>>, ParseError> {
    let servers = Vec::with_capacity(reply.len() / USUAL_ROW_LENGTH);
    StateParser { servers, ..StateParser::default() }.finish(reply)
}

/// HAProxy takes longer to write a large backend than this takes to parse it, so it can begin on the first lines.
#[derive(Default)]
pub struct StateParser<'a> {
    known: KnownServers<'a>,
    /// Present once the header has been parsed.
    table: Option<Rows<'static, { COLUMNS.len() }>>,
    servers: Vec<Server>,
    /// How many bytes of the reply have been parsed, and how many have been searched for the end of a line.
    parsed: usize,
    searched: usize,
    /// A line was bad. Only the whole reply can tell what is wrong, so nothing more is parsed ahead.
    has_given_up: bool,
}

impl<'a> StateParser<'a> {
    pub fn expecting(known: KnownServers<'a>) -> Self {
        Self { known, servers: Vec::with_capacity(known.count()), ..Self::default() }
    }

    /// `start` is as much of the reply as has come.
    pub fn advance(&mut self, start: &[u8]) {
        let Some(fresh) = start.get(self.searched..).filter(|_| !self.has_given_up) else { return };
        let lines = memchr::memrchr(b'\n', fresh).and_then(|end| start.get(..=self.searched + end));
        self.searched = start.len();
        if lines.is_some_and(|lines| self.parse(lines).is_err()) {
            *self = Self { has_given_up: true, ..Self::default() };
        }
    }

    /// The same as [`parse_servers`], for the whole of the reply.
    pub fn finish(mut self, reply: &[u8]) -> Result<Option<Vec<Server>>, ParseError> {
        match self.parse(reply) {
            Ok(()) => Ok(Some(self.servers)),
            Err(_) if message(&text(reply)).starts_with("Can't find backend") => Ok(None),
            Err(error) => Err(error),
        }
    }

    fn parse(&mut self, start: &[u8]) -> Result<(), ParseError> {
        let fresh = text(start.get(self.parsed..).unwrap_or_default());
        let rows = match (&self.table, fresh.strip_prefix("1\n")) {
            (Some(table), _) => table.continued_by(&fresh),
            (None, Some(table)) => Rows::new(table, b' ', COLUMNS, REQUIRED)?,
            (None, None) => return Err(ParseError::new("a server state of version 1", &fresh)),
        };
        self.table.get_or_insert_with(|| rows.continued_by(""));
        for row in rows {
            self.servers.push(server(row?, &mut self.known)?);
        }
        self.parsed = start.len();
        Ok(())
    }
}

fn server(row: [&str; COLUMNS.len()], known: &mut KnownServers<'_>) -> Result<Server, ParseError> {
    let [id, name, ip, health, admin, weight, configured_weight, last_check, check, agent_check, rest @ ..] = row;
    let [host, port, tls, age, srv_record] = rest;
    let ip: Option<IpAddr> = ip.parse().ok();
    let last_check = count(last_check)?;
    // All that is kept of a server shares one copy of its name.
    let name: ServerName = match known.find(name) {
        Some((known, _)) => known.clone(),
        None => value(name, "a server's name")?,
    };
    let admin = count(admin)?;
    let state = |maint: u64, drain: u64| match (admin & maint, admin & drain) {
        (0, 0) => Admin::Ready,
        (0, _) => Admin::Drain,
        _ => Admin::Maint,
    };
    let origin = match host {
        Server::SLOT_HOST => Origin::Slot,
        _ if name.as_str().starts_with(Server::ADDED_PREFIX) => Origin::Added,
        _ => Origin::Declared,
    };
    Ok(Server {
        name,
        id: super::stat::id(id)?,
        origin,
        address: ip.zip(port.parse().ok()).and_then(|(ip, port)| Address::new(ip, port).ok()),
        ip,
        // A negative offset is printed as a number of 32 bits. Ports wrap around, so its lower half means the same.
        port: value::<i64>(port, "a port")? as u16,
        srv_record: srv_record.starts_with('_').then(|| srv_record.into()),
        filled_by_dns: false,
        shares_name: false,
        host: (host != "-" && origin != Origin::Slot).then(|| host.into()),
        setting: AdminSetting { admin: state(FORCED_MAINT, FORCED_DRAIN), weight: value(weight, "a weight")? },
        imposed: state(TRACKED_MAINT | RESOLUTION_MAINT, TRACKED_DRAIN),
        configured_weight: value(configured_weight, "a weight")?,
        disabled_in_config: admin & CONFIG_MAINT != 0,
        health: match health {
            "0" => Health::Down,
            "1" | "2" => Health::Up,
            "3" => Health::Stopping,
            _ => return Err(ParseError::new("an operational state", health)),
        },
        is_ramping: health == "1",
        seconds_in_state: age.parse().unwrap_or(0),
        check: check_state(count(check)?),
        // HAProxy's HCHK_STATUS values: L4OK, L6OK, L7OK, L7OKC and PROCOK are the passes.
        last_check_passed: match last_check {
            0..=3 => None,
            status => Some(matches!(status, 6 | 9 | 15 | 16 | 20)),
        },
        // PROCERR, PROCTOUT and PROCOK.
        has_external_check: matches!(last_check, 18..=20),
        drain_moves_queue: false,
        agent_check: check_state(count(agent_check)?),
        backup: false,
        tracks: None,
        tls: tls == "1",
        cookie: None,
        load: None,
    })
}

fn check_state(bits: u64) -> Check {
    match (bits & CHECK_CONFIGURED, bits & CHECK_ENABLED) {
        (0, _) => Check::Absent,
        (_, 0) => Check::Off,
        _ => Check::On,
    }
}
