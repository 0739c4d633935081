//! The replies to `show …`, with only the columns that the agent reads.

use std::fmt::Write;

use super::{FALL, HEALTHY, Kind, RISE, Server, State, Stickiness, Traffic, Worker};

/// The ids of the two backends.
pub const WEB: &str = "3";
const API: &str = "4";

const STATE_HEADER: &str = "1\n# srv_id srv_name srv_addr srv_op_state srv_admin_state srv_uweight srv_iweight \
    srv_check_status srv_check_state srv_agent_state srv_fqdn srv_port\n";
const STAT_HEADER: &str = "# pxname,svname,type,iid,sid,qcur,scur,stot,status,bck,tracked,check_status,econ,eresp,wredis,hrsp_5xx,addr,cookie,weight,act,lastsess,slim,throttle\n";

impl Worker {
    pub(super) fn show(&self, what: &[&str]) -> String {
        match what {
            ["info"] => {
                let Self { release: (major, minor), pid, .. } = self;
                let (uptime, stopping) = (self.uptime_ms / 1000, u8::from(self.stopping));
                format!("Version: {major}.{minor}.0\nPid: {pid}\nUptime_sec: {uptime}\nStopping: {stopping}\n")
            }
            ["cli", "level"] => "admin\n".into(),
            ["table"] if self.stickiness == Stickiness::Table => "# table: web, type: ip, size:1024, used:0\n".into(),
            ["table"] => String::new(),
            ["table", "web", "data.server_id"] => "Require and operator among \"eq\", \"ne\"\n".into(),
            ["table", "web", "data.server_id", "eq", id] => {
                let server = self.servers.iter().find(|server| server.id.to_string() == *id);
                let server = server.filter(|server| self.table.contains_key(&server.id));
                let entry = server.map(|it| format!("0x1: key=10.1.0.1 server_id={id} server_key={}\n", it.name));
                format!("# table: web, type: ip, size:1024, used:1\n{}", entry.unwrap_or_default())
            }
            ["servers", "state", "web"] => {
                let mut reply = String::from(STATE_HEADER);
                self.servers.iter().for_each(|server| server.write_state(&mut reply));
                reply
            }
            ["servers", "state", "api"] => {
                let mut reply = String::from(STATE_HEADER);
                let tracked = self.servers.iter().filter(|server| server.tracker.is_some());
                tracked.for_each(|server| server.write_state(&mut reply));
                reply
            }
            ["stat", proxy, kinds, id] => self.stat(proxy, kinds, id.parse().ok()),
            _ => panic!("the model cannot show {what:?}"),
        }
    }

    fn stat(&self, proxy: &str, kinds: &str, id: Option<u32>) -> String {
        let with_backends = kinds != "4";
        let is_asked = |server: u32| kinds != "2" && id.is_none_or(|id| id == server);
        let mut reply = String::from(STAT_HEADER);
        if proxy != API {
            for server in self.servers.iter().filter(|server| is_asked(server.id)) {
                server.write_stat(&mut reply, None);
            }
            if with_backends {
                let cookie = if self.stickiness == Stickiness::Cookie { "SRV" } else { "" };
                let usable = self.servers.iter().filter(|server| server.takes_newcomers() && !server.backup).count();
                let queued = self.queued;
                writeln!(reply, "web,BACKEND,1,{WEB},0,{queued},0,0,UP,0,,,0,0,0,0,,{cookie},,{usable},,,").unwrap();
            }
        }
        if proxy != WEB {
            if with_backends && self.servers.iter().any(|server| server.tracker.is_some()) {
                writeln!(reply, "api,BACKEND,1,{API},0,0,0,0,UP,0,,,0,0,0,0,,,,,,,").unwrap();
            }
            let trackers = self.servers.iter().filter_map(|server| Some((server, server.tracker?))).zip(1..);
            for ((server, traffic), own) in trackers.filter(|(_, own)| is_asked(*own)) {
                server.write_stat(&mut reply, Some((own, traffic)));
            }
        }
        reply
    }
}

impl Server {
    fn write_state(&self, reply: &mut String) {
        let Self { id, name, weight, configured_weight, .. } = self;
        let forced = match self.state {
            State::Ready => 0,
            State::Drain => 8,
            State::Maint => 1,
        };
        let admin = forced + if self.disabled { 4 } else { 0 } + if self.resolved == Some(false) { 32 } else { 0 };
        let running = match self.up {
            false => 0,
            true if self.stopping => 3,
            true if self.ramp_ms > 0 => 1,
            true => 2,
        };
        let outcome = self.last_check.map_or(1, |passed| if passed { 15 } else { 8 });
        let [check, agent] = [self.check, self.agent_check].map(|check| check.map_or(0, |on| if on { 6 } else { 2 }));
        let host = match self.kind {
            Kind::Slot => "slot.invalid",
            _ if self.resolved.is_some() => "app.test",
            _ => "-",
        };
        let ip = if self.resolved == Some(false) { "-".into() } else { self.address.ip().to_string() };
        let port = self.address.port();
        writeln!(
            reply,
            "{id} {name} {ip} {running} {admin} {weight} {configured_weight} {outcome} {check} {agent} {host} {port}"
        )
        .unwrap();
    }

    /// Its own row, or that of its tracker.
    fn write_stat(&self, reply: &mut String, tracker: Option<(u32, Traffic)>) {
        let Self { name, address, weight, .. } = self;
        let (id, Traffic { open, queued, requests, errors }) = tracker.unwrap_or((self.id, self.traffic));
        let (backend, proxy, tracked) =
            if tracker.is_some() { ("api", API, format!("web/{name}")) } else { ("web", WEB, String::new()) };
        let check = match self.last_check {
            _ if !self.is_being_checked() || tracker.is_some() => "",
            None => "INI",
            Some(true) => "L7OK",
            Some(false) => "L4CON",
        };
        let cookie = if self.has_cookie && tracker.is_none() { "0123456789abcdef" } else { "" };
        // The model keeps no time for a request, so each counts as recent.
        let last_request = if requests > 0 { 0 } else { -1 };
        let maxconn = match self.maxconn {
            Some(limit) if tracker.is_none() => limit.to_string(),
            _ => String::new(),
        };
        let throttle = match self.ramp_ms {
            0 => String::new(),
            _ if self.weight == 0 => "100".into(),
            _ => (self.strength() + 6).min(99).to_string(),
        };
        let (status, backup) = (self.status(), u8::from(self.backup));
        writeln!(
            reply,
            "{backend},{name},2,{proxy},{id},{queued},{open},{requests},{status},{backup},{tracked},{check},0,0,0,{errors},{address},{cookie},{weight},,{last_request},{maxconn},{throttle}"
        )
        .unwrap();
    }

    pub fn status(&self) -> String {
        let checked = self.check == Some(true);
        let word = match self.state {
            _ if self.stopping => "NOLB",
            State::Drain => "DRAIN",
            _ => "UP",
        };
        match self.state {
            _ if self.in_maint() => "MAINT".into(),
            _ if !self.up && checked && self.health > 0 => format!("DOWN {}/{RISE}", self.health),
            _ if !self.up => "DOWN".into(),
            _ if checked && self.health < HEALTHY => {
                format!("{word} {}/{FALL}", i16::from(self.health) + 1 - i16::from(RISE))
            }
            State::Ready if !checked && !self.stopping => "no check".into(),
            _ => word.into(),
        }
    }
}
