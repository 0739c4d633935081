//! `state_dir`: the lock, the saved state, and the place of the control socket.

use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt};
use std::path::{Path, PathBuf};

use atomic_write_file::AtomicWriteFile;

use crate::engine::{Loaded, read_state};
use crate::plain_file;

const STATE: &str = "state.jsonl";
const LOCK: &str = "lock";

#[derive(Debug)]
pub struct StateDir {
    state: PathBuf,
    appender: Option<File>,
    _lock: File,
}

/// Reads the state without taking the lock.
pub fn peek(dir: &Path) -> io::Result<Loaded> {
    let file = match plain_file::open(OpenOptions::new().read(true), &dir.join(STATE)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Loaded::default()),
        opened => opened?,
    };
    read_state(io::BufReader::new(file))
}

impl StateDir {
    pub fn open(dir: &Path) -> Result<(Self, Loaded), String> {
        let shown = dir.display();
        let unusable = |error: io::Error| {
            format!("cannot use state_dir {shown}: {error}; choose a folder that this user may write")
        };
        DirBuilder::new().recursive(true).mode(0o750).create(dir).map_err(unusable)?;
        let lock = plain_file::open(OpenOptions::new().create(true).append(true), &dir.join(LOCK)).map_err(unusable)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => {
                format!("another agent is running with state_dir {shown}; stop it, or give this one another state_dir")
            }
            TryLockError::Error(error) => unusable(error),
        })?;
        // What a killed agent left of a file that it was replacing.
        for entry in fs::read_dir(dir).map_err(unusable)?.flatten() {
            if entry.file_name().to_string_lossy().starts_with(&format!(".{STATE}.")) {
                let _ = fs::remove_file(entry.path());
            }
        }

        let state = dir.join(STATE);
        let loaded = peek(dir).map_err(unusable)?;
        if let Some(problem) = &loaded.problem {
            let copy = dir.join(format!("{STATE}.unread"));
            let _ = fs::remove_file(&copy);
            let kept = fs::hard_link(&state, &copy)
                .map(|()| format!(", and is kept as {}", copy.display()))
                .unwrap_or_default();
            tracing::warn!("the saved state {} {problem}{kept}; going on from what HAProxy has", state.display());
        }
        Ok((Self { state, appender: None, _lock: lock }, loaded))
    }

    pub fn append(&mut self, lines: &[u8]) -> io::Result<()> {
        let appender = self.appender.as_mut().ok_or(io::ErrorKind::NotFound);
        appender.map_err(io::Error::from).and_then(|file| file.write_all(lines)).inspect_err(|_| self.mark_as_behind())
    }

    pub fn replace(&mut self, whole: &[u8]) -> io::Result<()> {
        self.appender = None;
        write_durably(&self.state, whole).inspect_err(|_| self.mark_as_behind())?;
        self.appender = Some(plain_file::open(OpenOptions::new().append(true), &self.state)?);
        Ok(())
    }

    /// Cuts off the final newline, which works even on a full disk.
    fn mark_as_behind(&self) {
        let _ = plain_file::open(OpenOptions::new().read(true).write(true), &self.state).and_then(|file| {
            let (last, mut byte) = (file.metadata()?.len().saturating_sub(1), [0]);
            file.read_exact_at(&mut byte, last)?;
            if byte == *b"\n" { file.set_len(last) } else { Ok(()) }
        });
    }
}

pub fn write_durably(path: &Path, content: &[u8]) -> io::Result<()> {
    let mut file = AtomicWriteFile::open(path)?;
    file.write_all(content)?;
    file.commit()
}
