//! "Is the deploy over, and did it succeed?", answered from one snapshot of this HAProxy.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use super::judge::{Goal, Question, WaitAnswer, after_a_reload, keeps_from_drained, keeps_from_up, open_clients};
use crate::engine::{BackendView, Rejection, Selection, Snapshot};
use crate::journal::{Outcome, Receipt};
use crate::model::{
    Address, BackendName, Cause, Endpoint, EndpointState, Label, PeerBackend, Phase, RolloutState, counted,
    format_duration,
};
use crate::plan::{Motion, Reason, Report, ServerReport};

/// Of the reasons for waiting, this many are given.
const MOST_LINES: usize = 12;

/// `BACKEND[@VERSION]`
#[derive(Clone, Debug)]
pub struct Deployment {
    pub backend: BackendName,
    pub version: Option<Label>,
}

impl FromStr for Deployment {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (backend, version) = text.split_once('@').map_or((text, None), |(backend, it)| (backend, Some(it)));
        if version.is_some_and(|version| version.trim().is_empty()) {
            return Err("the version after @ is empty; write BACKEND or BACKEND@VERSION".into());
        }
        Ok(Self { backend: backend.parse().map_err(|why| format!("{why}"))?, version: version.map(Label::from) })
    }
}

impl fmt::Display for Deployment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.backend)?;
        self.version.as_ref().map_or(Ok(()), |version| write!(f, "@{version}"))
    }
}

/// `latest` is this replica's own receipt, and `waited` is for how long the caller has been asking.
pub(super) fn judge(
    snapshot: &Snapshot,
    wanted: &Deployment,
    latest: Option<&Receipt>,
    waited: Duration,
) -> Result<WaitAnswer, Rejection> {
    let backend = &wanted.backend;
    if let Some(answer) = WaitAnswer::unless_connected(snapshot) {
        return Ok(answer);
    }
    snapshot.require(backend)?;
    let view = snapshot.backends.get(backend);
    let Some((view, report)) = view.and_then(|view| Some((view, view.report.as_deref()?))) else {
        return Ok(WaitAnswer::not_yet(format!("{backend} has not been read yet")));
    };
    let rollout = report.rollout.as_ref().map(|rollout| &rollout.state);
    if let Some(why) = failure(wanted, rollout, view, latest, waited) {
        return Ok(WaitAnswer { error: Some(why), ..WaitAnswer::default() });
    }

    let mut answer = WaitAnswer::default();
    answer.waiting_for.extend(of_the_source(wanted, view, report));
    answer.waiting_for.extend(
        report.rollout.iter().filter(|it| it.state.trial.is_some()).filter_map(|rollout| {
            Some(format!("the rollout of {backend} waits for {}", rollout.waiting_for.as_ref()?))
        }),
    );
    of_the_servers(snapshot, wanted, view, report, &mut answer);
    after_a_reload(snapshot, &mut answer);
    if answer.waiting_for.is_empty() && report.motion != Motion::Rest {
        answer.waiting_for.push(format!("{backend} is not at rest yet"));
    }
    if answer.waiting_for.len() > MOST_LINES {
        let others = answer.waiting_for.drain(MOST_LINES..).count();
        answer.waiting_for.push(format!("and {others} more"));
    }
    if let Some(rollout) = rollout.filter(|rollout| rollout.unverified) {
        answer.warnings.push(format!("{} is unverified, since it has had fewer than min_requests", rollout.live));
    }
    answer.done = answer.waiting_for.is_empty();
    Ok(answer)
}

fn failure(
    wanted: &Deployment,
    rollout: Option<&RolloutState>,
    view: &BackendView,
    latest: Option<&Receipt>,
    waited: Duration,
) -> Option<String> {
    let backend = &wanted.backend;
    let rolled_back = |version: &Label, why: Option<&Label>| {
        format!("{backend}: {version} was rolled back{}", why.map(|why| format!(": {why}")).unwrap_or_default())
    };
    let is_listed = |version: &Label| ready(view).any(|endpoint| endpoint.version.as_ref() == Some(version));
    let is_meant = |version: &&Label| wanted.version.as_ref().map_or(is_listed(version), |it| it == *version);
    if let Some((rollout, version)) = rollout.and_then(|it| Some((it, it.rolled_back.as_ref().filter(is_meant)?))) {
        return Some(rolled_back(version, rollout.verdict.as_ref().map(|verdict| &verdict.why)));
    }
    let undone = latest.filter(|receipt| receipt.outcome == Outcome::RolledBack);
    let undone = undone.and_then(|receipt| Some((receipt.new_version.as_ref()?, receipt.rollback_reason.as_ref())));
    let Some(version) = &wanted.version else { return undone.map(|(version, why)| rolled_back(version, why)) };

    // A deploy that was over before this wait began says nothing of a new attempt with the same version.
    let is_ours = |receipt: &&Receipt| {
        let age = receipt.ended.map(|ended| receipt.as_of.duration_since(ended).as_secs_f64());
        age.is_none_or(|age| age <= waited.as_secs_f64()) && !is_listed(version)
    };
    let ours = latest.filter(is_ours);
    if let Some((_, why)) = undone.filter(|(undone, _)| ours.is_some() && *undone == version) {
        return Some(rolled_back(version, why));
    }
    let by_rollout = rollout.filter(|it| it.superseded.contains(version) && !it.is_or_becomes_live(version));
    let by_rollout = by_rollout.map(|rollout| rollout.trial.as_ref().map_or(&rollout.live, |trial| &trial.new));
    let by_source = ours.filter(|receipt| receipt.superseded.contains(version)).and_then(|it| it.new_version.as_ref());
    by_rollout.or(by_source).map(|later| format!("{backend}: {version} was superseded by {later}"))
}

fn listed(view: &BackendView) -> impl Iterator<Item = &Endpoint> {
    view.listing.iter().flat_map(|listing| listing.endpoints())
}

fn ready(view: &BackendView) -> impl Iterator<Item = &Endpoint> {
    listed(view).filter(|endpoint| endpoint.state == EndpointState::Ready)
}

fn of_the_source(wanted: &Deployment, view: &BackendView, report: &Report) -> Option<String> {
    let backend = &wanted.backend;
    if let Some(source) = view.source.as_ref().filter(|source| !source.is_ok() || !report.answered) {
        let error = source.error.as_ref().map(|error| format!(": {error}")).unwrap_or_default();
        return Some(format!("the source of {backend} has no fresh answer{error}"));
    }
    let is_meant = |endpoint: &&Endpoint| wanted.version.is_none() || endpoint.version == wanted.version;
    if let Some(version) = wanted.version.as_ref().filter(|_| !ready(view).any(|endpoint| is_meant(&endpoint))) {
        let mut others: Vec<&str> = ready(view).filter_map(|it| Some(it.version.as_ref()?.as_str())).collect();
        others.sort_unstable();
        others.dedup();
        let others = if others.is_empty() { "no version".into() } else { others.join(", ") };
        return Some(format!("the source of {backend} does not list {version} as ready; it has {others}"));
    }
    // An unready endpoint that has a server has been taken out. One that has none is yet to come.
    let has_server = |endpoint: &Endpoint| report.servers.iter().any(|it| it.address == Some(endpoint.address));
    let is_to_come =
        |it: &&Endpoint| it.state == EndpointState::Unready && (wanted.version.is_some() || !has_server(it));
    if let Some(endpoint) = listed(view).filter(is_meant).find(is_to_come) {
        return Some(format!("{backend}/{} is listed, but not as ready", endpoint.address));
    }
    let (count, aim) = (ready(view).count(), view.listing.as_ref()?.wanted?);
    (count < aim).then(|| format!("the source of {backend} lists {count} of its {aim} servers as ready"))
}

fn of_the_servers(
    snapshot: &Snapshot,
    wanted: &Deployment,
    view: &BackendView,
    report: &Report,
    answer: &mut WaitAnswer,
) {
    let backend = &wanted.backend;
    let is_out = |server: &&ServerReport| server.managed && server.phase == Phase::Retired;
    let servers = report.servers.iter().filter(is_out).collect();
    let retired = Selection { backend, view, servers, elsewhere: Vec::new(), vacated: false };
    for server in report.servers.iter().filter(|server| server.managed) {
        let as_it_is = || Some(format!("is {}: {}", server.phase, server.reason));
        let obstacle = match server.phase {
            _ if server.is_set_by_others && ready(view).any(|it| Some(it.address) == server.address) => {
                answer.warnings.extend(as_it_is().map(|what| format!("{} {what}", server.shown_in(backend))));
                None
            }
            _ if server.is_set_by_others => as_it_is().filter(|_| !server.emptied),
            Phase::Serving if !server.wanted_in => as_it_is(),
            Phase::Serving if wanted.version.is_some() && server.version != wanted.version => {
                Some(format!("serves {}", server.version.as_ref().map_or("with no version", Label::as_str)))
            }
            Phase::Serving => keeps_from_up(server),
            Phase::Retired if !matches!(server.reason, Reason::Retired { cause: Cause::Promised, .. }) => {
                keeps_from_drained(server, &retired, snapshot)
            }
            Phase::Draining => Some(format!("is draining: {}", server.explained(snapshot.taken_at))),
            _ => as_it_is(),
        };
        answer.waiting_for.extend(obstacle.map(|why| format!("{} {why}", server.shown_in(backend))));
    }

    let is_gone = |address: Address| report.servers.iter().all(|server| server.address != Some(address));
    let mut loads = snapshot.old_workers.loads().filter(|load| load.target.backend == *backend);
    if let Some(held) = loads.find(|load| load.address.is_some_and(is_gone)) {
        let connections = counted(held.connections, "connection");
        answer.waiting_for.push(format!("an old worker still has {connections} to {}", held.target));
    }
    if retired.servers.iter().any(|server| !server.is_past_deadline(snapshot.taken_at)) {
        let question = Question { goal: Goal::Drained, targets: Vec::new(), must_exist: false };
        answer.waiting_for.extend(open_clients(&retired, &question, snapshot));
    }
}

/// A peer whose source lags behind is at rest too, with the servers from before the deploy.
pub(super) fn lag_of_peer(view: &BackendView, peer: &PeerBackend) -> Option<String> {
    let report = view.report.as_deref()?;
    let comparable = |server: &&ServerReport| server.managed && !server.declared_by_host;
    let lag = |server: &ServerReport| match (server.phase, peer.get(server.address?).map(|there| there.phase)) {
        (Phase::Serving, None) => Some(format!("it does not have {} yet", server.address?)),
        (Phase::Retired, Some(phase)) if phase != Phase::Retired => Some(format!("{} is {phase}", server.address?)),
        _ => None,
    };
    let is_gone = |removed: &&ServerReport| report.servers.iter().all(|it| it.address != removed.address);
    let removed = view.removed.iter().filter(|removed| removed.phase == Phase::Retired).filter(is_gone);
    report.servers.iter().chain(removed).filter(comparable).find_map(lag)
}

/// The first release cannot be asked for a verdict, so it is judged by what it tells its peers.
pub(super) fn judge_earlier_release(peer: &PeerBackend) -> WaitAnswer {
    const RECENT: Duration = Duration::from_secs(10);
    let moving = peer.servers.iter().find(|server| match server.phase {
        Phase::Serving => !server.proven,
        Phase::Retired => server.idle_ms.is_none(),
        Phase::Manual => false,
        Phase::Joining | Phase::Standby | Phase::Held | Phase::Draining => true,
    });
    let trial = peer.rollout.as_ref().and_then(|rollout| rollout.trial.as_ref());
    match (moving, trial, Duration::from_millis(peer.age_ms)) {
        (Some(server), ..) => WaitAnswer::not_yet(format!("{} is {}, and not at rest", server.address, server.phase)),
        (_, Some(trial), _) => WaitAnswer::not_yet(format!("{} is on trial", trial.new)),
        (.., age) if age > RECENT => WaitAnswer::not_yet(format!("it last read HAProxy {} ago", format_duration(age))),
        _ => WaitAnswer { done: true, ..WaitAnswer::default() },
    }
}
