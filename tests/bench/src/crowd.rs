//! An agent with many backends, each of which follows a file of its own.

use std::path::PathBuf;

use drainward_rig::{Agent, Haproxy, HaproxySetup, replace_file};

use crate::journal::Journal;
use crate::list::{self, Entry};
use crate::publishers::file::ListFile;
use crate::site::{self, RARE_CHECKS};

pub struct Crowd {
    pub agent: Agent,
    pub haproxy: Haproxy,
    pub journal: Journal,
    /// That of the backend `web`.
    pub file: ListFile,
    pub files: Vec<PathBuf>,
}

impl Crowd {
    pub fn start(backends: usize, servers_each: usize, state_files: fn(HaproxySetup) -> HaproxySetup) -> Self {
        let name = |number| if number == backends / 2 { "web".to_owned() } else { format!("web-{number}") };
        let (list, names) = (list::ready(0..servers_each), (0..backends).map(name).collect::<Vec<_>>());
        let (journal, file) = (Journal::open(), ListFile::text(&list));
        let files: Vec<PathBuf> = names.iter().map(|name| file.path().with_file_name(name)).collect();
        files.iter().for_each(|path| replace_file(path, list::to_text(&list)));
        let section = |name| format!("backend {name}\n{}", site::slots(servers_each, RARE_CHECKS));
        let setup = site::setup(&journal).master_worker().sections(&names.iter().map(section).collect::<String>());
        let lists: Vec<(&str, &[Entry])> = names.iter().map(|name| (name.as_str(), list.as_slice())).collect();
        let haproxy = site::start_filled(state_files(setup), &lists);
        let path = file.path().with_file_name("{backend}");
        let table = format!("[backend.\"web*\"]\nsource.file.path = {path:?}\n{}", site::PATIENT);
        Self { agent: site::agent(&haproxy, &table, backends * servers_each), haproxy, journal, file, files }
    }
}
