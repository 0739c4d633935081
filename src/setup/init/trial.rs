//! Has HAProxy's own program test a patched config, in a folder that is removed afterwards.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use super::diff::Edit;
use crate::haproxy::cfg::{HaproxyCfg, Section, escaped};
use crate::haproxy::{Loader, STATE_FILE_HEADER, Version};
use crate::model::StartWarnings;
use crate::setup::site::Site;

/// HAProxy looks up host names and loads certificates, even for a test.
const PATIENCE: Duration = Duration::from_secs(60);

pub struct Program {
    path: PathBuf,
    pub version: Version,
}

pub enum Verdict {
    Accepted,
    /// The patch is to blame.
    Refused(String),
    /// For instance, because this is not the machine that has the certificates.
    RefusedUnchanged(String),
}

impl Program {
    /// Only root's `PATH` has the folders that it is usually in.
    pub fn find() -> Option<Self> {
        let search = std::env::var_os("PATH").unwrap_or_default();
        let folders = std::env::split_paths(&search).chain(["/usr/local/sbin".into(), "/usr/sbin".into()]);
        let path = folders.map(|folder| folder.join("haproxy")).find(|path| path.is_absolute() && path.is_file())?;
        let banner =
            String::from_utf8(Command::new(&path).arg("-v").stdin(Stdio::null()).output().ok()?.stdout).ok()?;
        let text = banner.split_once("version ")?.1.split(['-', ' ', '\n']).next()?;
        let mut numbers = text.split('.').map(str::parse);
        let release = (numbers.next()?.ok()?, numbers.next()?.ok()?);
        Some(Self { path, version: Version { release, text: text.into() } })
    }

    /// `edits` has every file of the config, in HAProxy's order.
    pub fn test(&self, edits: &[Edit], managed: &[&Section], cfg: &HaproxyCfg, site: &Site) -> io::Result<Verdict> {
        let folder = tempfile::Builder::new().prefix("drainward").tempdir()?;
        // The copies may hold secrets.
        fs::set_permissions(folder.path(), std::os::unix::fs::PermissionsExt::from_mode(0o700))?;
        let is_strict = cfg.forbids_warnings(site.launch.as_ref());
        let warnings = if is_strict { StartWarnings::Fatal } else { StartWarnings::Allowed };
        let state_file = folder.path().join("servers.state");
        fs::write(&state_file, drained_servers(managed, Loader { version: &self.version, warnings }))?;

        let patched = edits.iter().map(|edit| (edit, with_state_file(&edit.after(), &state_file)));
        let Some(complaint) = self.complaint(patched, folder.path(), is_strict, site)? else {
            return Ok(Verdict::Accepted);
        };
        let unchanged = edits.iter().map(|edit| (edit, edit.before.clone().unwrap_or_default()));
        Ok(match self.complaint(unchanged, folder.path(), is_strict, site)? {
            Some(earlier) => Verdict::RefusedUnchanged(earlier),
            None => Verdict::Refused(complaint),
        })
    }

    fn complaint<'a>(
        &self,
        files: impl Iterator<Item = (&'a Edit, Vec<u8>)>,
        folder: &Path,
        is_strict: bool,
        site: &Site,
    ) -> io::Result<Option<String>> {
        let mut command = Command::new(&self.path);
        // A host name may be one that only HAProxy's own network resolves, and `-dr` makes that a warning.
        command.args(["-c", if is_strict { "-dW" } else { "-dr" }]);
        // With these, the program would take itself for a master that is being reloaded.
        let is_masters =
            |name: &str| name.starts_with("HAPROXY_MWORKER") || matches!(name, "HAPROXY_PROCESSES" | "NOTIFY_SOCKET");
        command.envs(site.variables.known().filter(|(name, _)| !is_masters(name)));
        if let Some(launch) = site.launch.as_ref().filter(|launch| launch.folder.is_dir()) {
            command.current_dir(&launch.folder);
        }
        let mut copies: Vec<(PathBuf, &Path)> = Vec::new();
        for (index, (edit, content)) in files.enumerate() {
            let copy = folder.join(format!("{index}.cfg"));
            fs::write(&copy, content)?;
            command.arg("-f").arg(&copy);
            copies.push((copy, &edit.path));
        }
        let log = folder.join("output");
        let output = File::create(&log)?;
        if succeeds(command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output))? {
            return Ok(None);
        }
        let said = String::from_utf8_lossy(&fs::read(log)?).into_owned();
        let first_with = |mark: &str| said.lines().find(|line| line.contains(mark));
        let cause =
            if said.contains("'zero-warning' is set") { first_with("[WARNING]") } else { first_with("[ALERT]") };
        let mut complaint = cause.or(said.lines().last()).unwrap_or("it gives no reason").to_owned();
        for (copy, path) in copies {
            complaint = complaint.replace(&*copy.to_string_lossy(), &path.to_string_lossy());
        }
        Ok(Some(complaint))
    }
}

fn succeeds(command: &mut Command) -> io::Result<bool> {
    let mut child = command.spawn()?;
    let began = Instant::now();
    while began.elapsed() < PATIENCE {
        if let Some(status) = child.try_wait()? {
            return Ok(status.success());
        }
        sleep(Duration::from_millis(10));
    }
    child.kill()?;
    child.wait()?;
    Err(io::Error::other(format!("it did not end within {} seconds", PATIENCE.as_secs())))
}

fn with_state_file(config: &[u8], state_file: &Path) -> Vec<u8> {
    let replacement = format!("server-state-file {}\n", escaped(&state_file.to_string_lossy()));
    let names_it =
        |line: &[u8]| line.trim_ascii_start().split(u8::is_ascii_whitespace).next() == Some(b"server-state-file");
    let lines = config.split_inclusive(|byte| *byte == b'\n');
    lines.flat_map(|line| if names_it(line) { replacement.as_bytes() } else { line }).copied().collect()
}

/// A state file in which one server of each backend is drained, as the agent writes that.
fn drained_servers(managed: &[&Section], loader: Loader<'_>) -> String {
    let admin_state = if loader.drops_drain() { 0 } else { 8 };
    let line_for = |section: &&Section| {
        let servers = section.servers();
        let has_own_state = |keyword: &str| ["disabled", "track", "init-state"].contains(&keyword);
        let mut plain =
            servers.iter().filter(|it| !it.is_template && !it.options.iter().any(|it| has_own_state(it.keyword)));
        let server = plain.next()?;
        let check_state = if server.options.has("check") { 6 } else { 0 };
        let (backend, name, port) = (section.header.word(1)?, server.name, server.port().unwrap_or("0"));
        Some(format!("0 {backend} 0 {name} - 2 {admin_state} 0 1 3600 1 0 0 {check_state} 0 0 0 - {port} -\n"))
    };
    [STATE_FILE_HEADER.to_owned()].into_iter().chain(managed.iter().filter_map(line_for)).collect()
}
