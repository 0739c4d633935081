//! `server_state_file`: one file for all backends, or one for each.

use std::path::{Path, PathBuf};

use crate::model::BackendName;

const BACKEND: &str = "{backend}";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StateFile(PathBuf);

impl StateFile {
    pub(super) fn new(path: PathBuf) -> Self {
        Self(path)
    }

    /// As the config has it.
    pub fn pattern(&self) -> &Path {
        &self.0
    }

    /// HAProxy loads such files with `load-server-state-from-file local`.
    pub fn is_per_backend(&self) -> bool {
        self.name_pattern().is_some()
    }

    pub fn path_for(&self, backend: &BackendName) -> PathBuf {
        let own = |name: &str| self.0.with_file_name(name.replace(BACKEND, backend.as_str()));
        self.name_pattern().map_or_else(|| self.0.clone(), own)
    }

    fn name_pattern(&self) -> Option<&str> {
        self.0.file_name()?.to_str().filter(|name| name.contains(BACKEND))
    }

    pub(super) fn validate(&self, state_dir: &Path) -> Result<(), String> {
        let folder = self.0.parent().unwrap_or(&self.0);
        if folder.to_string_lossy().contains(BACKEND) {
            Err(format!("`server_state_file` has {BACKEND} in a folder's name; move it to the file's name"))
        } else if folder == state_dir && self.name_pattern() == Some(BACKEND) {
            Err("with that `server_state_file`, a backend's file could replace one of the agent's own in `state_dir`; \
                 give those files a folder to themselves"
                .into())
        } else {
            Ok(())
        }
    }
}
