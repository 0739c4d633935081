//! The text that `init` prints.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use super::kind::{Kind, Profile};
use super::needs::{StatePlan, socket_at};
use crate::config::Listen;
use crate::daemon::Inspection;
use crate::haproxy::Socket;
use crate::haproxy::cfg::{HaproxyCfg, Launch, Line};
use crate::model::{BackendName, printable};
use crate::setup::check::{Finding, Level};
use crate::setup::slot_line::slot_line;

const THROUGH_MASTER: &str = "# That is the master socket, so it serves as `master_socket` too.";

pub struct Surroundings<'a> {
    pub socket: &'a Socket,
    /// Only if a person has chosen it.
    pub state_dir: Option<&'a Path>,
    pub state: &'a StatePlan,
    pub launch: Option<&'a Launch>,
    pub cfg: Option<&'a HaproxyCfg>,
    /// HAProxy's files, where the agent would not find them by itself.
    pub files_to_name: &'a [PathBuf],
}

/// Nothing if no backend has a server, or may get one.
pub fn config(live: &Inspection, around: &Surroundings<'_>) -> Option<String> {
    let found = || live.backends.iter().filter_map(|preview| Some((&preview.name, preview.found.as_ref()?)));
    let is_only = found().count() == 1;
    let mut tables = String::new();
    // Beside others, one with no servers is most often a stats page or the home of a stick table.
    for (name, backend) in found().filter(|(_, backend)| !backend.servers.is_empty() || is_only) {
        let algorithm = live.catalog.backends.get(name).and_then(|proxy| proxy.algorithm.as_ref());
        let declared = around.cfg.and_then(|cfg| Some((cfg, cfg.backend(name.as_str())?)));
        tables += &table(name, &Profile { backend, algorithm: algorithm.map_or("", |it| it.as_str()), declared });
    }
    (!tables.is_empty()).then(|| {
        format!(
            "# From `drainward init`, for HAProxy {}. Test it with `drainward check`.\n\n[haproxy]\nsocket = {}\n{}\n{}\
             # The agent replaces this whole file, so its user has to be able to write in the folder.\n\
             server_state_file = {}\n{}{tables}",
            printable(live.info.version.text.as_str()),
            quoted(around.socket),
            if live.through_master { THROUGH_MASTER.into() } else { master_socket(around.launch) },
            files(around.files_to_name),
            quoted(around.state.path.display()),
            agent(around),
        )
    })
}

fn quoted(text: impl ToString) -> String {
    toml::Value::from(text.to_string()).to_string()
}

fn files(paths: &[PathBuf]) -> String {
    let paths: Vec<String> = paths.iter().map(|path| quoted(path.display())).collect();
    if paths.is_empty() { String::new() } else { format!("config = [{}]\n", paths.join(", ")) }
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

/// The peers are only offered, since one whose agent does not run yet would hold up every drain.
fn agent(around: &Surroundings<'_>) -> String {
    let hosts = around.cfg.map(replicas).unwrap_or_default();
    let port = Listen::default().0.map_or(0, |address| address.port());
    let peers: Vec<String> = hosts.iter().map(|host| quoted(format!("{}:{port}", printable(host)))).collect();
    let offer = (peers.len() > 1).then(|| {
        format!(
            "# haproxy.cfg names other HAProxies as peers. Once each has an agent, let the agents ask each other:\n\
             {}# listen = \"0.0.0.0:{port}\"\n# peers = [{}]\n\
             # peer_token_file = \"/etc/drainward/peer.token\"    # the same on all; from `openssl rand -hex 32`\n",
            if around.state_dir.is_none() { "# [agent]\n" } else { "" },
            peers.join(", "),
        )
    });
    let table = around.state_dir.map(|dir| format!("[agent]\nstate_dir = {}\n", quoted(dir.display())));
    let text: String = table.into_iter().chain(offer).collect();
    if text.is_empty() { text } else { format!("\n{text}") }
}

/// The hosts in the `peers` sections, as an address with a port has them.
fn replicas(cfg: &HaproxyCfg) -> BTreeSet<String> {
    let host_in = |line: &Line| {
        // The local peer may have no address that others can use, but its name is that of its machine.
        let address = line.word(2).and_then(|address| address.rsplit('@').next()?.rsplit_once(':'));
        let host = address.map(|(host, _)| host.trim_matches(['[', ']'])).filter(|host| !matches!(*host, "" | "*"));
        match host.map(|host| (host, host.parse::<IpAddr>())) {
            Some((_, Ok(ip))) if ip.is_unspecified() || ip.is_loopback() => line.word(1).map(str::to_owned),
            Some((host, Ok(IpAddr::V6(_)))) => Some(format!("[{host}]")),
            Some((host, _)) => Some(host.to_owned()),
            None => line.word(1).map(str::to_owned),
        }
    };
    let members = cfg.sections("peers").map(|section| section.all("peer").chain(section.all("server")).collect());
    let shared = members.filter(|lines: &Vec<&Line>| lines.len() > 1).flatten();
    shared.filter(|line| !line.has_unknown_variable()).filter_map(host_in).collect()
}

fn table(name: &BackendName, profile: &Profile<'_>) -> String {
    let key = if name.as_str().contains(['.', ':']) { quoted(name) } else { name.to_string() };
    let kind = profile.kind();
    let mut lines = vec![format!("[backend.{key}]"), format!("# Kind: {}", kind.description())];
    lines.extend(profile.keys());
    let source = format!("source.file.path = \"{name}.yaml\"");
    match kind {
        Kind::LeftAlone(_) | Kind::FilledByDns => {}
        Kind::Slots => {
            lines
                .push("# List its endpoints in this file, beside the config, or choose another kind of source.".into());
            lines.push(source);
        }
        _ => {
            if let Some(first) = profile.primaries().next().filter(|_| kind != Kind::LoneServer) {
                lines.push(format!("# Take a server out with `drainward drain {name}/{} --wait`.", first.name));
            }
            lines.extend(way_to_slots(profile));
            lines.push(format!("# {source}"));
        }
    }
    format!("\n{}\n", lines.join("\n"))
}

fn way_to_slots(profile: &Profile<'_>) -> Vec<String> {
    let Some(section) = profile.section() else {
        return vec!["# To follow a source, it needs slots. With --haproxy-config, `init` prints their line.".into()];
    };
    let slots = slot_line(Some(section));
    let mut lines = vec![
        "# To follow a source, add these slots below its `server` lines. Delete no line before its drain.".into(),
        format!("#     {}", printable(&slots.text)),
    ];
    lines.extend(slots.cautions.iter().map(|caution| format!("# {}", printable(caution))));
    if profile.declared.is_some_and(|(cfg, _)| cfg.forbids_warnings(None)) {
        lines.push("# Remove `zero-warning` first, because with it every reload empties the slots.".into());
    }
    lines
}

/// The findings as comments.
pub fn changes(findings: &[Finding]) -> String {
    // These are about files that the user has yet to write, or about the user who runs `init`.
    let too_soon =
        |finding: &Finding| matches!(finding.code, "source" | "empty" | "vanished" | "folder" | "saved-state");
    let findings: Vec<&Finding> = findings.iter().filter(|it| it.level != Level::Ok && !too_soon(it)).collect();
    let mut text =
        String::from(if findings.is_empty() { "\n# haproxy.cfg needs no change.\n" } else { "\n# To change:\n" });
    for finding in findings {
        let _ = writeln!(text, "#\n# {}", finding.headline());
        text.extend(finding.details().map(|detail| format!("#     {detail}\n")));
    }
    text
}
