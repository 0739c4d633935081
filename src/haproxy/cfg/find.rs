//! Finds haproxy.cfg: where a person says it is, or on the command line of the HAProxy that answered.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::limits::{MOST_BYTES, NAME_FEWER_FILES, beyond};
use super::{Context, HaproxyCfg, Line};
use crate::haproxy::Socket;
use crate::model::printable;

/// How an HAProxy on this machine was started.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Launch {
    /// Its working directory.
    pub folder: PathBuf,
    /// What follows each `-f`.
    pub configs: Vec<PathBuf>,
    /// What follows each `-S`, with its options.
    pub master_sockets: Vec<String>,
    /// The flag `-dW`.
    pub zero_warning: bool,
}

impl Launch {
    /// Nothing where HAProxy runs in another container or on another machine.
    pub fn of(pid: u32) -> Option<Self> {
        let name = fs::read_to_string(format!("/proc/{pid}/comm")).ok()?;
        let command_line = fs::read_to_string(format!("/proc/{pid}/cmdline")).ok()?;
        let folder = PathBuf::from(format!("/proc/{pid}/cwd"));
        let folder = fs::read_link(&folder).unwrap_or(folder);
        (name.contains("haproxy") || name.contains("hapee")).then(|| Self::parse(&command_line, &folder))
    }

    pub(super) fn parse(command_line: &str, folder: &Path) -> Self {
        let mut launch = Self { folder: folder.into(), ..Self::default() };
        let mut words = command_line.split('\0').filter(|word| !word.is_empty());
        while let Some(word) = words.next() {
            match word {
                "-f" => launch.configs.extend(words.next().map(|path| folder.join(path))),
                "-S" => launch.master_sockets.extend(words.next().map(Into::into)),
                "-dW" => launch.zero_warning = true,
                "--" => launch.configs.extend(words.by_ref().map(|path| folder.join(path))),
                _ => {}
            }
        }
        launch
    }
}

/// Takes files and folders, as `-f` does.
pub fn read(paths: &[PathBuf], context: Context) -> Result<HaproxyCfg, String> {
    let mut cfg = HaproxyCfg::new(context);
    let unreadable =
        |path: &Path, error: io::Error| format!("cannot read {}: {error}", printable(&path.to_string_lossy()));
    let mut room = MOST_BYTES;
    for path in paths {
        for file in files_at(path).map_err(|error| unreadable(path, error))? {
            let mut bytes: Vec<u8> = Vec::new();
            let reading = File::open(&file).and_then(|file| file.take(room as u64 + 1).read_to_end(&mut bytes));
            reading.map_err(|error| unreadable(&file, error))?;
            let text = encoding_rs::UTF_8.decode(&bytes).0;
            room = room.checked_sub(bytes.len().max(text.len())).ok_or_else(|| {
                let why = beyond(MOST_BYTES >> 20, "MiB", NAME_FEWER_FILES);
                format!("{}: {why}", printable(&file.to_string_lossy()))
            })?;
            cfg.add(&file, &text)?;
        }
    }
    Ok(cfg)
}

fn files_at(path: &Path) -> io::Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let mut files: Vec<PathBuf> = fs::read_dir(path)?.map(|entry| Ok(entry?.path())).collect::<io::Result<_>>()?;
    let hidden = |file: &Path| file.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
    files.retain(|file| file.is_file() && !hidden(file) && file.extension().is_some_and(|end| end == "cfg"));
    files.sort();
    Ok(files)
}

/// A pid from another container can be that of a different HAProxy here, so its config has to declare `socket`.
pub fn of_process(launch: Option<&Launch>, socket: &Socket, context: Context) -> Result<HaproxyCfg, String> {
    let launch = launch.ok_or("HAProxy's process is not visible from here")?;
    // HAProxy has emptied a pipe, and reading it again would wait for ever.
    let is_pipe = |path: &&PathBuf| fs::metadata(path).is_ok_and(|found| !found.is_file() && !found.is_dir());
    if let Some(pipe) = launch.configs.iter().find(is_pipe) {
        return Err(format!("{} is not a regular file", printable(&pipe.to_string_lossy())));
    }
    let cfg = read(&launch.configs, context)?;
    let is_master_socket = |flag: &String| is_at(socket, flag.split(',').next().unwrap_or_default());
    if cfg.socket_line(socket).is_none() && !launch.master_sockets.iter().any(is_master_socket) {
        return Err(format!("the files on HAProxy's command line do not plainly declare the socket {socket}"));
    }
    Ok(cfg)
}

impl HaproxyCfg {
    pub fn socket_line(&self, socket: &Socket) -> Option<&Line> {
        self.global("stats socket").find(|line| is_at(socket, line.word(2).unwrap_or_default()))
    }
}

/// `address` is written as HAProxy takes it.
fn is_at(socket: &Socket, address: &str) -> bool {
    let port = |address: &str| address.rsplit_once(':').map(|(_, port)| port.to_owned());
    match socket {
        Socket::Unix(path) => same_file(path, Path::new(address.trim_start_matches("unix@"))),
        Socket::Tcp(ours) => port(ours) == port(address),
    }
}

/// Sees through links such as /var/run, also for a file that has yet to be written.
pub fn same_file(a: &Path, b: &Path) -> bool {
    let identity = |path: &Path| fs::metadata(path).ok().map(|found| (found.dev(), found.ino()));
    let same = |a: &Path, b: &Path| a == b || identity(a).is_some_and(|found| identity(b) == Some(found));
    same(a, b) || (a.file_name() == b.file_name() && a.parent().zip(b.parent()).is_some_and(|(a, b)| same(a, b)))
}
