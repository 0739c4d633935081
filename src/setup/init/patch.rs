//! `drainward init --patch`: the lines that haproxy.cfg lacks, as a unified diff. None changes where a request goes.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use super::diff::Edit;
use super::needs::{self, StatePlan};
use super::request::{InitError, Request};
use super::trial::{Program, Verdict};
use crate::haproxy::cfg::{Context, HaproxyCfg, Line, Section};
use crate::haproxy::{Socket, foreign_lines};
use crate::setup::processes;
use crate::setup::site::Site;
use crate::setup::state_file::{LOAD, place_to_load};

pub struct Patch {
    /// Empty if nothing is lacking.
    pub diff: Vec<u8>,
    /// What a person should know before applying it.
    pub notes: Vec<String>,
}

pub fn patch(request: &Request) -> Result<Patch, InitError> {
    let site = Site::find(&request.files);
    if site.paths.is_empty() {
        return Err(InitError::Usage("haproxy.cfg is not in a usual place; name it with --haproxy-config".into()));
    }
    let program = Program::find();
    let version = program.as_ref().map(|program| program.version.clone());
    let cfg = request.read(&site.paths, Context { variables: site.variables.clone(), version: version.clone() })?;
    let managed: Vec<&Section> = needs::managed(&cfg, &request.backends).collect();
    if managed.is_empty() {
        let pattern = &request.backends;
        return Err(InitError::Failed(format!(
            "haproxy.cfg has no backend with servers that matches `{pattern}`; give --haproxy-config once for each \
             `-f` of HAProxy"
        )));
    }
    let state = StatePlan::new(Some(&cfg), &request.backends, site.launch.as_ref(), &request.state_dir());
    let socket = missing_socket(&cfg, request)?;
    let mut edits = unchanged_files(&cfg)?;
    let global_lines = socket.iter().map(|socket| needs::socket_line(&cfg, socket)).chain(state.global_line.clone());
    add_to_global(&mut edits, &cfg, global_lines.collect());
    let mut loads_more = false;
    for place in managed.iter().filter_map(|section| place_to_load(&cfg, section, state.scope)) {
        add(&mut edits, &cfg, place, format!("{LOAD} {}", state.scope));
        loads_more = true;
    }
    let mut diff: Vec<u8> = edits.iter().flat_map(Edit::unified).collect();
    let by_hand = processes::edit_by_hand(&cfg);
    if diff.is_empty() {
        let note = by_hand.unwrap_or_else(|| "haproxy.cfg has all that the agent needs".into());
        return Ok(Patch { diff, notes: vec![note] });
    }

    let mut notes = vec![try_out(program, &edits, &managed, &cfg, &site)?];
    // Before 3.0 a missing state file is a warning.
    let needs_file = cfg.forbids_warnings(site.launch.as_ref()) && version.is_none_or(|it| it.release < (3, 0));
    if needs_file && state.scope == "global" && state.path.is_absolute() && !state.path.exists() {
        let added = BTreeMap::from([(0, vec!["1".to_owned()])]);
        diff.extend(Edit { path: state.path.clone(), before: None, added }.unified());
        notes.push("the patch also makes the state file, since with `zero-warning` HAProxy needs it to start".into());
    }
    notes.extend(socket.as_ref().and_then(missing_folder));
    if loads_more {
        notes.extend(stale_states(&state.path));
    }
    notes.extend(by_hand);
    notes.push("apply it with `patch -d / -p0`, reload HAProxy, and then run `drainward init`".into());
    Ok(Patch { diff, notes })
}

/// The socket to add, if haproxy.cfg has none that the agent can use.
fn missing_socket(cfg: &HaproxyCfg, request: &Request) -> Result<Option<Socket>, InitError> {
    let Some(socket) = &request.socket else {
        let new = needs::new_socket(cfg, request.state_dir.as_deref());
        let is_enough = |line: &Line| needs::is_shared(line) || !needs::has_packaged_agent();
        if needs::admin_socket(cfg).is_some_and(is_enough) {
            return Ok(None);
        }
        return unless_declared(cfg, new);
    };
    unless_declared(cfg, socket.clone())
}

fn unless_declared(cfg: &HaproxyCfg, socket: Socket) -> Result<Option<Socket>, InitError> {
    match cfg.socket_line(&socket) {
        None => Ok(Some(socket)),
        Some(line) if needs::is_admin(line) => Ok(None),
        Some(_) => Err(InitError::Failed(format!(
            "haproxy.cfg has the socket {socket} without `level admin`; add that to its line, or choose another path \
             with --socket"
        ))),
    }
}

/// One for each of `cfg.files`.
fn unchanged_files(cfg: &HaproxyCfg) -> Result<Vec<Edit>, InitError> {
    let edit_of = |file: &Path| {
        // `patch` does not follow links.
        let path = fs::canonicalize(file)?;
        if !path.is_file() {
            return Err(std::io::Error::other("it is not a regular file"));
        }
        Ok(Edit { before: Some(fs::read(&path)?), path, added: BTreeMap::new() })
    };
    let failed = |file: &Path, error| InitError::Usage(format!("cannot patch {}: {error}", file.display()));
    cfg.files.iter().map(|file| edit_of(file).map_err(|error| failed(file, error))).collect()
}

fn add(edits: &mut [Edit], cfg: &HaproxyCfg, after: &Line, text: String) {
    if let Some((_, edit)) = cfg.files.iter().zip(edits).find(|(file, _)| **file == after.file) {
        let added = edit.added.entry(after.number).or_default();
        if !added.contains(&text) {
            added.push(text);
        }
    }
}

fn add_to_global(edits: &mut [Edit], cfg: &HaproxyCfg, lines: Vec<String>) {
    if let Some(global) = cfg.sections("global").find(|section| !section.header.is_conditional) {
        lines.into_iter().for_each(|text| add(edits, cfg, &global.header, text));
    } else if let Some(first) = edits.first_mut().filter(|_| !lines.is_empty()) {
        let indented = lines.iter().map(|text| format!("    {text}"));
        first.added.insert(0, ["global".to_owned()].into_iter().chain(indented).chain([String::new()]).collect());
    }
}

/// Says how the test went. It fails if HAProxy refuses the patch.
fn try_out(
    program: Option<Program>,
    edits: &[Edit],
    managed: &[&Section],
    cfg: &HaproxyCfg,
    site: &Site,
) -> Result<String, InitError> {
    const CURE: &str = "run `haproxy -c` on the result before you reload";
    let Some(program) = program else {
        return Ok(format!("the patch is not tested, since there is no `haproxy` program here; {CURE}"));
    };
    let haproxy = format!("HAProxy {}", program.version.text);
    match program.test(edits, managed, cfg, site) {
        Ok(Verdict::Accepted) => Ok(format!("{haproxy} accepts the result, also with a drained server")),
        Ok(Verdict::RefusedUnchanged(why)) => Ok(format!(
            "the patch is not tested, since {haproxy} refuses a copy of the files even without it ({why}); {CURE}"
        )),
        Ok(Verdict::Refused(why)) => Err(InitError::Failed(format!(
            "{haproxy} refuses the patched config ({why}); choose other paths with --socket and --state-dir"
        ))),
        Err(error) => Ok(format!("the patch is not tested, since `haproxy -c` failed ({error}); {CURE}")),
    }
}

/// `haproxy -c` opens no socket, so it does not find this.
fn missing_folder(socket: &Socket) -> Option<String> {
    let Socket::Unix(path) = socket else { return None };
    let folder = path.parent().filter(|folder| !folder.is_dir())?;
    Some(format!("make the folder {} before you reload, or HAProxy cannot open the new socket", folder.display()))
}

fn stale_states(state_file: &Path) -> Option<String> {
    let text = fs::read_to_string(state_file).ok()?;
    let _first = foreign_lines(&text, |_| false).next()?;
    Some(format!(
        "{} has states of servers, which more backends will now load; if they are old, delete the file before you reload",
        state_file.display()
    ))
}
