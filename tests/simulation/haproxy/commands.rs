//! The commands of the stats socket. One that the model does not know fails the test.

use std::net::SocketAddr;

use super::{Server, State, Stickiness, Worker};

impl Worker {
    pub fn run(&mut self, command: &str) -> String {
        let words: Vec<&str> = command.split(' ').collect();
        match words.as_slice() {
            ["show", what @ ..] => self.show(what),
            ["add" | "del", ..] if self.release < (2, 6) => "Unknown command.\n".into(),
            ["add", "server", target, address, options @ ..] => self.add(target, address, options),
            ["del", "server", target] => self.delete(target),
            ["enable", "dynamic-cookie", "backend", "web"] => {
                self.servers.iter_mut().for_each(|server| server.has_cookie = self.stickiness == Stickiness::Cookie);
                String::new()
            }
            ["clear", "table", "web", "data.server_id", "eq", id] => {
                self.table.remove(&id.parse().unwrap());
                String::new()
            }
            ["set", "maxconn", "server", target, limit] => self.set_maxconn(target, limit.parse().unwrap()),
            ["set", "server", target, setting @ ..] => {
                let late = self.release >= (3, 0);
                self.on(target, |server| server.set(setting, late))
            }
            [switch @ ("enable" | "disable"), "health", target] => self.on(target, |server| {
                let Some(running) = &mut server.check else {
                    return if *switch == "enable" {
                        "Health check was not configured.\n".into()
                    } else {
                        String::new()
                    };
                };
                *running = *switch == "enable";
                String::new()
            }),
            [switch @ ("enable" | "disable"), "agent", target] => self.on(target, |server| {
                server.agent_check = server.agent_check.map(|_| *switch == "enable");
                String::new()
            }),
            ["shutdown", "sessions", "server", target] => self.on(target, |server| {
                server.traffic.open = 0;
                String::new()
            }),
            _ => panic!("the model does not know `{command}`"),
        }
    }

    fn find(&self, target: &str) -> Option<usize> {
        self.servers.iter().position(|server| target.strip_prefix("web/") == Some(&server.name))
    }

    fn on(&mut self, target: &str, change: impl FnOnce(&mut Server) -> String) -> String {
        self.find(target).map_or("No such server.\n".into(), |index| self.change(index, change))
    }

    fn set_maxconn(&mut self, target: &str, limit: u64) -> String {
        let Some(index) = self.find(target) else { return "No such server.\n".into() };
        self.servers[index].maxconn = (limit > 0).then_some(limit);
        if limit > 0 {
            self.take_from_queues(index);
        }
        String::new()
    }

    fn add(&mut self, target: &str, address: &str, options: &[&str]) -> String {
        let name = target.strip_prefix("web/").unwrap();
        let mut server = Server::new(name, self.unused_id(), address.parse().unwrap(), options);
        if self.servers.iter().any(|other| other.name == name || other.id == server.id) {
            return "Already exists a server with the same name in backend.\n".into();
        }
        server.set_state(State::Maint);
        server.check = server.check.map(|_| false);
        server.agent_check = server.agent_check.map(|_| false);
        server.has_cookie = self.stickiness == Stickiness::Cookie && self.release >= (3, 0);
        self.servers.push(server);
        "New server registered.\n".into()
    }

    fn delete(&mut self, target: &str) -> String {
        let Some(index) = self.find(target) else { return "No such server.\n".into() };
        let server = &self.servers[index];
        if server.tracker.is_some() {
            "This server cannot be removed at runtime due to other configuration elements pointing to it.\n".into()
        } else if server.state != State::Maint {
            "Only servers in maintenance mode can be deleted.\n".into()
        } else if server.traffic.open > 0 {
            "Server still has connections attached to it, cannot remove it.\n".into()
        } else {
            self.servers.remove(index);
            "Server deleted.\n".into()
        }
    }
}

impl Server {
    fn set(&mut self, setting: &[&str], late: bool) -> String {
        match setting {
            ["weight", weight] => self.weight = weight.parse().unwrap(),
            ["state", "ready"] => self.set_state(State::Ready),
            ["state", "drain"] => self.set_state(State::Drain),
            ["state", "maint"] => self.set_state(State::Maint),
            ["health", "stopping"] => self.force_stopping(),
            ["health", health] => self.force_health(*health == "up"),
            ["addr", ip, "port", port] => {
                let (from, to) = (self.address, SocketAddr::new(ip.parse().unwrap(), port.parse().unwrap()));
                if from == to {
                    return "no need to change the addr, no need to change the port\n".into();
                }
                *(if late { self.next_address.insert(to) } else { &mut self.address }) = to;
                return format!("IP changed from '{}' to '{ip}' by 'stats socket command'\n", from.ip());
            }
            _ => panic!("the model does not know the setting {setting:?}"),
        }
        String::new()
    }
}
