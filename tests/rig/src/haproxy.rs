//! A real HAProxy, with no retries and no redispatch to hide a mistake.

use std::collections::BTreeMap;
use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::app::App;
use crate::endpoints::replace_file;
use crate::net::free_address;
use crate::process::{Process, Signal};
use crate::socket::{Row, Session, ask, ask_master};
use crate::version::Version;
use crate::wait::{until, until_some};

/// Server options for quick checks. A backend from [`HaproxySetup::backend`] checks `/health`.
/// A check times out after `inter`, so it takes a high `fall` to keep a busy machine from looking like a dead app.
pub const CHECK: &str = "check inter 200ms fastinter 50ms downinter 50ms rise 2 fall 6";

/// Backend lines for cookies that follow a server's address.
pub const STICKY: &str = "cookie SRV insert indirect nocache dynamic\ndynamic-cookie-key rig\n";

const SHARED_STATE_FILE: &str = "servers.state";

/// The backend line for this many free slots.
pub fn slots(count: usize) -> String {
    format!("server-template s {count} slot.invalid:80 {CHECK} disabled init-addr last,127.0.0.1\n")
}

/// A checked `server` line for each app, under the app's name.
pub fn declared<'a>(apps: impl IntoIterator<Item = &'a App>) -> String {
    apps.into_iter().map(|app| format!("server {} {} {CHECK}\n", app.name(), app.address())).collect()
}

/// A config in the making.
pub struct HaproxySetup {
    version: Version,
    dir: TempDir,
    maxconn: usize,
    master_worker: bool,
    master_level: &'static str,
    /// As the agent's config names it, in `dir`.
    state_file: Option<&'static str>,
    level: &'static str,
    global: String,
    sections: String,
    backends: BTreeMap<String, String>,
    fronts: BTreeMap<String, SocketAddr>,
    extra_files: Vec<PathBuf>,
    whole_config: Option<String>,
}

impl HaproxySetup {
    /// An HTTP backend with these lines, behind a frontend of its own.
    pub fn backend(mut self, name: &str, lines: &str) -> Self {
        self.put_backend(name, lines);
        self
    }

    /// Only the frontend, for a backend that comes from [`Self::extra_file`] or [`Self::sections`].
    pub fn frontend_for(mut self, backend: &str) -> Self {
        self.fronts.insert(backend.to_owned(), free_address());
        self
    }

    pub fn master_worker(mut self) -> Self {
        self.master_worker = true;
        self
    }

    pub fn maxconn(self, maxconn: usize) -> Self {
        Self { maxconn, ..self }
    }

    pub fn master_at_level(self, master_level: &'static str) -> Self {
        Self { master_level, ..self.master_worker() }
    }

    /// Loads the server state file at each start; an agent set up for this HAProxy keeps it.
    pub fn state_file(mut self) -> Self {
        self.state_file = Some(SHARED_STATE_FILE);
        self
    }

    /// The same, with `load-server-state-from-file local`.
    pub fn state_file_for_each_backend(mut self) -> Self {
        self.state_file = Some("{backend}");
        self
    }

    /// The stats socket's level, in place of `admin`.
    pub fn level(mut self, level: &'static str) -> Self {
        self.level = level;
        self
    }

    pub fn global(mut self, line: &str) -> Self {
        self.global += &format!("{line}\n");
        self
    }

    /// Whole sections, added to the end of the config.
    pub fn sections(mut self, text: &str) -> Self {
        self.sections += &format!("{text}\n");
        self
    }

    /// One more `-f`.
    pub fn extra_file(mut self, path: &Path) -> Self {
        self.extra_files.push(path.to_owned());
        self
    }

    /// Uses this text in place of the rig's config. It must put a stats socket at `admin.sock` in [`Self::dir`].
    pub fn whole_config(mut self, text: &str) -> Self {
        self.whole_config = Some(text.to_owned());
        self
    }

    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    #[track_caller]
    pub fn start(self) -> Haproxy {
        let mut haproxy = self.stopped();
        haproxy.start();
        haproxy
    }

    /// An HAProxy that is not there yet.
    pub fn stopped(self) -> Haproxy {
        Haproxy { setup: self, processes: Vec::new() }
    }

    fn put_backend(&mut self, name: &str, lines: &str) {
        self.backends.insert(name.to_owned(), lines.to_owned());
        self.fronts.entry(name.to_owned()).or_insert_with(free_address);
    }

    fn render(&self) -> String {
        let (dir, level, global) = (self.dir().display(), self.level, &self.global);
        let (state_file, load_state) = match self.state_file {
            Some(name @ SHARED_STATE_FILE) => {
                (format!("server-state-file {dir}/{name}"), "load-server-state-from-file global")
            }
            Some(_) => (format!("server-state-base {dir}"), "load-server-state-from-file local"),
            None => Default::default(),
        };
        // Loading the system's certificates takes most of the time of a start or a reload.
        let no_certificates = if self.version.at_least(2, 6) { "httpclient.ssl.verify none" } else { "" };
        let maxconn = self.maxconn;
        let mut config = format!(
            "global\nmaxconn {maxconn}\nnbthread 2\nstats socket {dir}/admin.sock level {level} expose-fd listeners\n\
             {state_file}\n{global}{no_certificates}\n\
             defaults\nmode http\nbalance roundrobin\nretries 0\noption httpchk GET /health\n{load_state}\n\
             timeout connect 10s\ntimeout check 10s\ntimeout client 2m\ntimeout server 2m\n\n"
        );
        for (name, address) in &self.fronts {
            let tcp = self.backends.get(name).is_some_and(|lines| lines.contains("mode tcp"));
            let mode = if tcp { "tcp" } else { "http" };
            config += &format!("frontend to-{name}\nmode {mode}\nbind {address}\ndefault_backend {name}\n\n");
        }
        for (name, lines) in &self.backends {
            config += &format!("backend {name}\n{lines}\n\n");
        }
        config + &self.sections
    }
}

/// Stops when dropped. If the test is failing by then, it prints its servers.
pub struct Haproxy {
    setup: HaproxySetup,
    /// The master, or one process for each `-sf` reload, the newest last.
    processes: Vec<Process>,
}

impl Haproxy {
    pub fn setup(version: Version) -> HaproxySetup {
        HaproxySetup {
            version,
            dir: tempfile::Builder::new().prefix("haproxy").tempdir().unwrap(),
            maxconn: 500,
            master_worker: false,
            master_level: "admin",
            state_file: None,
            level: "admin",
            global: String::new(),
            sections: String::new(),
            backends: BTreeMap::new(),
            fronts: BTreeMap::new(),
            extra_files: Vec::new(),
            whole_config: None,
        }
    }

    pub fn version(&self) -> &Version {
        &self.setup.version
    }

    pub fn dir(&self) -> &Path {
        self.setup.dir()
    }

    pub fn config_path(&self) -> PathBuf {
        self.dir().join("haproxy.cfg")
    }

    pub fn socket(&self) -> PathBuf {
        self.dir().join("admin.sock")
    }

    pub fn master_socket(&self) -> Option<PathBuf> {
        self.setup.master_worker.then(|| self.dir().join("master.sock"))
    }

    pub fn state_file(&self) -> Option<PathBuf> {
        self.setup.state_file.map(|name| self.dir().join(name))
    }

    /// Where clients reach this backend.
    #[track_caller]
    pub fn front(&self, backend: &str) -> SocketAddr {
        self.setup.fronts[backend]
    }

    /// Adds or replaces a backend from the next reload or start on.
    pub fn set_backend(&mut self, name: &str, lines: &str) {
        self.setup.put_backend(name, lines);
    }

    pub fn remove_backend(&mut self, name: &str) {
        self.setup.backends.remove(name);
        self.setup.fronts.remove(name);
    }

    /// Replaces the whole config from the next reload or start on.
    pub fn set_whole_config(&mut self, text: &str) {
        self.setup.whole_config = Some(text.to_owned());
    }

    #[track_caller]
    pub fn start(&mut self) {
        assert!(self.processes.is_empty(), "HAProxy is running already");
        if let Some(path) = self.state_file().filter(|path| path.ends_with(SHARED_STATE_FILE) && !path.exists()) {
            fs::write(path, "1\n").unwrap();
        }
        self.write_config();
        self.launch(&[]);
        self.until_new_worker(None);
    }

    /// `kill -9`: every connection is cut.
    pub fn stop(&mut self) {
        self.processes.drain(..).for_each(|mut process| drop(process.kill()));
    }

    #[track_caller]
    pub fn restart(&mut self) {
        self.stop();
        self.start();
    }

    /// By SIGUSR2 to the master, or else by `-sf`. Returns once only the new worker takes clients.
    #[track_caller]
    pub fn reload(&mut self) {
        let old = self.pid();
        // The one connection that is sure to stay with the old worker, and so can tell when it has stopped listening.
        let mut old_worker = Session::open(&self.socket()).expect("HAProxy answers");
        self.begin_reload();
        until("the old worker stops listening", || {
            self.assert_running();
            old_worker.ask("show info").map_or(true, |info| info.contains("Stopping: 1"))
        });
        drop(old_worker);
        self.until_new_worker(Some(old));
    }

    /// Returns at once, while the present worker still takes the clients.
    pub fn begin_reload(&mut self) {
        self.write_config();
        if self.setup.master_worker {
            self.master().signal(Signal::USR2);
        } else {
            self.launch(&["-x", &self.socket().to_string_lossy(), "-sf", &self.pid().to_string()]);
        }
    }

    #[track_caller]
    pub fn master(&self) -> &Process {
        assert!(self.setup.master_worker, "HAProxy runs in master-worker mode");
        &self.processes[0]
    }

    /// The worker that answers on the stats socket.
    #[track_caller]
    pub fn pid(&self) -> u32 {
        until_some("HAProxy answers", || self.try_pid())
    }

    /// How many workers are alive, old ones included.
    pub fn workers(&self) -> usize {
        match self.setup.master_worker {
            true => self.ask_master("show proc").lines().filter(|line| line.contains(" worker ")).count(),
            false => self.processes.iter().filter(|process| process.is_running()).count(),
        }
    }

    /// One line to the stats socket, as a person would type it.
    #[track_caller]
    pub fn ask(&self, command: &str) -> String {
        until_some(&format!("HAProxy answers `{command}`"), || ask(&self.socket(), command).ok())
    }

    #[track_caller]
    pub fn ask_master(&self, command: &str) -> String {
        let socket = self.master_socket().expect("HAProxy runs in master-worker mode");
        until_some("the master answers", || ask_master(&socket, command).ok().filter(|reply| !reply.is_empty()))
    }

    /// The backend's servers, free slots aside.
    #[track_caller]
    pub fn servers(&self, backend: &str) -> Vec<Row> {
        let rows = Row::all_of(&self.ask(&format!("show stat {backend} 4 -1")));
        rows.into_iter().filter(|row| !row.is_free_slot()).collect()
    }

    #[track_caller]
    pub fn server(&self, backend: &str, address: impl Into<SocketAddr>) -> Option<Row> {
        let address = Some(address.into());
        self.servers(backend).into_iter().find(|row| row.address() == address)
    }

    pub fn log(&self) -> String {
        self.processes.iter().map(Process::stderr).collect()
    }

    fn write_config(&self) {
        replace_file(&self.config_path(), self.setup.whole_config.clone().unwrap_or_else(|| self.setup.render()));
    }

    fn launch(&mut self, arguments: &[&str]) {
        let mut command = Command::new(self.version().program());
        command.arg("-db").arg("-f").arg(self.config_path());
        for file in &self.setup.extra_files {
            command.arg("-f").arg(file);
        }
        if let Some(master_socket) = self.master_socket() {
            command.args(["-W", "-S"]).arg(format!("{},level,{}", master_socket.display(), self.setup.master_level));
        }
        self.processes.push(Process::spawn(&format!("HAProxy {}", self.version()), command.args(arguments)));
    }

    fn try_pid(&self) -> Option<u32> {
        let info = ask(&self.socket(), "show info").ok()?;
        info.lines().find_map(|line| line.strip_prefix("Pid: "))?.parse().ok()
    }

    #[track_caller]
    fn assert_running(&self) {
        assert!(self.processes.last().is_some_and(Process::is_running), "HAProxy exited:\n{}", self.log());
    }

    #[track_caller]
    fn until_new_worker(&self, old: Option<u32>) {
        until("a new worker answers", || {
            self.assert_running();
            self.try_pid().is_some_and(|pid| Some(pid) != old)
        });
        if self.setup.master_worker {
            // A master that is not yet listening would miss the next reload's signal.
            self.ask_master("show proc");
        }
    }
}

impl Drop for Haproxy {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let rows = Row::all_of(&ask(&self.socket(), "show stat").unwrap_or_default());
            let lines: Vec<_> = rows.iter().filter(|row| !row.is_free_slot()).map(Row::summary).collect();
            eprintln!("──── servers of HAProxy {} ────\n{}", self.version(), lines.join("\n"));
        }
    }
}
