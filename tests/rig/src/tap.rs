//! A go-between on HAProxy's stats socket, for the faults that the real one cannot be made to show.

use std::collections::BTreeSet;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::thread;

use tempfile::TempDir;

use crate::socket::Session;

const CHANGING_COMMANDS: [&str; 8] =
    ["set server", "set weight", "add server", "del server", "enable ", "disable ", "clear table", "shutdown "];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Fault {
    #[default]
    None,
    /// Takes commands, and neither passes them on nor answers.
    Hang,
    /// Hangs up three whole lines into a `show stat` or `show servers state`.
    CutListings,
    /// The same, but `show stat` works.
    CutStates,
    /// Every command gets an answer that no HAProxy gives.
    Nonsense,
    /// Reads work; each change is answered `Unknown command`, and not made.
    RefuseChanges,
    /// A change is made, and the connection drops before its reply.
    LoseReplies,
    /// Passes on the next change that it has never hung after, then turns to `Hang`.
    HangAfterNewChange,
}

#[derive(Default)]
struct State {
    fault: Fault,
    strikes: usize,
    changes: Vec<String>,
    seen: BTreeSet<String>,
}

enum Verdict {
    Pass,
    Swallow,
    Answer(&'static str),
    PassAndCutReply,
    PassAndHangUp,
}

impl State {
    fn judge(&mut self, command: &str) -> Verdict {
        let changing = CHANGING_COMMANDS.iter().any(|start| command.starts_with(start));
        let listing = command.starts_with("show stat") || command.starts_with("show servers state");
        let verdict = match self.fault {
            Fault::Hang => Verdict::Swallow,
            Fault::Nonsense => Verdict::Answer("\u{1b}[2J418, I'm a teapot,,\n\n> "),
            Fault::CutListings if listing => Verdict::PassAndCutReply,
            Fault::CutStates if command.starts_with("show servers state") => Verdict::PassAndCutReply,
            Fault::RefuseChanges if changing => Verdict::Answer("Unknown command.\n\n> "),
            Fault::LoseReplies if changing => Verdict::PassAndHangUp,
            _ => Verdict::Pass,
        };
        self.strikes += usize::from(!matches!(verdict, Verdict::Pass));
        if changing && matches!(verdict, Verdict::Pass | Verdict::PassAndHangUp) {
            self.changes.push(command.to_owned());
            if self.fault == Fault::HangAfterNewChange && self.seen.insert(command.to_owned()) {
                self.fault = Fault::Hang;
            }
        }
        verdict
    }
}

/// Serves clients that send `prompt` and then one command a line. Stops listening when dropped.
pub struct Tap {
    dir: TempDir,
    listener: Arc<UnixListener>,
    state: Arc<Mutex<State>>,
}

impl Tap {
    pub fn on(socket: &Path) -> Self {
        let dir = tempfile::Builder::new().prefix("tap").tempdir().unwrap();
        let listener = Arc::new(UnixListener::bind(dir.path().join("tap.sock")).unwrap());
        let tap = Self { dir, listener, state: Arc::default() };
        let (listener, state, socket) = (tap.listener.clone(), tap.state.clone(), socket.to_owned());
        thread::spawn(move || {
            while let Ok((client, _)) = listener.accept() {
                let (state, socket) = (state.clone(), socket.clone());
                thread::spawn(move || relay(&client, &socket, &state));
            }
        });
        tap
    }

    pub fn path(&self) -> PathBuf {
        self.dir.path().join("tap.sock")
    }

    pub fn set(&self, fault: Fault) {
        let mut state = self.state.lock().unwrap();
        (state.fault, state.strikes) = (fault, 0);
    }

    pub fn fault(&self) -> Fault {
        self.state.lock().unwrap().fault
    }

    /// How many commands the present fault has hit.
    pub fn strikes(&self) -> usize {
        self.state.lock().unwrap().strikes
    }

    /// Every command so far that reached HAProxy and changes something there.
    pub fn changes(&self) -> Vec<String> {
        self.state.lock().unwrap().changes.clone()
    }
}

impl Drop for Tap {
    fn drop(&mut self) {
        let _ = rustix::net::shutdown(&*self.listener, rustix::net::Shutdown::Both);
    }
}

fn relay(mut client: &UnixStream, socket: &Path, state: &Mutex<State>) -> io::Result<()> {
    let mut haproxy = Session::connect(socket)?;
    let mut lines = BufReader::new(client).lines();
    while let Some(command) = lines.next().transpose()? {
        let verdict = state.lock().unwrap().judge(&command);
        match verdict {
            Verdict::Pass => client.write_all(haproxy.ask(&command)?.as_bytes())?,
            Verdict::Answer(text) => client.write_all(text.as_bytes())?,
            Verdict::Swallow => {
                drop(haproxy);
                return lines.try_for_each(|line| line.map(drop));
            }
            Verdict::PassAndCutReply => {
                let reply = haproxy.ask(&command)?;
                return client.write_all(reply.split_inclusive('\n').take(3).collect::<String>().as_bytes());
            }
            Verdict::PassAndHangUp => return haproxy.ask(&command).map(drop),
        }
    }
    Ok(())
}
