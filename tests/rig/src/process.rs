//! Child processes that keep their output and cannot outlive the test.

use std::fmt;
use std::io::{self, Read};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, LazyLock, Mutex};
use std::thread::{self, JoinHandle};

pub use rustix::process::Signal;
use rustix::process::{Pid, WaitId, WaitIdOptions, kill_process, kill_process_group, waitid};

use crate::tools::find_tool;
use crate::wait::until;

const LINES_SHOWN_ON_FAILURE: usize = 80;

/// Killed with all its children when dropped. If the test is failing by then, it prints the end of its output.
pub struct Process {
    name: String,
    child: Child,
    stdout: Capture,
    stderr: Capture,
    reaped: bool,
}

impl Process {
    /// Takes the program, arguments, environment and folder from `command`.
    #[track_caller]
    pub fn spawn(name: &str, command: &Command) -> Self {
        let mut child = match spawn_from_lasting_thread(tied_to_this_process(command)) {
            Ok(child) => child,
            Err(error) => panic!("cannot start {command:?}: {error}"),
        };
        let stdout = Capture::of(child.stdout.take().unwrap());
        let stderr = Capture::of(child.stderr.take().unwrap());
        Self { name: name.to_owned(), child, stdout, stderr, reaped: false }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        assert!(!self.reaped, "{} is gone", self.name);
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// SIGSTOP; returns once every thread has stopped. `Signal::CONT` undoes it.
    #[track_caller]
    pub fn freeze(&self) {
        self.signal(Signal::STOP);
        let peek = WaitIdOptions::STOPPED | WaitIdOptions::NOHANG;
        until("it has stopped", || matches!(waitid(WaitId::Pid(Pid::from_child(&self.child)), peek), Ok(Some(_))));
    }

    pub fn is_running(&self) -> bool {
        // The child is left unreaped, so that its id cannot pass to a stranger before `kill` uses it.
        let peek = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        !self.reaped && matches!(waitid(WaitId::Pid(Pid::from_child(&self.child)), peek), Ok(None))
    }

    pub fn stdout(&self) -> String {
        self.stdout.text()
    }

    pub fn stderr(&self) -> String {
        self.stderr.text()
    }

    /// Waits for it to exit by itself.
    #[track_caller]
    pub fn finish(&mut self) -> Finished {
        until(&format!("{} exits", self.name), || !self.is_running());
        self.kill()
    }

    /// Returns the moment it exits, however long that takes.
    pub fn finish_whenever(&mut self) -> Finished {
        let exited = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        let _ = rustix::io::retry_on_intr(|| waitid(WaitId::Pid(Pid::from_child(&self.child)), exited));
        self.kill()
    }

    /// `kill -9`, for its children too.
    pub fn kill(&mut self) -> Finished {
        let code = self.reap();
        Finished { code, stdout: self.stdout.whole(), stderr: self.stderr.whole() }
    }

    fn reap(&mut self) -> Option<i32> {
        if !std::mem::replace(&mut self.reaped, true) {
            let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
        }
        self.child.wait().ok()?.code()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let collected = self.reaped;
        self.reap();
        if thread::panicking() && !collected {
            let output = self.stdout() + &self.stderr();
            let lines: Vec<_> = output.lines().collect();
            let tail = &lines[lines.len().saturating_sub(LINES_SHOWN_ON_FAILURE)..];
            eprintln!("──── output of {} ────\n{}", self.name, tail.join("\n"));
        }
    }
}

/// How a process ended. `code` is `None` if a signal ended it.
#[derive(Clone, Debug)]
pub struct Finished {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    #[track_caller]
    pub fn exited(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{self}");
        self
    }

    #[track_caller]
    pub fn succeeded(self) -> Self {
        self.exited(0)
    }

    /// Asserts that either stream has this text.
    #[track_caller]
    pub fn saying(self, text: &str) -> Self {
        assert!(self.stdout.contains(text) || self.stderr.contains(text), "expected {text:?} in: {self}");
        self
    }

    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("not JSON ({error}): {self}"))
    }
}

impl fmt::Display for Finished {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "exit status {:?}\n{}{}", self.code, self.stdout, self.stderr)
    }
}

struct Capture {
    bytes: Arc<Mutex<Vec<u8>>>,
    reader: Option<JoinHandle<()>>,
}

impl Capture {
    fn of(mut pipe: impl Read + Send + 'static) -> Self {
        let bytes = Arc::<Mutex<Vec<u8>>>::default();
        let sink = bytes.clone();
        let reader = thread::spawn(move || {
            let mut buffer = [0; 8192];
            while let Ok(count @ 1..) = pipe.read(&mut buffer) {
                sink.lock().unwrap().extend(&buffer[..count]);
            }
        });
        Self { bytes, reader: Some(reader) }
    }

    fn text(&self) -> String {
        String::from_utf8_lossy(&self.bytes.lock().unwrap()).into_owned()
    }

    fn whole(&mut self) -> String {
        if let Some(reader) = self.reader.take() {
            until("a dead process's output ends", || reader.is_finished());
        }
        self.text()
    }
}

/// `setpriv` has the kernel kill the child if the tests die with no chance to clean up, as on Ctrl-C.
fn tied_to_this_process(wanted: &Command) -> Command {
    let mut command = match find_tool("setpriv") {
        Some(setpriv) => {
            let mut command = Command::new(setpriv);
            command.args(["--pdeathsig", "KILL"]).arg(wanted.get_program());
            command
        }
        None => Command::new(wanted.get_program()),
    };
    command.args(wanted.get_args());
    for (key, value) in wanted.get_envs() {
        match value {
            Some(value) => command.env(key, value),
            None => command.env_remove(key),
        };
    }
    if let Some(folder) = wanted.get_current_dir() {
        command.current_dir(folder);
    }
    command.process_group(0).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

/// The parent-death signal comes when the spawning thread ends, so that has to be one that never does.
fn spawn_from_lasting_thread(command: Command) -> io::Result<Child> {
    type Order = (Command, Sender<io::Result<Child>>);
    static SPAWNER: LazyLock<Sender<Order>> = LazyLock::new(|| {
        let (orders, queue) = channel::<Order>();
        thread::spawn(move || queue.into_iter().for_each(|(mut command, reply)| drop(reply.send(command.spawn()))));
        orders
    });
    let (reply, child) = channel();
    SPAWNER.send((command, reply)).unwrap();
    child.recv().unwrap()
}
