//! The drainward binary, as its users see it.

use std::env;
use std::ffi::{OsStr, OsString};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use crate::endpoints::replace_file;
use crate::haproxy::Haproxy;
use crate::http::{Response, http_get};
use crate::net::free_address;
use crate::process::{Finished, Process, Signal};
use crate::wait::{until, until_some};

/// `$DRAINWARD_BIN`, else the binary that Cargo built beside the running test or program.
pub fn drainward() -> Command {
    let built = || {
        let this = env::current_exe().unwrap();
        let found = this.ancestors().skip(1).take(2).map(|dir| dir.join("drainward")).find(|path| path.is_file());
        found.expect("drainward is not built: run cargo build, or set DRAINWARD_BIN")
    };
    Command::new(env::var_os("DRAINWARD_BIN").map_or_else(built, PathBuf::from))
}

/// The `[haproxy]` and `[agent]` tables in the making, and how the agent is started.
pub struct AgentSetup {
    dir: TempDir,
    listen: SocketAddr,
    socket: String,
    haproxy_keys: String,
    agent_keys: String,
    arguments: Vec<String>,
    environment: Vec<(String, OsString)>,
    /// Another than the one under test.
    program: Option<PathBuf>,
}

impl AgentSetup {
    /// For an HAProxy that the rig did not start. `socket` is a path or a `tcp://` address.
    pub fn for_socket(socket: impl AsRef<OsStr>) -> Self {
        Self {
            dir: tempfile::Builder::new().prefix("agent").tempdir().unwrap(),
            listen: free_address(),
            socket: socket.as_ref().to_string_lossy().into_owned(),
            haproxy_keys: String::new(),
            agent_keys: String::new(),
            arguments: Vec::new(),
            environment: Vec::new(),
            program: None,
        }
    }

    /// Reaches HAProxy by another way than its own socket.
    pub fn through(mut self, socket: impl AsRef<OsStr>) -> Self {
        self.socket = socket.as_ref().to_string_lossy().into_owned();
        self
    }

    pub fn haproxy_key(mut self, line: &str) -> Self {
        self.haproxy_keys += &format!("{line}\n");
        self
    }

    pub fn agent_key(mut self, line: &str) -> Self {
        self.agent_keys += &format!("{line}\n");
        self
    }

    /// More arguments for `run`.
    pub fn arguments(mut self, arguments: &[&str]) -> Self {
        self.arguments.extend(arguments.iter().map(|&argument| argument.to_owned()));
        self
    }

    /// Set for `run` and for every other command.
    pub fn env(mut self, key: &str, value: impl AsRef<OsStr>) -> Self {
        self.environment.push((key.to_owned(), value.as_ref().to_owned()));
        self
    }

    pub fn listen_on(self, listen: SocketAddr) -> Self {
        Self { listen, ..self }
    }

    /// Where its HTTP listener will be, for its peers' configs.
    pub fn address(&self) -> SocketAddr {
        self.listen
    }

    /// Runs the agent with these `[backend.*]` and `[defaults]` tables, and waits until it answers on HTTP.
    #[track_caller]
    pub fn start(self, tables: &str) -> Agent {
        let mut agent = self.stopped(tables);
        agent.start();
        agent
    }

    /// Only writes the config: for `plan`, `check`, or a later start.
    pub fn stopped(self, tables: &str) -> Agent {
        let agent = Agent { setup: self, process: None, earlier_logs: String::new() };
        agent.write_config(tables);
        agent
    }
}

/// Killed when dropped. If the test is failing by then, it prints its status and its log.
pub struct Agent {
    process: Option<Process>,
    setup: AgentSetup,
    earlier_logs: String,
}

impl Agent {
    /// Is given the master socket and the state file, if this HAProxy has them.
    pub fn setup(haproxy: &Haproxy) -> AgentSetup {
        let paths = [("master_socket", haproxy.master_socket()), ("server_state_file", haproxy.state_file())];
        let keys = paths.into_iter().filter_map(|(key, path)| Some(format!("{key} = {:?}", path?)));
        keys.fold(AgentSetup::for_socket(haproxy.socket()), |setup, key| setup.haproxy_key(&key))
    }

    /// The folder of its config.
    /// From now on, starts and commands use this program; with none, the one under test.
    pub fn use_program(&mut self, program: Option<&Path>) {
        self.setup.program = program.map(Into::into);
    }

    pub fn dir(&self) -> &Path {
        self.setup.dir.path()
    }

    pub fn config_path(&self) -> PathBuf {
        self.dir().join("drainward.toml")
    }

    pub fn state_dir(&self) -> PathBuf {
        self.dir().join("state")
    }

    pub fn address(&self) -> SocketAddr {
        self.setup.listen
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address())
    }

    /// Replaces the tables that were given at the start.
    pub fn write_config(&self, tables: &str) {
        let AgentSetup { socket, haproxy_keys, listen, agent_keys, .. } = &self.setup;
        let agent = format!("[agent]\nstate_dir = \"state\"\nlisten = \"{listen}\"\n{agent_keys}");
        replace_file(
            &self.config_path(),
            format!("[haproxy]\nsocket = {socket:?}\n{haproxy_keys}\n{agent}\n{tables}\n"),
        );
    }

    #[track_caller]
    pub fn start(&mut self) {
        assert!(self.process.is_none(), "the agent is running already");
        self.process = Some(Process::spawn("the agent", self.command(&["run"]).args(&self.setup.arguments)));
        until("the agent answers on HTTP", || {
            assert!(self.is_running(), "the agent exited");
            http_get(self.address(), "/healthz").is_ok()
        });
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        self.end(Signal::KILL);
    }

    /// SIGTERM, and how it ended.
    #[track_caller]
    pub fn terminate(&mut self) -> Finished {
        self.end(Signal::TERM)
    }

    #[track_caller]
    fn end(&mut self, signal: Signal) -> Finished {
        self.signal(signal);
        let finished = self.process.take().unwrap().finish();
        self.earlier_logs += &finished.stderr;
        finished
    }

    #[track_caller]
    pub fn signal(&self, signal: Signal) {
        self.process().signal(signal);
    }

    #[track_caller]
    pub fn process(&self) -> &Process {
        self.process.as_ref().expect("the agent is running")
    }

    pub fn is_running(&self) -> bool {
        self.process.as_ref().is_some_and(Process::is_running)
    }

    /// Everything it has logged, before any restart too.
    pub fn log(&self) -> String {
        self.earlier_logs.clone() + &self.process.as_ref().map(Process::stderr).unwrap_or_default()
    }

    /// Waits for a log line that has all of these, and returns it.
    #[track_caller]
    pub fn until_logged(&self, parts: &[&str]) -> String {
        until_some(&format!("the agent logs {parts:?}"), || {
            self.log().lines().find(|line| parts.iter().all(|part| line.contains(part))).map(str::to_owned)
        })
    }

    /// `drainward ARGUMENTS --config FILE`.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.setup.program.as_ref().map_or_else(drainward, Command::new);
        command.args(arguments).arg("--config").arg(self.config_path()).envs(self.setup.environment.iter().cloned());
        command
    }

    /// Runs a command to its end.
    #[track_caller]
    pub fn cli(&self, arguments: &[&str]) -> Finished {
        self.spawn_cli(arguments).finish()
    }

    /// Runs a command with a `--timeout` until it gives this reason for running out. It has to run out every time.
    #[track_caller]
    pub fn times_out_saying(&self, arguments: &[&str], reason: &str) {
        until(&format!("{arguments:?} times out saying {reason:?}"), || {
            self.cli(arguments).exited(3).to_string().contains(reason)
        });
    }

    /// Starts a command that blocks, such as `wait`.
    pub fn spawn_cli(&self, arguments: &[&str]) -> Process {
        Process::spawn(&format!("`drainward {}`", arguments.join(" ")), &self.command(arguments))
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Response {
        http_get(self.address(), path).expect("the agent answers on HTTP")
    }

    #[track_caller]
    pub fn status(&self) -> Status {
        Status(self.get("/v1/status").json())
    }

    /// Waits for a status that satisfies `condition`, and returns it.
    #[track_caller]
    pub fn until_status(&self, what: &str, mut condition: impl FnMut(&Status) -> bool) -> Status {
        until_some(what, || Some(self.status()).filter(&mut condition))
    }

    /// Waits until all these apps or addresses are in this phase at once. `removed` means not in the status.
    #[track_caller]
    pub fn until_phase(&self, backend: &str, servers: impl IntoIterator<Item: Into<SocketAddr>>, phase: &str) {
        let addresses: Vec<SocketAddr> = servers.into_iter().map(Into::into).collect();
        self.until_status(&format!("{addresses:?} of {backend} are {phase}"), |status| {
            addresses.iter().all(|&address| status.phase(backend, address) == phase)
        });
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let status = http_get(self.address(), "/v1/status").map_or_else(|error| error.to_string(), |got| got.body);
            eprintln!("──── status of the agent ────\n{status}");
            if !self.earlier_logs.is_empty() {
                eprintln!("──── log of its earlier runs ────\n{}", self.earlier_logs);
            }
        }
    }
}

/// The answer of `/v1/status`. What is not in it reads as `null`.
#[derive(Clone, Debug)]
pub struct Status(pub Value);

impl Status {
    pub fn backend(&self, name: &str) -> &Value {
        list(&self.0["backends"]).iter().find(|backend| backend["name"] == name).unwrap_or(&Value::Null)
    }

    pub fn servers(&self, backend: &str) -> &[Value] {
        list(&self.backend(backend)["servers"])
    }

    pub fn server(&self, backend: &str, address: impl Into<SocketAddr>) -> &Value {
        let address = address.into().to_string();
        self.servers(backend).iter().find(|server| server["address"] == address).unwrap_or(&Value::Null)
    }

    /// `removed` for a server that is not in the status.
    pub fn phase(&self, backend: &str, address: impl Into<SocketAddr>) -> &str {
        self.server(backend, address)["phase"].as_str().unwrap_or("removed")
    }

    pub fn reason(&self, backend: &str, address: impl Into<SocketAddr>) -> &str {
        self.server(backend, address)["reason"].as_str().unwrap_or_default()
    }

    pub fn count(&self, backend: &str, phase: &str) -> usize {
        self.servers(backend).iter().filter(|server| server["phase"] == phase).count()
    }
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}
