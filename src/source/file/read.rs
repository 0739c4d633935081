//! Reading a file whole, and not while it is being written.

use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use rustix::fs::{Mode, OFlags};

use crate::source::shared::limits::{MOST_BYTES, too_large};
use crate::source::{Entry, SourceError, document};

/// How long a file that was written in place must rest: a script may close it and append to it again.
pub const REST: Duration = Duration::from_millis(100);

/// Tells one content of a file from another without reading it.
#[derive(Clone, Copy, PartialEq)]
pub struct Stamp {
    inode: (u64, u64),
    size: u64,
    modified: Option<SystemTime>,
    changed: (i64, i64),
}

impl From<Metadata> for Stamp {
    fn from(file: Metadata) -> Self {
        let (inode, changed) = ((file.dev(), file.ino()), (file.ctime(), file.ctime_nsec()));
        Self { inode, size: file.len(), modified: file.modified().ok(), changed }
    }
}

impl Stamp {
    fn has_rested(self) -> bool {
        self.modified.and_then(|time| time.elapsed().ok()).is_none_or(|age| age >= REST)
    }
}

pub enum Reading {
    Unchanged,
    /// It is being written.
    Restless,
    Whole(Stamp, Result<Vec<Entry>, SourceError>),
}

/// `settled`: events have shown that the writer is done, so the file's age need not.
pub fn read(path: &Path, known: Option<Stamp>, settled: bool) -> Result<Reading, SourceError> {
    let unreadable = |error: io::Error| {
        let cure = match error.kind() {
            io::ErrorKind::NotFound => "create it, or correct the source's `path`",
            io::ErrorKind::PermissionDenied => "let the agent's user read it",
            _ => "check the source's `path`",
        };
        SourceError::new(format!("cannot read {}: {error}; {cure}", path.display()))
    };
    let metadata = fs::metadata(path).map_err(unreadable)?;
    // Opening a pipe would block, and a device may never end.
    if !metadata.is_file() {
        return Err(unreadable(io::Error::other("it is not a regular file")));
    }
    let stamp = Stamp::from(metadata);
    if known == Some(stamp) {
        return Ok(Reading::Unchanged);
    }
    if stamp.size > MOST_BYTES as u64 {
        return Err(too_large(path.display()));
    }
    let Some(bytes) = content(path, stamp).map_err(unreadable)?.filter(|_| settled || stamp.has_rested()) else {
        return Ok(Reading::Restless);
    };
    let entries = document::parse(&bytes).map_err(|error| SourceError::new(format!("{}: {error}", path.display())));
    Ok(Reading::Whole(stamp, entries))
}

/// Nothing if the file is no longer as `stamp` has it.
fn content(path: &Path, stamp: Stamp) -> io::Result<Option<Vec<u8>>> {
    // A pipe may have taken the file's place by now, and must not block.
    let file = File::from(rustix::fs::open(path, OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty())?);
    if Stamp::from(file.metadata()?) != stamp {
        return Ok(None);
    }
    let mut bytes = Vec::with_capacity(stamp.size as usize + 1);
    (&file).take(MOST_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    Ok((Stamp::from(file.metadata()?) == stamp).then_some(bytes))
}
