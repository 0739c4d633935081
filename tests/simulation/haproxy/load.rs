//! How a new process gets its servers: from the lines of its config, and then from the server state file.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};

use super::{Kind, RAMP_MS, RISE, Server, State, Stickiness, Traffic, Worker};

#[derive(Clone, Copy)]
pub struct Files<'a> {
    /// The section `backend web`.
    pub backend: &'a str,
    /// The section `backend api`, whose servers each track the one of their name in `web`.
    pub trackers: &'a str,
    pub server_state: &'a str,
}

impl Worker {
    pub fn start(release: (u32, u32), pid: u32, files: Files<'_>) -> Self {
        let mut worker = Self {
            release,
            pid,
            uptime_ms: 0,
            stopping: false,
            stickiness: Stickiness::None,
            servers: Vec::new(),
            queued: 0,
            idle_clients: 0,
            table: BTreeMap::new(),
        };
        files.backend.lines().for_each(|line| worker.configure(&words(line)));
        for server in &mut worker.servers {
            server.has_cookie = worker.stickiness == Stickiness::Cookie;
            if release >= (3, 4) {
                // It is UP all the same, until a check fails.
                server.health = 0;
            }
            let tracked = format!("track web/{}", server.name);
            server.tracker = files.trackers.lines().any(|line| line.ends_with(&tracked)).then(Traffic::default);
        }
        for line in files.server_state.lines().map(words) {
            if let [_, "web", _, name, saved @ ..] = line.as_slice() {
                worker.servers.iter_mut().filter(|server| server.name == *name).for_each(|it| it.restore(saved));
            }
        }
        worker
    }

    fn configure(&mut self, line: &[&str]) {
        match line {
            ["cookie", ..] => self.stickiness = Stickiness::Cookie,
            ["stick-table", ..] => self.stickiness = Stickiness::Table,
            ["server", name, address, options @ ..] => {
                self.servers.push(Server::new(name, self.unused_id(), address.parse().unwrap(), options));
            }
            ["server-template", prefix, count, "slot.invalid:80", options @ ..] => {
                for number in 1..=count.parse().unwrap() {
                    let (name, parked) = (format!("{prefix}{number}"), (Ipv4Addr::LOCALHOST, 80).into());
                    self.servers
                        .push(Server { kind: Kind::Slot, ..Server::new(&name, self.unused_id(), parked, options) });
                }
            }
            ["server-template", prefix, count, "app.test:80", options @ ..] => {
                for number in 1..=count.parse().unwrap() {
                    let unset = (Ipv4Addr::UNSPECIFIED, 80).into();
                    let mut server = Server::new(&format!("{prefix}{number}"), self.unused_id(), unset, options);
                    server.set_resolution(None);
                    self.servers.push(server);
                }
            }
            _ => {}
        }
    }

    /// A server's place in the backend, unless that number is taken.
    pub(super) fn unused_id(&self) -> u32 {
        (self.servers.len() as u32 + 1..).find(|id| self.servers.iter().all(|server| server.id != *id)).unwrap()
    }
}

fn words(line: &str) -> Vec<&str> {
    line.split_whitespace().collect()
}

impl Server {
    pub(super) fn new(name: &str, id: u32, address: SocketAddr, options: &[&str]) -> Self {
        let value = |key: &str| options.windows(2).find(|pair| pair[0] == key).map(|pair| pair[1]);
        let weight = value("weight").map_or(1, |weight| weight.parse().unwrap());
        let disabled = options.contains(&"disabled");
        Self {
            name: name.into(),
            id: value("id").map_or(id, |id| id.parse().unwrap()),
            kind: if name.starts_with("dw-") { Kind::Added } else { Kind::Declared },
            address,
            next_address: None,
            state: if disabled { State::Maint } else { State::Ready },
            weight,
            configured_weight: weight,
            disabled,
            backup: options.contains(&"backup"),
            maxconn: value("maxconn").map(|limit| limit.parse().unwrap()),
            check: options.contains(&"check").then_some(true),
            health: if disabled { 0 } else { RISE },
            up: !disabled,
            stopping: false,
            has_slowstart: options.contains(&"slowstart"),
            ramp_ms: 0,
            agent_check: options.contains(&"agent-check").then_some(true),
            resolved: None,
            last_check: None,
            has_cookie: false,
            traffic: Traffic::default(),
            tracker: None,
        }
    }

    /// Applies a line of the state file, from `srv_addr` on.
    fn restore(&mut self, saved: &[&str]) {
        let number = |index: usize| saved[index].parse::<u16>().unwrap();
        let (running, admin, weight, configured_weight, check) =
            (number(1), number(2), number(3), number(4), number(9));
        if self.resolved.is_some() {
            self.set_resolution(saved[0].parse().ok().map(|ip| SocketAddr::new(ip, 80)));
        }
        if running == 3 {
            self.force_stopping()
        } else {
            self.force_health(running != 0)
        }
        let config_is_the_same = (admin & 4 != 0) == self.disabled;
        let maint = if config_is_the_same { admin & 1 != 0 } else { self.disabled };
        let drain = admin & 8 != 0 && (configured_weight > 0 || self.configured_weight == 0);
        self.set_state(match (maint, drain) {
            (true, _) => State::Maint,
            (false, true) => State::Drain,
            (false, false) => State::Ready,
        });
        if check & 6 == 2 {
            self.check = self.check.map(|_| false);
        }
        if number(10) & 6 == 2 {
            self.agent_check = self.agent_check.map(|_| false);
        }
        self.ramp_ms = self.ramp_ms.min(RAMP_MS.saturating_sub(1000 * u64::from(number(5))));
        if configured_weight == self.configured_weight {
            self.weight = weight;
        }
        if self.kind == Kind::Slot {
            self.address.set_ip(saved[0].parse().unwrap());
        }
        self.address.set_port(number(14));
    }
}
