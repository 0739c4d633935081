//! `show stat`

use std::net::IpAddr;

use super::command::message;
use super::table::{Rows, count, text, value};
use super::{ParseError, ServerPath};
use crate::model::{Address, BackendName, Counters, Destination, Label, ServerName, SpotCheck};

const COLUMNS: [&str; 27] = [
    "pxname",
    "svname",
    "type",
    "iid",
    "sid",
    "qcur",
    "scur",
    "stot",
    "status",
    "bck",
    "tracked",
    "check_status",
    "econ",
    "eresp",
    "wredis",
    "hrsp_5xx",
    "addr",
    "cookie",
    "mode",
    "algo",
    "check_rise",
    "slim",
    "lastsess",
    "weight",
    "throttle",
    "rtime",
    "srv_abrt",
];
const REQUIRED: usize = 16;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StatRow {
    pub backend: BackendName,
    pub backend_id: u32,
    /// Absent on the backend's own row.
    pub server: Option<ServerName>,
    pub id: u32,
    pub address: Option<Address>,
    pub destination: Destination,
    /// Open and queued.
    pub connections: u64,
    pub queued: u64,
    pub maxconn: Option<u32>,
    pub seconds_since_request: Option<u32>,
    pub takes_new_clients: bool,
    pub in_maint: bool,
    pub throttle: Option<u8>,
    pub counters: Counters,
    pub unanswered: u64,
    pub response_millis: u32,
    pub verified: bool,
    pub backup: bool,
    pub tracks: Option<ServerPath>,
    /// A server's cookie value, or the name of a backend's cookie.
    pub cookie: Option<Label>,
    /// On a backend's row.
    pub algorithm: Option<Label>,
    pub http: bool,
    /// Absent while its check is not running.
    pub rise: Option<u32>,
}

/// The rows of backends and servers. A backend that HAProxy does not have has none.
pub fn parse_stat(reply: &[u8]) -> Result<Vec<StatRow>, ParseError> {
    let mut rows: Vec<StatRow> = Vec::new();
    for_each_stat_row(reply, |row| rows.push(row))?;
    Ok(rows)
}

/// For a reply with so many rows that they should not all be kept at once.
pub fn for_each_stat_row(reply: &[u8], mut take: impl FnMut(StatRow)) -> Result<(), ParseError> {
    let reply = text(reply);
    if !reply.starts_with('#') && message(&reply).starts_with("No such proxy") {
        return Ok(());
    }
    for row in Rows::new(&reply, b',', COLUMNS, REQUIRED)? {
        stat_row(row?)?.into_iter().for_each(&mut take);
    }
    Ok(())
}

/// Each frontend's name, and how many connections it has had.
pub fn parse_frontends(reply: &[u8]) -> Result<Vec<(String, u64)>, ParseError> {
    let reply = text(reply);
    let rows = Rows::new(&reply, b',', ["pxname", "conn_tot"], 2)?;
    rows.map(|row| row.and_then(|[name, total]| Ok((name.to_owned(), value(total, "a number")?)))).collect()
}

/// Reads the reply to [`Command::ShowSpotCheck`](super::Command::ShowSpotCheck). Nothing if the server is gone.
pub fn parse_spot_check(reply: &[u8]) -> Option<SpotCheck> {
    let (reply, columns) = (text(reply), ["type", "svname", "addr", "status", "weight", "act"]);
    let mut rows = Rows::new(&reply, b',', columns, columns.len()).ok()?.map_while(Result::ok);
    let (["2", name, address, status, weight, _], ["1", .., usable]) = (rows.next()?, rows.next()?) else {
        return None;
    };
    Some(SpotCheck {
        name: name.parse().ok()?,
        address: address.parse().ok(),
        serving_weight: weight.parse().ok().filter(|weight| *weight > 0 && matches!(status, "UP" | "no check")),
        usable_in_backend: usable.parse().ok()?,
    })
}

fn stat_row(row: [&str; COLUMNS.len()]) -> Result<Option<StatRow>, ParseError> {
    let [
        backend,
        name,
        kind,
        backend_id,
        id,
        queued,
        open,
        total,
        status,
        backup,
        tracked,
        check,
        unconnected,
        broken,
        redispatched,
        answered_5xx,
        address,
        cookie,
        mode,
        algorithm,
        rise,
        maxconn,
        last_request,
        weight,
        throttle,
        response_millis,
        aborted,
    ] = row;
    // HAProxy's own proxies have names such as `<HTTPCLIENT>`, which no config can give.
    let (Ok(backend), "1" | "2") = (backend.parse::<BackendName>(), kind) else { return Ok(None) };
    let server: Option<ServerName> = (kind == "2").then(|| value(name, "a server's name")).transpose()?;
    let tracks = tracked.split_once('/').and_then(|(backend, server)| {
        Some(ServerPath { backend: backend.parse().ok()?, server: server.parse().ok()? })
    });
    // `UP 1/3` has not passed a check since it left `maint`. `* ` marks a check under way, after the last outcome.
    let fully_up = matches!(status, "UP" | "DRAIN" | "NOLB" | "DRAIN (agent)");
    let passed = matches!(check.trim_start_matches("* "), "L4OK" | "L6OK" | "L7OK" | "L7OKC" | "PROCOK");
    // A server is to blame even for what a redispatch hid. A backend's row stands for what its clients got.
    let errors: &[&str] = match (&server, mode) {
        (Some(_), _) => &[unconnected, broken, redispatched, answered_5xx],
        (None, "tcp") => &[unconnected, aborted],
        (None, _) => &[answered_5xx, aborted],
    };
    let label = |text: &str| (!text.is_empty()).then(|| Label::from(text));
    Ok(Some(StatRow {
        backend_id: self::id(backend_id)?,
        id: self::id(id)?,
        address: address.parse().ok(),
        destination: Destination::new(address.parse().ok(), ip_in(address)),
        queued: count(queued)?,
        maxconn: maxconn.parse().ok().filter(|limit| *limit > 0),
        seconds_since_request: last_request.parse().ok(),
        takes_new_clients: (status.starts_with("UP") || status == "no check") && weight != "0",
        in_maint: status.starts_with("MAINT"),
        throttle: throttle.parse().ok(),
        connections: count(queued)?.saturating_add(count(open)?),
        counters: Counters {
            requests: count(total)?,
            errors: errors.iter().try_fold(0u64, |sum, field| count(field).map(|more| sum.saturating_add(more)))?,
        },
        unanswered: count(broken)?.saturating_sub(count(aborted)?),
        response_millis: response_millis.parse().unwrap_or(0),
        verified: fully_up && (passed || tracks.is_some()),
        backup: server.is_some() && backup == "1",
        cookie: label(cookie),
        algorithm: label(algorithm),
        http: mode == "http",
        rise: rise.parse().ok(),
        backend,
        server,
        tracks,
    }))
}

/// HAProxy takes ids of 32 bits, and prints the larger half of them as negative numbers.
pub(super) fn id(field: &str) -> Result<u32, ParseError> {
    Ok(value::<i64>(field, "an id")? as u32)
}

/// `10.0.0.1:0` or `[fd00::1]:-1000`
fn ip_in(address: &str) -> Option<IpAddr> {
    address.rsplit_once(':')?.0.trim_matches(['[', ']']).parse().ok()
}
