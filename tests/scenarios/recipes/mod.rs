//! The recipes of docs/drains.md, each with its own lines of haproxy.cfg and its own command, on a real server.

use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::Command;
use std::time::{Duration, Instant};
use std::{fs, thread};

use drainward_rig::*;
use tempfile::TempDir;

newest_haproxy!(cookie_sessions, websockets, grpc_streams);
each_haproxy!(database_pools);

/// Debian's, which has its packages.
const PYTHON: &str = "/usr/bin/python3";

/// Two servers behind HAProxy, of which `old` takes all the clients at first.
struct Site {
    agent: Agent,
    _haproxy: Haproxy,
    front: SocketAddr,
    recipe: String,
    old: Process,
    _new: Process,
    _folders: [TempDir; 2],
}

fn here(file: &str) -> String {
    format!("{}/tests/scenarios/recipes/{file}", env!("CARGO_MANIFEST_DIR"))
}

impl Site {
    fn start(version: Version, heading: &str, server: impl Fn(SocketAddr, &str) -> Command) -> Self {
        let page = fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/drains.md")).unwrap();
        let recipe = page.split("\n### ").find(|part| part.starts_with(heading)).unwrap().to_owned();
        let folders = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let mut lines: String =
            recipe.lines().filter_map(|line| line.strip_prefix("    ")).map(|it| format!("{it}\n")).collect();
        let [old, new] = [0, 1].map(|index| {
            let (name, address) = (["old", "new"][index], App::stopped("").address());
            lines = lines.replace(&format!("app{} 10.0.0.{0}:9000", index + 1), &format!("{name} {address}"));
            let process = Process::spawn(name, server(address, name).current_dir(&folders[index]));
            until("it listens", || TcpStream::connect(address).is_ok());
            process
        });
        // The rig's own check is not for every protocol.
        let defaults = "defaults\nmode http\nretries 0\ntimeout connect 10s\ntimeout client 30m\ntimeout server 30m";
        let front = free_address();
        let bind = format!("bind {front}{}", if lines.contains("proto h2") { " proto h2" } else { "" });
        let sections =
            format!("{defaults}\nlisten web\n{bind}\ndefault-server inter 1s fastinter 100ms fall 6\n{lines}");
        let haproxy = Haproxy::setup(version).sections(&sections).start();
        let agent = Agent::setup(&haproxy).start("[backend.web]");
        agent.until_status("both are proven", |status| status.backend("web")["proven"] == 2);
        agent.cli(&["drain", "new"]).succeeded();
        Self { agent, _haproxy: haproxy, front, recipe, old, _new: new, _folders: folders }
    }

    /// The recipe's command, with its minutes as seconds.
    fn begin_drain(&self) -> Process {
        self.agent.cli(&["undrain", "new", "--wait"]).succeeded();
        let command = self.recipe.lines().find_map(|line| line.strip_prefix("drainward drain app1 ")).unwrap();
        let quicker = |word: &str| word.strip_suffix('m').map_or(word.to_owned(), |number| format!("{number}s"));
        let flags: Vec<String> = command.split(' ').map(quicker).collect();
        self.agent.spawn_cli(&["drain", "old"].into_iter().chain(flags.iter().map(String::as_str)).collect::<Vec<_>>())
    }
}

fn cookie_sessions(version: Version) {
    let Some(php) = require_tool("php", "install php-cli") else { return };
    let mut site = Site::start(version, "Cookie sessions", |address, name| {
        let mut command = Command::new(&php);
        command.args(["-d", "session.save_path=.", "-S", &address.to_string(), &here("session.php")]).env("NAME", name);
        command
    });
    let mut monitor = Client::new(site.front);
    assert_eq!(monitor.get().served_by(), "old 1");

    let (began, mut drain) = (Instant::now(), site.begin_drain());
    let mut clicks = 1;
    until("the deadline moves it on", || {
        clicks += 1;
        let answer = monitor.get().served_by().to_owned();
        assert!([format!("old {clicks}"), "new 1".into()].contains(&answer), "{answer}");
        answer == "new 1"
    });

    assert!(began.elapsed() >= Duration::from_secs(10));
    drain.finish().succeeded();
    site.old.kill();
    assert_eq!(monitor.get().served_by(), "new 2");
}

fn websockets(version: Version) {
    every_stream_moves(version, "WebSockets", ("websockets", "python3-websockets"), "websocket_app.py");
}

fn grpc_streams(version: Version) {
    every_stream_moves(version, "gRPC streams", ("grpc", "python3-grpcio"), "grpc_app.py");
}

fn every_stream_moves(version: Version, heading: &str, (module, package): (&str, &str), script: &str) {
    if !Command::new(PYTHON).args(["-c", &format!("import {module}")]).output().is_ok_and(|it| it.status.success()) {
        return skip(&format!("Python has no {module}"), &format!("install {package}"));
    }
    let python = |role: &str, address: SocketAddr, last: &str| {
        let mut command = Command::new(PYTHON);
        command.args([&here(script), role, &address.to_string(), last]);
        command
    };
    let mut site = Site::start(version, heading, |address, name| python("serve", address, name));
    let clients = Process::spawn("the clients", &python("follow", site.front, "10"));
    let greeted_by = |name| clients.stdout().lines().filter(|line| *line == name).count();
    until("all are on the old server", || greeted_by("old") == 10);

    let mut drain = site.begin_drain();

    until("some have moved, and others have not", || (1..10).contains(&greeted_by("new")));
    drain.finish().succeeded();
    site.old.kill();
    until("all have moved", || greeted_by("new") == 10);
    assert_eq!(clients.stdout().lines().count(), 20);
}

/// The name of the Redis that answers, unless the connection is closed.
fn redis_name(connection: &TcpStream) -> Option<String> {
    (&*connection).write_all(b"CONFIG GET dbfilename\r\n").ok()?;
    BufReader::new(connection).lines().nth(4)?.ok()
}

fn database_pools(version: Version) {
    let Some(redis) = require_tool("redis-server", "install redis-server") else { return };
    let mut site = Site::start(version, "Database pools", |address, name| {
        let mut command = Command::new(&redis);
        command.args(["--bind", &address.ip().to_string(), "--port", &address.port().to_string()]);
        command.args(["--dbfilename", name, "--save", "", "--protected-mode", "no"]);
        command
    });
    let front = site.front;
    // The busy ones are the oldest, and with a timeout of hours HAProxy's timers do not tell them from the others.
    let pool: Vec<TcpStream> = (0..20).map(|_| TcpStream::connect(front).unwrap()).collect();
    assert!(pool.iter().all(|connection| redis_name(connection).as_deref() == Some("old")));
    let work = |(index, connection): (usize, TcpStream)| {
        thread::spawn(move || {
            if index < 2 {
                until("a busy one is closed", || redis_name(&connection).is_none());
            } else {
                let _ = connection.peek(&mut [0]);
            }
            let closed = Instant::now();
            assert_eq!(redis_name(&TcpStream::connect(front).unwrap()).as_deref(), Some("new"));
            (closed, index)
        })
    };
    let users: Vec<_> = pool.into_iter().enumerate().map(work).collect();

    site.begin_drain().finish().succeeded();

    site.old.kill();
    let mut closed: Vec<(Instant, usize)> = users.into_iter().map(|user| user.join().unwrap()).collect();
    closed.sort_unstable();
    assert!(closed[18..].iter().all(|(_, index)| *index < 2), "{closed:?}");
}
