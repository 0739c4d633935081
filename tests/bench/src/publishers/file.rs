//! A file that is renamed into place.

use std::fs;
use std::path::PathBuf;
use std::time::SystemTime;

use tempfile::TempDir;

use super::Publisher;
use crate::baselines::Watch;
use crate::list::{self, Entry};

/// It is named `web`, and has a folder to itself.
pub struct ListFile {
    dir: TempDir,
    format: fn(&[Entry]) -> String,
}

impl ListFile {
    pub fn text(list: &[Entry]) -> Self {
        Self::new(list, list::to_text)
    }

    pub fn new(list: &[Entry], format: fn(&[Entry]) -> String) -> Self {
        let mut file = Self { dir: TempDir::new().unwrap(), format };
        file.publish(list);
        file
    }

    pub fn path(&self) -> PathBuf {
        self.dir.path().join("web")
    }

    pub fn watch(&self) -> Watch {
        Watch::File(self.path())
    }

    /// The agent's table for the backend `web`, with these further keys.
    pub fn table(&self, keys: &str) -> String {
        format!("[backend.web]\nsource.file.path = {:?}\n{keys}", self.path())
    }

    pub fn write(&self, document: &str) -> SystemTime {
        let draft = self.dir.path().join("draft");
        fs::write(&draft, document).unwrap();
        // A file system may flush the draft in the rename, which would add its time to every contestant's.
        fs::File::open(&draft).and_then(|file| file.sync_all()).unwrap();
        let start = SystemTime::now();
        fs::rename(draft, self.path()).unwrap();
        start
    }
}

impl Publisher for ListFile {
    fn publish(&mut self, list: &[Entry]) -> SystemTime {
        self.write(&(self.format)(list))
    }
}
