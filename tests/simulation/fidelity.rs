//! Holds the model to the truth: the same random commands go to it and to a real HAProxy, and after each one the
//! agent's parsers have to read the same from both.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use drainward::internals::haproxy::{
    Command, Loader, STATE_FILE_HEADER, ServerPath, StateLine, parse_info, parse_servers, parse_spot_check, parse_stat,
};
use drainward::internals::model::{Admin, AdminSetting, Health, Keep, Server, StartWarnings, Weight};
use drainward_rig::{App, Haproxy, PATIENCE, STICKY, Version, each_haproxy, free_address};
use fastrand::Rng;

use crate::agent::web;
use crate::haproxy::{Files, Worker};

each_haproxy!(commands_and_state_files_have_the_same_effect, checks_come_to_the_same_end);

const HEALTHS: [Health; 4] = [Health::Down, Health::Down, Health::Up, Health::Stopping];
const TRACKERS: &str = "server a0 127.0.0.1:1 track web/a0";

struct Pair {
    real: Haproxy,
    model: Worker,
    backend: String,
    history: Vec<String>,
}

impl Pair {
    fn start(version: Version, check: &str, address: SocketAddr) -> Self {
        let backend = format!(
            "{STICKY}server-template s 2 slot.invalid:80 {check} weight 10 disabled init-addr last,127.0.0.1\n\
             server a0 {address} {check} weight 10\nserver a1 {address} {check} weight 0 backup\n\
             server a2 {address} weight 10\nserver a3 {address} {check} weight 10 disabled\n"
        );
        let release =
            [(3, 4), (3, 2), (3, 0), (2, 6)].into_iter().find(|(major, minor)| version.at_least(*major, *minor));
        let files = Files { backend: &backend, trackers: TRACKERS, server_state: "" };
        let model = Worker::start(release.unwrap_or((2, 2)), 1, files);
        // The first checks are spread over one interval, and only that of the first server comes at once.
        let first = format!("server first {} {check}", free_address());
        let setup = Haproxy::setup(version).state_file().backend("a", &first).backend("api", TRACKERS);
        Self { real: setup.backend("web", &backend).start(), model, backend, history: Vec::new() }
    }

    fn send(&mut self, command: &Command) {
        let line = command.to_string();
        let (real, model) = (self.real.ask(&line), self.model.run(&line));
        let accepted = |reply: &str| command.judge(reply.as_bytes()).is_ok();
        assert_eq!(accepted(&real), accepted(&model), "`{line}`: HAProxy says {real:?}, the model {model:?}");
        self.model.apply_addresses();
        self.history.push(line);
    }

    fn restart(&mut self, server_state: &str) {
        std::fs::write(self.real.state_file().unwrap(), server_state).unwrap();
        self.real.restart();
        self.model =
            Worker::start(self.model.release, 1, Files { backend: &self.backend, trackers: TRACKERS, server_state });
        self.history.push(format!("restart from\n{server_state}"));
    }

    fn servers(&mut self) -> Vec<Server> {
        parse_servers(self.model.run("show servers state web").as_bytes()).unwrap().unwrap()
    }

    /// HAProxy may take a moment over an address or a check.
    fn assert_alike(&mut self) {
        let model = reading(|command| self.model.run(command));
        let deadline = Instant::now() + PATIENCE;
        loop {
            let real = reading(|command| self.real.ask(command));
            if real == model {
                return;
            }
            let differences = || real.iter().zip(&model).filter(|(real, model)| real != model).collect::<Vec<_>>();
            let recent = &self.history[self.history.len().saturating_sub(12)..];
            assert!(
                Instant::now() < deadline,
                "HAProxy, then the model: {:#?}\nafter\n{}",
                differences(),
                recent.join("\n")
            );
            std::thread::sleep(Duration::from_millis(5));
        }
    }
}

/// The model does not keep a server's age.
fn ageless(server: &Server) -> String {
    format!("{:?}", Server { seconds_in_state: 0, ..server.clone() })
}

/// One line for each server and each row of `show stat`, in the order of their names.
fn reading(mut ask: impl FnMut(&str) -> String) -> Vec<String> {
    let servers = parse_servers(ask("show servers state web").as_bytes()).unwrap().unwrap();
    let mut lines: Vec<String> = servers.iter().map(ageless).collect();
    let stat = ask("show stat -1 4 -1");
    let backend = parse_stat(stat.as_bytes()).unwrap().iter().find(|row| row.backend == web()).unwrap().backend_id;
    for server in &servers {
        let spot_check =
            parse_spot_check(ask(&Command::ShowSpotCheck { backend, server: server.id }.to_string()).as_bytes());
        lines.push(format!("{:?}", spot_check.unwrap()));
    }
    lines.push(format!("{} are usable", servers.iter().filter(|server| server.is_usable()).count()));
    let status = stat.lines().next().unwrap().split(',').position(|column| column == "status").unwrap();
    for (row, text) in parse_stat(stat.as_bytes()).unwrap().iter().zip(stat.lines().skip(1)) {
        let own = (row.id, row.address, row.cookie.is_some(), row.backup, row.maxconn, text.split(',').nth(status));
        match row.backend.as_str() {
            "web" => lines.push(format!("{:?} {own:?} verified: {}", row.server, row.verified)),
            "api" => lines.push(format!("{:?} tracks {:?}", row.server, row.tracks)),
            _ => {}
        }
    }
    lines.sort();
    lines
}

fn any_target(rng: &mut Rng, servers: &[Server]) -> ServerPath {
    ServerPath { backend: web(), server: rng.choice(servers).unwrap().name.clone() }
}

fn any_state(rng: &mut Rng) -> Admin {
    rng.choice([Admin::Ready, Admin::Drain, Admin::Maint]).unwrap()
}

fn commands_and_state_files_have_the_same_effect(version: Version) {
    const NEVER: &str = "check inter 24h rise 2 fall 3";
    let addresses = [(); 3].map(|()| free_address());
    let mut pair = Pair::start(version, NEVER, addresses[0]);
    let mut rng = Rng::with_seed(1);
    for step in 1..=400 {
        pair.assert_alike();
        let servers = pair.servers();
        if step % 50 == 0 {
            let mut file = String::from(STATE_FILE_HEADER);
            let info = parse_info(pair.real.ask("show info").as_bytes()).unwrap();
            let warnings = rng.choice([StartWarnings::Allowed, StartWarnings::Unknown]).unwrap();
            for server in &servers {
                let setting = AdminSetting { admin: any_state(&mut rng), weight: rng.choice([0, 10, 30]).unwrap() };
                let keep = Keep { setting, up: rng.u8(..4) > 0, is_moved_by_agent: true };
                let line = StateLine::of(server, keep, None, Loader { version: &info.version, warnings });
                line.inspect(|line| line.write(&mut file, 0, &web()));
            }
            pair.restart(&file);
            continue;
        }
        let (target, address) = (any_target(&mut rng, &servers), rng.choice(addresses).unwrap());
        let command = match rng.u8(..13) {
            0..4 => Command::SetState(target, any_state(&mut rng)),
            4 => Command::SetWeight(target, rng.choice([0, 10, 256]).unwrap()),
            5 | 6 => Command::SetHealth(target, rng.choice(HEALTHS).unwrap()),
            7 if target.server.as_str() != "a2" => Command::SwitchCheck(target, rng.u8(..3) > 0),
            8 if target.server.as_str().starts_with('s') => Command::SetAddress(target, address),
            9 if target.server.as_str().starts_with("dw-") => Command::Delete(target),
            10 => {
                let address = address.to_string().parse().unwrap();
                let target = ServerPath { backend: web(), server: Server::added_name(address) };
                Command::Add {
                    target,
                    address,
                    id: 1000 + step,
                    weight: Weight::USUAL,
                    options: NEVER.parse().unwrap(),
                }
            }
            11 => Command::SetMaxconn(target, rng.choice([0, 1, 50]).unwrap()),
            _ => Command::ComputeCookies(web()),
        };
        pair.send(&command);
    }
}

fn checks_come_to_the_same_end(version: Version) {
    let app = App::start("app");
    let mut pair = Pair::start(version, "check inter 20ms rise 2 fall 3", app.address());
    let (mut rng, mut healthy) = (Rng::with_seed(2), true);
    for name in ["s1", "s2"] {
        pair.send(&Command::SetAddress(ServerPath { backend: web(), server: name.parse().unwrap() }, app.address()));
    }
    for _ in 0..40 {
        for server in pair.model.servers.iter_mut().filter(|server| server.is_being_checked()) {
            (0..3).for_each(|_| server.run_check(healthy));
        }
        pair.assert_alike();
        let target = any_target(&mut rng, &pair.servers());
        match rng.u8(..6) {
            0 => {
                healthy = !healthy;
                app.set_healthy(healthy);
            }
            1 => pair.send(&Command::SetHealth(target, if healthy { Health::Down } else { Health::Up })),
            2 if healthy => pair.send(&Command::SetHealth(target, Health::Stopping)),
            _ => pair.send(&Command::SetState(target, any_state(&mut rng))),
        }
    }
}
