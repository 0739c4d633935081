//! The other ways to move HAProxy's servers. Like the agent, each runs in a process of its own.

mod floor;
mod reload;
pub mod socket;
mod watch;

use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use drainward_rig::{Process, until};
use serde::{Deserialize, Serialize};

pub use self::reload::Template;
pub use self::watch::Watch;

pub const ROLE_FLAG: &str = "--play";
const WATCHING: &str = "watching";

#[derive(Serialize, Deserialize)]
pub enum Role {
    /// Does the least that is needed to follow a list through the socket.
    Floor { watch: Watch, socket: PathBuf, backend: String },
    /// Writes a part of the config, and has HAProxy's master reload.
    Reloader { watch: Watch, template: Template, master: i32 },
    /// Reads `show stat` and the state once a second, and does not even parse them.
    Poller { socket: PathBuf },
}

impl Role {
    pub fn start(&self) -> Process {
        let mut command = Command::new(std::env::current_exe().unwrap());
        let process = Process::spawn("a baseline", command.arg(ROLE_FLAG).arg(serde_json::to_string(self).unwrap()));
        until("the baseline is watching", || process.stdout().contains(WATCHING));
        process
    }
}

pub fn play(role: &str) -> ! {
    match serde_json::from_str(role).unwrap() {
        Role::Floor { watch, socket, backend } => watch.follow(|list| floor::apply(&socket, &backend, list)),
        Role::Reloader { watch, template, master } => watch.follow(|list| template.reload(master, list)),
        Role::Poller { socket } => {
            println!("{WATCHING}");
            loop {
                socket::Connection::open(&socket).exchange("show stat\nshow servers state\n");
                std::thread::sleep(Duration::from_secs(1));
            }
        }
    }
}
