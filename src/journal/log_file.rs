//! A log of bounded size in `state_dir`: two files of JSON lines, each of which begins with its format.
//!
//! Every line stands alone, so a torn one costs only itself.

use std::collections::VecDeque;
use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::plain_file;

const HEADER: &[u8] = b"{\"format\":1}\n";
/// The saved state and the files for a reload may share the disk, and a deploy needs them more.
const LEFT_FREE: u64 = 4 << 20;
/// While the disk takes nothing, this much of the latest lines is kept in memory.
const MOST_UNWRITTEN: usize = 256 << 10;

#[derive(Debug)]
pub struct LogFile {
    newer: PathBuf,
    older: PathBuf,
    /// Of each of the two.
    largest: u64,
    unwritten: VecDeque<Vec<u8>>,
    unwritten_bytes: usize,
    pub fault: Option<String>,
}

impl LogFile {
    pub fn new(dir: &Path, name: &str, largest: u64) -> Self {
        let (newer, older) = (dir.join(format!("{name}.jsonl")), dir.join(format!("{name}.old.jsonl")));
        Self { newer, older, largest, unwritten: VecDeque::new(), unwritten_bytes: 0, fault: None }
    }

    pub fn push(&mut self, value: &impl Serialize) {
        let line = to_line(value);
        if self.unwritten_bytes + line.len() > MOST_UNWRITTEN && self.fault.is_none() {
            self.flush();
        }
        while self.unwritten_bytes + line.len() > MOST_UNWRITTEN {
            let Some(dropped) = self.unwritten.pop_front() else { break };
            self.unwritten_bytes -= dropped.len();
        }
        self.unwritten_bytes += line.len();
        self.unwritten.push_back(line);
    }

    pub fn flush(&mut self) {
        if self.unwritten.is_empty() {
            return;
        }
        let lines = self.unwritten.make_contiguous().concat();
        self.fault = self.append(&lines).err().map(|error| format!("cannot write {}: {error}", self.newer.display()));
        if self.fault.is_none() {
            (self.unwritten, self.unwritten_bytes) = (VecDeque::new(), 0);
        }
    }

    fn append(&self, lines: &[u8]) -> io::Result<()> {
        let open = || plain_file::open(OpenOptions::new().create(true).read(true).append(true), &self.newer);
        let mut file = open()?;
        let mut header = [0; HEADER.len()];
        let is_ours = file.read_exact_at(&mut header, 0).is_ok() && header == HEADER;
        let length = file.metadata()?.len();
        if length > 0 && (!is_ours || length + lines.len() as u64 > self.largest) {
            fs::rename(&self.newer, &self.older)?;
            file = open()?;
        }
        require_room(&self.newer, lines.len())?;
        let (length, mut last) = (file.metadata()?.len(), [0]);
        let is_torn = length > 0 && file.read_exact_at(&mut last, length - 1).is_ok() && last != *b"\n";
        let opening: &[u8] = if length == 0 {
            HEADER
        } else if is_torn {
            b"\n"
        } else {
            b""
        };
        // The lines are written again later, so none of them may stay.
        file.write_all(&[opening, lines].concat()).inspect_err(|_| drop(file.set_len(length)))
    }

    /// The values of the lines that are `wanted`, newest first. A file is read only once it is reached.
    pub fn read<T: DeserializeOwned>(&self, wanted: impl Fn(&[u8]) -> bool + Copy) -> impl Iterator<Item = T> {
        let unwritten = self.unwritten.iter().rev().cloned();
        let written = [&self.newer, &self.older].into_iter().flat_map(move |path| newest_first(path, wanted));
        unwritten.filter(move |line| wanted(line)).chain(written).filter_map(|line| serde_json::from_slice(&line).ok())
    }
}

fn newest_first(path: &Path, wanted: impl Fn(&[u8]) -> bool) -> impl Iterator<Item = Vec<u8>> {
    let mut rest = plain_file::read(path).ok().filter(|content| content.starts_with(HEADER)).unwrap_or_default();
    std::iter::from_fn(move || memchr::memrchr(b'\n', &rest).map(|at| rest.split_off(at))).filter(move |it| wanted(it))
}

fn to_line(value: &impl Serialize) -> Vec<u8> {
    let mut line = serde_json::to_vec(value).unwrap_or_default();
    line.push(b'\n');
    line
}

fn require_room(path: &Path, length: usize) -> io::Result<()> {
    let disk = rustix::fs::statvfs(path.parent().unwrap_or(path))?;
    // Some file systems have no size.
    if disk.f_blocks > 0 && disk.f_bavail.saturating_mul(disk.f_frsize) < LEFT_FREE + length as u64 {
        return Err(io::Error::other(format!("its disk has under {} MiB free", LEFT_FREE >> 20)));
    }
    Ok(())
}

/// Puts a file of the same form, with these values, in the place of `path`.
pub fn replace<T: Serialize>(path: &Path, values: impl Iterator<Item = T>) -> io::Result<()> {
    let lines: Vec<u8> = values.flat_map(|value| to_line(&value)).collect();
    let draft = path.with_extension("new");
    let written = require_room(path, lines.len()).and_then(|()| plain_file::create(&draft, &[HEADER, &lines].concat()));
    // An outdated file would bring back a deploy that is over.
    written.and_then(|()| fs::rename(&draft, path)).inspect_err(|_| drop([&draft, path].map(fs::remove_file)))
}

pub fn read_whole<T: DeserializeOwned>(path: &Path) -> impl Iterator<Item = T> {
    newest_first(path, |_| true).filter_map(|line| serde_json::from_slice(&line).ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn all(log: &LogFile) -> Vec<u32> {
        log.read(|_| true).collect()
    }

    #[test]
    fn it_keeps_the_latest_lines_within_its_size() {
        let dir = tempfile::tempdir().unwrap();
        let mut log = LogFile::new(dir.path(), "log", 1000);
        for number in 1000..3000 {
            log.push(&number);
            log.flush();
        }
        let kept = all(&log);
        assert!(kept.len() >= 190 && kept.iter().copied().eq((3000 - kept.len() as u32..3000).rev()));
        assert!(fs::read_dir(dir.path()).unwrap().map(|it| it.unwrap().metadata().unwrap().len()).sum::<u64>() <= 2000);
    }

    #[test]
    fn damage_costs_only_the_lines_that_it_has_hit() {
        for (found, kept) in [
            (&b"{\"format\":1}\n1\n[2"[..], &[9, 1][..]),
            (b"{\"format\":1}\n1\n\0\0\0\xff\n3\n", &[9, 3, 1]),
            (b"{\"form", &[9]),
            (b"{\"format\":2}\n1\n", &[9]),
        ] {
            let dir = tempfile::tempdir().unwrap();
            fs::write(dir.path().join("log.jsonl"), found).unwrap();
            let mut log = LogFile::new(dir.path(), "log", 1000);
            log.push(&9);
            log.flush();
            assert_eq!((all(&log).as_slice(), &log.fault), (kept, &None));
        }
    }

    #[test]
    fn what_the_disk_refuses_is_read_from_memory_and_written_later() {
        let dir = tempfile::tempdir().unwrap();
        fs::create_dir(dir.path().join("log.jsonl")).unwrap();
        let mut log = LogFile::new(dir.path(), "log", 1000);
        log.push(&1);
        log.flush();
        assert!(log.fault.is_some() && all(&log) == [1]);

        fs::remove_dir(dir.path().join("log.jsonl")).unwrap();
        log.flush();
        assert_eq!((all(&LogFile::new(dir.path(), "log", 1000)), log.fault), (vec![1], None));
    }
}
