//! "May I stop?" and "am I in?", answered from one snapshot of this HAProxy.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::engine::{Fleet, Machine, OldWorkers, Rejection, Selection, Snapshot, Target, Yes};
use crate::haproxy::ServerPath;
use crate::journal::{ErrorLimit, Receipt};
use crate::model::{
    Address, BackendName, Bypass, Destination, EndpointState, Label, Phase, ServerKey, counted, printable,
};
use crate::plan::{Reason, ServerReport};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Goal {
    Drained,
    Up,
}

impl Goal {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Drained => "drained",
            Self::Up => "up",
        }
    }
}

#[derive(Clone, Debug)]
pub struct Question {
    pub goal: Goal,
    /// The names of one machine.
    pub targets: Vec<Target>,
    pub must_exist: bool,
}

/// The names of one machine, as a query has them.
pub(super) fn parse_targets(list: &str) -> Result<Vec<Target>, String> {
    const MOST_TARGETS: usize = 256;
    if list.split(',').count() > MOST_TARGETS {
        return Err(format!("give at most {MOST_TARGETS} targets"));
    }
    list.split(',').map(str::parse).collect()
}

pub fn comma_separated(targets: &[Target]) -> String {
    targets.iter().map(ToString::to_string).collect::<Vec<_>>().join(",")
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct WaitAnswer {
    pub done: bool,
    pub waiting_for: Vec<String>,
    pub notes: Vec<String>,
    pub warnings: Vec<String>,
    /// Why a deploy has failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub receipt: Option<Box<Receipt>>,
    /// The same machine as a peer would know it, since slots have other occupants there.
    #[serde(skip)]
    pub for_peers: Vec<Target>,
    /// The backends that have the machine.
    #[serde(skip)]
    pub backends: Vec<BackendName>,
    /// The answer cannot change within the next second.
    #[serde(skip)]
    pub distant: bool,
    /// What has to be saved before this yes may be given.
    #[serde(skip)]
    pub unpromised: Vec<Yes>,
}

impl WaitAnswer {
    pub fn not_yet(why: String) -> Self {
        Self { waiting_for: vec![why], ..Self::default() }
    }

    pub(super) fn unless_connected(snapshot: &Snapshot) -> Option<Self> {
        let why = || snapshot.socket_error.clone().unwrap_or_else(|| "HAProxy has not answered yet".into());
        (!snapshot.is_connected()).then(|| Self::not_yet(why()))
    }

    pub(super) fn note_peers_left_out(&mut self, fleet: &Fleet) {
        for name in fleet.peers.iter().filter(|peer| peer.given_up).map(|peer| &peer.name) {
            self.warnings.push(format!("peer {name} has been silent for longer than peer_timeout, and is left out"));
        }
    }

    pub(super) fn add_peer(&mut self, name: &Label, theirs: Result<Self, String>) {
        let theirs = theirs.unwrap_or_else(|why| Self::not_yet(format!("cannot be asked: {why}")));
        let named = |text: &String| printable(&format!("peer {name}: {text}"));
        self.done &= theirs.done;
        self.error = self.error.take().or(theirs.error.as_ref().map(named));
        self.waiting_for.extend(theirs.waiting_for.iter().map(named));
        self.warnings.extend(theirs.warnings.iter().map(named));
    }

    /// A deploy that is over has failed all the same if its receipt has too many errors.
    pub fn hold_to(&mut self, limit: ErrorLimit) {
        match self.receipt.as_deref().filter(|_| self.done).map(|receipt| (limit.judge(receipt), receipt.complete)) {
            Some((Err(why), _)) => (self.done, self.error) = (false, Some(why)),
            Some((Ok(()), false)) => self.warnings.push("the receipt is incomplete, so errors may be missing".into()),
            None if self.done => self.warnings.push("there is no receipt, so no errors were counted".into()),
            Some((Ok(()), true)) | None => {}
        }
    }
}

pub fn judge(snapshot: &Snapshot, question: &Question) -> Result<WaitAnswer, Rejection> {
    if let Some(answer) = WaitAnswer::unless_connected(snapshot) {
        return Ok(answer);
    }
    let selections = snapshot.select(&question.targets)?;
    let mut verdict = WaitAnswer::default();
    let silent = |selection: &&Selection<'_>| {
        // A service that does not exist lists nobody.
        let is_absent = selection.is_empty() && selection.view.source.as_ref().is_some_and(|it| it.knows_no_service);
        !selection.view.report.as_ref().is_some_and(|report| report.answered || is_absent)
    };
    for selection in selections
        .iter()
        .filter(silent)
        .filter(|it| question.goal == Goal::Drained || selections.iter().all(Selection::is_empty) || !it.is_empty())
    {
        let error = selection.view.source.as_ref().and_then(|source| source.error.as_ref());
        let error = error.map(|error| format!(": {error}")).unwrap_or_default();
        verdict.waiting_for.push(format!("the source of {} has not answered yet{error}", selection.backend));
    }

    let by_name = question.targets.iter().any(|target| matches!(target.machine, Machine::Name(_)));
    let shown = question.targets.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
    let unmanaged = snapshot.unmanaged_among(&question.targets);
    let unmanaged = (question.goal == Goal::Drained && !unmanaged.is_empty()).then(|| {
        format!(
            "{shown} is {} in HAProxy, but the agent does not manage that backend; add it to the config",
            unmanaged.join(", ")
        )
    });
    verdict.warnings.extend(unmanaged.clone());
    let anywhere = if question.goal == Goal::Drained && !by_name { sends_anywhere(&selections) } else { None };
    let anywhere = anywhere.map(|server| {
        format!("{server} connects to whatever address a client or a rule gives it, which may be {shown}; drain that server by its name, or put another BACKEND/ before the target")
    });
    verdict.warnings.extend(anywhere.clone());
    match (selections.iter().all(Selection::is_empty), question.goal) {
        (true, _) if !verdict.waiting_for.is_empty() => {}
        (true, _) if unmanaged.is_some() => return Err(Rejection::Impossible(unmanaged.unwrap_or_default())),
        (true, _) if anywhere.is_some() => return Err(Rejection::Impossible(anywhere.unwrap_or_default())),
        (true, _) if by_name || question.must_exist => return Err(Rejection::unknown_target(&question.targets)),
        (_, Goal::Up) if selections.iter().all(|selection| selection.servers.is_empty()) => {
            verdict.waiting_for.push(format!("{shown} is not listed as ready"));
        }
        (_, Goal::Drained) if selections.iter().all(|selection| selection.servers.is_empty()) => {
            verdict.notes.push(format!("{shown} is neither in HAProxy nor listed as ready"));
        }
        _ => {}
    }
    for selection in &selections {
        for server in &selection.servers {
            if question.goal == Goal::Up && server.is_unprovable {
                return Err(Rejection::Impossible(format!(
                    "{} has no check, and no IP address and port that the agent could try; add `check` to its line",
                    server.shown_in(selection.backend)
                )));
            }
            let obstacle = if question.goal == Goal::Up {
                keeps_from_up(server)
            } else {
                keeps_from_drained(server, selection, snapshot)
            };
            if question.goal == Goal::Up && server.reason == Reason::LacksRole {
                verdict.notes.push(format!("{} is {}", server.shown_in(selection.backend), server.reason));
            }
            verdict.waiting_for.extend(obstacle.map(|why| format!("{} {why}", server.shown_in(selection.backend))));
            if let Reason::Draining { waiting_for, .. } = &server.reason {
                verdict.distant |= waiting_for.idle_left() > Some(Duration::from_secs(1));
            }
        }
        if question.goal == Goal::Drained {
            verdict.waiting_for.extend(beyond_the_servers(selection, question, snapshot));
            // Nothing can close a connection that has no request yet, and a deadline does not wait for it.
            let is_past = |server: &&ServerReport| server.is_past_deadline(snapshot.taken_at);
            let is_past_deadline = !selection.servers.is_empty() && selection.servers.iter().all(is_past);
            let lines = if is_past_deadline { &mut verdict.warnings } else { &mut verdict.waiting_for };
            lines.extend(open_clients(selection, question, snapshot));
        }
    }
    if question.goal == Goal::Drained {
        verdict.waiting_for.extend(in_removed_tracker(snapshot, question, &selections));
        after_a_reload(snapshot, &mut verdict);
        mind_bypasses(snapshot, question, &selections, &mut verdict)?;
    }

    let found = || selections.iter().filter(|selection| !selection.is_empty());
    verdict.backends = found().map(|selection| selection.backend.clone()).collect();
    verdict.for_peers = if by_name { found().flat_map(by_address).collect() } else { question.targets.clone() };
    verdict.done = verdict.waiting_for.is_empty();
    if verdict.done && question.goal == Goal::Drained {
        verdict.unpromised = selections.iter().filter_map(unpromised).collect();
        verdict.warnings.extend(serves_elsewhere(snapshot, question, &selections));
        verdict.warnings.extend(snapshot.state_error.clone());
    }
    Ok(verdict)
}

fn unpromised(selection: &Selection<'_>) -> Option<Yes> {
    let servers: Vec<_> = selection.servers.iter().filter(|it| it.awaits_promise()).map(|it| it.record).collect();
    let is_listed = |address: &Address| selection.view.listing.as_ref().is_some_and(|it| it.get(*address).is_some());
    let endpoints: Vec<Address> = selection.elsewhere.iter().copied().filter(is_listed).collect();
    (!servers.is_empty() || !endpoints.is_empty()).then(|| Yes {
        backend: selection.backend.clone(),
        servers,
        endpoints,
    })
}

/// The targets have left out a backend in which the machine still gets requests.
fn serves_elsewhere(snapshot: &Snapshot, question: &Question, selections: &[Selection<'_>]) -> Option<String> {
    let own: Vec<Destination> = selections.iter().flat_map(|it| &it.servers).map(|server| server.destination).collect();
    let is_of_one_backend = question.targets.iter().all(|target| target.backend.is_some());
    // Without a backend, other ports of the machine are taken for other apps.
    let is_same = |other: Destination| {
        other.ip().is_some() && own.iter().any(|it| *it == other || (is_of_one_backend && it.ip() == other.ip()))
    };
    let is_judged = |backend: &BackendName| selections.iter().any(|it| it.backend == backend && !it.is_empty());
    let views = snapshot.backends.iter().filter(|(backend, _)| !is_judged(backend));
    let managed = views.filter_map(|(backend, view)| {
        let mut servers = view.report.as_ref()?.servers.iter();
        let found = servers.find(|it| it.phase != Phase::Retired && it.name.is_some() && is_same(it.destination))?;
        Some((found.shown_in(backend), found.destination))
    });
    let unmanaged = snapshot.unmanaged.iter().filter(|(_, at)| is_of_one_backend && is_same(*at));
    let (server, at) = managed.chain(unmanaged.map(|(server, at)| (server.to_string(), *at))).next()?;
    Some(format!("the same machine still serves as {server}; the target {} means it in every backend", at.ip()?))
}

/// A server at `0.0.0.0` that can still get a request.
fn sends_anywhere(selections: &[Selection<'_>]) -> Option<String> {
    selections.iter().find_map(|selection| {
        let mut servers = selection.view.report.as_ref()?.servers.iter();
        let found =
            servers.find(|it| it.destination == Destination::Anywhere && (it.up || it.connections > Some(0)))?;
        Some(found.shown_in(selection.backend))
    })
}

pub(super) fn keeps_from_up(server: &ServerReport) -> Option<String> {
    (!server.proven).then(|| format!("is {}: {}", server.phase, server.reason))
}

pub(super) fn keeps_from_drained(
    server: &ServerReport,
    selection: &Selection<'_>,
    snapshot: &Snapshot,
) -> Option<String> {
    let in_old_workers = snapshot.old_workers.connections_to(
        selection.backend,
        server.name.as_ref(),
        server.address,
        &selection.view.trackers,
    );
    let listed_again = server.wanted_in && !matches!(server.reason, Reason::Follows(..));
    match server.connections {
        _ if server.phase != Phase::Retired || !server.settled => {
            Some(format!("is {}: {}", server.phase, server.reason))
        }
        _ if listed_again => Some(format!("is retired, but listed as ready: {}", server.reason)),
        _ if in_old_workers > 0 => {
            Some(format!("is retired, but an old worker still has {} to it", counted(in_old_workers, "connection")))
        }
        _ if server.emptied => None,
        Some(open @ 1..) => Some(format!("is retired, but still has {}", counted(open, "connection"))),
        _ => Some("is retired, and its connections have not been counted yet".into()),
    }
}

/// What stands against a machine that has no server in this backend.
fn beyond_the_servers(selection: &Selection<'_>, question: &Question, snapshot: &Snapshot) -> Option<String> {
    let backend = selection.backend;
    let listed = selection.elsewhere.iter().filter_map(|address| selection.view.listing.as_ref()?.get(*address));
    if let Some(endpoint) = listed.into_iter().find(|endpoint| endpoint.state == EndpointState::Ready) {
        return Some(format!("{backend}/{} is listed as ready", endpoint.address));
    }
    let mut loads = snapshot.old_workers.loads().filter(|_| selection.servers.is_empty());
    let held = loads.find(|load| is_meant(selection, question, &load.target, load.address))?;
    Some(format!("an old worker still has {} to {}", counted(held.connections, "connection"), held.target))
}

/// A reload has removed a server of a backend that the agent does not manage, such as one that tracked this machine's.
fn in_removed_tracker(snapshot: &Snapshot, question: &Question, selections: &[Selection<'_>]) -> Option<String> {
    let is_machine = |address: Address| {
        let forms = [Machine::Address(address), Machine::Ip(address.ip())];
        let is_named = |target: &Target| target.backend.is_none() && forms.contains(&target.machine);
        question.targets.iter().any(is_named) || selections.iter().any(|it| it.elsewhere.contains(&address))
    };
    let is_known = |server: &ServerPath| {
        snapshot.backends.contains_key(&server.backend)
            || snapshot.unmanaged.iter().any(|(present, _)| present == server)
            || selections.iter().flat_map(|it| it.view.trackers.iter()).any(|(tracker, _)| tracker == server)
    };
    let held = snapshot.old_workers.loads().find(|it| it.address.is_some_and(is_machine) && !is_known(&it.target))?;
    Some(format!("an old worker still has {} to {}", counted(held.connections, "connection"), held.target))
}

/// An old worker routes by the states that it had at the reload.
pub(super) fn open_clients(selection: &Selection<'_>, question: &Question, snapshot: &Snapshot) -> Option<String> {
    let has_it = |servers: &Vec<(ServerPath, Option<Address>)>| {
        servers.iter().any(|(server, address)| is_meant(selection, question, server, *address))
    };
    let mut workers = snapshot.old_workers.shown().iter().filter(|worker| worker.open_clients > 0);
    let worker = workers.find(|worker| worker.in_reach.as_ref().is_none_or(has_it))?;
    Some(format!(
        "an old worker (pid {}) has {} that can still send a request to {}; `hard-stop-after` limits this wait",
        worker.pid,
        counted(worker.open_clients, "client"),
        selection.backend
    ))
}

/// Whether the question is about this server of an old worker.
fn is_meant(selection: &Selection<'_>, question: &Question, server: &ServerPath, address: Option<Address>) -> bool {
    let has_name = |it: &ServerReport| it.name.as_ref() == Some(&server.server);
    if server.backend != *selection.backend {
        return false;
    }
    let Some(address) = address else {
        // With no address to go by, any server that the reload has removed may be the one.
        let mut present = selection.view.report.iter().flat_map(|report| &report.servers);
        let is_removed = selection.servers.is_empty() && !present.any(has_name);
        return is_removed || selection.servers.iter().any(|it| has_name(it));
    };
    let is_named = |target: &Target| [Machine::Address(address), Machine::Ip(address.ip())].contains(&target.machine);
    selection.servers.iter().any(|it| it.destination.includes(address))
        || selection.elsewhere.contains(&address)
        || question.targets.iter().any(is_named)
}

pub(super) fn after_a_reload(snapshot: &Snapshot, verdict: &mut WaitAnswer) {
    verdict.waiting_for.extend(snapshot.files_error.clone());
    match &snapshot.old_workers {
        OldWorkers::Gone | OldWorkers::Holding(_) => {}
        OldWorkers::Unreachable(why) => verdict.waiting_for.push(format!("old workers cannot be asked: {why}")),
        OldWorkers::Running(pids) => {
            let pids = pids.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
            verdict.waiting_for.push(format!(
                "an old worker (pid {pids}) still runs, and without `master_socket` its connections cannot be seen"
            ));
        }
        OldWorkers::Starting(pid) => verdict.waiting_for.push(format!(
            "HAProxy is reloading (pid {pid}), and may come back with the servers as they were when that began"
        )),
        OldWorkers::Unseen { after_reload: false } if !snapshot.keeps_reload_files => {}
        OldWorkers::Unseen { after_reload: false } => verdict.warnings.push(
            "without `master_socket` a reload that is under way cannot be seen, and it would bring the server back"
                .into(),
        ),
        OldWorkers::Unseen { after_reload: true } => {
            verdict.warnings.push(
                "HAProxy has been reloaded, and without `master_socket` an old worker's connections cannot be seen, nor \
                 can a reload that is under way"
                    .into(),
            );
        }
    }
}

/// The agent cannot close these ways past a server's state, so it refuses where one is sure to be taken, and else warns.
fn mind_bypasses(
    snapshot: &Snapshot,
    question: &Question,
    selections: &[Selection<'_>],
    verdict: &mut WaitAnswer,
) -> Result<(), Rejection> {
    for (backend, declared) in snapshot.declarations.backends.iter().filter(|(_, it)| !it.bypasses.is_empty()) {
        let has_machine = selections.iter().any(|selection| selection.backend == backend && !selection.is_empty());
        let targets = || question.targets.iter().filter(|it| it.backend.as_ref().is_none_or(|named| named == backend));
        for bypass in &declared.bypasses {
            let message = || format!("in {backend}, {bypass}; `drainward check` shows the fix");
            let warns = match *bypass {
                Bypass::Dispatch(address) => {
                    let forms = [Machine::Address(address), Machine::Ip(address.ip())];
                    if targets().any(|target| forms.contains(&target.machine)) {
                        return Err(Rejection::Impossible(message()));
                    }
                    false
                }
                Bypass::Transparent => targets().next().is_some(),
                Bypass::Persist | Bypass::Redir | Bypass::Grace | Bypass::DnsOrder => has_machine,
            };
            if warns {
                verdict.warnings.push(message());
            }
        }
    }
    Ok(())
}

fn by_address(selection: &Selection<'_>) -> Vec<Target> {
    let of_server = |server: &&ServerReport| match server.key()? {
        ServerKey::Name(name) => Some(Machine::Name(name.as_str().into())),
        ServerKey::Address(address) => Some(Machine::Address(address)),
    };
    let machines =
        selection.servers.iter().filter_map(of_server).chain(selection.elsewhere.iter().copied().map(Machine::Address));
    machines.map(|machine| Target { backend: Some(selection.backend.clone()), machine }).collect()
}
