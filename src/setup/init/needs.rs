//! What the agent needs in haproxy.cfg: a socket with `level admin`, and a state file that is loaded.

use std::path::{Path, PathBuf};

use nix::unistd::{Group, User};

use crate::config::Pattern;
use crate::haproxy::Socket;
use crate::haproxy::cfg::{HaproxyCfg, Launch, Line, Section, escaped};
use crate::setup::state_file::LOAD;

const SOCKET_NAME: &str = "drainward.sock";

/// Reads an address as HAProxy's `bind` takes it.
pub fn socket_at(address: &str) -> Option<Socket> {
    let address = ["unix@", "ipv4@"].iter().find_map(|prefix| address.strip_prefix(prefix)).unwrap_or(address);
    match address.rsplit_once(':') {
        _ if address.starts_with('/') => Some(Socket::Unix(address.into())),
        // An abstract socket or a file descriptor.
        _ if address.contains('@') => None,
        Some(("" | "*" | "0.0.0.0", port)) => format!("tcp://127.0.0.1:{port}").parse().ok(),
        _ => format!("tcp://{address}").parse().ok(),
    }
}

pub fn is_admin(line: &Line) -> bool {
    line.value("level") == Some("admin")
}

/// The packaged agent is not root, so it needs a socket that is open to a group, or one on TCP.
pub fn is_shared(line: &Line) -> bool {
    let mode = line.value("mode").and_then(|mode| u32::from_str_radix(mode, 8).ok());
    matches!(socket_of(line), Some(Socket::Tcp(_))) || mode.is_some_and(|mode| mode & 0o020 != 0)
}

pub fn has_packaged_agent() -> bool {
    User::from_name("drainward").is_ok_and(|user| user.is_some())
}

pub fn has_unknown_address(line: &Line) -> bool {
    line.has_unknown_variable() && line.word(2).is_some_and(|address| address.contains('$'))
}

pub fn socket_of(line: &Line) -> Option<Socket> {
    if has_unknown_address(line) { None } else { socket_at(line.word(2)?) }
}

/// The line of the socket that suits the agent best.
pub fn admin_socket(cfg: &HaproxyCfg) -> Option<&Line> {
    let is_usable = |line: &&Line| is_admin(line) && (socket_of(line).is_some() || has_unknown_address(line));
    let rank = |line: &&Line| (line.is_conditional, has_unknown_address(line), !is_shared(line));
    cfg.global("stats socket").filter(is_usable).min_by_key(rank)
}

/// HAProxy does not start if the folder of a socket is missing, so this prefers one that is known to be there.
pub fn new_socket(cfg: &HaproxyCfg, chosen_state_dir: Option<&Path>) -> Socket {
    let folder_of = |line: &Line| match socket_of(line)? {
        Socket::Unix(path) => path.parent().map(Path::to_owned),
        Socket::Tcp(_) => None,
    };
    let beside_another = cfg.global("stats socket").filter(|line| !line.is_conditional).find_map(folder_of);
    let usual = || ["/run/haproxy", "/var/lib/haproxy"].into_iter().map(PathBuf::from).find(|path| path.is_dir());
    let folder = beside_another.or(chosen_state_dir.map(Path::to_owned)).or_else(usual).unwrap_or("/run".into());
    Socket::Unix(folder.join(SOCKET_NAME))
}

pub fn socket_line(cfg: &HaproxyCfg, socket: &Socket) -> String {
    match socket {
        Socket::Tcp(address) => format!("stats socket {} level admin", escaped(address)),
        Socket::Unix(path) => {
            // HAProxy refuses a group that does not exist, and only root can give a file to any group.
            let is_in_use = cfg.global("group").any(|line| line.word(1) == Some("haproxy"));
            let exists = Group::from_name("haproxy").is_ok_and(|group| group.is_some());
            let group =
                if is_in_use || (exists && rustix::process::geteuid().is_root()) { " group haproxy" } else { "" };
            format!("stats socket {} mode 660{group} level admin", escaped(&path.to_string_lossy()))
        }
    }
}

/// The sections that `init` writes a table for.
pub fn managed<'a>(cfg: &'a HaproxyCfg, pattern: &Pattern) -> impl Iterator<Item = &'a Section> {
    cfg.backends().filter(move |section| {
        let name = section.header.word(1).and_then(|name| name.parse().ok());
        let has_servers = section.all("server").chain(section.all("server-template")).next().is_some();
        has_servers && name.is_none_or(|name| pattern.matches(&name))
    })
}

/// The state file that the agent is to keep.
pub struct StatePlan {
    /// As `server_state_file` takes it.
    pub path: PathBuf,
    /// The word after `load-server-state-from-file`.
    pub scope: &'static str,
    /// The line that `global` lacks.
    pub global_line: Option<String>,
}

impl StatePlan {
    /// It keeps to the files that haproxy.cfg already names.
    pub fn new(cfg: Option<&HaproxyCfg>, pattern: &Pattern, launch: Option<&Launch>, state_dir: &Path) -> Self {
        let shared = |path: PathBuf, global_line: Option<String>| Self { path, scope: "global", global_line };
        let word = |path: &Path| escaped(&path.to_string_lossy());
        if let Some(path) = cfg.and_then(|cfg| file_for_each_backend(cfg, pattern)) {
            return Self { path, scope: "local", global_line: None };
        }
        let Some((cfg, (line, path))) = cfg.zip(cfg.and_then(HaproxyCfg::state_file)) else {
            let path = state_dir.join("servers.state");
            let line = format!("server-state-file {}", word(&path));
            return shared(path, Some(line));
        };
        let has_base = cfg.global("server-state-base").next().is_some();
        if path.is_absolute() || line.has_unknown_variable() {
            shared(path, None)
        } else if has_base {
            shared(launch.map_or(Path::new("/"), |launch| &launch.folder).join(path), None)
        } else {
            // HAProxy takes no second `server-state-file`, but a base gives a bare name its folder.
            shared(state_dir.join(path), Some(format!("server-state-base {}", word(state_dir))))
        }
    }
}

fn file_for_each_backend(cfg: &HaproxyCfg, pattern: &Pattern) -> Option<PathBuf> {
    let base = Path::new(cfg.global("server-state-base").last()?.word(1)?);
    let loads_its_own = |section: &Section| {
        let name = section.header.word(1).unwrap_or_default();
        section.setting(LOAD).and_then(|line| line.word(1)) == Some("local")
            && cfg.own_state_file(name) == Some(base.join(name))
    };
    let mut sections = managed(cfg, pattern).peekable();
    (base.is_absolute() && sections.peek().is_some() && sections.all(loads_its_own)).then(|| base.join("{backend}"))
}
