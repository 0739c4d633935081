//! Render and reload, with no pause to gather changes and no `haproxy -c` first.

use std::fmt::Write;
use std::path::PathBuf;

use drainward_rig::{Haproxy, HaproxySetup, Process, Signal, replace_file};
use rustix::process::{Pid, kill_process};
use serde::{Deserialize, Serialize};

use super::{Role, Watch};
use crate::list::Entry;

/// The section of the backend `web`.
#[derive(Serialize, Deserialize)]
pub struct Template {
    pub path: PathBuf,
    pub lines: String,
    pub server_options: String,
    /// A terminating server stays at weight 0, and is not left out.
    pub keeps_terminating: bool,
}

impl Template {
    /// HAProxy with this backend, and the program that reloads it.
    pub fn start(self, setup: HaproxySetup, list: &[Entry], watch: Watch) -> (Haproxy, Process) {
        self.render(list);
        let haproxy = setup.master_worker().frontend_for("web").extra_file(&self.path).start();
        let processes = haproxy.ask_master("show proc");
        let master = processes.lines().find(|line| line.contains(" master ")).and_then(|line| line.split(' ').next());
        let reloader = Role::Reloader { watch, template: self, master: master.unwrap().parse().unwrap() }.start();
        (haproxy, reloader)
    }

    pub(super) fn reload(&self, master: i32, list: &[Entry]) {
        self.render(list);
        kill_process(Pid::from_raw(master).unwrap(), Signal::USR2).unwrap();
    }

    fn render(&self, list: &[Entry]) {
        let mut section = format!("backend web\n{}\n", self.lines);
        for Entry { address, terminating } in list.iter().filter(|entry| self.keeps_terminating || !entry.terminating) {
            let weight = u8::from(!terminating);
            writeln!(section, "server {address} {address} {} weight {weight}", self.server_options).unwrap();
        }
        replace_file(&self.path, section);
    }
}
