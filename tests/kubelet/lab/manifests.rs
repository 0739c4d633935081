//! A copy of docker/kubernetes, to be changed as a user would.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use drainward_rig::Process;

use super::cluster::{checkout, work_dir};
use super::namespace::apply;

pub struct Manifests(PathBuf);

impl Manifests {
    /// The copy of this name, which need not exist yet.
    pub fn named(name: &str) -> Self {
        Self(work_dir().join("manifests").join(name))
    }

    /// Starts again from the shipped files.
    pub fn copy(&self) {
        fs::create_dir_all(&self.0).unwrap();
        let mut copy = Command::new("cp");
        Process::spawn("cp", copy.arg("-rT").arg(checkout("docker/kubernetes")).arg(&self.0)).finish().succeeded();
    }

    pub fn read(&self, file: &str) -> String {
        fs::read_to_string(self.0.join(file)).unwrap()
    }

    pub fn write(&self, file: &str, text: &str) {
        let path = self.0.join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    #[track_caller]
    pub fn edit(&self, file: &str, old: &str, new: &str) {
        let text = self.read(file);
        assert!(text.contains(old), "{file} does not have {old:?}");
        self.write(file, &text.replace(old, new));
    }

    #[track_caller]
    pub fn apply(&self, folder: impl AsRef<Path>) {
        apply(&self.0.join(folder));
    }
}
