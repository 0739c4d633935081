//! The decisions of a deploy, from Docker's containers and the agent's status.

use std::cmp::Reverse;

use crate::api::status::{Backend, Server, Status};
use crate::model::{Label, Phase};
use crate::source::docker::{Condition, Container};

/// What the service should come to.
#[derive(Debug)]
pub struct Aim {
    pub version: Label,
    pub replicas: usize,
}

/// Where the file gives no number, the service keeps its size. That of its largest generation is the same at every
/// point of a deploy.
pub fn present_size(containers: &[Container]) -> usize {
    let of_its_version = |one: &Container| containers.iter().filter(|it| it.version() == one.version()).count();
    containers.iter().map(of_its_version).max().unwrap_or(1)
}

/// The first line of a dry run of Compose that takes something away.
pub fn first_harm(report: &str) -> Option<&str> {
    let is_harm = |word: &str| ["Stopping", "Removing", "Recreate"].contains(&word);
    report.lines().find(|line| line.split_whitespace().any(is_harm)).map(str::trim)
}

/// A service's containers, by what becomes of them if the deploy succeeds.
#[derive(Debug)]
pub struct Sides {
    pub new: Vec<Container>,
    /// Those of other versions, and any beyond the number of replicas.
    pub old: Vec<Container>,
}

impl Sides {
    pub fn of(containers: Vec<Container>, aim: &Aim) -> Self {
        let (mut new, mut old): (Vec<_>, Vec<_>) = containers.into_iter().partition(|it| it.version() == aim.version);
        new.sort_by_key(|it| (it.condition() == Condition::Stopped, it.is_marked(), Reverse(it.created)));
        old.extend(new.split_off(aim.replicas.min(new.len())));
        Self { new, old }
    }

    pub fn all(&self) -> impl Iterator<Item = &Container> {
        self.new.iter().chain(&self.old)
    }

    /// Why the agent keeps this version out.
    pub fn rollback(&self, aim: &Aim, status: &Status) -> Option<String> {
        backends_of(status, self.all()).into_iter().find_map(|backend| rollback_of(&aim.version, backend))
    }

    /// Why the new containers are no good.
    pub fn fault(&self, aim: &Aim, status: &Status) -> Option<String> {
        if let Some(why) = self.rollback(aim, status) {
            return Some(why);
        }
        let broken = self.new.iter().find_map(|container| match container.condition() {
            Condition::Unhealthy => Some(format!("{} is unhealthy", container.name())),
            Condition::Stopping | Condition::Restarting | Condition::Stopped => {
                Some(format!("{} has stopped", container.name()))
            }
            Condition::Starting | Condition::Ready | Condition::Paused => None,
        });
        let count = self.new.len();
        broken.or_else(|| (count < aim.replicas).then(|| format!("{count} of {} new containers exist", aim.replicas)))
    }

    /// What the new containers lack before they are proven in every backend that has the service.
    pub fn unproven(&self, aim: &Aim, status: &Status) -> Vec<String> {
        let backends = backends_of(status, self.all());
        let lack = |container: &Container| {
            let name = container.name();
            if container.condition() != Condition::Ready {
                return Some(format!("{name} is not healthy yet"));
            }
            if backends.is_empty() {
                return Some(format!("no backend lists {name}{}", complaints(followers(status))));
            }
            backends.iter().find_map(|backend| match server_of(container, backend) {
                None => Some(format!("{} does not list {name}{}", backend.name, complaints([*backend]))),
                Some(server) if is_proven(server, aim) => None,
                Some(server) => Some(format!("{}/{name} is {}: {}", backend.name, server.phase, server.reason)),
            })
        };
        self.new.iter().filter_map(lack).collect()
    }

    /// During a canary's steps and its verification the old containers stay ready, as what a rollback goes back to.
    pub fn may_old_leave(&self, aim: &Aim, status: &Status) -> bool {
        let backends = backends_of(status, self.all());
        !backends.iter().filter_map(|backend| backend.rollout.as_ref()).any(|rollout| {
            let is_ours = rollout.new.as_ref().is_some_and(|new| new.version == aim.version);
            is_ours && ["canary", "verifying"].contains(&rollout.stage.as_str())
        })
    }

    /// After a fault, the new containers go unless the old ones could not carry the service as well.
    pub fn is_worth_undoing(&self, aim: &Aim, status: &Status) -> bool {
        let ready = |side: &[Container]| side.iter().filter(|it| it.condition() == Condition::Ready).count();
        ready(&self.old) > 0 && (self.rollback(aim, status).is_some() || ready(&self.old) >= ready(&self.new))
    }
}

/// Why this agent's yes would say nothing of these containers.
pub fn why_unfit(status: &Status, containers: &[Container]) -> Option<String> {
    if !status.haproxy.connected {
        return Some(status.haproxy.error.clone().unwrap_or_else(|| "HAProxy has not answered the agent yet".into()));
    }
    if followers(status).next().is_none() {
        return Some("no backend of the agent has a Docker source; give it `source.docker`".into());
    }
    let backends = backends_of(status, containers);
    if let Some(paused) = backends.iter().find(|backend| backend.paused) {
        return Some(format!("{} is paused; run `drainward resume`", paused.name));
    }
    if let Some(failing) = backends.iter().find(|backend| !backend.source.ok) {
        return Some(format!("the source of {} fails{}", failing.name, complaints([*failing])));
    }
    let is_serving = |container: &&Container| container.condition() == Condition::Ready && !container.is_marked();
    let stray = containers.iter().find(is_serving).filter(|_| backends.is_empty())?;
    let complaints = complaints(followers(status));
    Some(format!("no backend lists {}{complaints}; check `source.docker` in the agent's config", stray.name()))
}

pub fn backends_of<'s, 'c>(
    status: &'s Status,
    containers: impl IntoIterator<Item = &'c Container>,
) -> Vec<&'s Backend> {
    let containers: Vec<&Container> = containers.into_iter().collect();
    followers(status).filter(|backend| containers.iter().any(|it| server_of(it, backend).is_some())).collect()
}

fn followers(status: &Status) -> impl Iterator<Item = &Backend> {
    status.backends.iter().filter(|backend| backend.source.kind.as_ref().is_some_and(|kind| kind.as_str() == "docker"))
}

/// Compose gives a name again once it is free, so a retired server of an earlier container may have it too.
fn server_of<'a>(container: &Container, backend: &'a Backend) -> Option<&'a Server> {
    let has_name = |server: &&Server| server.endpoint.as_ref().is_some_and(|name| name.as_str() == container.name());
    backend.servers.iter().filter(has_name).min_by_key(|server| server.phase == Phase::Retired)
}

fn is_proven(server: &Server, aim: &Aim) -> bool {
    server.up
        && matches!(server.phase, Phase::Serving | Phase::Standby)
        && server.version.as_ref() == Some(&aim.version)
}

fn rollback_of(version: &Label, backend: &Backend) -> Option<String> {
    let rollout = backend.rollout.as_ref().filter(|rollout| rollout.rolled_back.as_ref() == Some(version))?;
    let why = rollout.rollback_reason.as_ref().map(|why| format!(": {why}")).unwrap_or_default();
    Some(format!(
        "{}: {version} was rolled back{why}. To try it again, change the service; a label will do",
        backend.name
    ))
}

/// The first thing that these backends' sources complain of, in brackets.
fn complaints<'a>(backends: impl IntoIterator<Item = &'a Backend>) -> String {
    let first = backends.into_iter().find_map(|backend| backend.source.error.as_ref().or(backend.warnings.first()));
    first.map(|text| format!(" ({text})")).unwrap_or_default()
}
