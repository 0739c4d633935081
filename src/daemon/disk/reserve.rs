//! Space that is set aside beside the files for a reload, so that they stay current when their disk fills up.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use rustix::fs::{FallocateFlags, fallocate};

use crate::plain_file;

/// HAProxy skips names that begin with a dot when it loads a folder.
const NAME: &str = ".drainward-reserve";
const LEAST: u64 = 256 << 10;

/// Runs `write`, which replaces `path` with `length` bytes. On a full disk it gives up the reserve and runs it again.
pub fn write_with_reserve(path: &Path, length: usize, mut write: impl FnMut() -> io::Result<()>) -> io::Result<()> {
    let reserve = path.with_file_name(NAME);
    let is_full = |error: &io::Error| matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded);
    let mut outcome = write();
    if outcome.as_ref().is_err_and(is_full) && fs::remove_file(&reserve).is_ok() {
        outcome = write();
    }
    if outcome.is_ok() {
        // Room for a file twice the size, as it is in the middle of a deploy.
        set_aside(&reserve, LEAST.max(2 * length as u64));
    }
    outcome
}

/// Takes as much of `wanted` as the disk has. A disk that gives none leaves things as they would be without a reserve.
fn set_aside(reserve: &Path, wanted: u64) {
    let present = fs::metadata(reserve).map_or(0, |found| found.len());
    if present >= wanted {
        return;
    }
    let Ok(file) = plain_file::open(File::options().create(true).append(true), reserve) else { return };
    let mut length = wanted;
    while length > present && fallocate(&file, FallocateFlags::empty(), 0, length).is_err() {
        length = length * 7 / 8;
    }
}
