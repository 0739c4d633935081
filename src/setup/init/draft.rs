//! The text that `init` prints.

use std::fmt::Write;
use std::path::Path;

use crate::daemon::Inspection;
use crate::haproxy::Socket;
use crate::haproxy::cfg::{HaproxyCfg, Launch, Section};
use crate::model::{Backend, BackendName, Origin, printable};
use crate::setup::check::{Finding, Level, QUICK_CHECK, SLOT_OPTIONS, is_common};

const THROUGH_MASTER: &str = "# That is the master socket, so it serves as `master_socket` too.";

pub struct Surroundings<'a> {
    pub socket: &'a Socket,
    pub state_dir: &'a Path,
    pub launch: Option<&'a Launch>,
    pub cfg: Option<&'a HaproxyCfg>,
}

/// Nothing if no backend has a server, or may get one.
pub fn config(live: &Inspection, around: &Surroundings<'_>) -> Option<String> {
    let found = || live.backends.iter().filter_map(|preview| Some((&preview.name, preview.found.as_ref()?)));
    // Beside others, one with no servers is most often a stats page or the home of a stick table.
    let tables: String = (found().filter(|(_, backend)| !backend.servers.is_empty() || found().count() == 1))
        .map(|(name, backend)| table(name, backend, around.cfg.and_then(|cfg| cfg.backend(name.as_str()))))
        .collect();
    let state_file =
        around.cfg.and_then(HaproxyCfg::state_file).map(|(_, path)| path).filter(|path| path.is_absolute());
    let state_file = state_file.unwrap_or_else(|| around.state_dir.join("servers.state"));
    (!tables.is_empty()).then(|| {
        format!(
            "# From `drainward init`, for HAProxy {}. Test it with `drainward check`.\n\n[haproxy]\nsocket = {}\n{}\n\
             # The agent replaces this whole file, so its user has to be able to write in the folder.\n\
             server_state_file = {}\n{tables}",
            live.info.version.text,
            quoted(around.socket),
            if live.through_master { THROUGH_MASTER.into() } else { master_socket(around.launch) },
            quoted(state_file.display()),
        )
    })
}

fn quoted(text: impl ToString) -> String {
    toml::Value::from(text.to_string()).to_string()
}

/// Reads an address as HAProxy's `bind` takes it.
pub fn socket_at(address: &str) -> Option<Socket> {
    let address = ["unix@", "ipv4@"].iter().find_map(|prefix| address.strip_prefix(prefix)).unwrap_or(address);
    match address.rsplit_once(':') {
        _ if address.starts_with('/') => Some(Socket::Unix(address.into())),
        Some(("" | "*" | "0.0.0.0", port)) => format!("tcp://127.0.0.1:{port}").parse().ok(),
        _ => format!("tcp://{address}").parse().ok(),
    }
}

/// One without a `mode` is root's alone, and the agent should not run as root.
fn master_socket(launch: Option<&Launch>) -> String {
    let flags = launch.into_iter().flat_map(|launch| &launch.master_sockets);
    let shared = flags.filter(|flag| flag.contains(",mode,")).find_map(|flag| socket_at(flag.split(',').next()?));
    match shared {
        Some(socket) => format!("master_socket = {}", quoted(socket)),
        None => "# To see what old workers hold after a reload, start HAProxy with\n\
            # -W -S /run/haproxy/master.sock,mode,660,group,haproxy,level,operator\n\
            # master_socket = \"/run/haproxy/master.sock\""
            .into(),
    }
}

fn table(name: &BackendName, backend: &Backend, section: Option<&Section>) -> String {
    let key = if name.as_str().contains(['.', ':']) { quoted(name) } else { name.to_string() };
    let source = format!("source.file.path = \"{name}.yaml\"");
    let declared = backend.servers.iter().find(|server| server.origin == Origin::Declared);
    let has_slots = backend.servers.iter().any(|server| server.origin == Origin::Slot);
    let way_in = match declared {
        Some(first) if !has_slots => format!(
            "# Its servers are those in haproxy.cfg: take one out with `drainward drain {name}/{} --wait`.\n\
             # To follow a file, Kubernetes, Consul, Nomad, Marathon, DNS or HTTP, give it slots and a source:\n\
             #     {}\n# {source}",
            first.name,
            slot_line(section),
        ),
        _ => {
            format!("# List its endpoints in this file, beside the config, or choose another kind of source.\n{source}")
        }
    };
    let idle =
        if backend.sticky { "\nsession_idle = \"30m\"    # how long the app keeps an unused session" } else { "" };
    format!("\n[backend.{key}]\n{way_in}{idle}\n")
}

/// Slots that reach their servers as the backend's first server is reached.
fn slot_line(section: Option<&Section>) -> String {
    let servers = section.map(Section::servers).unwrap_or_default();
    let common = servers.iter().take(1).flat_map(|server| server.options.iter()).filter(is_common);
    let options: String = common.map(|setting| format!(" {setting}")).collect();
    printable(&format!("server-template s 64 slot.invalid:80{options} {QUICK_CHECK} {SLOT_OPTIONS}"))
}

/// The findings as comments, each cure once with all the backends that need it.
pub fn changes(findings: &[Finding]) -> String {
    // These are about files that the user has yet to write, or about the user who runs `init`.
    let too_soon =
        |finding: &Finding| matches!(finding.code, "source" | "empty" | "vanished" | "folder" | "saved-state");
    let mut cures: Vec<(&Finding, Vec<&str>)> = Vec::new();
    for finding in findings.iter().filter(|finding| finding.level != Level::Ok && !too_soon(finding)) {
        let backend = finding.backend.as_ref().map(BackendName::as_str);
        match cures.iter_mut().find(|(known, _)| (&known.fix, &known.at) == (&finding.fix, &finding.at)) {
            Some((_, backends)) => backends.extend(backend),
            None => cures.push((finding, backend.into_iter().collect())),
        }
    }
    let mut text =
        String::from(if cures.is_empty() { "\n# haproxy.cfg needs no change.\n" } else { "\n# To change:\n" });
    for (finding, backends) in cures {
        let whose = if backends.is_empty() { String::new() } else { format!("{}: ", backends.join(", ")) };
        let _ = writeln!(text, "#\n# {whose}{}", finding.message);
        text.extend(finding.at.iter().map(|at| format!("#     at:  {at}\n")));
        text.extend(finding.fix.iter().map(|fix| format!("#     fix: {fix}\n")));
    }
    text
}
